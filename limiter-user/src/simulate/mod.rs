//! Replays a capture through the code that decides packets in the kernel.

mod memory;
mod pcap;
mod report;

pub use memory::Simulator;
pub use report::{Report, RuleReport, SourceReport};

use crate::{policy::config::Config, text::count};
use anyhow::{Result, ensure};
use limiter_common::outcome::Reason;
use report::Ledger;
use std::{io::Read, time::Duration};

/// The program's clock lasts nine years.
const LONGEST_CAPTURE: Duration = Duration::from_secs(5 * 366 * 86_400);

pub fn run(config: &Config, input: impl Read) -> Result<Report> {
    let (mut simulator, mut warnings) = Simulator::new(config)?;
    let (mut ledger, mut first, mut elapsed) = (Ledger::default(), None, Duration::ZERO);
    let (mut outgoing, mut unreadable, mut oversized) = (0, 0, 0);
    let ending = pcap::read(input, |frame| {
        if frame.is_outgoing {
            outgoing += 1;
            return Ok(());
        }
        // Packets from several queues can be a little out of order.
        elapsed = elapsed.max(frame.time.saturating_sub(*first.get_or_insert(frame.time)));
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
    Ok(ledger.report(config, simulator.policy(), elapsed, warnings))
}
