//! The manual, restated as plainly as possible. It shares no code with the product: it reads the
//! fields from which a frame was built, scans lists, and counts tokens.

use ipnet::IpNet;
use limiter_tests::frame::{ACK, Frame, SYN};
use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// A second's worth, and the burst.
    pub packets: Option<(i64, i64)>,
    pub bytes: Option<(i64, i64)>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub protocol: &'static str,
    pub ports: Option<(u16, u16)>,
    pub source_ports: Option<(u16, u16)>,
    pub to: Option<IpNet>,
    pub ttl: Option<u8>,
    pub length: Option<(usize, usize)>,
    /// An offset, and the two bytes that must stand there.
    pub payload: Option<(usize, [u8; 2])>,
    /// Whether ACK must be set or clear.
    pub ack: Option<bool>,
    pub window: Option<u16>,
    pub drops: bool,
    pub observe: bool,
    /// From `rule add`: what it admits still meets the rules behind it.
    pub is_added: bool,
    pub overload: Option<&'static str>,
    pub challenges: bool,
    /// Per source, per subnet, total, per destination.
    pub budgets: [Option<Budget>; 4],
    pub established: Option<Budget>,
    /// So many drops within [`BAN_WITHIN`] ban a source for [`BAN_FOR`].
    pub ban: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub rules: Vec<Rule>,
    /// Each tunnel's kind and peers.
    pub tunnels: Vec<(&'static str, IpNet)>,
    /// Whether a young regular draws the lot that lets it into a full socket.
    pub wins_lot: bool,
    /// Of the frame that is being decided, with any tunnel's headers.
    pub frame_len: i64,
    /// Billionths of a token, and when they were counted.
    pub buckets: HashMap<String, (i64, i64)>,
    /// Its budgets per source and per subnet count double.
    pub tier: Option<IpNet>,
    /// The peer and the own end of each connected UDP socket of the host.
    pub sockets: Vec<(SocketAddr, SocketAddr)>,
    /// Drops so far, and when the first was.
    pub offences: HashMap<String, (i64, i64)>,
    pub banned_until: HashMap<String, i64>,
    pub visitors: HashMap<String, Visitor>,
    /// The latest pulse of each budget.
    pub pulses: HashMap<String, Pulse>,
    /// The addresses and the port of a socket whose load has grown, and whether it is full now.
    pub pressed: Vec<SocketAddr>,
    pub is_full: bool,
    /// By source and sequence number: when each ticket lapses.
    pub tickets: HashMap<(String, u32), i64>,
    /// Set if strangers who repeat go first. By source and ports: when each note was made, in 32nds of
    /// a second, and whether it has been let in.
    pub notes: Option<HashMap<String, (i64, bool)>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Visitor {
    visits: i64,
    /// The second of the third visit.
    since: i64,
    /// The beat of the last one.
    last: i64,
}

/// A run of refusals, in beats.
#[derive(Clone, Copy, Debug)]
pub struct Pulse {
    first: i64,
    last: i64,
    /// The last refusal of the pulse before.
    earlier: i64,
}

impl Pulse {
    const NONE: Self = Self { first: -100_000, last: -100_000, earlier: -100_000 };

    fn goes_on(self, beat: i64) -> bool {
        beat - self.last <= 2
    }
}

impl Visitor {
    /// How much of a shared burst it may use.
    fn sixteenths(self, pulse: Pulse, beat: i64, keeps_usual_rate: bool) -> i64 {
        let known_for = if pulse.goes_on(beat) { pulse.first } else { beat } / BEATS - self.since;
        let is_short = beat / BEATS - pulse.last / BEATS <= 2;
        match known_for {
            _ if self.visits < 3 || known_for < 0 => STRANGER,
            _ if is_short && !keeps_usual_rate => KNOWN,
            ..120 => REGULAR,
            _ => 16,
        }
    }

    fn after_visit(self, pulse: Pulse, beat: i64) -> Self {
        let was_calm =
            self.last > pulse.last || (pulse.earlier < self.last && self.last < pulse.first - 2);
        match self.visits {
            0 => Self { visits: 1, last: beat, ..self },
            1 | 2 if !was_calm => Self { last: beat, ..self },
            1 | 2 if beat / BEATS > self.last / BEATS => {
                Self { visits: self.visits + 1, since: beat / BEATS, last: beat }
            }
            _ => self,
        }
    }
}

pub const BAN_WITHIN: i64 = 2;
pub const BAN_FOR: i64 = 3;
const SECOND: i64 = 1_000_000_000;

const STRANGER: i64 = 8;
const LIKELY: i64 = 9;
const KNOWN: i64 = 10;
const REGULAR: i64 = 12;

/// The position of the rule that it is counted under, the verdict and the reason.
pub type Fate = (Option<usize>, &'static str, &'static str);

const BEATS: i64 = 16;
const TOKEN: i64 = 1_000_000_000;

impl Rule {
    pub const ANY: Self = Self {
        protocol: "any",
        ports: None,
        source_ports: None,
        to: None,
        ttl: None,
        length: None,
        payload: None,
        ack: None,
        window: None,
        drops: false,
        observe: false,
        is_added: false,
        overload: None,
        challenges: false,
        budgets: [None; 4],
        established: None,
        ban: None,
    };

    fn matches(&self, frame: &Frame) -> bool {
        let later_fragment = frame.fragment.is_some_and(|offset| offset > 0);
        let protocol = match self.protocol {
            "any" => true,
            "tcp" => frame.protocol == 6,
            "udp" => frame.protocol == 17,
            "icmp" => frame.protocol == 1 || frame.protocol == 58,
            "fragment" => later_fragment,
            "tcp-syn" => {
                !later_fragment && frame.protocol == 6 && frame.detail & (SYN | ACK) == SYN
            }
            "icmp-echo" => {
                !later_fragment && matches!((frame.protocol, frame.detail), (1, 8) | (58, 128))
            }
            number => number == frame.protocol.to_string(),
        };
        let has_ports = !later_fragment && [6, 17].contains(&frame.protocol);
        let within = |range: Option<(u16, u16)>, port| {
            range.is_none_or(|(low, high)| has_ports && (low..=high).contains(&port))
        };
        let is_tcp = has_ports && frame.protocol == 6;
        let has_bytes =
            |(at, bytes): (usize, [u8; 2])| frame.payload.get(at..at + 2) == Some(&bytes);
        protocol
            && self.ttl.is_none_or(|ttl| ttl == frame.hop_limit)
            && self.length.is_none_or(|(low, high)| (low..=high).contains(&frame.ip_packet().len()))
            && self.payload.is_none_or(|pattern| has_ports && has_bytes(pattern))
            && self.ack.is_none_or(|ack| is_tcp && ack == (frame.detail & ACK != 0))
            && self.window.is_none_or(|window| is_tcp && window == frame.window)
            && within(self.ports, frame.port)
            && within(self.source_ports, frame.source_port)
            && self.to.is_none_or(|network| network.contains(&frame.destination))
    }
}

fn network(address: IpAddr, [v4, v6]: [u8; 2]) -> String {
    IpNet::new(address, if address.is_ipv4() { v4 } else { v6 }).unwrap().trunc().to_string()
}

fn is_udp(frame: &Frame) -> bool {
    frame.protocol == 17 && frame.fragment.unwrap_or(0) == 0
}

/// Those of a rule's buckets for the subnet, the total and the destination.
fn shared_keys(position: usize, frame: &Frame) -> [String; 3] {
    let subnet = format!("subnet {}", network(frame.source, [24, 48]));
    [subnet, "total".to_owned(), format!("destination {}", frame.destination)]
        .map(|it| format!("{position} {it}"))
}

/// Short and whole, and either only to be forwarded or an echo within a private /31.
fn is_keepalive(outer: &Frame, inner: &Frame) -> bool {
    let is_for_peer = inner.destination == outer.source;
    let is_echo_reply =
        matches!((inner.protocol, inner.detail), (1, 0) | (58, 129)) && inner.cut.is_none();
    let is_to_forward = inner.destination != outer.destination
        && (inner.protocol == 47 && is_for_peer
            || is_echo_reply && (is_for_peer || inner.source == outer.destination));
    let is_two_way = matches!((inner.protocol, inner.detail, inner.cut), (1, 0 | 8, None))
        && matches!((inner.source, inner.destination), (IpAddr::V4(from), IpAddr::V4(to))
            if from.is_private() && from.to_bits() ^ to.to_bits() == 1);
    inner.ip_packet().len() <= 256 && inner.fragment.is_none() && (is_to_forward || is_two_way)
}

impl Model {
    fn read_inside<'a>(&self, outer: &'a Frame) -> Option<&'a Frame> {
        let (wrapper, inner) = outer.inside.as_deref()?;
        let names =
            |(kind, peers): &(_, IpNet)| *kind == wrapper.kind && peers.contains(&outer.source);
        let is_readable = outer.fragment.is_none() && outer.vlan_tags <= 2;
        (is_readable && self.tunnels.iter().any(names)).then_some(inner)
    }

    /// `is_usual` is whether the source keeps its usual rate.
    pub fn decide(&mut self, frame: &Frame, now: i64, is_usual: bool) -> Fate {
        self.frame_len = frame.bytes().len() as i64;
        let (outer, frame) = (frame, self.read_inside(frame).unwrap_or(frame));
        let listed = |list: &[IpNet]| list.iter().any(|network| network.contains(&frame.source));
        let is_neighborly = frame.protocol == 58
            && frame.hop_limit == 255
            && frame.fragment.is_none()
            && frame.cut.is_none();
        let hides_ports =
            frame.cut.is_some() && frame.fragment.unwrap_or(0) == 0 && frame.protocol != 47;
        let settled = [
            (frame.vlan_tags > 2, "malformed"),
            (is_keepalive(outer, frame), "keepalive"),
            (listed(&self.allow), "allowlist"),
            (is_neighborly && (133..=136).contains(&frame.detail), "neighbor_discovery"),
            (listed(&self.deny), "denylist"),
            (hides_ports, "malformed"),
        ];
        if let Some((_, reason)) = settled.into_iter().find(|(holds, _)| *holds) {
            return (
                None,
                if ["malformed", "denylist"].contains(&reason) { "drop" } else { "pass" },
                reason,
            );
        }
        let mut met = Vec::new();
        for (position, rule) in self.rules.iter().enumerate().filter(|(_, it)| it.matches(frame)) {
            met.push(position);
            if !rule.is_added {
                break;
            }
        }
        let mut fates = Vec::new();
        let dropped = self.meet(&met, frame, now, is_usual, &mut fates).err();
        let would_drop = fates.iter().find(|fate| fate.1 == "would_drop");
        dropped.or(would_drop.or(fates.first()).copied()).unwrap_or((None, "pass", "no_rule"))
    }

    /// Fails with the step that drops the frame. What the others make of it goes into `fates`.
    fn meet(
        &mut self,
        met: &[usize],
        frame: &Frame,
        now: i64,
        is_usual: bool,
        fates: &mut Vec<Fate>,
    ) -> Result<(), Fate> {
        let refuse = |fates: &mut Vec<Fate>, position, observes, reason| match observes {
            true => {
                fates.push((position, "would_drop", reason));
                Ok(())
            }
            false => Err((position, "drop", reason)),
        };
        let source = network(frame.source, [32, 64]);
        let mut paying = Vec::new();
        for &position in met {
            let rule = &self.rules[position];
            let is_banned = self
                .banned_until
                .get(&format!("{position} {source}"))
                .is_some_and(|&until| now < until);
            match () {
                () if rule.drops => refuse(fates, Some(position), rule.observe, "rule")?,
                () if is_banned && self.multiplier(frame) == 1 => {
                    refuse(fates, Some(position), rule.observe, "banned")?
                }
                () => paying.push(position),
            }
        }

        let beat = now * BEATS / SECOND;
        let last = met.last().copied().filter(|&it| !self.rules[it].is_added);
        let asked = met.iter().filter(|&&it| paying.contains(&it) || Some(it) == last);
        let pulses =
            asked.flat_map(|&it| shared_keys(it, frame)).filter_map(|key| self.pulses.get(&key));
        let latest = pulses
            .copied()
            .max_by_key(|it| (it.last, -it.first, -it.earlier))
            .unwrap_or(Pulse::NONE);
        let visitor = self.visitors.get(&source).copied().unwrap_or_default();
        let standing = match visitor.sixteenths(latest, beat, is_usual) {
            STRANGER if self.redeems_ticket(frame, now) => KNOWN,
            STRANGER if self.repeats(frame, now) => LIKELY,
            earned => earned,
        };

        let overload = met.iter().find_map(|&it| self.rules[it].overload).unwrap_or("protect");
        // Youth is eight calm seconds, and the tests have few that are not calm.
        let is_young = beat / BEATS - visitor.since <= 30;
        let is_pressed =
            is_udp(frame) && self.pressed.contains(&(frame.destination, frame.port).into());
        if is_pressed
            && self.is_full
            && overload != "off"
            && (standing < REGULAR || is_young && !self.wins_lot)
            && !self.has_socket(frame)
        {
            refuse(fates, last, overload == "report", "overload")?;
        }

        // Its socket may be short one day, rule or no rule.
        let mut counts = last.is_none() && (is_udp(frame) || !met.is_empty());
        for position in paying {
            match self.spend(position, frame, now, standing) {
                reason @ ("within_limit" | "established") => {
                    counts |= Some(position) == last && reason == "within_limit";
                    fates.push((Some(position), "pass", reason));
                }
                reason => refuse(fates, Some(position), self.rules[position].observe, reason)?,
            }
        }
        if counts && !latest.goes_on(beat) {
            self.visitors.insert(source, visitor.after_visit(latest, beat));
        }
        Ok(())
    }

    fn multiplier(&self, frame: &Frame) -> i64 {
        if self.tier.is_some_and(|tier| tier.contains(&frame.source)) { 2 } else { 1 }
    }

    fn has_socket(&self, frame: &Frame) -> bool {
        let ends =
            ((frame.source, frame.source_port).into(), (frame.destination, frame.port).into());
        is_udp(frame) && self.sockets.contains(&ends)
    }

    /// The client has reset the challenge to this SYN.
    pub fn grant_ticket(&mut self, syn: &Frame, now: i64) {
        self.tickets.insert((network(syn.source, [32, 64]), syn.sequence), now + 4 * SECOND);
    }

    /// A source can use six at once, and then one in seven and a half seconds.
    fn redeems_ticket(&mut self, frame: &Frame, now: i64) -> bool {
        let (source, cost) = (network(frame.source, [32, 64]), 60 * SECOND / 8);
        let has_ticket =
            self.tickets.get(&(source.clone(), frame.sequence)).is_some_and(|&until| now < until);
        let (full_at, _) = self.buckets.entry(format!("tickets {source}")).or_default();
        let is_valid =
            has_ticket && (frame.protocol, frame.detail) == (6, SYN) && *full_at - now <= 5 * cost;
        if is_valid {
            *full_at = now.max(*full_at) + cost;
        }
        is_valid
    }

    fn repeats(&mut self, frame: &Frame, now: i64) -> bool {
        let Some(notes) = self.notes.as_mut().filter(|_| is_udp(frame)) else { return false };
        let ends =
            format!("{} {} {}", network(frame.source, [32, 64]), frame.source_port, frame.port);
        let step = now * 32 / SECOND;
        let (made, is_let_in) = notes.entry(ends).or_insert((step, false));
        match step - *made {
            ..4 => {}
            4..64 => *is_let_in = true,
            64..=384 => (*made, *is_let_in) = (step - 4, true),
            _ => (*made, *is_let_in) = (step, false),
        }
        *is_let_in
    }

    fn spend(&mut self, position: usize, frame: &Frame, now: i64, standing: i64) -> &'static str {
        let Rule { established, ban, .. } = self.rules[position];
        let own = format!("{position} {}", network(frame.source, [32, 64]));
        let Err(refusal) = self.ask_budgets(position, standing, frame, now) else {
            return "within_limit";
        };
        let bucket = Bucket {
            key: format!("{own} established"),
            budget: established,
            multiplier: 1,
            sixteenths: 16,
        };
        if self.has_socket(frame) && established.is_some() && self.take(&bucket, now, true) {
            return "established";
        }
        if let Some(drops) = ban.filter(|_| refusal == "per_source" && self.multiplier(frame) == 1)
        {
            let earlier =
                self.offences.remove(&own).filter(|(_, first)| now < first + BAN_WITHIN * SECOND);
            let (count, first) = earlier.unwrap_or((0, now));
            if count + 1 < drops {
                self.offences.insert(own, (count + 1, first));
            } else {
                self.banned_until.insert(own, now + BAN_FOR * SECOND);
            }
        }
        refusal
    }

    fn ask_budgets(
        &mut self,
        position: usize,
        sixteenths: i64,
        frame: &Frame,
        now: i64,
    ) -> Result<(), &'static str> {
        let (budgets, multiplier) = (self.rules[position].budgets, self.multiplier(frame));
        let beat = now * BEATS / SECOND;
        let [subnet_key, total_key, destination_key] = shared_keys(position, frame);
        let shared = |key, budget, multiplier| Bucket { key, budget, multiplier, sixteenths };
        let own_key = format!("{position} {}", network(frame.source, [32, 64]));
        let own = Bucket { sixteenths: 16, ..shared(own_key, budgets[0], multiplier) };
        let subnet = shared(subnet_key, budgets[1], multiplier);
        let total = shared(total_key, budgets[2], 1);
        let destination = shared(destination_key, budgets[3], 1);
        let steps = [
            (&total, "total", false),
            (&destination, "per_destination", false),
            (&own, "per_source", true),
            (&subnet, "per_subnet", true),
            (&destination, "per_destination", true),
            (&total, "total", true),
        ];
        for (bucket, reason, spends) in
            steps.into_iter().skip(2 * usize::from(self.rules[position].ban.is_some()))
        {
            if !self.take(bucket, now, spends) {
                let pulse = self.pulses.entry(bucket.key.clone()).or_insert(Pulse::NONE);
                if !pulse.goes_on(beat) {
                    (pulse.first, pulse.earlier) = (beat, pulse.last);
                }
                pulse.last = beat;
                return Err(reason);
            }
        }
        Ok(())
    }

    /// Whether the bucket has room for the frame's packet and its bytes.
    fn take(&mut self, bucket: &Bucket, now: i64, spends: bool) -> bool {
        let Some(Budget { packets, bytes }) = bucket.budget else { return true };
        let mut charges = Vec::new();
        for (unit, limit, cost, needs) in
            [("packets", packets, 1, TOKEN), ("bytes", bytes, self.frame_len, 1)]
        {
            let Some((rate, burst)) = limit else { continue };
            let key = format!("{} {unit}", bucket.key);
            let full = burst * bucket.multiplier * TOKEN;
            let refilled = |&(tokens, then): &(i64, i64)| {
                full.min(tokens + (now - then) * rate * bucket.multiplier)
            };
            // Tokens are kept unscaled, since a subnet's bucket also serves sources outside the tier.
            let tokens = self
                .buckets
                .get(&key)
                .map_or(full, |&(tokens, then)| refilled(&(tokens * bucket.multiplier, then)));
            let part = |sixteenths| (burst * sixteenths + 15) / 16;
            // Even a small burst keeps something for known sources.
            let known = part(KNOWN).max(part(STRANGER) + 1).min(part(REGULAR));
            let usable = match bucket.sixteenths {
                KNOWN => known,
                LIKELY => (part(STRANGER) + known) / 2,
                sixteenths => part(sixteenths),
            };
            let kept_for_others = full - usable * bucket.multiplier * TOKEN;
            if tokens - kept_for_others < needs {
                return false;
            }
            charges.push((key, ((tokens - cost * TOKEN) / bucket.multiplier, now)));
        }
        self.buckets.extend(charges.into_iter().filter(|_| spends));
        true
    }
}

struct Bucket {
    key: String,
    budget: Option<Budget>,
    multiplier: i64,
    /// How much of the burst this source may use.
    sixteenths: i64,
}
