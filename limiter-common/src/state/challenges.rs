//! The secrets, rate limits and deadlines of challenges. Nothing is kept for a single challenge.

use super::{hash::Hash, total::Total};
use crate::{
    time::{Now, Time},
    wire::{frame::Frame, packet::Packet},
    word::Word,
};
use bytemuck::Zeroable;
use core::hash::Hasher;
use limiter_macros::verified_once;
use siphasher::sip::SipHasher13;

/// Seconds for which one secret signs. An answer is taken in that period and in the next.
pub const PERIOD: u64 = 4;
/// The secrets of the last period, this one and the next, and one that the daemon replaces meanwhile.
const SECRETS: usize = 4;
/// At the default `challenge-rate`, a forged flood takes two thirds of each bucket's rate.
const RECIPIENT_BUCKETS: u32 = 1 << 17;
/// A bucket is the low 16 bits of the step in which it is full again, so that all fit in a CPU's
/// own cache.
const BUCKETS_A_WORD: u32 = 4;
/// In bits of time: under 60 steps a second. With the burst they make at most 100 in any second.
const STEP: u32 = 30;
const RECIPIENT_BURST: u16 = 40;
/// How far another CPU's clock may be ahead. A larger debt means that the 16-bit time has wrapped,
/// and counts as none.
const STEPS_OF_SKEW: u16 = 8;

#[derive(Zeroable)]
#[repr(C)]
pub struct Challenges {
    /// For `challenge-rate`.
    pub sent: Total,
    pub resets: Awaited,
    pub cookies: Awaited,
    pub handshakes: Awaited,
    pub tickets: Awaited,
    /// For cookies that servers send of their own accord.
    pub server_cookies: Awaited,
    pub secrets: Secrets,
    /// Sources that share a bucket share its rate, so the limit for one address always holds.
    recipients: [Word; (RECIPIENT_BUCKETS / BUCKETS_A_WORD) as usize],
}

impl Challenges {
    #[inline(always)]
    pub fn take_for_recipient(&self, source: Hash, now: Time) -> bool {
        let index = source.spread().index(RECIPIENT_BUCKETS);
        let word = &self.recipients[(index / BUCKETS_A_WORD) as usize];
        let shift = index % BUCKETS_A_WORD * u16::BITS;
        let old = word.get();
        let full_at = (old >> shift) as u16;
        let step = (now >> STEP) as u16;
        let debt = Some(full_at.wrapping_sub(step))
            .filter(|&debt| debt <= RECIPIENT_BURST + STEPS_OF_SKEW)
            .unwrap_or(0);
        debt < RECIPIENT_BURST
            && word.replace(old, old ^ u64::from(full_at ^ step.wrapping_add(debt + 1)) << shift)
    }
}

/// The second until which one kind of answer can come. After it, packets are not searched for one.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct Awaited(Word);

impl Awaited {
    /// The word is written only once a second, so CPUs keep sharing the cache line.
    #[inline(always)]
    pub fn renew(&self, now: &Now) {
        if self.0.get() < now.second + 2 * PERIOD {
            self.0.set(now.second + 2 * PERIOD);
        }
    }

    #[inline(always)]
    pub fn is_due(&self, now: &Now) -> bool {
        now.second < self.0.get()
    }
}

/// Tells one attempt to connect from a source's others, by its sequence number. The source port
/// would not do: a NAT may pick a new one for the SYN that follows a reset.
#[derive(Clone, Copy)]
pub struct Attempt(pub u32);

impl Attempt {
    const BITS: u32 = 12;

    #[inline(always)]
    pub fn of_syn(packet: &Packet, frame: &impl Frame) -> Self {
        Self(packet.sequence(frame).wrapping_mul(0x9e37_79b1) >> (u32::BITS - Self::BITS))
    }
}

/// The keys of the MAC, one for each period in turn.
#[derive(Zeroable)]
#[repr(C)]
pub struct Secrets([[Word; 2]; SECRETS]);

impl Secrets {
    /// The number that a challenge to this SYN carries: the attempt, 19 bits of MAC, and one bit of
    /// the period.
    #[inline(always)]
    pub fn sign(&self, packet: &Packet, attempt: Attempt, now: &Now) -> u32 {
        sign_for_period(self, packet, attempt.0, now.second / PERIOD) as u32
    }

    /// The attempt that a reset of this number answers for, if the number is right.
    #[inline(always)]
    pub fn check(&self, packet: &Packet, number: u32, now: &Now) -> Option<Attempt> {
        let attempt = number >> (u32::BITS - Attempt::BITS);
        let period = now.second / PERIOD;
        let periods_ago = (period ^ u64::from(number)) & 1;
        let right = sign_for_period(self, packet, attempt, period.wrapping_sub(periods_ago));
        (right as u32 == number).then_some(Attempt(attempt))
    }

    /// Replaces the secret that no challenge or answer needs now, and fills any that is missing.
    pub fn rotate<E>(&self, second: u64, random: impl Fn() -> Result<u64, E>) -> Result<(), E> {
        let idle = (second / PERIOD + 2) as usize % SECRETS;
        for (index, secret) in self.0.iter().enumerate() {
            for half in secret.iter().filter(|half| index == idle || half.get() == 0) {
                half.set(random()?);
            }
        }
        Ok(())
    }
}

#[verified_once]
fn sign_for_period(secrets: &Secrets, packet: &Packet, attempt: u32, period: u64) -> u64 {
    let [first, second] = &secrets.0[period as usize % SECRETS];
    let mut mac = SipHasher13::new_with_keys(first.get(), second.get());
    let Packet { source, destination, .. } = packet;
    let ports = packet.source_port << 16 | packet.destination_port;
    if source.is_v4() {
        mac.write_u64(source.low << 32 | destination.low & 0xffff_ffff);
    } else {
        mac.write_u64(source.high);
        mac.write_u64(source.low);
        mac.write_u64(destination.high);
        mac.write_u64(destination.low);
    }
    // Seven bytes fit in the block that ends every message.
    mac.write_u32(ports);
    mac.write_u16((period << Attempt::BITS) as u16 | attempt as u16);
    mac.write_u8((period >> (u16::BITS - Attempt::BITS)) as u8);
    let signature = (mac.finish() << 1 | period & 1) as u32 & u32::MAX >> Attempt::BITS;
    (attempt << (u32::BITS - Attempt::BITS) | signature).into()
}
