//! Floods that take minutes, and tests that need the last release, strace or huge files.
//! `cargo xtask test-slow` runs them side by side, as it does any module named `slow`.

mod failover;
pub mod honest;
mod image;
pub mod injected_faults;
mod joining;
mod list_limits;
mod misusing_proof;
mod notifying;
mod overload;
pub mod releases;
mod shedding;
mod standing;
mod twenty_hosts;
mod upstream;
