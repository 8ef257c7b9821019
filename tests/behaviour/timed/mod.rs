//! Floods that need the CPUs to themselves. `cargo xtask test-slow` runs them one at a time, as it
//! does any module named `timed`.

pub mod challenging;
mod containers;
mod destinations;
mod floods;
mod full_cpu;
mod joining;
mod misusing_proof;
mod players;
