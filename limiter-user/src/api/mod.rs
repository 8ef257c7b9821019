//! The HTTP interfaces: JSON on the control socket, and read-only metrics on TCP.

pub mod client;
pub mod listen;
pub mod server;
pub mod sightings;
pub mod types;
