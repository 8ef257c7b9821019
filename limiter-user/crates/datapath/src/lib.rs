//! The only code that knows aya: it loads and pins the program, and pushes policies to it.

mod attach;
mod bans;
mod counters;
mod egress;
mod flows;
mod hook_pins;
mod known;
mod link;
mod loaded;
mod loader;
mod map_pins;
mod mapped;
mod maps;
mod next;
mod pins;
mod probe;
mod programs;
mod ring;
mod sensors;
mod shared;
mod shedding;
mod table;

pub use bans::BanMap;
pub use counters::CounterMap;
pub use known::Knowledge;
pub use link::{describe_program, is_own_program};
pub use loaded::{Datapath, Staged};
pub use loader::{OBJECT, TimeSource, Variant};
pub use maps::Maps;
pub use next::{Next, NextProgram};
pub use pins::{CHAINING, Pins};
pub use probe::check_kernel;
pub use programs::Program;
pub use ring::Ring;
pub use sensors::{Sensors, check_sensing};
pub use shedding::SheddingMap;
