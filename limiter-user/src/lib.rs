//! The `limiter` daemon and CLI.
//!
//! Internal: this is a library only so that tests and the benchmark can reach its parts. The
//! stable interfaces are the commands, the configuration, the HTTP API and the metrics.

pub mod api;
pub mod balance;
pub mod cli;
pub mod clock;
pub mod compile;
pub mod daemon;
pub mod datapath;
pub mod feeds;
pub mod fleet;
pub mod host;
pub mod listfile;
pub mod policy;
pub mod simulate;
pub mod store;
pub mod text;
pub mod traffic;
pub mod usage_error;
