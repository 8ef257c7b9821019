//! Tells a UDP packet that answers from one that begins a conversation, by who has just sent to its
//! port. A flood to random ports so marks each port only for the flood's own sources.

use super::hash::Hash;
use crate::word::Word;
use bytemuck::Zeroable;

/// The bits of a word that hold a set of peers. The second stands above them.
const PEER_BITS: u64 = 48;
/// Seconds after an answer for which a port is taken to be a server's, however slow its answers are.
const SERVES: u64 = 60;

/// Writes are plain stores. If one is lost, a server's earlier answers make up for it.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct UdpPort {
    /// For an even and an odd second: a Bloom filter of those who have sent to it.
    peers: [Word; 2],
    serves_until: Word,
}

#[inline(always)]
fn bits_of(peer: Hash) -> u64 {
    let bit = |byte: u64| 1 << (((byte & 0xff) * PEER_BITS) >> 8);
    bit(peer.0 >> 56) | bit(peer.0 >> 48)
}

impl UdpPort {
    /// A busy port's filter is soon full, and CPUs then keep sharing the cache line.
    #[inline(always)]
    pub fn note_arrival(&self, peer: Hash, second: u64) {
        let word = &self.peers[second as usize % 2];
        let (old, stamp) = (word.get(), second << PEER_BITS);
        let new = if (old ^ stamp) >> PEER_BITS == 0 { old } else { stamp } | bits_of(peer);
        if new != old {
            word.set(new);
        }
    }

    /// Whether a packet that leaves it for `peer` is an answer.
    #[inline(always)]
    pub fn answers(&self, peer: Hash, second: u64) -> bool {
        let has_peer = |word: &Word| {
            // The clock of incoming packets may be a little ahead.
            let age = (second + 1).wrapping_sub(word.get() >> PEER_BITS) as u16;
            age <= 2 && !word.get() & bits_of(peer) == 0
        };
        if self.peers.iter().any(has_peer) && self.serves_until.get() != second + SERVES {
            self.serves_until.set(second + SERVES);
        }
        self.serves(second)
    }

    /// Whether the port has answered anyone lately.
    #[inline(always)]
    pub fn serves(&self, second: u64) -> bool {
        second < self.serves_until.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_answers_those_who_have_just_asked_and_then_everyone_for_a_minute() {
        let (port, asker, other) = (UdpPort::default(), Hash(0), Hash(u64::MAX));
        port.note_arrival(asker, 100);
        assert!(!port.answers(other, 100) && !port.answers(asker, 102));
        port.note_arrival(asker, 200);
        assert!(port.answers(asker, 201) && port.answers(other, 260) && !port.answers(other, 261));
    }
}
