//! Matches on what a packet holds beyond its addresses and ports, and ends timed rules.
//!
//! To add a matcher:
//! 1. Read the field into `Packet`, which may have no hidden padding.
//! 2. Add its masks to [`Contents`], check them in `narrow`, and fill them in `fill_contents`.
//! 3. Add the key to `Rule` and its `matchers`, and the flag to `AddRule`.
//! 4. Give the field a realistic value in `lifeline.rs`, whose packets stand for the operator's.
//! 5. Teach the tests' `model.rs` and `agreement.rs`, and raise `LAYOUT_VERSION`.

use super::rule_bit::RuleBit;
use crate::{
    opaque::opaque,
    outcome::MAX_RULES,
    time::Time,
    wire::{
        frame::Frame,
        packet::{Packet, kind},
    },
};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

pub const MAX_PATTERN_LEN: usize = 16;
/// A pattern lies within so many bytes of payload.
const PATTERN_REACH: usize = 64;
const NO_WINDOW: u32 = 1 << 16;
const UDP_HEADER_LEN: u32 = 8;

/// Each mask has one bit for each rule that does not match the value, so unused ones are all zeroes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Contents {
    /// The rules that use anything here.
    pub users: u64,
    /// Rules from `rule add` that are not final: what they admit also meets the rules behind them.
    pub non_final: u64,
    /// The rules with `tcp-flags` or `tcp-window`.
    pub need_tcp: u64,
    pub need_payload: u64,
    /// The rules whose [`Condition`] counts.
    pub conditional: u64,
    /// The rules that leave out the conversations which this side began.
    pub unsolicited: u64,
    pub ttls: [u64; 1 << 8],
    pub tcp_flags: [u64; 1 << 8],
    pub lengths: [u64; 1 << 16],
    pub tcp_windows: [u64; 1 << 16],
    /// By [`RuleBit::index`].
    pub conditions: [Condition; MAX_RULES],
}

/// What has to be checked for one rule at a time.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Condition {
    pub until: Time,
    /// Where in the payload the pattern starts and ends. Without one, both are zero.
    pub start: u32,
    pub end: u32,
    pub pattern: [u64; 2],
    pub mask: [u64; 2],
}

/// What a packet holds after its TCP or UDP ports, as far as rules look.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Inside {
    /// [`NO_WINDOW`] unless the packet is TCP.
    window: u32,
    payload_len: u32,
    payload: [u8; PATTERN_REACH + MAX_PATTERN_LEN],
}

impl Inside {
    #[inline(always)]
    fn read(&mut self, packet: &Packet, frame: &impl Frame, needs_payload: bool) -> Option<()> {
        (self.window, self.payload_len) = (NO_WINDOW, 0);
        let mut start = packet.transport_start + UDP_HEADER_LEN;
        if packet.kind != kind::UDP {
            matches!(packet.kind, kind::TCP | kind::TCP_SYN).then_some(())?;
            let word = u32::from_be(packet.transport_word(frame, 12)?);
            self.window = word & 0xffff;
            start = packet.transport_start + (word >> 28) * 4;
        }
        (needs_payload && frame.copy(start, &mut self.payload))
            .then(|| self.payload_len = packet.transport_end.saturating_sub(start))
    }
}

impl Contents {
    /// Clears the rules that do not match. Payload and expiry are checked only up to the first final match.
    #[inline(always)]
    pub fn narrow(
        &self,
        rules: u64,
        packet: &Packet,
        frame: &impl Frame,
        inside: &mut Inside,
        now: Time,
    ) -> u64 {
        inside.read(packet, frame, rules & self.need_payload != 0);
        narrow(self, packet, inside, rules, now)
    }
}

#[inline(always)]
fn excluding<const N: usize>(masks: &[u64; N], value: u32) -> u64 {
    masks[opaque(value) % N]
}

#[verified_once]
fn narrow(contents: &Contents, packet: &Packet, inside: &Inside, rules: u64, now: Time) -> u64 {
    let mut rules = rules & !excluding(&contents.ttls, packet.ttl);
    rules &= !excluding(&contents.lengths, packet.ip_len.min(u16::MAX.into()));
    rules &= !match inside.window {
        NO_WINDOW => contents.need_tcp,
        window => {
            excluding(&contents.tcp_flags, packet.tcp_flags)
                | excluding(&contents.tcp_windows, window)
        }
    };
    let mut added = 0;
    for _ in 0..MAX_RULES {
        let first = RuleBit::first_of(rules);
        let matches = meets_condition(contents, inside, first.mask(), now);
        if matches & !contents.non_final != 0 || first.is_none() {
            break;
        }
        (added, rules) = (added | matches, rules & (rules - 1));
    }
    added | rules
}

/// Gives the rule's bit if it matches, and else zero.
#[verified_once]
fn meets_condition(contents: &Contents, inside: &Inside, rule: u64, now: Time) -> u64 {
    if rule & contents.conditional == 0 {
        return rule;
    }
    let condition = &contents.conditions[RuleBit::first_of(rule).index()];
    let start = opaque(condition.start) % PATTERN_REACH;
    let found: [u64; 2] =
        bytemuck::pod_read_unaligned(&inside.payload[start..start + MAX_PATTERN_LEN]);
    let differs = |half: usize| found[half] & condition.mask[half] ^ condition.pattern[half];
    let is_there = condition.end <= inside.payload_len && differs(0) | differs(1) == 0;
    if is_there && now < condition.until { rule } else { 0 }
}
