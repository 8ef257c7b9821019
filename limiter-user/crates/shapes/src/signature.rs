//! What nearly all packets of a flood have in common, in words and as a rule.

use crate::{
    clients::Clients,
    flowspec,
    marks::{Field, Mark, payload, tcp_flags},
    normal::Normal,
    seen::{Seen, commonest, packets},
};
use limiter_api::attacks::Flowspec;
use limiter_common::wire::{
    packet::{TCP, UDP},
    shape::Shape,
};
use limiter_policy::{grouping::Grouping, matcher::Protocol, network::Network, text::joined};
use std::hash::Hash;

/// The least share of the flood, with a margin over 95% for the luck of sampling.
const COVERS: f64 = 0.965;
const MAX_VALUES: usize = 4;
/// A quiet rule has shown its normal traffic after so many seconds.
const LONG_WATCH: u64 = 3600;

/// Samples of a flood, and the normal traffic that is mixed in with them.
struct Flood<'a> {
    seen: Vec<Seen>,
    normal: &'a Normal,
    normal_packets: f64,
}

impl Flood<'_> {
    /// The part of the flood that has all `marks`.
    fn share(&self, marks: &[Mark]) -> f64 {
        let packets = |marks: &[Mark]| {
            packets(self.seen.iter().filter(|seen| marks.iter().all(|it| it.matches(seen))))
        };
        let normal = self.normal.share(|shape| marks.iter().all(|mark| mark.fits(shape)));
        let share =
            (packets(marks) - normal * self.normal_packets) / (packets(&[]) - self.normal_packets);
        share.clamp(0.0, 1.0)
    }

    fn commonest<T: Hash + Ord + Copy>(&self, value: impl Fn(&Seen) -> Option<T>) -> Vec<T> {
        commonest(&self.seen, value).into_iter().take(MAX_VALUES).map(|(value, _)| value).collect()
    }

    /// The marks that are worth trying, in groups. Of each group, the first that fits is taken.
    fn candidates(&self, grouping: Grouping) -> Vec<Vec<Mark>> {
        let narrow = self.commonest(|seen| Some(Protocol::of(seen.shape.kind.into())));
        let protocols = narrow.into_iter().take(1).chain([TCP, UDP].map(Protocol::Number));
        let mut groups = vec![protocols.map(Mark::Protocol).collect()];
        groups.extend(Field::ALL.map(|field| {
            let values = self.commonest(|seen| field.of(&seen.shape).map(|value| (value, value)));
            let sets = (1..=values.len()).map(|len| Mark::Numbers(field, values[..len].to_vec()));
            sets.chain(self.unusual_range(field)).collect()
        }));
        let flags = self.commonest(|seen| tcp_flags(&seen.shape));
        groups.push(flags.into_iter().take(1).map(Mark::TcpFlags).collect());
        let payloads =
            [(0, 8), (2, 8), (0, 5), (0, 4), (4, 8), (0, 2), (2, 4)].map(|(start, end)| {
                let bytes = *self.commonest(|seen| payload(&seen.shape, start, end)).first()?;
                Some(Mark::Payload(start, end, bytes))
            });
        groups.push(payloads.into_iter().flatten().collect());
        let sources = self.commonest(|seen| Some(grouping.source_of(seen.source.into())));
        groups
            .push((1..=sources.len()).map(|len| Mark::Sources(sources[..len].to_vec())).collect());
        groups
    }

    /// The range that covers the flood's unusual values of a field, unless much normal traffic is in it.
    fn unusual_range(&self, field: Field) -> Option<Mark> {
        let usual: foldhash::HashSet<_> =
            self.normal.shapes.iter().map(|it| field.of(it)).collect();
        let values = self.seen.iter().map(|seen| field.of(&seen.shape));
        let mut values: Vec<_> = values.filter(|value| !usual.contains(value)).flatten().collect();
        values.sort_unstable();
        let stray = values.len() / 400;
        let mark =
            Mark::Numbers(field, vec![(*values.get(stray)?, *values.iter().nth_back(stray)?)]);
        (self.normal.is_ready() && self.normal.share(|shape| mark.fits(shape)) < 0.2)
            .then_some(mark)
    }
}

pub struct Signature {
    marks: Vec<Mark>,
    destination: Network,
    pub share_of_flood: f64,
    /// Of the rule whose traffic it hits most. It is unknown until the flooded rule's is learned.
    pub share_of_normal: Option<f64>,
}

impl Signature {
    /// `seen` is one second of a rule's samples, `normal` is that rule's, and `all` are every rule's.
    pub fn of<'a>(
        seen: &[Seen],
        flood_passes: bool,
        normal: &Normal,
        all: impl Iterator<Item = &'a Normal>,
        grouping: Grouping,
    ) -> Option<Self> {
        let mut flood = Flood { seen: seen.to_vec(), normal, normal_packets: normal.rate };
        if !flood_passes && (packets(seen) < 4.0 * normal.rate || !normal.is_ready()) {
            // So small a flood is lost in the normal traffic, and only refused packets can show it.
            flood.seen.retain(|seen| seen.outcome.reason.refuses());
            flood.normal_packets = 0.0;
        }
        let destination = flowspec::destination(&flood.seen)?;
        let mut marks = Vec::new();
        for group in flood.candidates(grouping) {
            for mark in group {
                marks.push(mark);
                if flood.share(&marks) >= COVERS {
                    break;
                }
                marks.pop();
            }
        }
        let (all, fits) =
            (Vec::from_iter(all), |shape: &Shape| marks.iter().all(|mark| mark.fits(shape)));
        let is_learned = normal.is_ready() || normal.seconds >= LONG_WATCH;
        Some(Self {
            share_of_flood: flood.share(&marks),
            share_of_normal: is_learned
                .then(|| all.iter().map(|it| it.share(fits)).fold(0.0, f64::max)),
            marks,
            destination,
        })
    }

    /// The marks that say more than which service is flooded.
    fn telling_marks(&self) -> impl Iterator<Item = &Mark> {
        self.marks
            .iter()
            .filter(|mark| !matches!(mark, Mark::Protocol(_) | Mark::Numbers(Field::Port, _)))
    }

    /// Whether the packet is of the flood, if the signature can tell. A little of the flood lacks one
    /// mark or another, and can still be far more than all newcomers.
    pub fn is_flood(&self, seen: &Seen) -> Option<bool> {
        let all = self.telling_marks().count();
        let lacking = self.telling_marks().filter(|mark| !mark.matches(seen)).count();
        let is_clear =
            lacking == 0 || 2 * lacking > all && (all > 1 || self.share_of_flood > 0.999);
        (all > 0 && is_clear).then_some(lacking == 0)
    }

    /// Whether a rule that drops what `fits`, and comes from the signature's sources if it names any, is
    /// known to hit no client.
    fn spares(&self, clients: &Clients, fits: impl Fn(&Shape) -> bool) -> bool {
        let sources = self.marks.iter().find_map(|mark| match mark {
            Mark::Sources(sources) => Some(sources),
            _ => None,
        });
        self.share_of_normal.is_some()
            && match sources {
                Some(sources) => !sources.iter().any(|it| clients.include(it.net().addr().into())),
                None => !clients.send(fits),
            }
    }

    /// The rule to hand upstream, if it spares the clients and what this side asks for.
    pub fn flowspec(&self, clients: &Clients) -> Option<Flowspec> {
        let rule = flowspec::Rule::new(self.destination, &self.marks);
        (self.spares(clients, |shape| rule.fits(shape)) && !rule.cuts_own_conversations())
            .then(|| rule.spelled())?
    }

    pub fn in_words(&self) -> String {
        let words = joined(self.marks.iter().map(|mark| mark.spelled().2), ", ");
        match self.telling_marks().count() == 0 {
            true if self.marks.is_empty() => "its packets have nothing in common".to_owned(),
            true => words + ", and nothing else in common",
            false => words,
        }
    }

    /// The words after `limiter` that block it for an hour, if that spares the clients. What this side
    /// asks for is always spared.
    pub fn command(&self, name: &str, clients: &Clients) -> Option<Vec<String>> {
        let fits = |shape: &Shape| self.marks.iter().all(|mark| mark.fits(shape));
        (!self.marks.is_empty() && self.spares(clients, fits)).then_some(())?;
        let flags = self
            .marks
            .iter()
            .map(Mark::spelled)
            .flat_map(|(flag, value, _)| [format!("--{flag}"), value]);
        let start = ["rule", "add", name].map(String::from).into_iter();
        Some(
            start
                .chain(flags)
                .chain(["--unsolicited", "--action", "drop", "--for", "1h"].map(String::from))
                .collect(),
        )
    }
}
