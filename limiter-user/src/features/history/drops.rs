//! Gathers the drops that samples show, until they are written.

use foldhash::HashMap;
use limiter_api::history::Drops;
use limiter_common::outcome::{Reason, RuleId, Verdict};
use limiter_compile::name_of;
use limiter_engine::Filter;
use limiter_policy::network::Network;
use limiter_shapes::{Seen, service};

/// A source that has no news is recorded from so many samples on. Most forged ones have only one.
const HEAVY: u64 = 3;

#[derive(Default)]
pub struct Gathered(HashMap<(Network, RuleId, Reason), Run>);

struct Run {
    first: Seen,
    last: Seen,
    packets: u64,
    samples: u64,
    is_known: bool,
    /// Made when the program has told of it, since its rule may be gone before it is written.
    news: Option<Drops>,
}

pub fn is_drop(seen: &Seen) -> bool {
    // A reset that answers a challenge has done its work.
    seen.outcome.verdict() == Verdict::Drop && seen.outcome.reason != Reason::Proof
}

pub fn of_sample(seen: &Seen, filter: &Filter) -> Drops {
    let time = filter.wanted().clock.timestamp(seen.time);
    Drops {
        rule: name_of(filter.policy(), seen.outcome.rule),
        reason: seen.outcome.reason.name().to_owned(),
        service: service([Seen { packets: 1, ..*seen }].iter()),
        first: time,
        last: time,
        estimated_packets: seen.packets.max(1),
    }
}

impl Gathered {
    pub fn add(&mut self, seen: &Seen, is_news: bool, filter: &Filter) {
        let source = filter.config().source_of(seen.source.into());
        let new =
            Run { first: *seen, last: *seen, packets: 0, samples: 0, is_known: false, news: None };
        let run = self.0.entry((source, seen.outcome.rule, seen.outcome.reason)).or_insert(new);
        (run.last, run.packets, run.samples) = (*seen, run.packets + seen.packets, run.samples + 1);
        run.is_known |= !seen.is_stranger;
        if is_news {
            run.news.get_or_insert_with(|| of_sample(&run.first, filter));
        }
    }

    /// Gives each source with its drops, and whether it was known.
    pub fn take(&mut self, filter: &Filter) -> Vec<(Network, Drops, bool)> {
        let runs = std::mem::take(&mut self.0).into_iter();
        let kept =
            runs.filter(|(_, run)| run.news.is_some() || run.is_known || run.samples >= HEAVY);
        let finished = |((source, ..), run): ((Network, _, _), Run)| {
            let last = filter.wanted().clock.timestamp(run.last.time);
            let estimated_packets = run.packets.max(run.news.is_some().into());
            let drops = run.news.unwrap_or_else(|| of_sample(&run.first, filter));
            (
                source,
                Drops { last: last.max(drops.first), estimated_packets, ..drops },
                run.is_known,
            )
        };
        kept.map(finished).collect()
    }
}
