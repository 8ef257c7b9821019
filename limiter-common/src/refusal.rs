//! The last packet that a source's own budget refused on this CPU.
//!
//! Refusing changes no bucket, so until the clock or the policy moves, the next packet like it is
//! refused too. A flood from one source thus skips the lists, the rules and the table.

use crate::{address::Address, packet::Packet, policy::Policy};
use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Refusal {
    /// Zero for none.
    policy_serial: u64,
    source: Address,
    destination: Address,
    kind: u32,
    source_port: u32,
    destination_port: u32,
    source_port_mask: u32,
}

impl Refusal {
    #[inline(always)]
    pub fn of(packet: &Packet, policy: &Policy) -> Self {
        let Packet { source, destination, kind, source_port, destination_port, .. } = *packet;
        let (policy_serial, source_port_mask) =
            (policy.serial, if policy.matchers.any_source_port == u64::MAX { 0 } else { u32::MAX });
        Self {
            policy_serial,
            source,
            destination,
            kind,
            source_port,
            destination_port,
            source_port_mask,
        }
    }

    #[inline(always)]
    pub fn covers(&self, packet: &Packet, policy: &Policy) -> bool {
        self.policy_serial == policy.serial
            && self.source == packet.source
            && self.destination == packet.destination
            && self.kind == packet.kind
            && self.destination_port == packet.destination_port
            && (self.source_port ^ packet.source_port) & self.source_port_mask == 0
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        self.policy_serial = 0;
    }
}
