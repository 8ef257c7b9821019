//! What is counted of a TCP service.

use crate::{pressure::count::weight, word::Word};
use bytemuck::Zeroable;

/// A *visit* is the first connection of a source that has not been waiting lately. What becomes of
/// visits shows how those fare who go first.
#[derive(Clone, Copy)]
pub enum Count {
    Syns,
    SynAcks,
    Connections,
    /// Connections that the service has closed at once, without an answer.
    TurnedAway,
    /// Connections that the client has given up before their first answer.
    Abandoned,
    Requests,
    FamiliarRequests,
    Answers,
    LateAnswers,
    /// Late answers that came after those to much later requests. A queue keeps its order.
    Overtaken,
    /// The requests that were ranked, and those of them whose source keeps the service busy.
    Ranked,
    RankedBusy,
    Visits,
    /// By sources that have never been served.
    FirstVisits,
    /// Visits that have had their answer, and those that had it in time.
    AnsweredVisits,
    ServedVisits,
    /// Visits that have had a long answer.
    FullVisits,
    /// The visits whose wait is known, and the sum of those waits.
    TimedVisits,
    VisitsWait,
    FamiliarVisits,
    ServedFamiliarVisits,
}

pub const COUNTS: usize = Count::ServedFamiliarVisits as usize + 1;

#[derive(Zeroable)]
#[repr(transparent)]
pub struct Counts(pub [Word; COUNTS]);

impl Counts {
    #[inline(always)]
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].get()
    }

    #[inline(always)]
    pub fn set(&self, count: Count, value: u64) {
        self.0[count as usize].set(value);
    }

    #[inline(always)]
    pub fn add(&self, count: Count, amount: u64) {
        if amount != 0 {
            self.0[count as usize].add(amount);
        }
    }

    /// Counts one, and gives what that has added. On a busy service it is mostly nothing.
    #[inline(always)]
    pub fn raise(&self, count: Count, lot: u32) -> u64 {
        let weight = weight::<256>(self.get(count), lot);
        self.add(count, weight);
        weight
    }
}

/// The counts of a stretch of time.
#[derive(Zeroable)]
#[repr(C)]
pub struct Span {
    pub length: Word,
    pub counts: Counts,
}

impl Span {
    #[inline(always)]
    pub fn get(&self, count: Count) -> u64 {
        self.counts.get(count)
    }

    #[inline(always)]
    pub fn extend(&self, other: &Self) {
        extend_span(self, other);
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.fade(1, 1);
    }

    /// Takes off `part` in each `whole`.
    #[inline(always)]
    pub fn fade(&self, part: u64, whole: u64) {
        fade_span(self, part, whole);
    }

    /// What would be counted in `length`, at the rate of this span.
    #[inline(always)]
    pub fn scaled(&self, count: Count, length: u64) -> u64 {
        self.get(count) * length / self.length.get().max(1)
    }

    #[inline(always)]
    pub fn words(&self) -> &[Word; COUNTS + 1] {
        // SAFETY: a span consists of words alone, and has no padding.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

#[limiter_macros::verified_once]
fn extend_span(span: &Span, other: &Span) -> bool {
    span.words().iter().zip(other.words()).for_each(|(own, it)| own.set(own.get() + it.get()));
    true
}

#[limiter_macros::verified_once]
fn fade_span(span: &Span, part: u64, whole: u64) -> bool {
    span.words().iter().for_each(|it| it.set(it.get() - it.get() * part / whole.max(1)));
    true
}
