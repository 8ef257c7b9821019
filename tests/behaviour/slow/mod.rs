//! Tests that wait for minutes, or need the last release, strace or huge files.
//! `cargo xtask test-slow` runs them side by side, as it does any module named `slow`.

mod failover;
mod image;
pub mod injected_faults;
mod joining;
mod list_limits;
mod notifying;
pub mod releases;
mod twenty_hosts;
mod upstream;
