//! What is known of each address and port that packets go to, as they are on the wire.

use super::{WATCHES, count::weight};
use crate::{
    opaque::opaque,
    policy::Policy,
    state::hash::{Hash, Salt},
    wire::packet::Packet,
    word::Word,
};
use bytemuck::Zeroable;

const PORTS: usize = 1 << 16;
/// Seconds for which a port that has answered a SYN counts as open.
const STAYS_OPEN: u64 = 86_400;

/// 32 bits of the address's hash, and below them the service's place in the table.
#[derive(Clone, Copy, PartialEq)]
pub struct ServiceId(pub u64);

impl ServiceId {
    pub const BITS: u32 = 48;

    /// The ports of one address never share a place.
    #[inline(always)]
    pub fn new(address: Hash, port: u32) -> Self {
        let mixed = address.salted(Salt(0)).0;
        Self((mixed >> 32 << 16) | ((mixed + u64::from(port)) % PORTS as u64))
    }

    /// For an incoming packet.
    #[inline(always)]
    pub fn of(packet: &Packet, policy: &Policy) -> Self {
        Self::new(policy.hash(packet.destination), packet.destination_port)
    }

    /// Stands for all TCP ports of an address.
    #[inline(always)]
    pub fn any_port(address: Hash) -> Self {
        Self::new(address.salted(Salt(1)), 0)
    }

    #[inline(always)]
    fn tag(self) -> u64 {
        self.0 >> 16 << 32
    }

    /// The low half of a word, if its high half names this service.
    #[inline(always)]
    fn read(self, word: &Word) -> Option<u64> {
        Some(word.get() ^ self.tag()).filter(|value| value >> 32 == 0)
    }
}

#[derive(Zeroable)]
#[repr(C)]
struct Service {
    /// The second, the UDP packets that have passed in it, and those of a usual second.
    load: Word,
    /// Which watch has the service's socket, as a [`WatchLink`].
    link: Word,
    /// Twice the second of the last SYN-ACK plus one, or else twice that of the first SYN that passed.
    syns: Word,
}

/// A watch's index, and above it the number that the watch had. A watch that is used again has another.
#[derive(Clone, Copy, PartialEq)]
pub struct WatchLink(pub u64);

impl WatchLink {
    /// The link of the next use of the watch at `index`.
    #[inline(always)]
    pub fn next(self, index: u64) -> Self {
        Self(((self.0 / WATCHES as u64 + 1) * WATCHES as u64 + index) & u64::from(u32::MAX))
    }
}

/// What the wire has shown of a TCP port.
#[derive(Clone, Copy, PartialEq)]
pub enum Syns {
    Unknown,
    Answered,
    /// One passed over a second ago, and none has been answered.
    Ignored,
}

/// The ports on which no socket listens. The daemon keeps it, and leaves it empty on a host that forwards.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct ClosedPorts(pub [Word; PORTS / 64]);

impl ClosedPorts {
    #[inline(always)]
    pub fn has(&self, port: u32) -> bool {
        self.0[opaque(port / 64) % (PORTS / 64)].get() >> (port % 64) & 1 == 1
    }
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Services {
    /// Not zero if this host forwards nothing, so that every packet is for its own sockets.
    pub is_endpoint: Word,
    pub closed_tcp: ClosedPorts,
    pub closed_udp: ClosedPorts,
    all: [Service; PORTS],
}

const COUNT: u64 = (1 << 24) - 1;

/// The packets of this second, and of a usual one. Each second weighs as much as all before it, so
/// a load that has been carried for a few seconds is usual.
#[inline(always)]
fn load_at(word: u64, second: u64) -> (u64, u64) {
    let (count, usual) = (word >> 24 & COUNT, word & COUNT);
    // Another CPU's clock may be a second ahead.
    match ((second + 1).wrapping_sub(word >> 48) as u16).saturating_sub(1) {
        0 => (count, usual),
        age => (0, (count + usual) >> age.min(63)),
    }
}

impl Services {
    #[inline(always)]
    fn at(&self, id: ServiceId) -> &Service {
        &self.all[opaque(id.0 as u32) % PORTS]
    }

    #[inline(always)]
    pub fn count_udp(&self, id: ServiceId, packets: u32, second: u64, lot: u32) {
        let word = &self.at(id).load;
        let (count, usual) = load_at(word.get(), second);
        let added = weight::<256>(count, lot) * u64::from(packets);
        if added != 0 {
            word.set(second << 48 | (count + added).min(COUNT) << 24 | usual);
        }
    }

    /// In packets a second.
    #[inline(always)]
    pub fn usual_load(&self, id: ServiceId, second: u64) -> u64 {
        load_at(self.at(id).load.get(), second).1
    }

    #[inline(always)]
    pub fn link(&self, id: ServiceId) -> Option<WatchLink> {
        id.read(&self.at(id).link).map(WatchLink)
    }

    /// Says whether that is news. Of two CPUs that set it at once, only one hears so.
    #[inline(always)]
    pub fn set_link(&self, id: ServiceId, link: WatchLink) -> bool {
        let (word, new) = (&self.at(id).link, id.tag() | link.0);
        let old = word.get();
        old != new && word.replace(old, new)
    }

    #[inline(always)]
    pub fn syns(&self, id: ServiceId, second: u64) -> Syns {
        match id.read(&self.at(id).syns) {
            Some(noted) if noted % 2 == 1 && second < noted / 2 + STAYS_OPEN => Syns::Answered,
            Some(noted) if noted % 2 == 0 && second > noted / 2 + 1 => Syns::Ignored,
            _ => Syns::Unknown,
        }
    }

    /// An open port keeps its place, so that a flood of other ports cannot make it look closed.
    #[inline(always)]
    pub fn note_syn(&self, id: ServiceId, second: u64) {
        let word = &self.at(id).syns;
        let noted = u64::from(word.get() as u32);
        let is_open = noted % 2 == 1 && second < noted / 2 + STAYS_OPEN;
        if !is_open && (noted % 2 == 1 || id.read(word).is_none()) {
            word.set(id.tag() | (2 * second));
        }
    }

    /// `is_open` tells a SYN-ACK from a reset.
    #[inline(always)]
    pub fn note_answer_to_syn(&self, id: ServiceId, is_open: bool, second: u64) {
        let word = &self.at(id).syns;
        let new = id.tag() | if is_open { 2 * second + 1 } else { 0 };
        if word.get() != new && (is_open || id.read(word).is_some()) {
            word.set(new);
        }
    }
}
