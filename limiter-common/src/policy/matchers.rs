//! Finds the first rule that matches a packet, in the same time for any number of rules.

use super::{contents::Contents, ranges::SmallTable, rule_bit::RuleBit};
use crate::{
    opaque::opaque,
    wire::packet::{NO_PORT, Packet, kind},
};
use bytemuck::{Pod, Zeroable};
use core::hint::cold_path;
use limiter_macros::verified_once;

/// For each value of each field, one bit for each rule that accepts it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Matchers {
    /// The rules without `from`.
    pub any_source: u64,
    /// The rules that match on a field which [`match_rare_fields`] checks.
    pub with_rare_fields: u64,
    /// The rules without `to`.
    pub any_destination: u64,
    /// The rules that [`Self::first_match_as`] may pick, since it has no packet to look into.
    pub foreseeable: u64,
    pub with_max_connections: u64,
    /// The rules that are not final, and those that match on contents.
    pub needs_closer_look: u64,
    pub kinds: [u64; kind::COUNT],
    pub ports: [u64; NO_PORT as usize + 1],
    pub source_ports: [u64; NO_PORT as usize + 1],
    pub destinations: SmallTable,
    pub contents: Contents,
}

#[inline(always)]
fn accepting(masks: &[u64], value: u32) -> u64 {
    masks.get(opaque(value)).copied().unwrap_or(0)
}

impl Matchers {
    /// The rules that match by protocol, ports and addresses. `named_by` holds those whose `from`
    /// names the source.
    #[inline(always)]
    pub fn matching(&self, kind: u32, packet: &Packet, named_by: u64) -> u64 {
        let rules = (self.any_source | named_by)
            & accepting(&self.kinds, kind)
            & accepting(&self.ports, packet.destination_port);
        if rules & self.with_rare_fields == 0 {
            return rules;
        }
        cold_path();
        match_rare_fields(self, packet, rules)
    }

    /// The rule for a packet of another kind between the same two ends.
    #[inline(always)]
    pub fn first_match_as(&self, kind: u32, packet: &Packet, named_by: u64) -> RuleBit {
        RuleBit::first_of(self.matching(kind, packet, named_by) & self.foreseeable)
    }
}

/// Gives the `rules` that still match.
#[verified_once]
fn match_rare_fields(matchers: &Matchers, packet: &Packet, rules: u64) -> u64 {
    let mut rules = rules & accepting(&matchers.source_ports, packet.source_port);
    if rules & !matchers.any_destination != 0 {
        rules &= matchers.any_destination | matchers.destinations.look_up(packet.destination).rules;
    }
    rules
}
