//! One sampled packet.

use foldhash::HashMap;
use limiter_common::{
    address::Address,
    outcome::{Outcome, RuleId},
    sample::{SAMPLED_BYTES, Sample},
    state::notes::Repeat,
    time::Time,
    wire::{
        frame::{Bytes, Frame},
        packet::Packet,
        shape::Shape,
        tunnel::TunnelKind,
    },
};
use limiter_policy::matcher::Protocol;
use std::{cmp::Reverse, hash::Hash};

#[derive(Clone, Copy)]
pub struct Seen {
    pub time: Time,
    pub source: Address,
    pub destination: Address,
    pub shape: Shape,
    pub outcome: Outcome,
    /// Set if the packet belongs to a conversation that this side began.
    pub is_solicited: bool,
    /// Set if this side talks with its source.
    pub is_answered: bool,
    /// Set if the sample is of the packet inside a tunnel.
    pub is_inner: bool,
    /// The rule that had the last word on it, and whether its source was neither known nor proven.
    pub last_rule: RuleId,
    pub is_stranger: bool,
    pub repeat: Repeat,
    /// How many packets the sample stands for, and their bytes.
    pub packets: u64,
    pub bytes: u64,
}

impl Seen {
    /// `weight` is the number of such frames that it stands for.
    pub fn new(
        packet: &Packet,
        frame: &impl Frame,
        outcome: Outcome,
        time: Time,
        weight: u32,
    ) -> Self {
        Self {
            time,
            source: packet.source,
            destination: packet.destination,
            shape: Shape::of(packet, frame),
            outcome,
            is_solicited: false,
            is_answered: false,
            is_inner: packet.wrapping.tunnel != 0,
            last_rule: outcome.rule,
            is_stranger: true,
            repeat: Repeat::default(),
            packets: weight.into(),
            bytes: u64::from(weight) * u64::from(packet.frame_len),
        }
    }

    /// Gives nothing for a frame without a readable source.
    pub fn from_sample(sample: &Sample) -> Option<Self> {
        let bytes = &sample.bytes[..SAMPLED_BYTES.min(sample.frame_len as usize)];
        let frame = Bytes { bytes, has_ethernet: sample.has_ethernet.is_set() };
        let mut packet = Packet::default();
        packet.read(&frame, sample.frame_len);
        if let Some(tunnel) = TunnelKind::from_number(sample.wrapping.tunnel) {
            packet.read_inside(&frame, tunnel)?;
        }
        let outcome = sample.outcome.unpack()?;
        let seen = Self::new(&packet, &frame, outcome, sample.time, sample.weight);
        (packet.source != Address::default()).then(|| Self {
            packets: seen.packets * u64::from(sample.segments),
            is_solicited: sample.is_solicited.is_set(),
            last_rule: sample.last_rule,
            is_answered: sample.is_answered.is_set(),
            is_stranger: sample.visitor.is_stranger(),
            repeat: sample.repeat,
            ..seen
        })
    }
}

/// What packets go to: their commonest protocol, with the port if most have one, as in `udp/53`.
pub fn service<'a>(seen: impl Iterator<Item = &'a Seen> + Clone) -> String {
    let protocols = commonest(seen.clone(), |seen| Some(Protocol::of(seen.shape.kind.into())));
    let protocol = protocols.first().map_or(Protocol::Any, |&(protocol, _)| protocol);
    let ports = commonest(seen.clone(), |seen| u16::try_from(seen.shape.destination_port).ok());
    match ports.first() {
        Some(&(port, count)) if count as f64 > packets(seen) / 2.0 => format!("{protocol}/{port}"),
        _ => protocol.to_string(),
    }
}

/// How many packets the samples stand for.
pub fn packets<'a>(seen: impl IntoIterator<Item = &'a Seen>) -> f64 {
    seen.into_iter().map(|seen| seen.packets).sum::<u64>() as f64
}

/// At most `most` of them, picked by chance, which stand for all.
pub fn thinned(seen: &[Seen], most: usize) -> Vec<Seen> {
    let step = seen.len().div_ceil(most).max(1);
    let mut random = fastrand::Rng::with_seed(0);
    let pick = |run: &[Seen]| {
        let one = run[random.usize(..run.len())];
        Seen { packets: one.packets * run.len() as u64, bytes: one.bytes * run.len() as u64, ..one }
    };
    seen.chunks(step).map(pick).collect()
}

/// Each value with its packets, the most first.
pub fn commonest<'a, T: Hash + Ord + Copy>(
    seen: impl IntoIterator<Item = &'a Seen>,
    value: impl Fn(&Seen) -> Option<T>,
) -> Vec<(T, u64)> {
    let mut counts = HashMap::<T, u64>::default();
    for (value, seen) in seen.into_iter().filter_map(|seen| Some((value(seen)?, seen))) {
        *counts.entry(value).or_default() += seen.packets;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable_by_key(|&(value, packets)| (Reverse(packets), value));
    counts
}
