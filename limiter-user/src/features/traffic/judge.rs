//! Tells a flood from a surge of real traffic.

use super::evidence::{Evidence, RuleName};
use foldhash::HashMap;
use limiter_common::{
    outcome::Reason,
    time::{SECOND, Time},
};
use limiter_shapes::{Seen, packets, thinned};

/// Refusals are in earnest at so many packets a second, or at any rate in so many seconds.
const MANY_REFUSED: f64 = 1000.0;
const REFUSING_SECONDS: u32 = 3;
/// Real clients may need a second to be answered, or to end their handshakes.
const DOUBTFUL_SECONDS: u32 = 2;
/// A flood's own sources can become known in the seconds that it takes to tell it from a surge.
pub const LEAD: Time = 6 * SECOND;
const JUDGED_SAMPLES: usize = 1024;

/// The seconds so far that speak for a flood.
#[derive(Default)]
pub struct Judge {
    refusing: u32,
    doubtful: u32,
}

impl Judge {
    /// Must be called each second with the rules that were `flooded` in it, until it says yes.
    pub fn finds_flood(&mut self, flooded: &[&RuleName], evidence: &Evidence) -> bool {
        let refused: f64 = flooded.iter().map(|rule| evidence.refused(rule)).sum();
        self.refusing += u32::from(refused >= super::attacks::GOES_ON);
        self.doubtful += u32::from(flooded.iter().any(|rule| is_doubtful(rule, evidence)));
        flooded.iter().any(|rule| overloads(rule, evidence))
            || refused >= MANY_REFUSED
            || self.refusing >= REFUSING_SECONDS
            || self.doubtful >= DOUBTFUL_SECONDS
    }
}

pub fn overloads(rule: &RuleName, evidence: &Evidence) -> bool {
    evidence.seen(rule).iter().any(|seen| seen.outcome.reason == Reason::Overload)
}

/// Whether most of a jump comes from sources that look forged or get no answer.
fn is_doubtful(rule: &RuleName, evidence: &Evidence) -> bool {
    let Some(second) = evidence.second(rule).filter(|second| second.is_jump) else { return false };
    let mut samples = HashMap::<_, u32>::default();
    second.seen.iter().for_each(|seen| *samples.entry(seen.source).or_default() += 1);
    let now = evidence.filter.maps().now();
    let is_real = |seen: &&Seen| {
        seen.is_answered && samples[&seen.source] > 1
            || evidence.record(seen.source).is_proven(&now.into())
            || evidence.was_known(seen.source, now.saturating_sub(LEAD))
    };
    let judged = thinned(&second.seen, JUDGED_SAMPLES);
    2.0 * packets(judged.iter().filter(is_real)) < packets(&judged)
}
