//! Records what becomes of the traffic and of single sources, so that both can be asked about later.

mod doubts;
mod drops;
mod fate;
mod recorder;
pub mod words;

pub use recorder::Recorder;
