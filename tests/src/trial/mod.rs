//! UDP servers and their senders as a script, which can be played on a model of the kernel's queues
//! or live. Times are in seconds, and rates in packets a second.

pub mod honest;
mod live;
mod model;

pub use live::Stage;
pub use model::builtin_simulator;

use crate::frame::scattered;
use fastrand::Rng;
use std::{net::IpAddr, ops::Range};

#[derive(Clone, Debug, Default)]
pub struct Trial {
    pub length: f64,
    pub servers: Vec<Server>,
    pub senders: Vec<Senders>,
    pub is_ipv6: bool,
    /// For the model only: so many packets are on their way from the filter to a socket, each takes so
    /// many bytes of its buffer, and an old kernel lets one packet overshoot that buffer.
    pub in_flight: usize,
    pub packet_size: u64,
    pub is_old_kernel: bool,
    /// For the model only: no refusal is repeated.
    pub goes_whole_way: bool,
}

/// All are on the rig's port, each on an address of its own.
#[derive(Clone, Debug)]
pub struct Server {
    /// What all of its workers can read together. Each has a socket.
    pub capacity: f64,
    pub workers: usize,
    /// In bytes, for each socket.
    pub buffer: u64,
    /// It reads only so often.
    pub tick: f64,
    pub answers: bool,
    pub place: Place,
    pub troubles: Vec<Trouble>,
    /// A further socket on its port is connected to the first source of these senders, and never read.
    pub stuck_for: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Host,
    BehindNat,
    Routed,
    Macvlan,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub time: Range<f64>,
    /// The part of its capacity that is left.
    pub speed: f64,
    pub is_one_worker: bool,
}

#[derive(Clone, Debug)]
pub struct Senders {
    /// They take turns. Zero stands for a new source with each packet.
    pub sources: u64,
    pub rate: f64,
    pub time: Range<f64>,
    /// They send for the first, and then pause for the second. The rate is that while they send.
    pub pulses: [f64; 2],
    /// The time in which they come up to their rate.
    pub ramp: f64,
    pub server: usize,
    pub form: Form,
    /// They are the same sources as these.
    pub same_as: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain,
    Fragments,
    FragmentsInReverse,
    /// Four to a frame in the model. A veth in native mode merges nothing.
    Merged,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            capacity: 2000.0,
            workers: 1,
            buffer: 212_992,
            tick: 0.0005,
            answers: false,
            place: Place::Host,
            troubles: Vec::new(),
            stuck_for: None,
        }
    }
}

impl Server {
    pub fn slowed(mut self, time: Range<f64>, speed: f64) -> Self {
        self.troubles.push(Trouble { time, speed, is_one_worker: false });
        self
    }

    /// What one worker can read in a second, at this time.
    fn pace(&self, worker: usize, time: f64) -> f64 {
        let hits = |it: &&Trouble| it.time.contains(&time) && (worker == 0 || !it.is_one_worker);
        let speed: f64 = self.troubles.iter().filter(hits).map(|it| it.speed).product();
        speed * self.capacity / self.workers as f64
    }
}

impl Senders {
    pub fn steady(sources: u64, rate: f64, time: Range<f64>) -> Self {
        let (form, same_as) = (Form::Plain, None);
        Self { sources, rate, time, pulses: [1.0, 0.0], ramp: 0.0, server: 0, form, same_as }
    }

    /// They send `packets` at 100,000 a second, once in each `period`.
    pub fn bursts(sources: u64, packets: f64, period: f64, time: Range<f64>) -> Self {
        let on = (packets / 100_000.0).min(period);
        Self { pulses: [on, period - on], ..Self::steady(sources, packets / on, time) }
    }
}

#[derive(Clone, Copy)]
struct Arrival {
    time: f64,
    senders: usize,
    source: u64,
}

impl Trial {
    pub fn new(length: f64, server: Server, senders: impl Into<Vec<Senders>>) -> Self {
        let (servers, senders) = (vec![server], senders.into());
        Self { length, servers, senders, in_flight: 1, packet_size: 960, ..Self::default() }
    }

    /// In the order of their times, and the same at each call.
    fn arrivals(&self) -> Vec<Arrival> {
        let mut all = Vec::new();
        for (senders, own) in self.senders.iter().enumerate().filter(|(_, it)| it.rate > 0.0) {
            let (mut random, [on, off]) = (Rng::with_seed(senders as u64), own.pulses);
            let first = (own.same_as.unwrap_or(senders) as u64 + 1) << 22;
            for number in 0_u64.. {
                let sending = (number as f64 + random.f64()) / own.rate;
                let since = sending + (sending / on).floor() * off;
                if own.time.start + since >= own.time.end.min(self.length) {
                    break;
                }
                if random.f64() * own.ramp <= since {
                    let source =
                        first + number.checked_rem(own.sources).unwrap_or(number) % (1 << 22);
                    all.push(Arrival { time: own.time.start + since, senders, source });
                }
            }
        }
        all.sort_by(|a, b| a.time.total_cmp(&b.time));
        all
    }

    fn source(&self, number: u64) -> IpAddr {
        match self.is_ipv6 {
            true => {
                [0x2001, 0xdb8, 0x8000 | (number >> 16) as u16, number as u16, 0, 0, 0, 7].into()
            }
            false => scattered(number),
        }
    }

    /// The server's address on the wire.
    fn destination(&self, server: usize) -> IpAddr {
        let (network, host) = match self.servers[server].place {
            Place::Routed => (1, 2),
            Place::Macvlan => (0, 77),
            Place::Host | Place::BehindNat => (0, 1 + 8 * server as u8),
        };
        match self.is_ipv6 {
            true => [0x2001, 0xdb8, network, 0, 0, 0, 0, host.into()].into(),
            false => [[192, 0, 2, host], [172, 17, 0, host]][usize::from(network)].into(),
        }
    }
}

/// By senders: when each packet was sent, and when each was sent and read that a server has read.
#[derive(Default)]
pub struct Heard {
    sent: Vec<Vec<f64>>,
    read: Vec<Vec<[f64; 2]>>,
    /// For the model: the packets that the filter has refused, and whether it has cut a delay short.
    pub refused: u64,
    pub has_cut_delay: bool,
    /// The refusals after which the next was to be repeated.
    pub repeats: u64,
    /// For the model, by senders: whether the filter knew the source of each frame.
    is_known: Vec<Vec<(f64, bool)>>,
}

impl Heard {
    fn expecting(trial: &Trial, arrivals: &[Arrival]) -> Self {
        let mut sent = vec![Vec::new(); trial.senders.len()];
        arrivals.iter().for_each(|it| sent[it.senders].push(it.time));
        Self {
            read: vec![Vec::new(); sent.len()],
            is_known: vec![Vec::new(); sent.len()],
            sent,
            ..Self::default()
        }
    }

    /// Of the packets that were sent from this time on.
    pub fn count(&self, senders: usize, from: f64) -> f64 {
        self.read[senders].iter().filter(|[sent, _]| *sent >= from).count() as f64
    }

    pub fn share(&self, senders: usize, from: f64) -> f64 {
        let sent = self.sent[senders].iter().filter(|&&sent| sent >= from).count();
        self.count(senders, from) / sent as f64
    }

    /// Whether the filter knew the senders of their last twenty frames before this time.
    fn were_known(&self, senders: usize, time: f64) -> bool {
        self.is_known[senders].iter().rev().skip_while(|it| it.0 > time).take(20).all(|it| it.1)
    }

    /// The wait that 99% of those packets were within.
    pub fn delay(&self, senders: usize, from: f64) -> f64 {
        let counted = self.read[senders].iter().filter(|[sent, _]| *sent >= from);
        let mut waits = Vec::from_iter(counted.map(|[sent, read]| read - sent));
        waits.sort_by(f64::total_cmp);
        waits.get(waits.len() * 99 / 100).copied().unwrap_or(f64::INFINITY)
    }
}
