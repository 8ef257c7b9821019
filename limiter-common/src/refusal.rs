//! The last packet that this CPU refused by its source's own budget.
//!
//! Refusing changes no bucket, so until the clock or the policy moves, the next packet like it is
//! refused too. A flood from one source thus skips the lists, the rules and the tables.

use crate::{
    address::Address,
    outcome::{Outcome, Reason},
    packet::Packet,
    policy::Policy,
};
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
    /// Zero if the source port made no difference.
    source_port_mask: u32,
    seat: u32,
    observed: u32,
}

impl Refusal {
    #[inline(always)]
    pub fn of(packet: &Packet, outcome: Outcome, asked_for_socket: bool, policy: &Policy) -> Self {
        let Packet { source, destination, kind, source_port, destination_port, .. } = *packet;
        let port_matters = asked_for_socket || policy.matchers.any_source_port != u64::MAX;
        Self {
            policy_serial: policy.serial,
            source,
            destination,
            kind,
            source_port,
            destination_port,
            source_port_mask: if port_matters { u32::MAX } else { 0 },
            seat: outcome.seat,
            observed: outcome.observed.into(),
        }
    }

    #[inline(always)]
    pub fn repeated_by(&self, packet: &Packet, policy: &Policy) -> Option<Outcome> {
        let is_alike = self.source.low == packet.source.low
            && self.source.high == packet.source.high
            && self.destination == packet.destination
            && self.kind == packet.kind
            && self.destination_port == packet.destination_port
            && (self.source_port ^ packet.source_port) & self.source_port_mask == 0
            && self.policy_serial == policy.serial;
        is_alike.then_some(Outcome {
            seat: self.seat,
            reason: Reason::PerSource,
            observed: self.observed != 0,
        })
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        self.policy_serial = 0;
    }
}
