//! Notes that a CPU puts off while it is short of time. Each note is a cache miss, and sixteen that are
//! made together cost little more than two. A newcomer then needs one more try.

use super::{
    hash::Hash,
    notes::{self, Notes, Repeat},
    recent::RecentKeys,
};
use crate::{
    opaque::opaque,
    time::{MILLISECOND, Time},
};
use bytemuck::{Pod, Zeroable};
use core::hint::{black_box, cold_path};

const KEYS: usize = 16;
/// A CPU is short of time once it has had so many packets to note at a million a second.
const SPAN: u64 = 1 << 15;
const HURRIED_SPAN: Time = SPAN * MILLISECOND / 1000;
/// More new repeaters than this in a span would push each other out before their next try.
const MOST_REPEATERS: u64 = SPAN / 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Backlog {
    hurries_until: Time,
    span_began: Time,
    /// In this span.
    packets: u64,
    new_repeaters: u64,
    len: u64,
    keys: [Hash; KEYS],
}

impl Backlog {
    /// Must be called for each packet that is to be noted. The notes of `repeaters` are never put off.
    #[inline(always)]
    pub fn puts_off(&mut self, key: Hash, repeaters: &RecentKeys, now: Time) -> bool {
        self.packets += 1;
        if self.packets >= SPAN {
            cold_path();
            let hurries =
                now < self.span_began + HURRIED_SPAN && self.new_repeaters <= MOST_REPEATERS;
            self.hurries_until = u64::from(hurries) * (now + 2 * HURRIED_SPAN);
            (self.span_began, self.packets, self.new_repeaters) = (now, 0, 0);
        }
        if now >= self.hurries_until || repeaters.has(key) {
            return false;
        }
        self.keys[opaque(self.len as u32) % KEYS] = key;
        self.len += 1;
        true
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.len >= KEYS as u64
    }

    /// Must be called with what the notes have said of each packet.
    #[inline(always)]
    pub fn learn(&mut self, key: Hash, repeat: Repeat, repeaters: &RecentKeys) {
        if repeat != Repeat::NONE && !repeaters.has(key) {
            repeaters.add(key);
            self.new_repeaters += 1;
        }
    }

    /// Makes the notes of a full backlog. Their packets are gone, so nobody is let in.
    #[inline(always)]
    pub fn catch_up<'a>(
        &mut self,
        notes_of: impl Fn(Hash) -> Option<&'a Notes>,
        repeaters: &RecentKeys,
        now: Time,
    ) {
        self.len = 0;
        // Nothing waits for these reads, so the processor makes them side by side.
        self.keys.iter().filter_map(|&key| notes_of(key)).for_each(Notes::fetch);
        black_box(());
        for index in 0..KEYS {
            let key = self.keys[index];
            if let Some(notes) = notes_of(key) {
                self.learn(key, notes::note(notes, key, now, 0), repeaters);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use crate::{
        state::{hash::Salt, notes::CERTAIN},
        time::SECOND,
    };
    use std::{boxed::Box, vec::Vec};

    struct Host {
        backlog: Backlog,
        repeaters: Box<RecentKeys>,
        notes: Vec<Notes>,
    }

    impl Host {
        fn hear(&mut self, sender: u64, now: Time) -> Option<Repeat> {
            let key = Hash(sender).salted(Salt(1)).salted(Salt(2));
            let notes_of = |key: Hash| self.notes.get(key.index(self.notes.len() as u32) as usize);
            if self.backlog.puts_off(key, &self.repeaters, now) {
                if self.backlog.is_full() {
                    self.backlog.catch_up(notes_of, &self.repeaters, now);
                }
                return None;
            }
            let repeat = notes::note(notes_of(key)?, key, now, CERTAIN);
            self.backlog.learn(key, repeat, &self.repeaters);
            Some(repeat)
        }
    }

    /// What a newcomer's first five packets are found to be, 200 ms apart, in a flood of this rate.
    fn newcomer(rate: u64, forged: impl Fn(u64) -> u64) -> Vec<Option<Repeat>> {
        let notes = Vec::from_iter((0..1 << 22).map(|_| Notes::zeroed()));
        let repeaters = Box::new(RecentKeys::zeroed());
        let (mut host, mut found) =
            (Host { backlog: Backlog::zeroed(), repeaters, notes }, Vec::new());
        for number in 1..=rate / 5 * 6 {
            let now = SECOND + number * (SECOND / rate);
            host.hear(forged(number), now);
            if number % (rate / 5) == 0 && number > rate / 5 {
                found.push(host.hear(u64::MAX / 3, now));
            }
        }
        found
    }

    #[test]
    fn a_newcomer_needs_one_more_try_only_on_a_cpu_that_is_short_of_time() {
        let [none, enters, follows] = [Repeat::NONE, Repeat::ENTERS, Repeat::FOLLOWS].map(Some);
        let at_once = [none, enters, follows, follows, follows];
        assert_eq!(newcomer(900_000, |number| number), at_once);
        assert_eq!(newcomer(1_200_000, |number| number), [None, None, enters, follows, follows]);
        // So many repeaters would push the newcomer out of their table, so nothing is put off.
        let repeating =
            |number: u64| if number.is_multiple_of(9) { number.abs_diff(180_001) } else { number };
        assert_eq!(newcomer(1_200_000, repeating), at_once);
    }
}
