//! Hands frames to the one client that is capturing or tracing.

use anyhow::{Result, ensure};
use limiter_api::traffic::{
    CaptureBatch, CaptureRequest, CapturedFrame, TraceBatch, TraceRequest, TracedPacket,
};
use limiter_common::{
    sample::{SAMPLED_BYTES, Sample},
    state::standing::Standing,
    time::{SECOND, Time},
};
use limiter_compile::{name_of, network_and_mask};
use limiter_engine::Filter;
use limiter_policy::{clock::duration, network::Network};
use limiter_shapes::{Seen, service};
use limiter_simulate::ethernet::ethernet_header_for;

/// How long the program goes on capturing for a client that has stopped asking.
const LEASE: Time = 2 * SECOND;

/// What waits for the client, at most.
const KEPT: usize = 2048;

#[derive(Default)]
pub struct Capture {
    current: u64,
    began: Time,
    waiting: Vec<Sample>,
}

impl Capture {
    pub fn offer(&mut self, sample: &Sample, seen: Option<Seen>, filter: &Filter) {
        let order = &filter.maps().control().capture;
        let source = seen.map(|seen| seen.source).unwrap_or_default();
        if (self.began..order.until.get()).contains(&sample.time)
            && order.wants(source, sample.outcome)
        {
            match self.waiting.len() {
                ..KEPT => self.waiting.push(*sample),
                _ => order.missed.add(1),
            }
        }
    }

    /// Goes on with the order that has this `id`, or else begins one.
    fn renew(
        &mut self,
        id: Option<u64>,
        source: Option<Network>,
        takes_passed: bool,
        filter: &mut Filter,
    ) -> Result<()> {
        let maps = filter.maps().clone();
        let order = &maps.control().capture;
        ensure!(
            id.is_none_or(|id| id == self.current),
            "another capture or trace, or another daemon, has taken over"
        );
        if id.is_none() {
            order.until.set(0);
            filter.wait_for_packets()?;
            self.waiting.clear();
            let [network, mask] = source.map(network_and_mask).unwrap_or_default();
            for (words, address) in [(&order.network, network), (&order.mask, mask)] {
                words[0].set(address.high);
                words[1].set(address.low);
            }
            order.takes_passed.set(takes_passed.into());
            order.missed.set(0);
            (self.current, self.began) = (fastrand::u64(1..1 << 50), maps.now());
        }
        order.until.set(maps.now() + LEASE);
        Ok(())
    }

    pub fn poll(&mut self, request: CaptureRequest, filter: &mut Filter) -> Result<CaptureBatch> {
        self.renew(request.capture, request.source, false, filter)?;
        let frames =
            self.waiting.drain(..).filter_map(|sample| frame(&sample, SAMPLED_BYTES, filter));
        Ok(CaptureBatch { capture: self.current, frames: frames.collect() })
    }

    pub fn trace(&mut self, request: TraceRequest, filter: &mut Filter) -> Result<TraceBatch> {
        let whole = filter.config().source_of(request.source.net().addr());
        let source =
            if whole.net().contains(&request.source.net()) { whole } else { request.source };
        self.renew(request.trace, Some(source), true, filter)?;
        self.waiting.sort_by_key(|sample| sample.time);
        let packets = self.waiting.drain(..).filter_map(|sample| traced(&sample, filter)).collect();
        let missed = filter.maps().control().capture.missed.take();
        Ok(TraceBatch { trace: self.current, packets, missed })
    }
}

fn traced(sample: &Sample, filter: &Filter) -> Option<TracedPacket> {
    let (seen, now) = (Seen { packets: 1, ..Seen::from_sample(sample)? }, &sample.time.into());
    // Most rules and lists never ask how a packet stands.
    let record = filter.maps().known.record(filter.policy().hash_source(seen.source), now);
    let least = if record.is_known_or_proven(now) { Standing::Known } else { Standing::Stranger };
    let was_asked = seen.outcome.reason.is_shared_budget();
    Some(TracedPacket {
        at: filter.wanted().clock.timestamp(sample.time),
        source: seen.source.into(),
        destination: seen.destination.into(),
        service: service([seen].iter()),
        length: sample.frame_len,
        verdict: seen.outcome.verdict().name().to_owned(),
        rule: name_of(filter.policy(), seen.outcome.rule),
        reason: seen.outcome.reason.name().to_owned(),
        standing: if was_asked { sample.visitor } else { sample.visitor.at_least(least) }
            .standing()
            .into(),
    })
}

/// With at most `len` bytes.
pub fn frame(sample: &Sample, len: usize, filter: &Filter) -> Option<CapturedFrame> {
    let outcome = sample.outcome.unpack()?;
    let bytes = &sample.bytes[..len.min(sample.frame_len as usize)];
    // tcpdump reads only one kind of link in a file.
    let header = if sample.has_ethernet.is_set() { &[] } else { &ethernet_header_for(bytes)[..] };
    let interface = nix::net::if_::if_indextoname(sample.interface).unwrap_or_default();
    let booted = filter.wanted().clock.booted;
    Some(CapturedFrame {
        unix_microseconds: booted.0 as u64 * 1000 + duration(sample.time).as_micros() as u64,
        interface: interface.to_string_lossy().into_owned(),
        rule: name_of(filter.policy(), outcome.rule),
        verdict: outcome.verdict().name().to_owned(),
        reason: outcome.reason.name().to_owned(),
        length: sample.frame_len + header.len() as u32,
        bytes: [header, bytes].concat(),
    })
}
