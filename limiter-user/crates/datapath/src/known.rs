//! The table of known sources, as the daemon reads and restores it.

use crate::table::Table;
use limiter_common::{
    state::{
        hash::{Hash, Seed},
        known::KnownSet,
        record::{Memo, Record},
    },
    time::Now,
};
use std::cmp::Reverse;

/// Known and proven sources, apart from any maps.
pub struct Knowledge {
    /// The seed of the hashes which name the sources.
    pub seed: Seed,
    pub memos: Vec<Memo>,
}

impl Knowledge {
    /// Twice what the default table holds.
    pub const MAX_SOURCES: usize = 1_000_000;
}

impl Table<KnownSet> {
    pub fn record(&self, source: Hash, now: &Now) -> Record {
        self.line_of(source.spread()).set.peek(source, now)
    }

    /// Erases the records that have lapsed and their hints, and gives those that are worth most.
    pub(crate) fn sweep(&self, now: &Now) -> Vec<Memo> {
        let keep_best = |memos: &mut Vec<Memo>| {
            if memos.len() > Knowledge::MAX_SOURCES {
                let worth = |&memo: &Memo| Reverse(Record::from_memo(memo, now).worth(now));
                memos.select_nth_unstable_by_key(Knowledge::MAX_SOURCES, worth);
                memos.truncate(Knowledge::MAX_SOURCES);
            }
        };
        let mut memos = Vec::new();
        for sets in self.sets.chunks(Knowledge::MAX_SOURCES / 4) {
            memos.extend(sets.iter().flat_map(|set| set.sweep(now)));
            keep_best(&mut memos);
        }
        self.sweep_hints(now);
        memos
    }

    pub(crate) fn restore(&self, memo: Memo, now: &Now) {
        let line = self.line_of(memo.source.spread());
        line.set.restore(memo, now);
        line.renew_hint(now);
    }

    /// Whether a packet from `source` makes the program read the table.
    pub fn is_hinted(&self, source: Hash) -> bool {
        self.line_of(source.spread()).shows(source)
    }
}
