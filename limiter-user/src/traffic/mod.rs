//! What the program's samples show of the traffic.

pub mod attacks;
pub mod capture;
pub mod ethernet;
pub mod samples;
