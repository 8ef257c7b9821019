//! How full each interface's incoming link is. A full one is the flood that no filter here can stop.

use crate::features::{
    metrics::{Scrape, labels},
    report::Report,
};
use anyhow::Result;
use limiter_api::status::Status;
use limiter_engine::{Event, Feature, Filter, Snapshot};
use limiter_host::ethtool;
use limiter_policy::{name::InterfaceName, text::short};
use std::{collections::BTreeMap, fmt, time::Instant};
use tracing::{info, warn};

/// Shares of the link's speed. It is full after two seconds at the first, until it is under the second.
const FULL: f64 = 0.8;
const CLEAR: f64 = 0.7;
/// What Ethernet sends for each frame beyond the bytes that XDP sees: preamble, checksum and gap.
const FRAMING_BYTES: u64 = 24;

#[derive(Clone, Default)]
pub struct Links {
    /// When the counters were read, and each interface's bits until then.
    counted: Option<(Instant, BTreeMap<InterfaceName, u64>)>,
    /// The links whose speed is known.
    pub all: BTreeMap<InterfaceName, Link>,
}

#[derive(Clone, Copy)]
pub struct Link {
    share: f64,
    speed: f64,
    pub is_full: bool,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [used, speed] = [self.share * self.speed, self.speed].map(short);
        write!(f, "{used}bit/s come in, {:.0}% of {speed}bit/s", 100.0 * self.share)
    }
}

impl Links {
    fn measure(&mut self, filter: &Filter) -> Result<()> {
        let (now, mut bits) = (Instant::now(), BTreeMap::<_, u64>::new());
        for reading in filter.snapshot().readings()? {
            let bytes = reading.count.bytes + FRAMING_BYTES * reading.count.packets;
            *bits.entry(reading.interface.clone()).or_default() += 8 * bytes;
        }
        let Some((then, earlier)) = self.counted.replace((now, bits.clone())) else {
            return Ok(());
        };
        let configured = filter.config().link_speed.map(|speed| speed.bits_per_second());
        let link = |(name, bits): (InterfaceName, u64)| {
            let speed = configured.or_else(|| ethtool::speed(&name))? as f64;
            let rate =
                bits.saturating_sub(*earlier.get(&name)?) as f64 / (now - then).as_secs_f64();
            let (share, before) = (rate / speed, self.all.get(&name));
            let was_full = before.is_some_and(|before| before.is_full);
            let is_full = match was_full {
                true => share >= CLEAR,
                false => before.is_some_and(|before| before.share.min(share) >= FULL),
            };
            let link = Link { share, speed, is_full };
            match (was_full, is_full) {
                (false, true) => warn!(interface = %name, "the link is nearly full: {link}"),
                (true, false) => info!(interface = %name, "the link has room again"),
                _ => {}
            }
            Some((name, link))
        };
        self.all = bits.into_iter().filter_map(link).collect();
        Ok(())
    }

    pub fn report(&self) -> Self {
        Self { counted: None, all: self.all.clone() }
    }
}

impl Feature for Links {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        if matches!(event, Event::Attached | Event::Tick) { self.measure(filter) } else { Ok(()) }
    }
}

impl Report for Links {
    fn add_to_status(&self, status: &mut Status) {
        status.warnings.extend(self.all.iter().filter(|(_, link)| link.is_full).map(|(name, link)| {
            format!(
                "the link of {name} is nearly full: {link}\n  \
                 try: if it is a flood, limiter attack show ID --flowspec gobgp gives a rule for your provider"
            )
        }));
    }

    fn add_to_scrape(&self, scrape: &mut Scrape, _: &Snapshot) -> Result<()> {
        let series = self.all.iter().map(|(name, link)| (labels!(interface = name), link.share));
        scrape.add("link_use", "Incoming bits as a share of the link's speed", series);
        Ok(())
    }
}
