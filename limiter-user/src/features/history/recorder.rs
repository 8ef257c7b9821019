//! Writes the history: at once when a packet is dropped, and else once a minute.

use super::{
    doubts::OpenDoubt,
    drops::{Gathered, is_drop},
};
use crate::failing::Failing;
use anyhow::{Context, Result};
use limiter_api::{
    history::{Doubt, Mark, MarkKind, Minute},
    overload::Overloaded,
    status::Traffic,
};
use limiter_common::witness::Crowd;
use limiter_engine::{Filter, TrafficByRule};
use limiter_policy::{clock::Timestamp, name::Name};
use limiter_shapes::Seen;
use limiter_store::history::{Coverage, Ending, HistoryFile};
use std::{collections::BTreeMap, mem::take, time::Duration};
use tracing::warn;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const LONGEST_MARK: usize = 200;

#[derive(Default)]
pub struct Recorder {
    /// None while it cannot be opened, and if nothing is to be remembered.
    pub(super) file: Option<HistoryFile>,
    failing: Failing,
    /// None until the interfaces are attached.
    pub(super) coverage: Option<Coverage>,
    pub(super) doubt: Option<OpenDoubt>,
    /// A time in which anybody's drops may have gone unrecorded. It waits to be written.
    pub(super) blind: Option<Doubt>,
    drops: Gathered,
    has_drops: bool,
    /// `None` stands for all packets.
    minutes: BTreeMap<Option<Name>, Minute>,
    marks: Vec<Mark>,
    trimmed: Option<Timestamp>,
}

fn dropped(traffic: &TrafficByRule) -> u64 {
    traffic.values().map(|it| it.dropped).sum()
}

fn minute_of(time: Timestamp) -> i64 {
    time.0.div_euclid(MINUTE.as_millis() as i64)
}

impl Recorder {
    /// Takes up the history where the last daemon has left it.
    pub fn begin(&mut self, traffic: &TrafficByRule, filter: &Filter) {
        let (mark, now) = (&filter.maps().testimony().mark, filter.now());
        mark.replace(0, fastrand::u64(1..1 << 62));
        self.open(filter).ok();
        let earlier = self.file.as_ref().and_then(|file| file.coverage().ok().flatten());
        let new = Coverage {
            since: now,
            until: now,
            maps: mark.get(),
            dropped: dropped(traffic),
            ending: Ending::None,
        };
        self.coverage =
            Some(earlier.map_or(new, |old| Coverage { since: old.since.min(now), ..new }));
        let may_lack_drops = |old: &Coverage| match old.ending {
            Ending::FilterRemoved => false,
            // What the filter has told of meanwhile waits in its ring.
            Ending::FilterKept if old.maps == new.maps => false,
            Ending::None if old.maps == new.maps => old.dropped != new.dropped,
            // The maps that would know are gone.
            _ => true,
        };
        if let Some(old) = earlier.filter(may_lack_drops) {
            self.note_blindness(old.until, now);
        }
        self.write(filter);
    }

    fn note_blindness(&mut self, first: Timestamp, last: Timestamp) {
        let first = self.blind.as_ref().map_or(first, |earlier| earlier.first);
        self.blind = Some(Doubt { first, last, service: None, share_passed: None });
    }

    /// `is_news` is set if the program has picked it for the history.
    pub fn observe(&mut self, seen: &Seen, is_news: bool, filter: &Filter) {
        self.doubt.iter_mut().for_each(|doubt| doubt.observe(seen));
        if is_drop(seen) {
            self.drops.add(seen, is_news, filter);
            self.has_drops = true;
        }
    }

    /// Must come before each batch of samples.
    pub fn take_untold(&mut self, filter: &Filter) {
        for (crowd, untold) in Crowd::ALL.into_iter().zip(&filter.maps().testimony().untold) {
            if let Some(times) = untold.take() {
                let spares_known = crowd != Crowd::Known;
                let doubt = self.doubt.get_or_insert_with(|| OpenDoubt::new(times, spares_known));
                doubt.prolong(times, spares_known);
                self.has_drops = true;
            }
        }
    }

    pub fn note_change(&mut self, text: &str, filter: &Filter) {
        let (now, text) = (filter.now(), text.chars().take(LONGEST_MARK).collect());
        self.marks.push(Mark { kind: MarkKind::Change, first: now, last: now, text });
    }

    pub fn end_second(
        &mut self,
        [before, after]: [&TrafficByRule; 2],
        overloads: &[Overloaded],
        filter: &Filter,
    ) {
        let now = filter.now();
        if self.minutes.values().any(|counts| minute_of(counts.at) != minute_of(now)) {
            self.write(filter);
        }
        for (rule, new) in after {
            let old = before.get(rule).copied().unwrap_or_default();
            if new.bytes > old.bytes {
                self.count(None, &old, new, now);
                rule.iter().for_each(|name| self.count(Some(name.clone()), &old, new, now));
            }
        }
        self.marks.extend(overloads.iter().map(|it| Mark {
            kind: MarkKind::Overload,
            first: it.since,
            last: now,
            text: format!("{} had no room", it.service),
        }));
        let Some(coverage) = &mut self.coverage else { return };
        self.has_drops |=
            std::mem::replace(&mut coverage.dropped, dropped(after)) != coverage.dropped;
        let settles = self.doubt.as_ref().is_some_and(|it| it.may_settle(filter.maps().now()));
        let is_due = settles || now.since(coverage.until) >= MINUTE;
        if is_due || self.has_drops || !self.marks.is_empty() {
            self.write(filter);
        }
    }

    fn count(&mut self, rule: Option<Name>, old: &Traffic, new: &Traffic, now: Timestamp) {
        let none = Minute { at: now, passed: 0, dropped: 0, would_drop: 0, bytes: 0 };
        let counts = self.minutes.entry(rule).or_insert(none);
        counts.passed += new.passed.saturating_sub(old.passed);
        counts.dropped += new.dropped.saturating_sub(old.dropped);
        counts.would_drop += new.would_drop.saturating_sub(old.would_drop);
        counts.bytes += new.bytes.saturating_sub(old.bytes);
    }

    pub fn end(&mut self, filter: &Filter) {
        let ending = if filter.stays_on() { Ending::FilterKept } else { Ending::FilterRemoved };
        self.coverage.iter_mut().for_each(|coverage| coverage.ending = ending);
        self.write(filter);
        self.file = None;
    }

    fn open(&mut self, filter: &Filter) -> Result<()> {
        let folder = &filter.config().state_dir;
        if filter.config().remember.get().is_zero() {
            self.file = None;
            return HistoryFile::erase(folder);
        }
        if self.file.is_none() {
            self.file = Some(HistoryFile::open(folder)?);
        }
        Ok(())
    }

    /// What the disk does not take is lost, and its time stays in doubt.
    pub(super) fn write(&mut self, filter: &Filter) {
        let (Some(earlier), now) = (self.coverage, filter.now()) else { return };
        let (had_drops, since) = (take(&mut self.has_drops), earlier.since);
        let opened = self.open(filter);
        let result = opened.and(self.write_gathered(Coverage { until: now, ..earlier }, filter));
        if result.as_ref().is_err_and(HistoryFile::is_damage) {
            self.file = None;
            HistoryFile::erase(&filter.config().state_dir).ok();
        }
        let since = if self.file.is_some() { *result.as_ref().unwrap_or(&since) } else { now };
        self.coverage = Some(Coverage { since, until: now, ..earlier });
        if result.is_err() && had_drops {
            self.note_blindness(earlier.until, now);
        }
        if let Some(cause) = self.failing.news(&result) {
            warn!(cause, "the history is not being recorded");
        }
    }

    /// Gives the time from which the history now reaches.
    fn write_gathered(&mut self, mut coverage: Coverage, filter: &Filter) -> Result<Timestamp> {
        let (drops, minutes, marks) =
            (self.drops.take(filter), take(&mut self.minutes), take(&mut self.marks));
        let now = filter.maps().now();
        let is_over = |doubt: &mut OpenDoubt| coverage.ending != Ending::None || doubt.is_over(now);
        let closed = self.doubt.take_if(is_over);
        let Some(file) = &self.file else { return Ok(coverage.until) };
        let mut spared = self.doubt.as_mut().and_then(|it| it.try_settling(now, filter));
        let is_trim_due = self.trimmed.is_none_or(|last| coverage.until.since(last) >= HOUR);
        let oldest = coverage.until.minus(filter.config().remember.get());
        let (since, id) = file.write(|file| {
            if is_trim_due {
                file.forget_before(oldest)?;
            }
            coverage.since = coverage.since.max(oldest).max(file.make_room()?.unwrap_or(oldest));
            drops
                .iter()
                .try_for_each(|(source, it, is_known)| file.add_drops(*source, it, *is_known))?;
            minutes.iter().try_for_each(|(rule, counts)| file.add_minute(rule.as_ref(), counts))?;
            marks.iter().try_for_each(|mark| file.put_mark(mark))?;
            self.blind.iter().try_for_each(|doubt| file.put_doubt(None, doubt, None).map(drop))?;
            if let Some(doubt) = &closed {
                file.put_doubt(doubt.id, &doubt.in_words(filter), Some(&mut doubt.spared(filter)))?;
            }
            let open = self.doubt.as_ref().filter(|it| !it.is_settled);
            let open =
                open.map(|it| file.put_doubt(it.id, &it.in_words(filter), spared.as_deref_mut()));
            Ok((coverage, (coverage.since, open.transpose()?)))
        })?;
        if let Some(doubt) = self.doubt.as_mut().filter(|_| id.is_some()) {
            (doubt.id, doubt.is_settled) = (id, spared.is_some());
        }
        self.blind = None;
        self.trimmed = if is_trim_due { Some(coverage.until) } else { self.trimmed };
        Ok(since)
    }

    /// With all that has been gathered so far.
    pub fn file(&mut self, filter: &Filter) -> Result<&HistoryFile> {
        self.write(filter);
        let cause = self.failing.cause().map_or("`remember` is 0s", String::as_str);
        self.file.as_ref().with_context(|| format!("there is no history: {cause}"))
    }

    /// Erases the drops of all sources, and says how many had any. The counters stay.
    pub fn forget_sources(&mut self, filter: &Filter) -> Result<usize> {
        (self.drops, self.doubt, self.blind) = Default::default();
        let now = filter.now();
        self.coverage = self.coverage.map(|old| Coverage { since: now, until: now, ..old });
        let forget = |(file, coverage): (&HistoryFile, Coverage)| {
            let count = file.write(|file| Ok((coverage, file.forget_sources()?)))?;
            file.empty_log().map(|()| count)
        };
        // Deleting needs room too, so on a full disk the whole file goes.
        self.file.as_ref().zip(self.coverage).and_then(|it| forget(it).ok()).map_or_else(
            || {
                self.file = None;
                HistoryFile::erase(&filter.config().state_dir).map(|()| 0)
            },
            Ok,
        )
    }
}
