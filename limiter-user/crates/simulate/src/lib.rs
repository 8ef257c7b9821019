//! Runs the code that decides packets in the kernel over plain memory, and over captures.

mod capture;
pub mod ethernet;
mod memory;
mod replay;
mod report;
mod shedder;
mod survey;

pub use capture::{Capture, Incoming};
pub use memory::Simulator;
pub use replay::{SEED, compile_offline, run};
pub use report::{Report, RuleReport, SourceReport};
pub use shedder::Shedder;
pub use survey::survey;
