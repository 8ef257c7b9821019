//! Replays a capture through the code that decides packets in the kernel.

mod memory;
mod pcap;
mod report;

pub use memory::{Simulator, decide_afresh};
pub use report::{Report, RuleReport, SourceReport};

use crate::{policy::config::Config, text::count};
use anyhow::{Result, ensure};
use limiter_common::outcome::Reason;
use report::Ledger;
use std::{io::Read, time::Duration};

/// The program's clock lasts nine years.
const LONGEST_CAPTURE: Duration = Duration::from_secs(5 * 366 * 86_400);

/// Packets from several queues can be this much out of order. More is a step of the clock.
const DISORDER: Duration = Duration::from_millis(100);

/// Turns a capture's timestamps into a time that starts at zero and never goes back.
#[derive(Default)]
struct Timeline {
    latest: Option<Duration>,
    elapsed: Duration,
    steps_back: usize,
}

impl Timeline {
    fn advance_to(&mut self, timestamp: Duration) -> Duration {
        let latest = self.latest.get_or_insert(timestamp);
        if timestamp >= *latest {
            self.elapsed = self.elapsed.saturating_add(timestamp - *latest);
            *latest = timestamp;
        } else if *latest - timestamp > DISORDER {
            self.steps_back += 1;
            *latest = timestamp;
        }
        self.elapsed
    }
}

pub fn run(config: &Config, input: impl Read) -> Result<Report> {
    let (mut simulator, mut warnings) = Simulator::new(config)?;
    let mut ledger = Ledger::default();
    let mut timeline = Timeline::default();
    let (mut outgoing, mut unreadable, mut oversized) = (0, 0, 0);
    let ending = pcap::read(input, |frame| {
        if frame.is_outgoing {
            outgoing += 1;
            return Ok(());
        }
        let elapsed = timeline.advance_to(frame.time);
        ensure!(elapsed < LONGEST_CAPTURE, "its clock jumps by years");
        let (outcome, source) = simulator.decide(&frame, elapsed);
        oversized += usize::from(frame.wire_len > 9300);
        if outcome.reason == Reason::Malformed && frame.ran_out.get() {
            unreadable += 1;
        } else {
            ledger.record(outcome, source, frame.wire_len, elapsed.as_secs());
        }
        Ok(())
    })?;
    warnings.extend(ending.map(|cause| {
        format!("the capture is cut off or damaged ({cause:#}); this is the result up to there")
    }));
    if timeline.steps_back > 0 {
        warnings.push(format!(
            "the capture's clock steps back {}; the replay goes on from each step without a pause",
            count(timeline.steps_back, "time")
        ));
    }
    for (packets, note) in [
        (outgoing, "that this host sent: left out"),
        (unreadable, "whose headers the snap length cut off: left out; capture at least 128 bytes"),
        (
            oversized,
            "merged by offload: on the wire they were more and smaller; capture with GRO off",
        ),
    ] {
        warnings.extend((packets > 0).then(|| format!("{} {note}", count(packets, "packet"))));
    }
    if config.rules.iter().any(|rule| rule.established.is_some()) {
        warnings.push(
            "a capture does not show this host's sockets, so `established` admits nothing here"
                .to_owned(),
        );
    }
    Ok(ledger.report(config, simulator.policy(), timeline.elapsed, warnings))
}
