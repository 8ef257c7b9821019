//! Floods whose shares a busy machine would change, but which leave most of the CPUs free.
//! `cargo xtask test-slow` runs a few at a time, as it does any module named `light`.

mod fates;
pub mod honest;
mod overload;
pub mod shedding;
mod sites;
pub mod standing;
