//! Puts a watch on each socket that loses a packet which came through the filter.

use super::{
    Pressure, WATCHES,
    arrivals::{self, Arrival},
    kernel::{Fact, Socket},
    services::ServiceId,
};
use crate::{
    policy::Policy,
    state::hash::{Hash, Salt},
    time::{SECOND, Time},
    wire::packet::Packet,
    word::Word,
};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

/// The places among which a socket's watch is found.
const WAYS: u64 = 8;

/// Why refusing packets cannot help with a loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Helpless {
    /// No tracepoint said which socket lost the packet.
    NoSocket,
    /// `net.ipv4.udp_mem` is used up.
    NoMemory,
    /// The packet did not come through the filter.
    UnseenOnHost,
    UnseenInContainer,
}

impl Helpless {
    pub const ALL: [Self; 4] =
        [Self::NoSocket, Self::NoMemory, Self::UnseenOnHost, Self::UnseenInContainer];
}

/// By [`Helpless`]: the count of such losses, and the port of the latest.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct Unhelped([[Word; 2]; Helpless::ALL.len()]);

impl Unhelped {
    #[inline(always)]
    fn note(&self, why: Helpless, port: u32) {
        let [count, latest_port] = &self.0[why as usize];
        count.add(1);
        latest_port.set(port.into());
    }

    pub fn count_and_port(&self, why: Helpless) -> [u64; 2] {
        self.0[why as usize].each_ref().map(Word::get)
    }
}

/// A UDP packet that a socket had no room for, as it was after any NAT.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Loss {
    pub packet: Packet,
    /// The cookie of the socket's network namespace.
    pub namespace: u64,
    pub socket: Socket,
}

/// Where the lost packet was bound, if the filter saw it.
#[inline(always)]
fn arrival(loss: &Loss, pressure: &Pressure, policy: &Policy, now: Time) -> Arrival {
    let sender = arrivals::sender(policy.hash(loss.packet.source), loss.packet.source_port);
    if pressure.losing_until.get() < now + SECOND / 2 {
        pressure.losing_until.set(now + SECOND);
    }
    pressure.arrivals.find(sender, now)
}

/// For a loss that no socket goes with.
#[inline(always)]
pub fn note_helpless(why: Helpless, loss: &Loss, pressure: &Pressure, policy: &Policy, now: Time) {
    if let Arrival::For(_) = arrival(loss, pressure, policy, now) {
        pressure.unhelped.note(why, loss.packet.destination_port);
    }
}

#[verified_once]
pub fn note_loss(loss: &Loss, pressure: &Pressure, policy: &Policy, now: Time) -> bool {
    let Loss { packet, socket, namespace } = loss;
    // A connected socket has one peer, so there is nobody to choose between.
    if socket.is_connected() || packet.destination.is_multicast() {
        return false;
    }
    let owner = if socket.group != 0 { socket.group } else { socket.address };
    let own = watch_of(pressure, owner, now);
    let is_watched = pressure.watch(own).owner() == owner && pressure.watch(own).is_on(now);
    let is_on_host = *namespace == pressure.layout.get(Fact::OwnNamespace);
    let service = match arrival(loss, pressure, policy, now) {
        Arrival::For(service) => service,
        _ if is_watched => {
            pressure.watch(own).counts.lost.add(1);
            return true;
        }
        Arrival::Unseen => {
            let why = if is_on_host { Helpless::UnseenOnHost } else { Helpless::UnseenInContainer };
            pressure.unhelped.note(why, packet.destination_port);
            return false;
        }
        Arrival::Unplaced => return false,
    };
    // The sockets behind one address and port are one service, as behind a load balancer's NAT.
    let watch = pressure.watch_for(service, now).unwrap_or_else(|| {
        if !is_watched {
            pressure.watch(own).begin(owner, own, now);
        }
        pressure.watch(own)
    });
    if pressure.services.set_link(service, watch.link()) {
        watch.add_usual_load(pressure.services.usual_load(service, now / SECOND));
    }
    let is_untranslated = service == ServiceId::of(packet, policy);
    let can_look_up = socket.group != 0 && socket.is_steered == 0 && is_on_host && is_untranslated;
    watch.follow(socket, can_look_up, policy.hash_source(packet.source));
    watch.counts.lost.add(1);
    watch.prolong(&pressure.watched_until, now);
    true
}

/// The index of the owner's watch, or else of the one that is worth least.
#[verified_once]
fn watch_of(pressure: &Pressure, owner: u64, now: Time) -> u64 {
    let first = u64::from(Hash(owner).salted(Salt(0)).index(WATCHES as u32)) / WAYS * WAYS;
    let priced = |way| {
        let watch = pressure.watch(first + way);
        if watch.owner() == owner { way } else { (watch.worth(now) + 1) * WAYS + way }
    };
    first + (0..WAYS).map(priced).fold(u64::MAX, u64::min) % WAYS
}
