//! Looks at the watches and counts ten times a second, in the background.

use super::{
    conntrack::Gauge,
    situation::{Observer, Situation},
};
use crate::{failing::Failing, features::background};
use anyhow::{Context, Result};
use limiter_datapath::{Maps, Sensors};
use limiter_engine::Filter;
use limiter_policy::{clock::Clock, text::log_warnings};
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};

pub const INTERVAL: Duration = Duration::from_millis(100);

/// The thread ends when the last copy is dropped.
#[derive(Clone)]
pub struct Lookout(Arc<Shared>);

struct Shared {
    post: Mutex<Post>,
    /// Apart, so that a scrape never waits for a look.
    situation: Mutex<Situation>,
}

struct Post {
    maps: Arc<Maps>,
    sensors: Sensors,
    clock: Clock,
    /// Nothing until the first policy is in force.
    is_on: Option<bool>,
    failing: Failing,
    conntrack: Gauge,
    observer: Observer,
}

impl Lookout {
    pub fn start(filter: &Filter) -> Result<Self> {
        let post = Post {
            maps: filter.maps().clone(),
            sensors: filter.sensors(),
            clock: filter.wanted().clock,
            is_on: None,
            failing: Failing::default(),
            conntrack: Gauge::default(),
            observer: Observer::default(),
        };
        let lookout = Self(Arc::new(Shared { post: post.into(), situation: Mutex::default() }));
        background::repeat("lookout", INTERVAL, &lookout.0, Shared::look)?;
        Ok(lookout)
    }

    pub fn situation(&self) -> Situation {
        self.0.situation.lock().clone()
    }

    /// The sensors are on when it returns, so that no interface is filtered without them.
    pub fn configure(&self, is_on: bool, clock: Clock) {
        let mut guard = self.0.post.lock();
        let post = &mut *guard;
        post.clock = clock;
        if post.is_on.replace(is_on) != Some(is_on) {
            let result =
                if is_on { post.sensors.attach(&post.maps) } else { post.sensors.detach() };
            post.note_failure(result);
            drop(guard);
            self.0.look();
        }
    }
}

impl Shared {
    fn look(&self) {
        let mut post = self.post.lock();
        let mut situation = match post.is_on {
            Some(true) => post.look().unwrap_or_else(|error| {
                post.note_failure(Err(error));
                Situation::default()
            }),
            _ => Situation::default(),
        };
        situation.failure = post.failing.cause().cloned();
        let earlier = std::mem::replace(&mut *self.situation.lock(), situation.clone());
        situation.log_changes_since(&earlier);
    }
}

impl Post {
    fn note_failure(&mut self, result: Result<()>) {
        log_warnings(self.failing.news(&result.context("overload cannot be seen")).as_slice());
    }

    fn look(&mut self) -> Result<Situation> {
        let (pressure, now) = (self.maps.pressure(), self.maps.now());
        // If this fails the losses go on, and `status` tells of them.
        if let Err(error) = self.sensors.attach_to_every_packet_if_needed(&self.maps) {
            tracing::warn!(
                cause = format!("{error:#}"),
                "cannot find the sockets that lose packets"
            );
        }
        let cpus = self.maps.of_each_cpu(|cpu| (&cpu.local).into())?;
        let situation = self.observer.observe(pressure, cpus, self.clock, now);
        self.conntrack.follow(self.observer.entries_refused(), &pressure.conntrack, now);
        Ok(situation)
    }
}
