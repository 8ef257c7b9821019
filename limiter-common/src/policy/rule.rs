//! What a rule does with the packets that it matches.

use crate::{
    flag::Flag,
    outcome::RuleId,
    state::{ban::BanTerms, bucket::Budget, hash::Salt, usage::UsageTerms, window::Window},
    time::Time,
};
use bytemuck::{Pod, Zeroable};

/// Each flag stands for a stage, so that a rule without it pays one untaken branch.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    /// When the rule's next version takes over.
    pub until: Time,
    pub id: RuleId,

    /// Set if any of `needs_precise_clock`, `drops`, `bans` and `max_size` applies.
    pub screens: Flag,
    /// `per-subnet` and `per-destination` keep their buckets in the table of sources, unlike a total.
    pub limits_subnets_or_destinations: Flag,
    pub observes: Flag,
    /// Set if a budget is too small for the clock that is read once a tick.
    pub needs_precise_clock: Flag,
    pub bans: Flag,
    /// Bytes of IP packet.
    pub max_size: u32,
    /// Set if the rule has a `per-subnet`, a `per-destination` or a `total`. Also if it has no `per-source`
    /// and overload is looked for, so that its sources are known when room runs short.
    pub shares_budgets: Flag,
    /// Set if `window` takes the place of the limits of `per_source`.
    pub has_window: Flag,
    pub reports_usage: Flag,
    /// Set if packets over the limit get a reply.
    pub rejects: Flag,
    /// A [`Challenge`].
    pub challenge: u32,
    /// Set if the rule refuses all that it matches.
    pub drops: Flag,
    /// Zero for no limit.
    pub max_connections: u32,
    /// Set if a refusal by `per-source` depends on nothing but the source and the total of packets.
    pub repeats_refusals: Flag,
    pub padding: u32,
    pub connections_salt: Salt,
    pub per_source: Budget,
    pub total: Budget,
    pub per_subnet: Budget,
    pub per_destination: Budget,
    pub established: Budget,
    pub window: Window,
    pub ban: BanTerms,
    pub usage: UsageTerms,
}

/// What is done about a packet for which there is no room.
#[derive(Clone, Copy, PartialEq)]
pub enum Overload {
    Protect,
    Report,
    Off,
}

/// How a source is asked to prove its address.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Challenge {
    None,
    TcpReset,
    SynCookie,
    DnsTruncate,
}

impl Rule {
    #[inline(always)]
    pub fn challenge(&self) -> Challenge {
        match self.challenge {
            1 => Challenge::TcpReset,
            2 => Challenge::SynCookie,
            3 => Challenge::DnsTruncate,
            _ => Challenge::None,
        }
    }
}
