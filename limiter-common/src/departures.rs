//! Tells the packets that leave with nothing new from those that [`conversations::learn`] and
//! [`requests::note_outgoing`](crate::requests::note_outgoing) must see.

use crate::{
    conversations,
    policy::Policy,
    tables::Tables,
    time::Now,
    wire::{
        frame::Frame,
        packet::{FIN, Packet, RST, SYN, kind},
        server_cookie::ServerCookie,
    },
};

/// Whether its conversation has been noted in this second already, and nobody waits for its data.
#[inline(always)]
pub fn is_routine(
    packet: &Packet,
    frame: &impl Frame,
    policy: &Policy,
    tables: &impl Tables,
    now: &Now,
) -> bool {
    let is_tcp = packet.kind == kind::TCP && packet.tcp_flags as u8 & (SYN | FIN | RST) == 0;
    if !is_tcp && packet.kind != kind::UDP {
        return false;
    }
    let key = conversations::key_of_sent(packet, policy);
    let place = tables.flows(policy, key.begun).and_then(|line| line.set.find(&key));
    let Some(flow) = place.map(|it| it.get()).filter(|it| it.is_fresh(now.second)) else {
        return false;
    };
    if !is_tcp {
        return ServerCookie::sent_in(packet, frame).is_none();
    }
    let connection = || tables.connections(key.accepted)?.find(key.accepted);
    flow.is_kept_by(packet.acknowledged(frame))
        && (packet.tcp_payload_len(frame) == 0
            || connection().is_none_or(|it| !it.get().awaits_answer()))
}
