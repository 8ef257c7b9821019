//! Tells the interfaces by which packets enter a host from those inside it: loopback, and the ones
//! that lead to containers and VPN users.

use super::{
    file::Interface,
    recorded::{Cooked, Recorded},
};
use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use limiter_common::wire::packet::Packet;
use limiter_policy::{
    network::Network,
    reserved,
    text::{count, joined, printable},
};
use std::{cmp::Reverse, net::IpAddr};

const LISTED: usize = 8;
const HOW_TO_CHOOSE: &str = "choose with --interface, or take all with --interface any";

/// The interfaces whose packets are to count.
#[derive(Default)]
pub struct Incoming {
    /// As the capture calls them. Without any, they are found.
    pub names: Vec<String>,
    /// The indexes of the named or else the configured interfaces on this host, which may have made the
    /// capture.
    pub indexes: Vec<u32>,
    pub addresses: Vec<IpAddr>,
    /// The networks of this host's other interfaces.
    pub inside: Vec<Network>,
}

impl Incoming {
    pub(super) fn is_everything(&self) -> bool {
        self.names.iter().any(|name| name == "any")
    }
}

/// What has been seen on an entrance. In a capture of all interfaces, the highest count.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    #[default]
    Nothing,
    PrivateSources,
    PublicSources,
    /// The entrance has a configured interface's index, and gets packets for that one's address.
    Configured,
}

struct Entrance {
    name: String,
    cooked: Option<Cooked>,
    is_loopback: bool,
    is_named: bool,
    has_wanted_index: bool,
    evidence: Evidence,
    /// The source and the destination of the packet that gave the evidence.
    example: Option<(IpAddr, IpAddr)>,
    counted: usize,
    left_out: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub struct EntranceId(usize);

pub struct Entrances<'a> {
    wanted: &'a Incoming,
    private: Vec<Network>,
    ids: HashMap<(usize, u32, Option<Cooked>), EntranceId>,
    all: Vec<Entrance>,
    best: Evidence,
}

impl<'a> Entrances<'a> {
    pub fn new(wanted: &'a Incoming) -> Self {
        let private = reserved::private().chain(wanted.inside.iter().copied()).collect();
        Self { wanted, private, ids: HashMap::default(), all: Vec::new(), best: Evidence::Nothing }
    }

    /// Learns from the packet, and says which entrance it took.
    pub fn note(&mut self, interface: Interface, frame: &Recorded) -> EntranceId {
        let id = *self
            .ids
            .entry((interface.section, interface.number, frame.cooked))
            .or_insert_with(|| {
                self.all.push(Entrance::new(interface, frame.cooked, self.wanted));
                EntranceId(self.all.len() - 1)
            });
        let entrance = &mut self.all[id.0];
        if entrance.cooked.is_none() || entrance.is_loopback {
            return id;
        }
        let mut packet = Packet::default();
        packet.read(frame, frame.wire_len);
        let (source, destination) = (packet.source.into(), IpAddr::from(packet.destination));
        // Every idle device sends some multicast.
        if packet.can_match_a_rule() && !destination.is_multicast() {
            let is_for_this_host = self.wanted.addresses.contains(&destination);
            let evidence = match entrance.cooked {
                _ if is_for_this_host && entrance.has_wanted_index => Evidence::Configured,
                // A neighbour that talks to this host is as far outside as the router.
                Some(Cooked::Sender(_)) if is_for_this_host => Evidence::PublicSources,
                _ if self.private.iter().any(|it| it.contains(source)) => Evidence::PrivateSources,
                _ => Evidence::PublicSources,
            };
            if evidence > entrance.evidence {
                (entrance.evidence, entrance.example) = (evidence, Some((source, destination)));
            }
            entrance.is_named |=
                is_for_this_host && matches!(entrance.cooked, Some(Cooked::Sender(_)));
            self.best = self.best.max(evidence);
        }
        id
    }

    /// Whether an entrance's packets count, by all that has been noted. One that does not is left out.
    pub fn admits(&mut self, id: EntranceId) -> bool {
        let entrance = &mut self.all[id.0];
        let is_admitted = if self.wanted.names.is_empty() {
            let is_configured = self.best == Evidence::Configured && entrance.has_wanted_index;
            !entrance.is_loopback
                && (entrance.cooked.is_none() || entrance.evidence == self.best || is_configured)
        } else {
            entrance.is_named
        };
        entrance.left_out += usize::from(!is_admitted);
        is_admitted
    }

    pub fn count(&mut self, id: EntranceId) {
        self.all[id.0].counted += 1;
    }

    /// Fails if the choice was a guess, or what was named is not there.
    pub fn into_warning(self) -> Result<Option<String>> {
        let counted = || self.all.iter().filter(|it| it.counted > 0);
        let found = || list(&self.all, |it| it.counted + it.left_out);
        if !self.wanted.names.is_empty() {
            if counted().count() == 0 && !self.all.is_empty() {
                let names = printable(&joined(&self.wanted.names, " or "));
                bail!("it has no incoming packets under the name {names}\n  it has: {}", found());
            }
            // A name stands for its index on this host, which may not be where the capture is from.
            let taken = || format!("taken as incoming: {}", list(&self.all, |it| it.counted));
            return Ok(counted().any(|it| it.has_wanted_index).then(taken));
        }
        let destinations = HashSet::from_iter(counted().filter_map(|it| Some(it.example?.1)));
        if self.best == Evidence::PrivateSources && destinations.len() > 1 {
            bail!(
                "all of its sources are private, so it does not show which interfaces lead outside\n  it has: {}\n  {HOW_TO_CHOOSE}",
                found()
            );
        }
        let is_a_choice = self.all.iter().any(|it| it.left_out > 0)
            || counted().filter(|it| matches!(it.cooked, Some(Cooked::Index(_)))).count() > 1;
        let [counted, left_out] =
            [list(&self.all, |it| it.counted), list(&self.all, |it| it.left_out)];
        Ok(is_a_choice.then(|| {
            format!("taken as incoming: {counted}; left out as inside the host: {left_out}; {HOW_TO_CHOOSE}")
        }))
    }
}

impl Entrance {
    fn new(interface: Interface, cooked: Option<Cooked>, wanted: &Incoming) -> Self {
        let name = match cooked {
            Some(Cooked::Loopback) => "lo".to_owned(),
            Some(Cooked::Index(index)) => index.to_string(),
            Some(Cooked::Sender(address)) => joined(address.map(|byte| format!("{byte:02x}")), ":"),
            None => interface.name.map_or(interface.number.to_string(), printable),
        };
        let has_wanted_index =
            matches!(cooked, Some(Cooked::Index(index)) if wanted.indexes.contains(&index));
        let is_the_only =
            cooked.is_none() && interface.name.is_none() && !interface.is_one_of_several;
        Self {
            // Whoever captures only loopback means it.
            is_loopback: name == "lo" && (cooked.is_some() || interface.is_one_of_several),
            is_named: is_the_only
                || has_wanted_index
                || wanted.names.contains(&name)
                || wanted.is_everything(),
            name,
            cooked,
            has_wanted_index,
            evidence: Evidence::Nothing,
            example: None,
            counted: 0,
            left_out: 0,
        }
    }
}

/// Names the entrances with the most `packets`.
fn list(all: &[Entrance], packets: impl Fn(&Entrance) -> usize) -> String {
    let mut busy = Vec::from_iter(all.iter().filter(|it| packets(it) > 0));
    busy.sort_by_key(|it| Reverse(packets(it)));
    let describe = |it: &&Entrance| {
        let example = it.example.map(|(from, to)| format!(", such as from {from} to {to}"));
        format!("{} ({}{})", it.name, count(packets(it), "packet"), example.unwrap_or_default())
    };
    let mut parts = Vec::from_iter(busy.iter().take(LISTED).map(describe));
    parts.extend((busy.len() > LISTED).then(|| format!("{} more", busy.len() - LISTED)));
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}
