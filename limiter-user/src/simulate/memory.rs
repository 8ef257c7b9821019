//! The program's tables, in plain memory.

use crate::{
    clock::{Clock, Timestamp},
    compile::{
        Desired, Sizes, compile,
        lists::{self, FeedNetworks},
        ranges,
    },
    feeds,
    policy::{config::Config, feed::Feed, overrides::Overrides, reserved},
};
use anyhow::Result;
use bytemuck::{zeroed_box, zeroed_vec};
use limiter_common::{
    address::Address,
    ban::{BanKey, MAX_BANS},
    cpu::Cpu,
    decide::decide,
    frame::Frame,
    known::KnownSet,
    outcome::Outcome,
    policy::{Policy, SEATS},
    ranges::Cell,
    table::Set,
    tables::Tables,
    time::{NANOSECOND, Time},
    total::Total,
    word::Word,
};
use std::{borrow::Cow, cell::RefCell, collections::HashMap, sync::Arc, time::Duration};

/// The uptime at which a capture begins.
const START: Duration = Duration::from_secs(36_000);

struct Memory<'a> {
    nanoseconds: u64,
    buckets: Vec<Set>,
    known: Vec<KnownSet>,
    hints: Vec<Word>,
    totals: Vec<Total>,
    bulk: Cow<'a, [Cell]>,
    bans: RefCell<HashMap<BanKey, Time>>,
}

impl<'a> Memory<'a> {
    fn new(sizes: Sizes, bulk: Cow<'a, [Cell]>) -> Self {
        Self {
            nanoseconds: 0,
            buckets: zeroed_vec(sizes.bucket_sets as usize),
            known: zeroed_vec(sizes.known_sets as usize),
            hints: zeroed_vec(sizes.hint_words() as usize),
            totals: zeroed_vec(SEATS),
            bulk,
            bans: RefCell::default(),
        }
    }
}

/// What `policy` does at `time` to a frame from a stranger, while every budget is unspent.
pub fn decide_afresh(frame: &impl Frame, policy: &Policy, bulk: &[Cell], time: Time) -> Outcome {
    let mut memory = Memory::new(Sizes { bucket_sets: 1, known_sets: 1 }, bulk.into());
    memory.nanoseconds = time.div_ceil(NANOSECOND);
    decide(frame, policy, &memory, &mut zeroed_box())
}

/// Tables that are smaller than the policy thinks have their first element stand in for the rest.
fn element<T>(table: &[T], index: u32) -> Option<&T> {
    table.get(index as usize).or(table.first())
}

pub struct Simulator {
    policy: Box<Policy>,
    memory: Memory<'static>,
    cpu: Box<Cpu>,
}

fn read_feed(feed: &Feed) -> Result<Option<FeedNetworks>> {
    let Some(fresh) =
        feed.path.as_ref().map_or(Ok(None), |_| feeds::read_file(feed, &Default::default()))?
    else {
        return Ok(None);
    };
    let spared = Arc::new(reserved::private().filter(|_| feed.is_guarded()).collect());
    Ok(Some(FeedNetworks { all: Arc::new(fresh.networks), spared }))
}

impl Simulator {
    /// Also gives warnings.
    pub fn new(config: &Config) -> Result<(Self, Vec<String>)> {
        let copies = config
            .feeds
            .iter()
            .map(|feed| Ok((&feed.name, read_feed(feed)?)))
            .collect::<Result<HashMap<_, _>>>()?;
        let downloads = config.feeds.iter().filter(|feed| feed.url.is_some());
        let warnings = downloads
            .map(|feed| format!("feed {} is not downloaded here, and counts as empty", feed.name));
        let bulk =
            ranges::build(&lists::configured(config, |feed| copies.get(&feed.name)?.clone()))?;
        let (overrides, now) = (&Overrides::default(), Timestamp(0));
        let mut policy = compile(
            &Desired {
                config,
                overrides,
                lists: &[],
                clock: Clock { booted: now },
                now,
                // So that totals are leased as they would be in this host's kernel.
                cpus: crate::datapath::cpus(),
            },
            &zeroed_box(),
        )?;
        // With a fixed seed, the same capture always gives the same result.
        (policy.bulk, policy.seed) = (bulk.shape, [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344]);
        let memory = Memory::new(Sizes::for_sources(config.max_sources), bulk.cells.into());
        Ok((Self { policy, memory, cpu: zeroed_box() }, warnings.collect()))
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Also gives the source that the frame counts as.
    pub fn decide(&mut self, frame: &impl Frame, elapsed: Duration) -> (Outcome, Address) {
        let (before, now) = (self.memory.nanoseconds, (START + elapsed).as_nanos() as u64);
        if before / 1_000_000_000 != now / 1_000_000_000 {
            // As the daemon does.
            self.memory.bans.get_mut().retain(|_, until| now * NANOSECOND < *until);
        }
        self.memory.nanoseconds = now;
        let outcome = decide(frame, &self.policy, &self.memory, &mut self.cpu);
        (outcome, self.policy.source_of(self.cpu.job.packet.source))
    }
}

impl Tables for Memory<'_> {
    fn nanoseconds(&self) -> u64 {
        self.nanoseconds
    }

    fn tick(&self) -> u64 {
        self.nanoseconds
    }

    fn buckets(&self, index: u32) -> Option<&Set> {
        element(&self.buckets, index)
    }

    fn known(&self, index: u32) -> Option<&KnownSet> {
        element(&self.known, index)
    }

    fn hints(&self, index: u32) -> Option<&Word> {
        element(&self.hints, index)
    }

    fn total(&self, seat: u32) -> Option<&Total> {
        self.totals.get(seat as usize)
    }

    fn bulk(&self, _: u32, index: u32) -> Option<&Cell> {
        self.bulk.get(index as usize)
    }

    fn banned_until(&self, key: &BanKey) -> Time {
        self.bans.borrow().get(key).copied().unwrap_or(0)
    }

    fn ban(&self, key: &BanKey, until: Time) -> bool {
        let mut bans = self.bans.borrow_mut();
        let has_room = bans.len() < MAX_BANS || bans.contains_key(key);
        if has_room {
            bans.insert(*key, until);
        }
        has_room
    }
}
