//! Who gives way when room is short.

use crate::{flag::Flag, opaque::opaque, state::standing::Visitor};
use bytemuck::{Pod, Zeroable};

/// The lowest gives way first. It is a number, since the verifier would follow each case of an enum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rank(u32);

impl Rank {
    /// A stranger's packet that no service waits for, or a SYN that can be challenged instead.
    pub const UNWANTED: Self = Self(0);
    /// A packet beyond its source's fair share.
    pub const LOUD: Self = Self(1);
    pub const STRANGER: Self = Self(2);
    pub const LIKELY: Self = Self(3);
    pub const KNOWN: Self = Self(4);
    /// Within a usual rate that is only seconds old. A large buffer fills slowly, so such a rate may
    /// be that of the flood itself.
    pub const YOUNG: Self = Self(5);
    /// Never refused.
    pub const REGULAR: Self = Self(6);
    /// As the lowest rank that is admitted: every packet is.
    pub const ANY: Self = Self::UNWANTED;
    pub const COUNT: usize = 7;

    #[inline(always)]
    pub fn from_number(number: u64) -> Self {
        Self(number.min(Self::REGULAR.number()) as u32)
    }

    #[inline(always)]
    pub fn of(visitor: Visitor) -> Self {
        let rank = Self(Self::STRANGER.0 + visitor.standing_number()).min(Self::YOUNG);
        Self(rank.0 + u32::from(rank == Self::YOUNG && !visitor.is_young()))
    }

    /// The rank of a packet that is beyond its source's fair share.
    #[inline(always)]
    pub fn beyond_share(self) -> Self {
        if self == Self::YOUNG { Self::KNOWN } else { Self::LOUD }
    }

    #[inline(always)]
    pub const fn number(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        opaque(self.0).min(Self::COUNT - 1)
    }
}

/// A packet's rank, and what had no room for it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Want {
    pub rank: Rank,
    /// The `WatchLink` of the socket that had none, or zero.
    pub watch: u32,
    pub on_cpu: Flag,
    pub in_conntrack: Flag,
}

impl Want {
    /// A regular's packet is never refused for lack of room, and counts for nothing.
    pub const NONE: Self =
        Self { rank: Rank::REGULAR, watch: 0, on_cpu: Flag::UNSET, in_conntrack: Flag::UNSET };
}

/// Packets a second in one fair share. A source gets a whole number of shares.
pub const SHARE: u64 = 8;
/// The fewest shares of a source that stands above strangers.
pub const WIDE_SHARES: u64 = 32;
