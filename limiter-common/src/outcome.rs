//! What became of a packet, and the counters that record it.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Reason {
    NotIp,
    Allowlist,
    NeighborDiscovery,
    NoRule,
    Established,
    WithinLimit,
    Malformed,
    Denylist,
    Banned,
    Oversize,
    PerSource,
    PerSubnet,
    Total,
}

impl Reason {
    /// The reasons that arise before a rule matches.
    pub const WITHOUT_RULE: &[Self] = &[
        Self::NotIp,
        Self::Allowlist,
        Self::NeighborDiscovery,
        Self::NoRule,
        Self::Malformed,
        Self::Denylist,
    ];
    pub const WITH_RULE: &[Self] = &[
        Self::Established,
        Self::WithinLimit,
        Self::Banned,
        Self::Oversize,
        Self::PerSource,
        Self::PerSubnet,
        Self::Total,
    ];

    pub fn refuses(self) -> bool {
        self as u8 >= Self::Malformed as u8
    }

    pub fn is_over_limit(self) -> bool {
        self as u8 >= Self::PerSource as u8
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NotIp => "not_ip",
            Self::Allowlist => "allowlist",
            Self::NeighborDiscovery => "neighbor_discovery",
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
        }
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
    /// [`Rule::seat`](crate::policy::Rule::seat) of the rule that matched.
    pub seat: u32,
    pub reason: Reason,
    pub observed: bool,
}

impl Outcome {
    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        self.seat << 16 | (self.reason as u32) << 8 | u32::from(self.observed)
    }

    pub fn from_bits(bits: u32) -> Option<Self> {
        let mut reasons = Reason::WITHOUT_RULE.iter().chain(Reason::WITH_RULE).copied();
        Some(Self {
            seat: bits >> 16,
            reason: reasons.find(|&reason| reason as u8 == (bits >> 8) as u8)?,
            observed: bits & 1 == 1,
        })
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

/// The counters of one rule, on one interface and one CPU.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Counters([Count; 32]);

impl Counters {
    fn index(reason: Reason, observed: bool) -> usize {
        (reason as usize * 2 + usize::from(observed)) % 32
    }

    #[inline(always)]
    pub fn record(&mut self, outcome: Outcome, packets: u32, frame_len: u32) {
        self.0[Self::index(outcome.reason, outcome.observed)] +=
            Count { packets: packets.into(), bytes: frame_len.into() };
    }

    pub fn get(&self, reason: Reason, observed: bool) -> Count {
        self.0[Self::index(reason, observed)]
    }
}
