//! Shares changes and budgets with other hosts through Redis. No packet ever waits for it.

pub mod budgets;
pub mod record;
pub mod server;

pub use server::Server;
