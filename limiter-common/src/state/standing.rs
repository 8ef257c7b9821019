//! How a source stands with the shared budgets.

use crate::flag::Returned;
use bytemuck::{Pod, Zeroable};

/// How far a packet may draw on a shared budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Stranger,
    /// A stranger whose packet looks like normal traffic, or repeats one after a pause.
    Likely,
    /// A source that is known but beyond its usual rate, or proven.
    Known,
    Regular,
    /// A regular that was known well before the shortage.
    Senior,
}

impl Standing {
    pub const COUNT: usize = Self::Senior as usize + 1;
}

/// What the stages need to know of a source, in one register.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Visitor(u64);

impl Visitor {
    const STANDING: u64 = 7;
    const KNOWN: u64 = 8;
    const COUNTS: u64 = 16;
    const YOUNG: u64 = 32;
    const SPENT: u64 = 64;
    const WAY: u32 = 7;

    #[inline(always)]
    pub fn new(standing: Standing, is_known: bool) -> Self {
        Self(standing as u64 | (u64::from(is_known) * Self::KNOWN))
    }

    #[inline(always)]
    pub fn at_least(self, standing: Standing) -> Self {
        Self(self.0 & !Self::STANDING | (self.0 & Self::STANDING).max(standing as u64))
    }

    /// Notes whether the source's usual rate is from only a few seconds.
    #[inline(always)]
    pub fn with_youth(self, is_young: bool) -> Self {
        Self(self.0 | (u64::from(is_young) * Self::YOUNG))
    }

    #[inline(always)]
    pub fn is_young(self) -> bool {
        self.0 & Self::YOUNG != 0
    }

    /// Notes whether the source stands above strangers and has no allowance left to spend. Its further
    /// packets in this beat then stand alike, and leave no trace in its record.
    #[inline(always)]
    pub fn spent_if(self, has_no_credit: bool) -> Self {
        Self(self.0 | (u64::from(has_no_credit && self.standing_number() != 0) * Self::SPENT))
    }

    #[inline(always)]
    pub fn is_spent(self) -> bool {
        self.0 & Self::SPENT != 0
    }

    /// Notes that the packet, if it is admitted, counts towards the record at `way` in its set.
    #[inline(always)]
    pub fn counting_at(self, way: usize) -> Self {
        Self(self.0 | Self::COUNTS | (way as u64) << Self::WAY)
    }

    #[inline(always)]
    pub fn in_set(self, index: u32) -> Self {
        Self(self.0 | u64::from(index) << 32)
    }

    /// The set's index and the way in it.
    #[inline(always)]
    pub fn counts_at(self) -> Option<(u32, usize)> {
        let place = ((self.0 >> 32) as u32, (self.0 as u32 >> Self::WAY) as usize);
        (self.0 & Self::COUNTS != 0).then_some(place)
    }

    #[inline(always)]
    pub fn standing_number(self) -> u32 {
        (self.0 & Self::STANDING) as u32
    }

    #[inline(always)]
    pub fn standing(self) -> Standing {
        match self.0 & Self::STANDING {
            0 => Standing::Stranger,
            1 => Standing::Likely,
            2 => Standing::Known,
            3 => Standing::Regular,
            _ => Standing::Senior,
        }
    }

    #[inline(always)]
    pub fn is_known(self) -> bool {
        self.0 & Self::KNOWN != 0
    }

    /// Neither known nor proven.
    #[inline(always)]
    pub fn is_stranger(self) -> bool {
        self.standing_number() < Standing::Known as u32
    }

    /// Known, and not young.
    #[inline(always)]
    pub fn is_well_known(self) -> bool {
        self.0 & (Self::KNOWN | Self::YOUNG) == Self::KNOWN
    }
}

impl Returned for Visitor {
    fn into_register(self) -> u64 {
        self.0
    }

    fn from_register(bits: u64) -> Self {
        Self(bits)
    }
}
