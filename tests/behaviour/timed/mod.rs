//! Floods whose shares a busy machine would change. `cargo xtask test-slow` runs them one at a
//! time, as it does any module named `timed`.

pub mod challenging;
mod containers;
mod destinations;
mod floods;
mod full_cpu;
mod honest;
mod joining;
mod misusing_proof;
mod overload;
mod players;
pub mod shedding;
pub mod standing;
