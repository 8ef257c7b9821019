//! What the counters and samples show: rates, `top`, captures, normal traffic and attacks.

mod attacks;
pub mod busiest;
mod capture;
mod evidence;
mod intake;
mod judge;
mod learning;
mod monitor;
mod ongoing;
mod rates;
mod reports;
mod samples;
pub mod top;

pub use attacks::AttackList;
pub use monitor::{Monitor, Summary};
pub use reports::AttackReport;
