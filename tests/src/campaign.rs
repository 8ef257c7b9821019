//! A minute of spoofed flood against 200 known clients, on the supplied clock.

use crate::{
    frame::{Frame, forge, scattered},
    kernel::{Kernel, MILLISECOND, one_rule},
};
use std::net::IpAddr;

pub const TOTAL: u64 = 1000;
const CLIENTS: u64 = 200;
pub const POOL: u64 = 10_000;
/// Milliseconds before the attack, long enough for the clients to become senior.
const CALM: u64 = 180_000;
pub const ATTACK: u64 = 60_000;
/// Packets a millisecond that make 30 times the total.
pub const FULL: f64 = 30.0;

pub struct Campaign {
    pub budgets: &'static str,
    /// Packets a millisecond, at each millisecond of the attack.
    pub strength: fn(u64) -> f64,
    pub source: fn(u64) -> IpAddr,
    /// Makes the attackers send politely through the calm.
    pub groomed: bool,
}

/// Shares of what was sent during the attack, and all that passed in it.
#[derive(Debug)]
pub struct Result {
    pub clients: f64,
    pub newcomer: f64,
    pub admitted: u64,
}

pub fn client(n: u64) -> IpAddr {
    [198, 18, (n % CLIENTS) as u8, 1].into()
}

pub fn pool(n: u64) -> IpAddr {
    scattered(n % POOL)
}

pub fn neighbors(n: u64) -> IpAddr {
    [198, 18, (n % CLIENTS) as u8, 2 + (n % POOL / CLIENTS) as u8].into()
}

pub fn pulses(millisecond: u64) -> f64 {
    if millisecond % 6000 < 2000 { FULL } else { 0.0 }
}

pub fn ramp(millisecond: u64) -> f64 {
    FULL * (millisecond as f64 / ATTACK as f64).powi(4)
}

impl Default for Campaign {
    fn default() -> Self {
        Self { budgets: "", strength: |_| FULL, source: scattered, groomed: false }
    }
}

impl Campaign {
    pub fn run(self) -> Result {
        let kernel = Kernel::new(&one_rule(&format!(
            "per-source.rate = '100/s'\ntotal.rate = '{TOTAL}/s'\n{}",
            self.budgets
        )));
        let (mut bytes, mut random) = (Frame::udp(client(0)).bytes(), fastrand::Rng::with_seed(3));
        let mut passes = |source| {
            forge(&mut bytes, source);
            kernel.passes_bytes(&bytes)
        };
        // Each client sends twice a second.
        let client_at = |millisecond: u64| {
            (millisecond % 5 < 2).then(|| client(millisecond / 5 * 2 + millisecond % 5))
        };
        for millisecond in 0..CALM {
            kernel.at(millisecond * MILLISECOND);
            client_at(millisecond).map(&mut passes);
            (self.groomed && millisecond % 2 == 0).then(|| passes((self.source)(millisecond / 2)));
        }
        let (mut sent, mut passed, mut due, mut forged) = ([0_u64; 3], [0; 3], 0.0, 0..);
        for millisecond in 0..ATTACK {
            due += (self.strength)(millisecond);
            let mut packets: Vec<_> =
                forged.by_ref().take(due as usize).map(|n| (2, (self.source)(n))).collect();
            due = due.fract();
            packets.extend(client_at(millisecond).map(|source| (0, source)));
            packets.extend(
                (millisecond % 50 == 0)
                    .then(|| (1, [203, 0, 113, (millisecond / 250) as u8].into())),
            );
            random.shuffle(&mut packets);
            let gap = MILLISECOND / packets.len().max(1) as u64;
            for (index, (class, source)) in (0..).zip(packets) {
                kernel.at((CALM + millisecond) * MILLISECOND + index * gap);
                sent[class] += 1;
                passed[class] += u64::from(passes(source));
            }
        }
        let share = |class: usize| passed[class] as f64 / sent[class] as f64;
        Result { clients: share(0), newcomer: share(1), admitted: passed.iter().sum() }
    }
}
