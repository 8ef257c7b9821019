//! The bytes of a frame, wherever they lie.

use super::header::Header;
use core::ops::Deref;

pub trait Frame {
    fn has_ethernet(&self) -> bool;
    /// The header is lent in place, or copied out.
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>>;
    /// Copies the frame's bytes from `offset` on, as far as they and `buffer` go. Says whether it did.
    fn copy<const N: usize>(&self, offset: u32, buffer: &mut [u8; N]) -> bool;

    /// Four of the frame's bytes, as they lie in memory, or zero if it lacks them.
    #[inline(always)]
    fn word(&self, offset: u32) -> u32 {
        self.header(offset).map_or(0, |bytes| u32::from_ne_bytes(*bytes))
    }
}

/// A frame that is whole in memory.
pub struct Bytes<'a> {
    pub bytes: &'a [u8],
    pub has_ethernet: bool,
}

impl Frame for Bytes<'_> {
    #[inline(always)]
    fn has_ethernet(&self) -> bool {
        self.has_ethernet
    }

    #[inline(always)]
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        H::at_start_of(self.bytes.get(offset as usize..)?)
    }

    fn copy<const N: usize>(&self, offset: u32, buffer: &mut [u8; N]) -> bool {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(N);
        buffer[..len].copy_from_slice(&rest[..len]);
        len > 0
    }
}
