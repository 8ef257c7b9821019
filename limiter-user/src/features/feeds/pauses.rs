//! When each URL may be asked again after a failure. It is stored, so that a restart is no excuse.

use super::download::{Declined, Unreachable};
use crate::features::retry::back_off;
use anyhow::Result;
use limiter_policy::{clock::Timestamp, feed::Feed, units::DAY};
use limiter_store::Store;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, time::Duration};

const PAUSES: &str = "feed-pauses";
const FIRST_RETRY: Duration = Duration::from_secs(15);
/// For a 429 that names no time, and for failures of a feed that is refreshed more often.
const HOUR: Duration = Duration::from_secs(3600);
/// No server and no wrong clock can stop a feed for longer.
const LONGEST: Duration = DAY.saturating_mul(7);

#[derive(Clone, Serialize, Deserialize)]
struct Pause {
    until: Timestamp,
    failures_in_a_row: u32,
    /// Until when the server itself has asked to be left alone.
    demanded_until: Option<Timestamp>,
}

/// By URL or path.
#[derive(Default, Serialize, Deserialize)]
pub struct Pauses(BTreeMap<String, Pause>);

fn place(feed: &Feed) -> String {
    feed.url.as_ref().map_or_else(|| feed.identity(), |url| url.0.to_string())
}

fn is_ahead(until: Timestamp, now: Timestamp) -> bool {
    now < until && until.since(now) <= LONGEST
}

impl Pauses {
    pub fn read(store: &Store) -> Result<Self> {
        store.document(PAUSES)
    }

    pub fn holds_back(&self, feed: &Feed, now: Timestamp) -> bool {
        self.0.get(&place(feed)).is_some_and(|pause| is_ahead(pause.until, now))
    }

    pub fn has_failed(&self, feed: &Feed) -> bool {
        self.0.contains_key(&place(feed))
    }

    pub fn demanded_until(&self, feed: &Feed, now: Timestamp) -> Option<Timestamp> {
        self.0.get(&place(feed))?.demanded_until.filter(|&until| is_ahead(until, now))
    }

    pub fn note(
        &mut self,
        feed: &Feed,
        failure: Option<&anyhow::Error>,
        now: Timestamp,
        store: &Store,
    ) -> Result<()> {
        let earlier = self.0.remove(&place(feed));
        if failure.is_none() && earlier.is_none() {
            return Ok(());
        }
        self.0.retain(|_, pause| now.since(pause.until) < LONGEST);
        if let Some(failure) = failure {
            let failures = earlier.map_or(0, |pause| pause.failures_in_a_row);
            let declined = failure.downcast_ref::<Declined>();
            let longest =
                if feed.url.is_some() { feed.refresh().max(HOUR) } else { feed.refresh() };
            let strict = feed.strict_publisher().map_or(Duration::ZERO, |(_, interval)| interval);
            let backoff = back_off(FIRST_RETRY, failures, longest);
            // Without a connection, the publisher has not been bothered.
            let wait = if failure.is::<Unreachable>() { backoff } else { backoff.max(strict) };
            let demanded =
                declined.and_then(|declined| declined.retry_after).map(|wait| wait.min(LONGEST));
            let is_too_eager =
                declined.is_some_and(|it| it.status == StatusCode::TOO_MANY_REQUESTS);
            let wait = demanded
                .map_or(if is_too_eager { wait.max(HOUR) } else { wait }, |demanded| {
                    wait.max(demanded)
                });
            let pause = Pause {
                until: now.plus(wait.min(LONGEST)),
                failures_in_a_row: failures.saturating_add(1),
                demanded_until: demanded.map(|wait| now.plus(wait)),
            };
            self.0.insert(place(feed), pause);
        }
        store.save_document(PAUSES, self)
    }
}
