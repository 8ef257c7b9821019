//! Shares changes, budgets and attacks with other hosts through Redis. No packet ever waits for it.

mod applying;
pub mod budgets;
pub mod connection;
pub mod member;
pub mod server;
