//! The requests and replies of the control API. `--json` prints the same replies, so their
//! field names are stable.

pub mod attacks;
pub mod bans;
pub mod entries;
pub mod feeds;
pub mod fleet;
pub mod history;
pub mod limits;
pub mod notices;
pub mod overload;
pub mod reload;
pub mod reply;
pub mod rules;
pub mod status;
pub mod timeline;
pub mod traffic;
