//! What samples say about traffic: what is normal, which strangers to serve first in a flood, and
//! the flood's signature. Pure, so the daemon and `simulate` share it.

mod clients;
mod crowd;
mod flowspec;
mod hold_out;
mod learner;
mod marks;
mod normal;
mod repeats;
mod scores;
mod seen;
mod signature;
pub mod tunnel_peers;

pub use clients::Clients;
pub use crowd::{Crowds, LIFETIME, UPDATE_INTERVAL};
pub use learner::{Learner, Second};
pub use normal::Normal;
pub use seen::{Seen, commonest, packets, service, thinned};
pub use signature::Signature;
