//! The sources that one CPU has just found over their own budget or their fair share, so that their next
//! packets cost less. An empty bucket stays so until the clock moves or the policy changes.

use super::{hash::Hash, standing::Visitor};
use crate::{opaque::opaque, time::Now};
use bytemuck::{Pod, Zeroable};

const PLACES: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Refusals {
    /// A packet that passes may use up a total, which is asked before a source's own budget.
    pub passed: u64,
    places: [Refusal; PLACES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Refusal {
    key: u64,
    visitor: Visitor,
}

impl Refusals {
    /// `case` stands for all else that the refusal depends on.
    #[inline(always)]
    pub fn note(&mut self, source: Hash, case: u64, visitor: Visitor) {
        self.places[place(source)] = Refusal { key: source.0 ^ case, visitor };
    }

    /// Gives how the source stood.
    #[inline(always)]
    pub fn find(&self, source: Hash, case: u64) -> Option<Visitor> {
        let refusal = &self.places[place(source)];
        (refusal.key == source.0 ^ case).then_some(refusal.visitor)
    }

    /// For a source beyond its fair share. That lasts for the rest of the beat.
    #[inline(always)]
    pub fn note_loud(&mut self, source: Hash, now: &Now) {
        self.note(source, now.beat, Visitor::default());
    }

    #[inline(always)]
    pub fn is_loud(&self, source: Hash, now: &Now) -> bool {
        self.find(source, now.beat).is_some()
    }
}

#[inline(always)]
fn place(source: Hash) -> usize {
    opaque(source.0 as u32) % PLACES
}
