//! What is remembered of one conversation, in two words, and how outgoing packets change it.

use super::hash::Hash;
use crate::wire::{
    packet::{ACK, FIN, RST, SYN},
    server_cookie::ServerCookie,
};
use bytemuck::{Pod, Zeroable};

/// Seconds without an outgoing packet for which a flow is live.
const LIVE: u64 = 30;
/// Seconds without an outgoing packet for which a connection counts as held, if no socket vouches for it.
const HELD: u64 = 600;
const SECOND_BITS: u32 = 24;
const SECONDS: u64 = (1 << SECOND_BITS) - 1;
const FORWARDED: u64 = 1 << 28;
const TAG_SHIFT: u32 = 29;
const ACK_BITS: u64 = 0xffff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Gone,
    /// This side has sent a SYN-ACK. `detail` has its sequence number plus one in the high half, and
    /// its acknowledgment number in the low half.
    Offered,
    /// This side has sent only an ACK, which a stray segment can draw. The detail is its numbers.
    Acking,
    /// This side has sent a SYN.
    Calling,
    /// Also a connected UDP socket, which the daemon has added.
    Open,
    /// Open, and counted for `max-connections`. `detail` holds the hash of the source's connection
    /// count, and the top 16 bits of the last ACK.
    Counted,
    Closing,
    /// UDP, pings or a tunnel that this side began.
    Begun,
    /// UDP that the peer may have begun. The detail is the latest [`ServerCookie`], and below it the
    /// second of the first answer.
    Answered,
}

/// The two names that a flow can have. They choose the same set and the same bit of its hint.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// If this side began it. It leaves out the own address, which a later program on the outgoing
    /// hook may still translate.
    pub begun: Hash,
    pub accepted: Hash,
}

impl Key {
    /// `ends` is the hash of all but the own address.
    #[inline(always)]
    pub fn new(ends: Hash, own_address: Hash) -> Self {
        Self { begun: ends, accepted: Hash(ends.0 ^ (own_address.0 >> 32 & !7 | 8)) }
    }
}

/// What a packet that leaves says about its flow. Its fields are whole words, since the compiler
/// would merge the writes of smaller ones, and the verifier refuses an unaligned write.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sent {
    pub key: Key,
    pub second: u64,
    /// For TCP: the sequence number, and the acknowledgment number below it. For UDP: its
    /// [`ServerCookie`].
    pub numbers: u64,
    pub tcp_flags: u64,
    pub is_tcp: u64,
    pub has_data: u64,
    pub is_forwarded: u64,
    /// Whether this side began the flow, should it be new.
    pub begins: u64,
    /// Set if the flow stands for all conversations with the peer.
    pub is_portless: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flow {
    /// The tag, whether it is forwarded, the state, and the second of the last outgoing packet.
    pub head: u64,
    pub detail: u64,
}

impl Flow {
    #[inline(always)]
    pub fn belongs_to(self, key: Hash) -> bool {
        (self.head ^ key.0 << TAG_SHIFT) >> TAG_SHIFT == 0
    }

    /// Whether a packet has left in this very second.
    #[inline(always)]
    pub fn is_fresh(self, second: u64) -> bool {
        self.head != 0 && self.idle(second) == 0
    }

    /// The low bits of its key.
    #[inline(always)]
    pub fn fingerprint(self) -> u64 {
        self.head >> TAG_SHIFT
    }

    /// Another CPU's clock may be a second ahead.
    #[inline(always)]
    fn idle(self, second: u64) -> u64 {
        ((second + 1).wrapping_sub(self.head) & SECONDS).saturating_sub(1)
    }

    #[inline(always)]
    pub fn state(self, second: u64) -> State {
        let (state, lifetime) = match self.head >> SECOND_BITS & 15 {
            // A SYN cookie is good for two minutes.
            1 => (State::Offered, 130),
            2 => (State::Acking, LIVE),
            3 => (State::Calling, LIVE),
            // Longer than TCP's usual keepalive.
            4 => (State::Open, 3 * 3600),
            5 => (State::Counted, 3 * 3600),
            6 => (State::Closing, 60),
            7 => (State::Begun, 120),
            8 => (State::Answered, LIVE),
            _ => return State::Gone,
        };
        if self.idle(second) <= lifetime { state } else { State::Gone }
    }

    #[inline(always)]
    fn with(self, state: State, detail: u64, second: u64) -> Self {
        let kept = self.head & !(FORWARDED - 1);
        Self { head: kept | (state as u64) << SECOND_BITS | second & SECONDS, detail }
    }

    #[inline(always)]
    pub fn is_forwarded(self) -> bool {
        self.head & FORWARDED != 0
    }

    /// From 0, for what a forger can make, to 2, for what is real and live.
    #[inline(always)]
    pub fn rank(self, second: u64) -> u64 {
        match (self.state(second), self.idle(second)) {
            (State::Open | State::Counted, ..=LIVE) | (State::Begun, ..=1) => 2,
            (State::Open | State::Counted, ..=HELD) | (State::Closing, ..=1) => 1,
            (State::Begun, ..=LIVE) => 1,
            (State::Answered, _) => {
                let answered_for = self.head.wrapping_sub(self.detail) & SECONDS;
                u64::from((2..SECONDS / 2).contains(&answered_for))
            }
            _ => 0,
        }
    }

    /// What keeping the flow is worth: its state counts first, and then how recent it is.
    #[inline(always)]
    pub fn worth(self, second: u64) -> u64 {
        match self.state(second) {
            State::Gone => 0,
            _ => self.rank(second) << SECOND_BITS | (SECONDS - self.idle(second)),
        }
    }

    /// Whether a flow of this `worth` gives way to one of `rank`.
    #[inline(always)]
    pub fn yields(worth: u64, rank: u64) -> bool {
        worth >> SECOND_BITS < rank.max(1)
    }

    #[inline(always)]
    pub fn after(self, sent: &Sent) -> Self {
        let old = self.state(sent.second);
        let (state, detail) = match old {
            _ if sent.is_tcp != 0 => self.after_segment(old, sent),
            State::Answered if sent.begins & sent.is_portless != 0 => (State::Begun, 0),
            State::Answered if sent.numbers != 0 => {
                (old, sent.numbers << SECOND_BITS | self.detail & SECONDS)
            }
            State::Begun | State::Answered | State::Open => (old, self.detail),
            _ if sent.begins != 0 => (State::Begun, 0),
            _ => (State::Answered, sent.numbers << SECOND_BITS | sent.second & SECONDS),
        };
        let is_begun = match state {
            State::Calling | State::Begun => true,
            State::Offered | State::Answered => false,
            _ if old == State::Gone => sent.begins != 0,
            _ => self.belongs_to(sent.key.begun),
        };
        let key = if is_begun { sent.key.begun } else { sent.key.accepted };
        // The host itself may reset a stray segment of a connection that it forwards.
        let is_forwarded =
            if state == State::Counted { self.is_forwarded() } else { sent.is_forwarded != 0 };
        let head = key.0 << TAG_SHIFT | (u64::from(is_forwarded) * FORWARDED);
        Self { head, detail }.with(state, detail, sent.second)
    }

    #[inline(always)]
    fn after_segment(self, state: State, sent: &Sent) -> (State, u64) {
        let flags = sent.tcp_flags as u8;
        let is_open = matches!(state, State::Open | State::Counted | State::Closing);
        if flags & RST != 0 {
            return match state {
                State::Counted if self.is_forwarded() && sent.is_forwarded == 0 => {
                    (state, self.detail)
                }
                _ if is_open => (State::Closing, 0),
                // This reset answers a wrong ACK, and the right one can still come.
                State::Offered if (self.detail ^ sent.numbers) >> 32 != 0 => (state, self.detail),
                _ => (State::Gone, 0),
            };
        }
        if flags & SYN != 0 {
            let next_numbers = sent.numbers.wrapping_add(1 << 32);
            return if flags & ACK == 0 {
                (State::Calling, 0)
            } else {
                (State::Offered, next_numbers)
            };
        }
        // Half-open connections acknowledge stray segments, but always with the same two numbers.
        let difference = self.detail ^ sent.numbers;
        let has_advanced = state != State::Gone && difference >> 32 == 0 && difference != 0;
        match state {
            _ if flags & FIN != 0 => (State::Closing, 0),
            State::Counted => (state, self.detail & !ACK_BITS | sent.numbers >> 16 & ACK_BITS),
            State::Closing => (state, 0),
            _ if is_open || state == State::Calling || sent.has_data != 0 || has_advanced => {
                (State::Open, 0)
            }
            State::Offered => (state, self.detail),
            _ => (State::Acking, sent.numbers),
        }
    }

    /// For a fresh flow: whether an outgoing segment that only acknowledges so far would leave it as it is.
    #[inline(always)]
    pub fn is_kept_by(self, acknowledged: u32) -> bool {
        let state = self.head >> SECOND_BITS & 15;
        state == State::Open as u64
            || state == State::Counted as u64
                && self.detail & ACK_BITS == u64::from(acknowledged >> 16)
    }

    #[inline(always)]
    pub fn is_open(self, second: u64) -> bool {
        matches!(self.state(second), State::Open | State::Counted)
    }

    #[inline(always)]
    pub fn server_cookie(self, second: u64) -> ServerCookie {
        match self.state(second) {
            State::Answered => ServerCookie(self.detail >> SECOND_BITS),
            _ => ServerCookie::NONE,
        }
    }

    /// Whether an incoming acknowledgment of this number ends its handshake.
    #[inline(always)]
    pub fn is_completed_by(self, acknowledged: u32, second: u64) -> bool {
        self.state(second) == State::Offered && self.detail >> 32 == u64::from(acknowledged)
    }

    #[inline(always)]
    pub fn counted(self, holder: Hash, peers_sequence: u32, second: u64) -> Self {
        self.with(State::Counted, holder.0 | u64::from(peers_sequence >> 16), second)
    }

    /// Whether a reset of this number is near enough to be the peer's own.
    #[inline(always)]
    pub fn is_reset_by(self, sequence: u32) -> bool {
        u64::from(sequence >> 16).wrapping_sub(self.detail) & ACK_BITS <= 1
    }

    #[inline(always)]
    pub fn closing(self, second: u64) -> Self {
        self.with(State::Closing, 0, second)
    }

    /// All of a holder's hash that a flow has room for.
    #[inline(always)]
    pub fn shortened(holder: Hash) -> Hash {
        Hash(holder.0 & !ACK_BITS)
    }

    /// The account that it is counted in, if any.
    #[inline(always)]
    pub fn holder(self, second: u64) -> Option<Hash> {
        (self.state(second) == State::Counted).then_some(Self::shortened(Hash(self.detail)))
    }

    /// As [`Self::holder`], unless the connection has been silent for so long that it may have ended unseen.
    pub fn recent_holder(self, second: u64) -> Option<Hash> {
        self.holder(second).filter(|_| self.idle(second) <= HELD)
    }
}
