//! HTTP: the listeners, and what the routes of all features share.

mod caller;
pub mod listen;
mod reply;
mod routes;

pub use caller::{Caller, mark_change};
pub use reply::{ApiError, Reply, with_json_errors};
pub use routes::{Method, Routes};
