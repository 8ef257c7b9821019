//! A host under one total, on the simulator and with the daemon's shedding.

use crate::{
    forger::{Forger, PAUSE, forge_like_a_visitor, made_up_opener},
    frame::Frame,
    joining::{DEADLINE, EXCHANGES, request},
    kernel::{one_rule, parse},
};
use limiter_common::{
    outcome::Action,
    state::hash::Seed,
    time::{MILLISECOND, SECOND, Time},
    wire::{frame::Bytes, packet::Packet},
};
use limiter_compile::Sizes;
use limiter_policy::clock::{duration, kernel_time};
use limiter_simulate::{Shedder, Simulator, compile_offline};
use std::{collections::BTreeMap, num::NonZeroU64};

const START: Time = 36_000 * SECOND;

pub struct SimulatedHost {
    pub simulator: Simulator<'static>,
    shedder: Shedder,
}

impl SimulatedHost {
    pub fn new(total: u64, shed: &str) -> Self {
        let config = parse(&one_rule(&format!("total.rate = '{total}/s'\nshed = '{shed}'")));
        let policy = Box::leak(compile_offline(&config, NonZeroU64::MIN).unwrap().0);
        policy.seed = Seed::new([0x9e37_79b9_7f4a_7c15, 0xd1b5_4a32_d192_ed03]);
        Self {
            simulator: Simulator::new(policy, &[], Sizes::for_sources(config.max_sources)),
            shedder: Shedder::new(&config, policy, START),
        }
    }

    pub fn passes(&mut self, bytes: &[u8], elapsed: Time) -> bool {
        let (frame, mut packet, now) =
            (Bytes { bytes, has_ethernet: true }, Packet::default(), START + elapsed);
        packet.read(&frame, bytes.len() as u32);
        self.shedder.advance(now, &mut self.simulator);
        let (action, outcome) = self.simulator.decide(&packet, &frame, now);
        self.shedder.offer(&packet, &frame, outcome, now, &self.simulator);
        action == Action::Pass
    }
}

/// The share of 100 newcomers that join, with 20 ms for a round trip, in a flood of so many `times`
/// the `total`. They come at a rate that needs a fifth of it, as others have in the calm before.
pub fn share_that_joins(total: u64, times: u64, forger: Forger, shed: &str) -> f64 {
    const CALM: Time = 12 * SECOND;
    let mut host = SimulatedHost::new(total, shed);
    fastrand::seed(1);
    let (mut opener, mut forged) = (made_up_opener().bytes(), forger.frames());
    let [pause, deadline] = [PAUSE, DEADLINE].map(kernel_time);
    let gap = 5 * u64::from(EXCHANGES) * SECOND / total;
    let starts = (0..CALM / gap).map(|n| n * gap).chain((0..100).map(|n| CALM + SECOND + n * gap));
    // By the time of its next packet: a client's opener, its start, and its exchanges so far.
    let mut waiting = BTreeMap::new();
    for start in starts.map(|start| start + fastrand::u64(..MILLISECOND)) {
        forge_like_a_visitor(&mut opener);
        waiting.insert(start, (opener.clone(), start, 0));
    }
    let (mut now, mut joined) = (CALM, 0.0);
    while let Some((time, (opener, start, exchanges))) = waiting.pop_first() {
        while now < time {
            host.passes(&forged(duration(now)), now);
            now += fastrand::u64(..2 * SECOND / (total * times));
        }
        let payload = request(exchanges, start as u32);
        let mut frame = Frame { payload, ..made_up_opener() }.bytes();
        frame[26..36].copy_from_slice(&opener[26..36]);
        match (host.passes(&frame, time), exchanges + 1) {
            _ if time > start + deadline => {}
            (true, EXCHANGES) => joined += f64::from(start > CALM),
            (true, more) => _ = waiting.insert(time + 20 * MILLISECOND, (opener, start, more)),
            (false, _) => _ = waiting.insert(time + pause, (opener, start, exchanges)),
        }
    }
    joined / 100.0
}
