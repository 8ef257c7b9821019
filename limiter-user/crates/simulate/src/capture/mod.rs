//! Gives the packets of a capture that the filter would have met, once each and in order.

mod entrances;
mod file;
mod order;
mod recorded;
#[cfg(test)]
mod tests;

pub use entrances::Incoming;

use anyhow::{Result, bail};
use entrances::{EntranceId, Entrances};
use file::CapturedPacket;
use foldhash::{HashMap, fast::FixedState};
use limiter_policy::text::count;
use order::{Clocks, Timeline, Waiting};
use pcap_file::DataLink;
use recorded::{Cooked, Recorded};
use std::{hash::BuildHasher, io::Read, time::Duration};

pub struct Capture<'a> {
    pub input: &'a mut dyn Read,
    pub wanted: &'a Incoming,
}

pub struct Summary {
    pub length: Duration,
    pub warnings: Vec<String>,
}

impl Capture<'_> {
    /// `visit` also gets the time since the first packet.
    pub(super) fn replay(self, visit: impl FnMut(Duration, &Recorded)) -> Result<Summary> {
        let mut replay = Replay {
            visit,
            counts_copies: self.wanted.is_everything(),
            entrances: Entrances::new(self.wanted),
            clocks: Clocks::default(),
            waiting: Waiting::new(),
            timeline: Timeline::default(),
            instant: Instant::default(),
            skipped: Skipped::default(),
        };
        let ending = file::read(self.input, |record| replay.add(record))?;
        replay.release(|_| true)?;
        let mut summary = replay.into_summary()?;
        summary.warnings.extend(ending.map(|cause| {
            format!("the capture is cut off or damaged ({cause:#}); this is the result up to there")
        }));
        Ok(summary)
    }
}

#[derive(Default)]
struct Skipped {
    outgoing: usize,
    copies: usize,
    incomplete: usize,
    unreadable: usize,
    unreadable_link: Option<DataLink>,
}

/// The packets of one timestamp. A packet keeps its timestamp on its way through a bond, a bridge or
/// a VLAN, and is captured on each.
#[derive(Default)]
struct Instant {
    time: Duration,
    /// Each entrance by its hash.
    entrances: HashMap<u64, EntranceId>,
}

impl Instant {
    fn has_seen(&mut self, time: Duration, entrance: EntranceId, frame: &Recorded) -> bool {
        if time != self.time {
            self.time = time;
            self.entrances.clear();
            self.entrances.shrink_to(16);
        }
        let hash = FixedState::default().hash_one(frame.start_without_tags());
        let first = self.entrances.get(&hash).copied();
        self.entrances.entry(hash).or_insert(entrance);
        // A sender's address is the same on each of those devices.
        first.is_some_and(|first| {
            first != entrance || matches!(frame.cooked, Some(Cooked::Sender(_)))
        })
    }
}

struct Replay<'a, V> {
    visit: V,
    counts_copies: bool,
    entrances: Entrances<'a>,
    clocks: Clocks,
    waiting: Waiting<(EntranceId, Recorded<'static>)>,
    timeline: Timeline,
    instant: Instant,
    skipped: Skipped,
}

impl<V: FnMut(Duration, &Recorded)> Replay<'_, V> {
    fn add(&mut self, record: Option<CapturedPacket>) -> Result<()> {
        let Some(CapturedPacket { interface, time, bytes, original_len, is_outgoing }) = record
        else {
            self.skipped.incomplete += 1;
            return Ok(());
        };
        let Some(frame) = Recorded::new(interface.link, bytes, original_len) else {
            self.skipped.unreadable += 1;
            self.skipped.unreadable_link = Some(interface.link);
            return Ok(());
        };
        if is_outgoing || frame.is_outgoing {
            self.skipped.outgoing += 1;
            return Ok(());
        }
        let time = self.clocks.steady(interface.number, time);
        let entrance = self.entrances.note(interface, &frame);
        if !interface.is_one_of_several && frame.cooked.is_none() && self.waiting.is_empty() {
            return if self.entrances.admits(entrance) {
                self.deliver(time, entrance, &frame)
            } else {
                Ok(())
            };
        }
        // While a frame waits, earlier packets can turn up, and more is learned of its entrance.
        let len = frame.captured_len();
        self.waiting.add(time, (entrance, frame.into_owned()), len);
        self.release(Waiting::is_full)
    }

    fn release(
        &mut self,
        goes_on: fn(&Waiting<(EntranceId, Recorded<'static>)>) -> bool,
    ) -> Result<()> {
        while goes_on(&self.waiting)
            && let Some((time, (entrance, frame))) = self.waiting.take_earliest()
        {
            if !self.entrances.admits(entrance) {
                continue;
            }
            if !self.counts_copies && self.instant.has_seen(time, entrance, &frame) {
                self.skipped.copies += 1;
            } else {
                self.deliver(time, entrance, &frame)?;
            }
        }
        Ok(())
    }

    fn deliver(&mut self, time: Duration, entrance: EntranceId, frame: &Recorded) -> Result<()> {
        self.entrances.count(entrance);
        (self.visit)(self.timeline.advance_to(time)?, frame);
        Ok(())
    }

    fn into_summary(self) -> Result<Summary> {
        let Skipped { outgoing, copies, incomplete, unreadable, unreadable_link } = self.skipped;
        let link = unreadable_link.map(|link| format!("{link:?}")).unwrap_or_default();
        if self.timeline.is_empty() && unreadable > 0 {
            bail!("its link type is {link}; only Ethernet, Linux cooked and raw IP can be read");
        }
        if self.timeline.is_empty() && incomplete > 0 {
            bail!("its packets are of an obsolete kind, or have no time");
        }
        let mut warnings = Vec::from_iter(self.entrances.into_warning()?);
        if self.clocks.steps_back > 0 {
            let times = count(self.clocks.steps_back, "time");
            warnings.push(format!(
                "the capture's clock steps back {times}; the replay goes on without a pause"
            ));
        }
        warnings.extend(notes([
            (outgoing, "that this host sent: left out"),
            (copies, "captured again in the same instant, as on a bond, a bridge or a VLAN: left out; --interface any counts them"),
            (unreadable, &format!("of a link type that cannot be read, such as {link}: left out")),
            (incomplete, "of an obsolete kind, or without a time: left out"),
            (
                self.timeline.late,
                "far out of order: replayed too late; sort the file with reordercap",
            ),
        ]));
        Ok(Summary { length: self.timeline.elapsed, warnings })
    }
}

/// A warning for each number of packets that is not zero.
pub(super) fn notes<const N: usize>(all: [(usize, &str); N]) -> Vec<String> {
    let some = all.into_iter().filter(|&(packets, _)| packets > 0);
    some.map(|(packets, note)| format!("{} {note}", count(packets, "packet"))).collect()
}
