//! Hands refused frames to the one client that is capturing.

use crate::{
    api::traffic::{CaptureBatch, CaptureRequest, CapturedFrame},
    clock::duration,
    compile::{name_of, network_and_mask},
    datapath::Ring,
    engine::Filter,
    ethernet::ethernet_header_for,
};
use anyhow::{Result, ensure};
use limiter_common::{
    outcome::Outcome,
    sample::{CAPTURED_BYTES, Captured},
    time::{SECOND, Time},
};

/// How long the program goes on capturing for a client that has stopped asking.
const LEASE: Time = 2 * SECOND;

pub struct Capture {
    ring: Ring<Captured>,
    current: u64,
}

impl Capture {
    pub fn new(ring: Ring<Captured>) -> Self {
        Self { ring, current: 0 }
    }

    pub fn poll(&mut self, request: CaptureRequest, filter: &mut Filter) -> Result<CaptureBatch> {
        let clock = filter.wanted().clock;
        let datapath = &mut filter.datapath;
        let maps = datapath.maps().clone();
        let order = &maps.control().capture;
        ensure!(
            request.capture.is_none_or(|id| id == self.current),
            "another capture or another daemon has taken over"
        );
        if request.capture.is_none() {
            order.until.set(0);
            datapath.wait_for_packets()?;
            self.ring.drain().for_each(drop);
            let [network, mask] = request.source.map(network_and_mask).unwrap_or_default();
            for (words, address) in [(&order.network, network), (&order.mask, mask)] {
                words[0].set(address.high);
                words[1].set(address.low);
            }
            self.current = fastrand::u64(1..1 << 50);
        }
        order.until.set(maps.now() + LEASE);
        let frame = |captured: Captured| {
            let outcome = Outcome::from_bits(captured.outcome)?;
            let bytes = &captured.bytes[..CAPTURED_BYTES.min(captured.frame_len as usize)];
            // tcpdump reads only one kind of link in a file.
            let header =
                if !captured.has_ethernet.is_set() { &ethernet_header_for(bytes)[..] } else { &[] };
            let interface = nix::net::if_::if_indextoname(captured.interface).unwrap_or_default();
            Some(CapturedFrame {
                unix_microseconds: clock.booted.0 as u64 * 1000
                    + duration(captured.time).as_micros() as u64,
                interface: interface.to_string_lossy().into_owned(),
                rule: name_of(datapath.policy(), outcome.rule),
                verdict: outcome.verdict().name().to_owned(),
                reason: outcome.reason.name().to_owned(),
                length: captured.frame_len + header.len() as u32,
                bytes: [header, bytes].concat(),
            })
        };
        Ok(CaptureBatch {
            capture: self.current,
            frames: self.ring.drain().filter_map(frame).collect(),
        })
    }
}
