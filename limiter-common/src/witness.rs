//! Picks the first dropped packet of each source in each minute, for the daemon's history. When there are
//! too many, it notes the time instead, so that the history knows what it lacks.

use crate::{
    cpu::Local,
    outcome::Reason,
    policy::Policy,
    state::{hash::Salt, known, recent::RecentKeys},
    tables::Tables,
    time::{Now, Time},
    word::Word,
};
use bytemuck::{Pod, Zeroable};
use core::hint::cold_path;

/// In seconds: for how long a source that has been told of is not told of again for the same reason.
pub const SILENCE: u64 = 64;

/// Each has its own allowance, so that forged sources hide neither known ones, nor those on a list.
#[derive(Clone, Copy, PartialEq)]
pub enum Crowd {
    Known,
    /// Strangers whom a list, a ban, a rule or their own budget has dropped.
    SingledOut,
    /// Strangers for whom there was no room.
    CrowdedOut,
}

impl Crowd {
    pub const ALL: [Self; 3] = [Self::Known, Self::SingledOut, Self::CrowdedOut];
    /// The sources that one CPU may tell of: in a second, and at once.
    const ALLOWANCES: [[u64; 2]; 3] = [[5000, 5000], [50, 2000], [50, 2000]];
}

/// What is left of one CPU's allowances.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Witness {
    second: u64,
    left: [u64; Crowd::ALL.len()],
}

impl Witness {
    #[inline(always)]
    pub fn refill(&mut self, now: &Now) {
        let seconds = match core::mem::replace(&mut self.second, now.second) {
            0 => 1000,
            earlier => now.second.saturating_sub(earlier),
        };
        for (left, [rate, most]) in self.left.iter_mut().zip(Crowd::ALLOWANCES) {
            *left = (*left + seconds * rate).min(most);
        }
    }
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Testimony {
    /// By [`Crowd`].
    pub untold: [Untold; Crowd::ALL.len()],
    /// The daemon's own mark, by which the next one knows that it has the same maps.
    pub mark: Word,
    pub told: RecentKeys,
}

/// The first and the last time of drops that nobody was told of.
#[derive(Zeroable)]
#[repr(C)]
pub struct Untold {
    first: Word,
    last: Word,
}

impl Untold {
    /// It writes once a tick, so CPUs keep sharing the cache line.
    #[inline(always)]
    pub fn note(&self, now: Time) {
        if self.last.get() < now {
            cold_path();
            self.last.set(now);
            self.first.replace(0, now);
        }
    }

    /// Gives the times since the last call.
    pub fn take(&self) -> Option<[Time; 2]> {
        let first = self.first.get();
        (first != 0 && self.first.replace(first, 0)).then(|| [first, self.last.get()])
    }
}

/// Whether the daemon is to be told of the packet that has just been decided. If the answer is yes and
/// that fails, it must be noted as untold.
#[inline(always)]
pub fn is_news(policy: &Policy, tables: &impl Tables, cpu: &mut Local) -> bool {
    let (outcome, testimony) = (cpu.sender.outcome, &tables.shared().testimony);
    if !outcome.is_dropped() || cpu.sender.is_repeated.is_set() {
        return false;
    }
    // Nearly all of a spoofed flood leaves here.
    let is_crowded_out = outcome.is_for_lack_of_room();
    if is_crowded_out
        && !cpu.sender.visitor.is_known()
        && cpu.witness.left[Crowd::CrowdedOut as usize] == 0
    {
        testimony.untold[Crowd::CrowdedOut as usize].note(cpu.now.time);
        return false;
    }
    let case = u64::from(outcome.rule.0 << 8 | outcome.counter) | (cpu.now.second / SILENCE) << 16;
    let key = cpu.sender.source.salted(Salt(case));
    if testimony.told.has(key) || outcome.is(Reason::Proof) {
        return false;
    }
    cold_path();
    // Lists and most rules drop a packet before its source's record is read.
    let crowd = match () {
        () if cpu.sender.visitor.is_known() => Crowd::Known,
        () if is_crowded_out => Crowd::CrowdedOut,
        () if has_record(policy, tables, cpu) => Crowd::Known,
        () => Crowd::SingledOut,
    };
    let Some(left) = cpu.witness.left[crowd as usize].checked_sub(1) else {
        testimony.untold[crowd as usize].note(cpu.now.time);
        return false;
    };
    cpu.witness.left[crowd as usize] = left;
    testimony.told.add(key);
    true
}

#[inline(always)]
fn has_record(policy: &Policy, tables: &impl Tables, cpu: &Local) -> bool {
    let set = tables.hinted_known(policy, cpu.sender.source).and_then(|it| tables.known_set(it));
    set.is_some_and(|set| known::is_source_known(set, &cpu.now, cpu.sender.source.0))
}
