//! Truth values where the kernel has only integers.

use bytemuck::{Pod, Zeroable};

/// A `bool` that can stand in a map, where any bits may be found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Flag(u32);

impl Flag {
    pub const UNSET: Self = Self(0);

    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Flag {
    #[inline(always)]
    fn from(is_set: bool) -> Self {
        Self(is_set.into())
    }
}

/// What a `#[verified_once]` function can return.
pub trait Returned {
    fn into_register(self) -> u64;
    fn from_register(bits: u64) -> Self;
}

impl Returned for u64 {
    fn into_register(self) -> u64 {
        self
    }

    fn from_register(bits: u64) -> Self {
        bits
    }
}

impl Returned for bool {
    fn into_register(self) -> u64 {
        self.into()
    }

    fn from_register(bits: u64) -> Self {
        bits != 0
    }
}
