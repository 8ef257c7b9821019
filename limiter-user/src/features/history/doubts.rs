//! The times in which packets were dropped whose sources are not recorded.

use limiter_api::history::Doubt;
use limiter_common::{
    state::{hash::Hash, record::Record},
    time::{SECOND, Time},
};
use limiter_engine::Filter;
use limiter_shapes::{Seen, service, thinned};
use limiter_store::history::{DoubtId, SourceName};
use std::collections::BTreeMap;

/// Pulses that are closer than this make one doubt.
const QUIET: Time = 60 * SECOND;
/// A record says for how long its source has been known, up to seventeen minutes.
const LONGEST: Time = 600 * SECOND;
/// After a pause, the file is told whom a doubt spares, so that a crash does not lose that. It takes a look at
/// every known source, so pulses must not bring it about often.
const PAUSE: Time = 2 * SECOND;
const SETTLING_INTERVAL: Time = 20 * SECOND;
const KEPT_SAMPLES: usize = 1024;

pub fn name_of(source: Hash) -> SourceName {
    let [a, b, _, _, c, d, e, f] = (source.0 & Hash::SAVED_BITS).to_le_bytes();
    [a, b, c, d, e, f]
}

/// A doubt that may go on.
pub struct OpenDoubt {
    /// Once it is written.
    pub id: Option<DoubtId>,
    /// Set if the file has it as it is, with the sources that it spares.
    pub is_settled: bool,
    next_settling: Time,
    first: Time,
    last: Time,
    /// Set if every drop of a known source is recorded.
    spares_known: bool,
    /// Of strangers: some samples of their drops, and by destination port, all their packets and those passed.
    dropped: Vec<Seen>,
    packets: BTreeMap<u32, [u64; 2]>,
}

impl OpenDoubt {
    pub fn new([first, last]: [Time; 2], spares_known: bool) -> Self {
        Self {
            id: None,
            is_settled: false,
            next_settling: 0,
            first,
            last,
            spares_known,
            dropped: Vec::new(),
            packets: BTreeMap::new(),
        }
    }

    pub fn prolong(&mut self, [first, last]: [Time; 2], spares_known: bool) {
        (self.first, self.last) = (self.first.min(first), self.last.max(last));
        self.spares_known &= spares_known;
        self.is_settled = false;
    }

    pub fn may_settle(&self, now: Time) -> bool {
        !self.is_settled && now >= self.next_settling.max(self.last + PAUSE)
    }

    /// Gives the sources that it spares, if it is time to write them.
    pub fn try_settling(&mut self, now: Time, filter: &Filter) -> Option<Vec<SourceName>> {
        self.may_settle(now).then(|| {
            self.next_settling = now + SETTLING_INTERVAL;
            self.spared(filter)
        })
    }

    pub fn is_over(&self, now: Time) -> bool {
        now >= self.last + QUIET || now >= self.first + LONGEST
    }

    pub fn observe(&mut self, seen: &Seen) {
        if !seen.is_stranger || !(self.first..=self.last + 2 * SECOND).contains(&seen.time) {
            return;
        }
        let is_dropped = super::drops::is_drop(seen);
        let [all, passed] = self.packets.entry(seen.shape.destination_port).or_default();
        (*all, *passed) = (*all + seen.packets, *passed + seen.packets * u64::from(!is_dropped));
        self.dropped.extend(is_dropped.then_some(*seen));
        if self.dropped.len() > 2 * KEPT_SAMPLES {
            self.dropped = thinned(&self.dropped, KEPT_SAMPLES);
        }
    }

    pub fn in_words(&self, filter: &Filter) -> Doubt {
        let service = (!self.dropped.is_empty()).then(|| service(self.dropped.iter()));
        let port: Option<u32> = service.as_ref().and_then(|it| it.split_once('/')?.1.parse().ok());
        let counts = self.packets.iter().filter(|(own, _)| port.is_none_or(|port| **own == port));
        let [all, passed] = counts.fold([0; 2], |sum, (_, it)| [sum[0] + it[0], sum[1] + it[1]]);
        let clock = filter.wanted().clock;
        Doubt {
            first: clock.timestamp(self.first),
            last: clock.timestamp(self.last),
            share_passed: service.as_ref().map(|_| passed as f64 / all.max(1) as f64),
            service,
        }
    }

    /// Whether the record's source was known throughout, so that each of its drops is recorded.
    pub fn spares(&self, record: Record, now: Time) -> bool {
        let age = now.saturating_sub(self.first);
        self.spares_known
            && age < LONGEST + 4 * QUIET
            && record.is_known_for(age / SECOND + 2, &now.into())
    }

    pub fn spared(&self, filter: &Filter) -> Vec<SourceName> {
        let now = filter.maps().now();
        let known = filter.maps().knowledge(filter.policy().seed).memos.into_iter();
        let spared = known.filter(|&memo| self.spares(Record::from_memo(memo, &now.into()), now));
        spared.map(|memo| name_of(memo.source)).collect()
    }
}
