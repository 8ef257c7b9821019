//! What became of a packet, and the counters that record it.

use crate::flag::Returned;
use bytemuck::{Pod, Zeroable};

pub const MAX_RULES: usize = 64;
/// Enough to replace every rule at once, while packets still use the old ones.
pub const RULE_IDS: usize = 2 * MAX_RULES;

/// The number under which a rule's counters and total are kept, for as long as its name exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RuleId(pub u32);

impl RuleId {
    /// Counts the packets that reach no rule.
    pub const NONE: Self = Self(RULE_IDS as u32);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..RULE_IDS as u32).map(Self)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u64)]
pub enum Reason {
    NotIp,
    Allowlist,
    NeighborDiscovery,
    /// Of a tunnel.
    Keepalive,
    NoRule,
    Established,
    WithinLimit,
    Malformed,
    Denylist,
    Banned,
    Oversize,
    /// A reset that answered a challenge.
    Proof,
    /// `action = "drop"`.
    Rule,
    Connections,
    PerSource,
    PerSubnet,
    PerDestination,
    Total,
    /// The service or the host had no room.
    Overload,
}

impl Reason {
    const COUNT: usize = Self::Overload as usize + 1;
    /// The reasons of packets that reach no rule.
    pub const WITHOUT_RULE: &[Self] = &[
        Self::NotIp,
        Self::Allowlist,
        Self::NeighborDiscovery,
        Self::Keepalive,
        Self::NoRule,
        Self::Malformed,
        Self::Denylist,
        Self::Proof,
        Self::Overload,
    ];
    pub const WITH_RULE: &[Self] = &[
        Self::Established,
        Self::WithinLimit,
        Self::Banned,
        Self::Oversize,
        Self::Proof,
        Self::Rule,
        Self::Connections,
        Self::PerSource,
        Self::PerSubnet,
        Self::PerDestination,
        Self::Total,
        Self::Overload,
    ];

    pub fn refuses(self) -> bool {
        self as u8 >= Self::Malformed as u8
    }

    pub fn is_budget(self) -> bool {
        self as u8 >= Self::PerSource as u8
    }

    pub fn is_shared_budget(self) -> bool {
        self as u8 > Self::PerSource as u8
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Proof => "proof",
            Self::Rule => "rule",
            Self::Connections => "connections",
            Self::PerDestination => "per_destination",
            Self::NotIp => "not_ip",
            Self::Allowlist => "allowlist",
            Self::NeighborDiscovery => "neighbor_discovery",
            Self::Keepalive => "keepalive",
            Self::NoRule => "no_rule",
            Self::Established => "established",
            Self::WithinLimit => "within_limit",
            Self::Malformed => "malformed",
            Self::Denylist => "denylist",
            Self::Banned => "banned",
            Self::Oversize => "oversize",
            Self::PerSource => "per_source",
            Self::PerSubnet => "per_subnet",
            Self::Total => "total",
            Self::Overload => "overload",
        }
    }
}

/// What to do with a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum Action {
    /// Drop the packet, and try [`challenge::prepare`](crate::proof::challenge::prepare).
    Challenge,
    /// Drop the packet, and try [`reject::prepare`](crate::reject::prepare).
    Reject,
    /// The packet goes on to `next-program`, if there is one.
    Pass,
    Drop,
    /// Pass this first fragment with a length that no UDP datagram has. The kernel then puts the
    /// datagram together and drops it whole. Dropping the fragment would strand the others in memory
    /// that all ports share.
    Spoil,
    /// Pass this segment as a reset, so that the server frees the slot of its connection.
    Reset,
    /// Only between the steps of a decision: nothing is settled yet.
    GoOn,
}

impl Returned for Action {
    fn into_register(self) -> u64 {
        self as u64
    }

    fn from_register(bits: u64) -> Self {
        let others =
            [Self::GoOn, Self::Drop, Self::Challenge, Self::Reject, Self::Spoil, Self::Reset];
        others.into_iter().find(|&action| action as u64 == bits).unwrap_or(Self::Pass)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    Pass,
    Drop,
    WouldDrop,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Drop => "drop",
            Self::WouldDrop => "would_drop",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub rule: RuleId,
    pub reason: Reason,
    /// Set if the packet is refused, but passes because of observe mode.
    pub observed: bool,
}

/// An [`Outcome`] in one word, as it is kept in maps.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PackedOutcome {
    pub rule: RuleId,
    /// Twice the reason, and one more if it is observed.
    pub counter: u32,
}

impl PackedOutcome {
    pub fn is_observed(self) -> bool {
        self.counter % 2 == 1
    }

    pub fn is(self, reason: Reason) -> bool {
        self.counter / 2 == reason as u32
    }

    pub fn refuses(self) -> bool {
        self.counter / 2 >= Reason::Malformed as u32
    }

    pub fn is_dropped(self) -> bool {
        self.refuses() && !self.is_observed()
    }

    /// As [`Reason::is_shared_budget`].
    #[inline(always)]
    pub fn is_for_lack_of_room(self) -> bool {
        self.counter / 2 > Reason::PerSource as u32
    }

    pub fn unpack(self) -> Option<Outcome> {
        let mut reasons = Reason::WITHOUT_RULE.iter().chain(Reason::WITH_RULE).copied();
        let reason = reasons.find(|&reason| reason as u32 == self.counter / 2)?;
        Some(Outcome { rule: self.rule, reason, observed: self.is_observed() })
    }
}

impl Outcome {
    #[inline(always)]
    pub fn pack(self) -> PackedOutcome {
        PackedOutcome {
            rule: self.rule,
            counter: self.reason as u32 * 2 + u32::from(self.observed),
        }
    }

    pub fn verdict(self) -> Verdict {
        match (self.reason.refuses(), self.observed) {
            (false, _) => Verdict::Pass,
            (true, false) => Verdict::Drop,
            (true, true) => Verdict::WouldDrop,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

impl core::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
    }
}

/// What became of a challenge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Challenged {
    Sent,
    Answered,
    /// A budget for challenges was spent, or the packet was not one that may be answered.
    Withheld,
}

impl Challenged {
    pub const ALL: [Self; 3] = [Self::Sent, Self::Answered, Self::Withheld];

    pub fn name(self) -> &'static str {
        ["sent", "answered", "withheld"][self as usize]
    }
}

/// The counters of one rule, on one interface and one CPU, by [`PackedOutcome::counter`]. As a struct,
/// Linux 6.1 would not take a map of them that was made without BTF into the map of maps.
pub type Counters = [Count; 2 * Reason::COUNT];

/// How many interfaces can share one loaded filter.
pub const COUNTER_SLOTS: usize = 256;

/// One rule's challenges, by [`Challenged`].
pub type ChallengeCounts = [u64; Challenged::ALL.len()];
