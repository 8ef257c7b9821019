//! Hands refused frames to the one client that is capturing.

use anyhow::{Result, ensure};
use limiter_api::traffic::{CaptureBatch, CaptureRequest, CapturedFrame};
use limiter_common::{
    sample::{SAMPLED_BYTES, Sample},
    time::{SECOND, Time},
};
use limiter_compile::{name_of, network_and_mask};
use limiter_engine::Filter;
use limiter_policy::clock::duration;
use limiter_shapes::Seen;
use limiter_simulate::ethernet::ethernet_header_for;

/// How long the program goes on capturing for a client that has stopped asking.
const LEASE: Time = 2 * SECOND;

/// What waits for the client, at most.
const KEPT: usize = 2048;

#[derive(Default)]
pub struct Capture {
    current: u64,
    waiting: Vec<Sample>,
}

impl Capture {
    pub fn offer(&mut self, sample: &Sample, filter: &Filter) {
        let order = &filter.maps().control().capture;
        if sample.time < order.until.get()
            && self.waiting.len() < KEPT
            && sample.outcome.refuses()
            && order.wants(Seen::from_sample(sample).map(|seen| seen.source).unwrap_or_default())
        {
            self.waiting.push(*sample);
        }
    }

    pub fn poll(&mut self, request: CaptureRequest, filter: &mut Filter) -> Result<CaptureBatch> {
        let maps = filter.maps().clone();
        let order = &maps.control().capture;
        ensure!(
            request.capture.is_none_or(|id| id == self.current),
            "another capture or another daemon has taken over"
        );
        if request.capture.is_none() {
            order.until.set(0);
            filter.wait_for_packets()?;
            self.waiting.clear();
            let [network, mask] = request.source.map(network_and_mask).unwrap_or_default();
            for (words, address) in [(&order.network, network), (&order.mask, mask)] {
                words[0].set(address.high);
                words[1].set(address.low);
            }
            self.current = fastrand::u64(1..1 << 50);
        }
        order.until.set(maps.now() + LEASE);
        let frames =
            self.waiting.drain(..).filter_map(|sample| frame(&sample, SAMPLED_BYTES, filter));
        Ok(CaptureBatch { capture: self.current, frames: frames.collect() })
    }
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
