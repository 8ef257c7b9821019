//! What each CPU keeps to itself.

use crate::{
    flag::Flag,
    outcome::{Outcome, PackedOutcome, RULE_IDS, Verdict},
    policy::{contents::Inside, rule_bit::RuleBit},
    pressure::{
        Pressure,
        kernel::{Fill, Queue},
        rank::{Rank, Want},
        ring::Ring,
        tcp::{events::Segment, service::Asker},
    },
    refusals::Refusals,
    sample::Sampler,
    state::{
        backlog::Backlog, hash::Hash, notes::Repeat, shortage::Shortage, slots::Evictions,
        standing::Visitor, total::Lease,
    },
    time::{Now, Time},
    wire::{packet::Packet, reply::Reply},
    witness::Witness,
};
use bytemuck::{Pod, Zeroable};

/// How often in a tick a CPU asks the kernel about a connection or a listener that it knows nothing of.
/// Each time costs as much as several packets, and forged ones never stop asking.
pub const SOCKET_CHECKS: u64 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// The kernel tick in which the clock was last read.
    pub tick: u64,
    /// The generation that was chosen for this packet, so that tail calls use the same policy.
    pub generation: u64,
    /// Which interface's counters the packet goes to. It is zero again once the packet is counted.
    pub counter_slot: u64,
    /// The packet being decided. In map memory, its many forms are one state to the verifier.
    pub packet: Packet,
    pub sampler: Sampler,
    pub local: Local,
    /// The evictions at the last warning of them, and the second from which the next may come.
    pub evictions_told: Evictions,
    pub quiet_until: u64,
    pub replies_sent: u64,
    pub departure: Departure,
}

/// What the program on the outgoing hook keeps: the packet that leaves, and its own reading of the clock.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Departure {
    pub tick: u64,
    pub now: Now,
    pub packet: Packet,
}

/// The part that a decision writes to.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Local {
    pub now: Now,
    pub sender: Sender,
    /// The rule that is being asked, the one that has the last word, and the added ones still to ask.
    pub rule: RuleBit,
    pub last_rule: RuleBit,
    pub rules_left: u64,
    pub lowest: Lowest,
    pub want: Want,
    /// For a TCP service: how the packet's source stands there, and the packet as it is followed.
    pub asker: Asker,
    pub segment: Segment,
    pub ring: Ring,

    pub evictions: Evictions,
    pub sources_made_known: u64,
    pub server_cookies_returned: u64,
    pub bans_made: u64,
    /// Bans for which there was no room.
    pub bans_missed: u64,
    /// Packets that conntrack had no room for.
    pub entries_refused: u64,
    /// The socket lookups that were wanted in this tick. Only the first few are made.
    pub socket_checks: u64,
    pub reply_lease: Lease,
    pub challenge_lease: Lease,
    /// By rule id.
    pub leases: [Lease; RULE_IDS],
    /// A queue, an inner packet and a reply are too large for the stack.
    pub queue: Queue,
    pub inside: Inside,
    pub reply: Reply,
    pub witness: Witness,
    pub backlog: Backlog,
    pub refusals: Refusals,
}

impl Local {
    /// All of the packet's rules.
    #[inline(always)]
    pub fn rules(&self) -> u64 {
        self.sender.added | self.last_rule.mask()
    }

    #[inline(always)]
    pub fn may_look_up_socket(&mut self) -> bool {
        self.socket_checks += 1;
        self.socket_checks <= SOCKET_CHECKS
    }

    /// Counts a ranked packet for all that is short of room.
    #[inline(always)]
    pub fn count_want(&mut self, want: Want, pressure: &Pressure) {
        if want.watch != 0 {
            pressure.watch(want.watch.into()).count_refused(self.lot());
        }
        if self.now.time < self.ring.ranks_until {
            self.ring.count_offered(want.rank, want.on_cpu.is_set());
        }
        self.entries_refused += u64::from(want.in_conntrack.is_set());
    }

    /// A number that this packet draws. No sender knows the clock well enough to foresee it.
    #[inline(always)]
    pub fn lot(&self) -> u32 {
        lot(self.ring.seen.wrapping_add(self.now.time))
    }
}

/// Spreads numbers that lie close together.
#[inline(always)]
pub fn lot(number: u64) -> u32 {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// The lowest rank that each thing admits which the packet needs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lowest {
    pub for_socket: Rank,
    pub for_cpu: Rank,
    pub for_conntrack: Rank,
    /// Set if the last packet without room was only counted.
    pub only_reports: Flag,
}

impl Lowest {
    #[inline(always)]
    pub fn for_all(self) -> Rank {
        self.for_socket.max(self.for_cpu).max(self.for_conntrack)
    }
}

/// What is found out about the packet being decided. It begins as zeroes, and each step adds its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sender {
    pub source: Hash,
    /// The multiplier of the source's tier, or zero.
    pub multiplier: u32,
    /// A `Conversation`, once a step has looked for it.
    pub conversation: u32,
    /// The packet's added rules, and the rules that only observe and would have dropped it unpaid.
    pub added: u64,
    pub screened: u64,
    /// The latest shortage of its added rules and of what is short of room.
    pub shortage: Time,
    pub visitor: Visitor,
    pub repeat: Repeat,
    /// The `WatchLink` of the packet's socket, and the bytes in that socket.
    pub watch: u64,
    pub fill: Fill,
    /// One more than the index of the TCP service that may refuse the packet, or zero.
    pub tcp_service: u32,
    /// Set if the packet is turned into a reset.
    pub is_reset: Flag,
    /// Set if its refusal is a repeat of the one before.
    pub is_repeated: Flag,
    padding: u32,
    /// Every packet has a regular's rank unless room is short.
    pub rank: Rank,
    pub is_under_pressure: Flag,
    /// What the packet is counted as so far. After the first step, a counter of zero means not yet.
    pub outcome: PackedOutcome,
}

impl Sender {
    #[inline(always)]
    pub fn of(source: Hash) -> Self {
        Self { source, rank: Rank::REGULAR, ..Self::zeroed() }
    }

    #[inline(always)]
    pub fn note_shortage(&mut self, shortage: Shortage) {
        self.shortage = self.shortage.max(shortage.0);
    }

    #[inline(always)]
    pub fn is_stranger(&self) -> bool {
        self.visitor.is_stranger()
    }

    /// A packet is counted under the step that drops it, or else the first that would, or else under
    /// its first rule.
    #[inline(always)]
    pub fn count_as(&mut self, outcome: Outcome) {
        let replaces = match outcome.verdict() {
            Verdict::Drop => true,
            Verdict::WouldDrop => !self.outcome.is_observed(),
            Verdict::Pass => self.outcome.counter == 0,
        };
        if replaces {
            self.outcome = outcome.pack();
        }
    }
}
