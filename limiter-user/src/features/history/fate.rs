//! Finds whether a source has had packets dropped.

use super::{Recorder, doubts::name_of, drops, words};
use limiter_api::{
    attacks::Attack,
    history::{Doubt, Dropped, Drops, Fate},
    timeline::Served,
};
use limiter_common::witness::SILENCE;
use limiter_engine::Filter;
use limiter_policy::{clock::Timestamp, units::Period};
use limiter_shapes::Seen;
use std::{cmp::Reverse, net::IpAddr, time::Duration};

const SHOWN: usize = 20;

impl Recorder {
    /// `samples` are the latest ones, which may show a drop that was not worth recording.
    pub fn fate<'a>(
        &mut self,
        address: IpAddr,
        period: Option<Period>,
        samples: impl Iterator<Item = &'a Seen>,
        attacks: &[Attack],
        filter: &Filter,
    ) -> Fate {
        self.write(filter);
        let now = filter.now();
        let asked = period.map_or(Timestamp(0), |period| now.minus(period.get()));
        let (mut all, mut doubts, reach) = match self.recorded(address, asked, filter) {
            Some(found) => found,
            None => (Vec::new(), Vec::new(), now),
        };
        if all.is_empty() {
            let source = filter.config().source_of(address);
            let own =
                samples.filter(|seen| drops::is_drop(seen) && source.contains(seen.source.into()));
            all.extend(
                own.last().map(|seen| drops::of_sample(seen, filter)).filter(|it| it.last >= asked),
            );
        }
        all.sort_by_key(|drops| Reverse(drops.last));
        doubts.sort_by_key(|doubt| Reverse(doubt.last));
        all.truncate(SHOWN);
        doubts.truncate(SHOWN);
        for doubt in &mut doubts {
            doubt.share_passed = share_of_newcomers(doubt, attacks).or(doubt.share_passed);
        }
        let dropped = match () {
            () if !all.is_empty() => Dropped::Yes,
            () if !doubts.is_empty() || reach >= now && self.file.is_none() => Dropped::Maybe,
            () => Dropped::No,
        };
        let mut fate =
            Fate { dropped, answer: String::new(), since: asked.max(reach), drops: all, doubts };
        fate.answer = words::answer(&fate, address, reach > asked, filter);
        fate
    }

    /// Also gives how far back the history reaches. Gives nothing if it cannot be read.
    fn recorded(
        &self,
        address: IpAddr,
        since: Timestamp,
        filter: &Filter,
    ) -> Option<(Vec<Drops>, Vec<Doubt>, Timestamp)> {
        let (file, source) = (self.file.as_ref()?, filter.policy().hash_source(address.into()));
        let drops = file.drops_of(address, since.minus(Duration::from_secs(SILENCE))).ok()?;
        let (open, now) = (self.doubt.as_ref(), filter.maps().now());
        let closed = file.doubts_about(name_of(source), since).ok()?.into_iter();
        let closed = closed.filter(|(id, _)| open.is_none_or(|open| open.id != Some(*id)));
        let open =
            open.filter(|it| !it.spares(filter.maps().known.record(source, &now.into()), now));
        let unwritten = open.map(|it| it.in_words(filter)).into_iter().chain(self.blind.clone());
        let doubts = closed.map(|(_, doubt)| doubt).chain(unwritten.filter(|it| it.last >= since));
        Some((drops, doubts.collect(), self.coverage?.since))
    }
}

/// Where a report can tell real newcomers from the flood, their share says more than that of all strangers.
fn share_of_newcomers(doubt: &Doubt, attacks: &[Attack]) -> Option<f64> {
    let mut served = Served::default();
    for attack in attacks.iter().filter(|it| Some(&it.service) == doubt.service.as_ref()) {
        let at = |seconds: f64| {
            attack.began.plus(Duration::try_from_secs_f64(seconds).unwrap_or_default())
        };
        let stretches = attack.timeline.stretches.iter();
        let meanwhile = stretches
            .filter(|it| at(it.from) < doubt.last && doubt.first < at(it.from + it.seconds));
        meanwhile.for_each(|stretch| served += stretch.newcomers);
    }
    served.share()
}
