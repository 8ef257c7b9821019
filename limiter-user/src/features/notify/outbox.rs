//! The notices that wait. Each target gets its own in order, one at a time.

use crate::features::retry::back_off;
use limiter_api::notices::Notice;
use limiter_policy::{clock::Timestamp, notify::Notify};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

const MOST_WAITING: usize = 50;
const PATIENCE: Duration = Duration::from_secs(3600);
/// Between two tries. Slack takes no more than one message a second.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(120);

/// Tells targets apart without holding their secrets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TargetKey(u32);

impl TargetKey {
    pub fn of(target: &Notify) -> Self {
        let url = target.url.iter().map(|url| url.secret().as_str());
        let mut checksum = flate2::Crc::new();
        for word in url.chain(target.command.iter().flatten().map(String::as_str)) {
            checksum.update(format!("{word}\0").as_bytes());
        }
        checksum.update(target.label().as_bytes());
        Self(checksum.sum())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Queue {
    notices: VecDeque<Notice>,
    failures: u32,
    /// From when until when it waits. If the wall clock jumps out of that either way, the wait is over.
    pause: Option<Range<Timestamp>>,
    /// Set while the first is on its way.
    #[serde(skip)]
    is_busy: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outbox(BTreeMap<TargetKey, Queue>);

impl Outbox {
    pub fn post(&mut self, target: TargetKey, notice: Notice) {
        self.0.entry(target).or_default().notices.push_back(notice);
    }

    /// Gives the notices that are too old or too many, or whose target is gone.
    pub fn give_up(&mut self, now: Timestamp, is_gone: impl Fn(TargetKey) -> bool) -> Vec<Notice> {
        let mut given_up = Vec::new();
        for (&target, Queue { notices, is_busy, .. }) in &mut self.0 {
            let oldest = usize::from(*is_busy);
            while let Some(notice) = notices.get(oldest)
                && (notices.len() > MOST_WAITING
                    || now.since(notice.at) > PATIENCE
                    || is_gone(target))
            {
                given_up.extend(notices.remove(oldest));
            }
        }
        self.0.retain(|&target, queue| !is_gone(target) || queue.is_busy);
        given_up
    }

    /// A notice that is on its way keeps its place, and loses its report.
    pub fn forget_reports(&mut self) -> usize {
        let mut count = 0;
        for Queue { notices, is_busy, .. } in self.0.values_mut() {
            let first = notices.pop_front_if(|_| *is_busy);
            count += notices.iter().filter(|notice| notice.attack.is_some()).count();
            notices.retain(|notice| notice.attack.is_none());
            if let Some(notice) = first {
                notices.push_front(Notice { attack: None, ..notice });
            }
        }
        count
    }

    /// Call [`Self::settle`] for each.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<(TargetKey, Notice)> {
        let take = |(&target, queue): (&TargetKey, &mut Queue)| {
            let waits = queue.pause.as_ref().is_some_and(|pause| pause.contains(&now));
            let notice = queue.notices.front().filter(|_| !queue.is_busy && !waits)?.clone();
            queue.is_busy = true;
            Some((target, notice))
        };
        self.0.iter_mut().filter_map(take).collect()
    }

    /// With `retry_after`, the notice is tried again, after at least that long.
    pub fn settle(&mut self, target: TargetKey, retry_after: Option<Duration>, now: Timestamp) {
        let Some(queue) = self.0.get_mut(&target) else { return };
        let mut pause = SHORTEST_PAUSE;
        if let Some(asked) = retry_after {
            pause =
                back_off(SHORTEST_PAUSE, queue.failures, LONGEST_BACK_OFF).max(asked.min(PATIENCE));
            queue.failures += 1;
        } else {
            queue.notices.pop_front();
            queue.failures = 0;
        }
        (queue.pause, queue.is_busy) = (Some(now..now.plus(pause)), false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use limiter_policy::notify::EventKind;

    const ONE: TargetKey = TargetKey(1);

    fn notice(second: i64) -> Notice {
        let (host, text, at) = (String::new(), String::new(), Timestamp(1000 * second));
        Notice {
            event: EventKind::Test,
            host,
            at,
            text,
            interface: None,
            service: None,
            attack: None,
        }
    }

    /// The seconds at which a target that always fails is tried.
    fn tries(asked: Duration) -> Vec<i64> {
        let mut outbox = Outbox::default();
        outbox.post(ONE, notice(0));
        let is_tried = |&second: &i64| {
            let now = Timestamp(1000 * second);
            outbox.give_up(now, |_| false);
            let is_due = !outbox.take_due(now).is_empty();
            is_due.then(|| outbox.settle(ONE, Some(asked), now)).is_some()
        };
        (0..9000).filter(is_tried).collect()
    }

    #[test]
    fn it_backs_off_honours_the_server_and_gives_up_after_an_hour() {
        let plain = tries(Duration::ZERO);
        assert_eq!(plain[..10], [0, 1, 3, 7, 15, 31, 63, 127, 247, 367]);
        assert!((3480..=3600).contains(plain.last().unwrap()));
        assert_eq!(tries(Duration::from_secs(1000)), [0, 1000, 2000, 3000]);
    }

    #[test]
    fn a_target_that_hangs_keeps_only_the_latest_and_holds_up_no_other() {
        let (mut outbox, now) = (Outbox::default(), Timestamp(100_000));
        outbox.post(ONE, notice(0));
        assert_eq!(outbox.take_due(now).len(), 1);
        (1..100).for_each(|second| outbox.post(ONE, notice(second)));
        outbox.post(TargetKey(2), notice(7));
        assert_eq!(outbox.give_up(now, |_| false).len(), 100 - MOST_WAITING);
        let seconds = |due: Vec<(_, Notice)>| Vec::from_iter(due.iter().map(|it| it.1.at.0 / 1000));
        assert_eq!(seconds(outbox.take_due(now)), [7]);
        outbox.settle(ONE, None, now);
        assert_eq!(seconds(outbox.take_due(now.plus(SHORTEST_PAUSE))), [51]);
    }
}
