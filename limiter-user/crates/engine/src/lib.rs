//! The daemon's state. One thread, the engine, owns it; the API, signals and timers send it jobs.

mod change;
mod commit;
mod feature;
mod filter;
mod followed;
mod handle;
mod interfaces;
pub mod last_good;
mod lifeline;
mod lists;
mod lockout;
mod next;
mod reload;
mod running;
mod settings;
mod trial;
mod view;

pub use change::{Change, Durability, Wanted};
pub use feature::{Event, Feature, Features, Occasion};
pub use filter::{Claim, Filter};
pub use handle::Handle;
pub use lockout::Cut;
pub use running::Engine;
pub use settings::{Flags, Settings};
pub use view::{Snapshot, TrafficByRule, View};
