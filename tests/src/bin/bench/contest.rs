//! Times a running daemon's program against the textbook limiter, on one CPU and on both.

use crate::series::Series;
use aya::programs::Xdp;
use limiter_tests::{
    baselines::{Baselines, Spread},
    daemon::Host,
    frame::Frame,
    traffic::on_two_cpus,
};
use std::{
    net::Ipv4Addr,
    time::{Duration, Instant},
};

const ROUNDS: usize = 3;
const PACKETS: u32 = 150_000;

/// One kind of packet.
#[derive(Clone)]
pub struct Kind {
    pub name: &'static str,
    pub frame: Frame,
    pub spread: Spread,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Passed,
    Dropped,
    Challenged,
}

pub struct Cost {
    pub kind: &'static str,
    /// That of most packets.
    pub fate: Fate,
    pub share_refused: f64,
    pub nanoseconds: Series,
    pub times_faster: Series,
    pub times_faster_on_both: Series,
}

pub struct Contest<'a> {
    host: &'a Host,
    program: Xdp,
    textbook: &'a Baselines,
    driver: Baselines,
}

/// The textbook limiter with ten list entries. `packet_cost` is in nanoseconds.
pub fn textbook(packet_cost: u64) -> Baselines {
    let mut textbook = Baselines::with_packet_cost(packet_cost);
    textbook.deny((20..30).map(|n| (Ipv4Addr::new(n, 7, 0, 0), 24)));
    textbook
}

impl<'a> Contest<'a> {
    pub fn new(host: &'a Host, textbook: &'a Baselines) -> Self {
        Self { host, program: host.program(), textbook, driver: Baselines::default() }
    }

    /// Sends so many at a time, with this pause between, so that the daemon and its program can answer.
    pub fn flood(&mut self, kind: &Kind, packets: u32, pause: Duration, length: Duration) {
        self.driver.aim_spread(&self.program, &kind.frame, kind.spread);
        let start = Instant::now();
        self.host.wire.host.enter(|| {
            while start.elapsed() < length {
                self.driver.drive(packets);
                std::thread::sleep(pause);
            }
        });
    }

    /// Packets so far: all, those refused, and those answered with a challenge.
    fn counts(&self) -> [u64; 3] {
        const CHALLENGES: &str = "limiter_challenges_total";
        let has_challenges = self.host.metrics().contains("result=\"sent\"");
        let sent = if has_challenges { self.host.metric(CHALLENGES, &["\"sent\""]) } else { 0 };
        [self.host.packets(&[]), self.host.packets(&["\"drop\""]), sent]
    }

    /// On one CPU, and the mean of both at once.
    fn time(&self, warm_up: u32, packets: u32, prepare: &impl Fn()) -> [f64; 2] {
        let warm = || {
            self.driver.drive(warm_up);
            self.driver.drive(packets)
        };
        let inside = || self.host.wire.host.enter(warm);
        prepare();
        let alone = inside();
        prepare();
        [alone, on_two_cpus(|_| inside()).iter().sum::<f64>() / 2.0]
    }

    /// `prepare` comes before each timing. Then come
    /// `warm_up` packets, since a CPU that has rested samples more, and budgets have filled up.
    pub fn cost(&mut self, kind: &Kind, warm_up: u32, prepare: impl Fn()) -> Cost {
        let (plain, sources) =
            (Frame::from("16.0.0.1"), Spread { ports: false, addresses: false, ..kind.spread });
        let [mut nanoseconds, mut times_faster, mut times_faster_on_both] =
            <[Series; 3]>::default();
        let mut counted = [0; 3];
        for _ in 0..ROUNDS {
            self.driver.aim_spread(&self.program, &kind.frame, kind.spread);
            let before = self.counts();
            let ours = self.time(warm_up, PACKETS, &prepare);
            let after = self.counts();
            (0..3).for_each(|n| counted[n] += after[n] - before[n]);
            self.driver.aim_spread(self.textbook.program("floor"), &kind.frame, kind.spread);
            let floor = self.time(PACKETS / 4, PACKETS, &|| {});
            let [theirs, their_floor] = ["textbook", "floor"].map(|name| {
                self.driver.aim_spread(self.textbook.program(name), &plain, sources);
                let packets = if kind.spread.sources > 1000 { PACKETS / 8 } else { PACKETS };
                self.time(packets / 4, packets, &|| {})
            });
            nanoseconds.0.push(ours[0] - floor[0]);
            let ratio = |n: usize| (theirs[n] - their_floor[n]) / (ours[n] - floor[n]);
            times_faster.0.push(ratio(0));
            times_faster_on_both.0.push(ratio(1));
        }
        let fate = match counted {
            [all, refused, _] if 2 * refused < all => Fate::Passed,
            [all, _, challenged] if 2 * challenged > all => Fate::Challenged,
            _ => Fate::Dropped,
        };
        let share_refused = counted[1] as f64 / counted[0] as f64;
        Cost {
            kind: kind.name,
            fate,
            share_refused,
            nanoseconds,
            times_faster,
            times_faster_on_both,
        }
    }
}
