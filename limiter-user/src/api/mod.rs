//! The requests and replies of the control API. `--json` prints the same replies.

pub mod traffic;
pub mod types;
