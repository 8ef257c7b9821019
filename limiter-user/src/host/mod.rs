//! Facts about the machine that the limiter runs on.

pub mod doctor;
pub mod driver;
mod ethtool;
pub mod interface;
pub mod lock;
mod netlink;
pub mod networks;
pub mod ssh;
pub mod system;
