//! Which addresses count as one source, and which as one subnet.

use crate::address::Address;
use bytemuck::{Pod, Zeroable};

/// Link-local addresses, NAT64's well-known prefix, and the site's own.
pub const SPECIAL_RANGES: usize = 3;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Masks {
    pub source: Address,
    pub subnet: Address,
}

/// IPv6 addresses among which one /64 holds many hosts.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SpecialRange {
    pub network: Address,
    pub network_mask: Address,
    pub masks: Masks,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Grouping {
    pub v4: Masks,
    pub v6: Masks,
    pub special: [SpecialRange; SPECIAL_RANGES],
}

impl Grouping {
    #[inline(always)]
    pub fn masks_for(&self, address: Address) -> &Masks {
        if address.is_v4() {
            return &self.v4;
        }
        let holds = |range: &&SpecialRange| address.masked(range.network_mask) == range.network;
        self.special.iter().find(holds).map_or(&self.v6, |range| &range.masks)
    }
}
