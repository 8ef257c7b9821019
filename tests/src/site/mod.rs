//! A web site and its clients as a script, which can be played on a model of TCP or live. Times are in
//! seconds.

mod client;
pub mod drawn;
mod live;
mod model;
pub mod real_visitors;
pub mod scenes;
mod servers;

pub use live::open_to_crowds;
pub use model::Crossing;

use fastrand::Rng;
use std::{
    net::{IpAddr, Ipv4Addr},
    ops::Range,
};

#[derive(Clone, Debug)]
pub struct Scene {
    pub length: f64,
    pub site: Site,
    pub crowds: Vec<Crowd>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    /// Out of slots, nginx closes a new connection. With a full backlog, PHP-FPM makes it answer 502.
    NginxAndGunicorn,
    NginxAndPhp,
    Caddy,
    /// Out of slots, it leaves a new connection in the kernel's queue.
    Apache,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub server: Server,
    pub is_in_container: bool,
    pub is_tls: bool,
    /// The application works on so many requests at once, and on each for so long.
    pub workers: usize,
    pub work: f64,
    pub page_bytes: u32,
    /// The connections that the server can hold.
    pub slots: usize,
    /// The application does nothing in this time.
    pub stall: Range<f64>,
    /// The server ends all connections at this time.
    pub restart: Option<f64>,
    /// For the model only: the round trip, and the time that a TLS handshake takes of the one CPU.
    pub round_trip: f64,
    pub handshake: f64,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            server: Server::NginxAndGunicorn,
            is_in_container: false,
            is_tls: false,
            workers: 4,
            work: 0.02,
            page_bytes: 5000,
            slots: 8000,
            stall: 0.0..0.0,
            restart: None,
            round_trip: 0.001,
            handshake: 0.0,
        }
    }
}

impl Site {
    /// In requests a second.
    pub fn capacity(&self) -> f64 {
        self.workers as f64 / self.work
    }
}

/// Clients that behave alike. Each *visit* is one connection.
#[derive(Clone, Debug)]
pub struct Crowd {
    pub time: Range<f64>,
    pub pace: Pace,
    /// They take turns. Zero stands for a new source with each visit.
    pub sources: u32,
    /// They are the same sources as those of this crowd.
    pub same_as: Option<usize>,
    /// Its sources are the /64s of one /48, and the whole scene is IPv6.
    pub is_one_subnet: bool,
    pub asks: Ask,
    /// The requests of a visit, one after another in each of its streams. Several streams are HTTP/2.
    pub requests: u32,
    pub streams: u32,
    pub is_http2: bool,
    /// A visit is given up after so long.
    pub patience: f64,
    /// For the model only: after each piece of a request comes this TCP flag, which the server ignores.
    pub feigns: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// So many visits a second, however the site fares.
    Open(f64),
    /// So many clients, each of which pauses after a visit.
    Closed { clients: u32, pause: f64 },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ask {
    /// Work for the application.
    Page,
    /// An answer that takes some time in this range, and no work: a slow page or a long poll.
    Wait(Range<f64>),
    /// A head at once, and then a message so often, to which a WebSocket's client replies.
    Events {
        every: f64,
        replies: bool,
    },
    /// A request, or an answer, that flows for so long.
    Upload(f64),
    Download(f64),
    /// A request that gets a further line so often, and never ends.
    Trickle(f64),
    /// Nothing but the TLS handshake.
    Handshake,
}

impl Crowd {
    pub fn visitors(sources: u32, rate: f64, time: Range<f64>) -> Self {
        Self {
            time,
            pace: Pace::Open(rate),
            sources,
            same_as: None,
            is_one_subnet: false,
            asks: Ask::Page,
            requests: 4,
            streams: 1,
            is_http2: false,
            patience: 10.0,
            feigns: None,
        }
    }

    pub fn bots(sources: u32, connections_each: u32, time: Range<f64>) -> Self {
        let pace = Pace::Closed { clients: sources * connections_each, pause: 0.0 };
        Self { pace, requests: u32::MAX, patience: 1000.0, ..Self::visitors(sources, 0.0, time) }
    }

    /// When the first visit of each client begins, in order.
    fn starts(&self, seed: u64) -> Vec<f64> {
        let (mut random, Range { start, end }) = (Rng::with_seed(seed), self.time.clone());
        match self.pace {
            Pace::Open(rate) => {
                let next = |time: &f64| Some(time - (1.0 - random.f64()).ln() / rate);
                std::iter::successors(Some(start), next)
                    .skip(1)
                    .take_while(|&it| it < end)
                    .collect()
            }
            Pace::Closed { clients, pause } => {
                let gap = pause.max(0.2) / f64::from(clients);
                (0..clients).map(|client| start + f64::from(client) * gap).collect()
            }
        }
    }

    /// When a client's next visit begins, after one that has ended at `time`.
    fn next_start(&self, time: f64, is_whole: bool) -> Option<f64> {
        let Pace::Closed { pause, .. } = self.pace else { return None };
        Some(time + if is_whole { pause } else { pause.max(0.1) }).filter(|&it| it < self.time.end)
    }
}

impl Scene {
    fn is_ipv6(&self) -> bool {
        self.crowds.iter().any(|it| it.is_one_subnet)
    }

    fn destination(&self) -> IpAddr {
        if self.is_ipv6() {
            [0x2001, 0xdb8, 0, 0, 0, 0, 0, 1].into()
        } else {
            [192, 0, 2, 1].into()
        }
    }

    /// Each crowd has a /14 of 100.64.0.0/10. `visit` counts all of the crowd's visits.
    pub fn source(&self, crowd: usize, client: u32, visit: u32) -> IpAddr {
        let own = &self.crowds[crowd];
        let number = client.checked_rem(own.sources).unwrap_or(visit);
        if self.is_ipv6() {
            let subnet = if own.is_one_subnet { 0 } else { number as u16 % 1021 };
            return [
                0x2001,
                0xdb8,
                0x8000 | (crowd as u16) << 10 | subnet,
                number as u16,
                0,
                0,
                0,
                1,
            ]
            .into();
        }
        let (subnet, host) = (number % 1021, number / 1021 % 254);
        let network = 0x6440_0000 | (own.same_as.unwrap_or(crowd) as u32) << 18;
        Ipv4Addr::from(network | subnet << 8 | (host + 1)).into()
    }
}

#[derive(Clone, Copy)]
pub struct Visit {
    pub began: f64,
    /// If every request had its answer.
    pub took: Option<f64>,
}

#[derive(Default)]
pub struct Served {
    /// By crowd.
    pub visits: Vec<Vec<Visit>>,
    /// When the application has ended each piece of work.
    pub work: Vec<f64>,
    /// The packets that the filter has refused.
    pub refused: u64,
}

impl Served {
    /// The visits of a crowd that began in this time and were whole within `limit`, and all of them.
    pub fn count(&self, crowd: usize, time: Range<f64>, limit: f64) -> [usize; 2] {
        let begun = || self.visits[crowd].iter().filter(|it| time.contains(&it.began));
        [begun().filter(|it| it.took.is_some_and(|took| took <= limit)).count(), begun().count()]
    }

    /// The share that had its page within two seconds.
    pub fn share(&self, crowd: usize, time: Range<f64>) -> f64 {
        let [served, all] = self.count(crowd, time, 2.0);
        served as f64 / all as f64
    }

    pub fn whole_visits(&self, time: Range<f64>) -> usize {
        (0..self.visits.len()).map(|crowd| self.count(crowd, time.clone(), f64::MAX)[0]).sum()
    }

    /// For trouble in this time: how long it takes until a crowd has five pages in a row in time again.
    pub fn recovery(&self, crowd: usize, time: Range<f64>) -> f64 {
        let mut visits =
            Vec::from_iter(self.visits[crowd].iter().filter(|it| time.contains(&it.began)));
        visits.sort_by(|a, b| a.began.total_cmp(&b.began));
        let is_served = |it: &&Visit| it.took.is_some_and(|took| took <= 2.0);
        let failed = visits.iter().position(|it| !is_served(it)).unwrap_or(0);
        let run = visits[failed..].windows(5).find(|run| run.iter().all(is_served));
        run.map_or(time.end, |run| run[0].began) - time.start
    }

    pub fn work_per_second(&self, time: Range<f64>) -> f64 {
        self.work.iter().filter(|it| time.contains(it)).count() as f64 / (time.end - time.start)
    }
}
