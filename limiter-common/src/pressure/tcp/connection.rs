//! The table of the connections that clients have made.

use super::TCP_SERVICES;
use crate::{opaque::opaque, state::hash::Hash, word::Word};
use bytemuck::Zeroable;
use limiter_macros::verified_once;

pub const CONNECTION_SETS: u32 = 1 << 16;
const WAYS: usize = 4;
/// An open connection that has been silent for so long gives up its place to a new one.
const IDLE: u64 = 60_000;
/// How far the clock of the outgoing hook, or of another CPU, may lag.
const CLOCK_SKEW: u32 = 20;

/// The bits of [`Connection::state`].
pub mod is {
    pub const OPEN: u64 = 1;
    /// The service has closed it.
    pub const CLOSED: u64 = 1 << 1;
    /// Its first real answer has come, so its visit is judged.
    pub const SETTLED: u64 = 1 << 2;
    pub const WAITING: u64 = 1 << 3;
    /// It counts in the service's window.
    pub const IN_WINDOW: u64 = 1 << 4;
    /// Its SYN or its request was refused, and will be sent again.
    pub const REFUSED: u64 = 1 << 5;
    pub const VISIT: u64 = 1 << 6;
    pub const FAMILIAR: u64 = 1 << 7;
    pub const ANSWERED: u64 = 1 << 8;
    /// Its first request began a TLS handshake.
    pub const TLS: u64 = 1 << 9;
    /// Its request has gone on after a long pause.
    pub const TRICKLING: u64 = 1 << 10;
    /// A reset or its client's FIN has come. A client can send one that the service ignores, and go on.
    pub const LEFT: u64 = 1 << 11;
    /// It counts among its source's connections.
    pub const HOLDING_A_SLOT: u64 = 1 << 34;
    pub const FOLLOWED: u64 = OPEN | LEFT;
}

const TURNS: u32 = 12;
const STEP: u32 = 16;
const SERVICE: u32 = 24;
/// The TCP flags by which its client has ended it.
const ENDINGS: u32 = 36;
/// A few bits that stand for the sequence number of its latest data.
const MARK: u32 = 40;
const LONGEST_WAIT: u32 = 48;

#[derive(Clone, Copy, Default)]
pub struct Connection {
    /// The tag, and below it the time of its latest request, answer or refusal.
    head: u64,
    /// The bits of [`is`], and between them six small numbers.
    state: u64,
}

impl Connection {
    #[inline(always)]
    pub fn new(key: Hash, service: u64, now: u64) -> Self {
        Self { head: key.0 << 32, state: service << SERVICE }.at(now)
    }

    #[inline(always)]
    pub fn belongs_to(self, key: Hash) -> bool {
        (self.head >> 32) as u32 == key.0 as u32
    }

    #[inline(always)]
    pub fn has(self, any_of: u64) -> bool {
        self.state & any_of != 0
    }

    #[inline(always)]
    pub fn with(self, bits: u64) -> Self {
        Self { state: self.state | bits, ..self }
    }

    #[inline(always)]
    pub fn with_if(self, condition: bool, bit: u64) -> Self {
        self.with(u64::from(condition) * bit)
    }

    #[inline(always)]
    pub fn without(self, bits: u64) -> Self {
        Self { state: self.state & !bits, ..self }
    }

    #[inline(always)]
    pub fn at(self, now: u64) -> Self {
        Self { head: self.head >> 32 << 32 | u64::from(now as u32), ..self }
    }

    /// The time since its latest request, answer or refusal.
    #[inline(always)]
    pub fn silence(self, now: u64) -> u64 {
        let ahead = (now as u32).wrapping_add(CLOCK_SKEW);
        ahead.wrapping_sub(self.head as u32).saturating_sub(CLOCK_SKEW).into()
    }

    #[inline(always)]
    pub fn service(self) -> u64 {
        (self.state >> SERVICE) % TCP_SERVICES as u64
    }

    /// Its requests so far, up to fifteen.
    #[inline(always)]
    pub fn turns(self) -> u64 {
        self.state >> TURNS & 15
    }

    #[inline(always)]
    pub fn in_next_turn(self) -> Self {
        Self { state: self.state + (u64::from(self.turns() < 15) << TURNS), ..self }
    }

    /// The low bits of the window's step in which it entered.
    #[inline(always)]
    pub fn step(self) -> u8 {
        (self.state >> STEP) as u8
    }

    #[inline(always)]
    pub fn in_window_from(self, step: u8) -> Self {
        self.without(0xff << STEP).with(is::IN_WINDOW | u64::from(step) << STEP)
    }

    #[inline(always)]
    pub fn mark(self) -> u8 {
        (self.state >> MARK) as u8
    }

    #[inline(always)]
    pub fn marked(self, mark: u8) -> Self {
        self.without(0xff << MARK).with(u64::from(mark) << MARK)
    }

    #[inline(always)]
    pub fn longest_wait(self) -> u64 {
        self.state >> LONGEST_WAIT
    }

    #[inline(always)]
    pub fn having_waited(self, wait: u64) -> Self {
        let longest = wait.max(self.longest_wait()).min(u64::MAX >> LONGEST_WAIT);
        self.without(u64::MAX << LONGEST_WAIT).with(longest << LONGEST_WAIT)
    }

    /// Those of these flags by which its client has not ended it before. A second such end is not believed.
    #[inline(always)]
    pub fn unused(self, ending: u32) -> u32 {
        ending & !(self.state >> ENDINGS) as u32
    }

    #[inline(always)]
    pub fn having_used(self, ending: u32) -> Self {
        self.with(u64::from(ending) << ENDINGS)
    }

    /// Whether data that leaves now may tell anything.
    #[inline(always)]
    pub fn awaits_answer(self) -> bool {
        self.has(is::WAITING | is::LEFT) || !self.has(is::SETTLED)
    }

    /// Whether data that comes now begins work which the service has not taken on yet. The turns of
    /// a handshake and the rest of a request do not.
    #[inline(always)]
    pub fn would_ask_anew(self) -> bool {
        self.turns() == 0 || self.has(is::SETTLED) && !self.has(is::WAITING)
    }
}

/// Writes are plain stores. Of two at once, one is lost, which costs one wait or miscounts one request.
#[derive(Zeroable)]
#[repr(C)]
pub struct ConnectionPlace {
    head: Word,
    state: Word,
}

impl ConnectionPlace {
    #[inline(always)]
    pub fn get(&self) -> Connection {
        Connection { head: self.head.get(), state: self.state.get() }
    }

    #[inline(always)]
    pub fn set(&self, connection: Connection) {
        self.state.set(connection.state);
        self.head.set(connection.head);
    }
}

#[derive(Zeroable)]
#[repr(C)]
pub struct ConnectionSet([ConnectionPlace; WAYS]);

impl ConnectionSet {
    #[inline(always)]
    pub fn find(&self, key: Hash) -> Option<&ConnectionPlace> {
        let head = |place: &ConnectionPlace| Connection { head: place.head.get(), state: 0 };
        let way = self.0.iter().position(|place| head(place).belongs_to(key))?;
        Some(&self.0[opaque(way as u32) % WAYS])
    }

    /// The connection's own place, or else one that it may take.
    #[inline(always)]
    pub fn place_for(&self, key: Hash, now: u64) -> Option<&ConnectionPlace> {
        let way = way_for_connection(self, key.0, now);
        (way < WAYS as u64).then(|| &self.0[opaque(way as u32) % WAYS])
    }
}

#[verified_once]
fn way_for_connection(set: &ConnectionSet, key: u64, now: u64) -> u64 {
    let priced = |way: usize| connection_worth(&set.0[way], key, now) * WAYS as u64 + way as u64;
    let cheapest = (0..WAYS).map(priced).fold(u64::MAX, u64::min);
    if cheapest / WAYS as u64 > (2 << 32) - IDLE { WAYS as u64 } else { cheapest % WAYS as u64 }
}

#[verified_once]
fn connection_worth(place: &ConnectionPlace, key: u64, now: u64) -> u64 {
    let connection = place.get();
    if connection.belongs_to(Hash(key)) {
        return 0;
    }
    let kept = if connection.has(is::HOLDING_A_SLOT) { 2 << 32 } else { 1 << 32 };
    if connection.head == 0 { 1 } else { kept - connection.silence(now) }
}
