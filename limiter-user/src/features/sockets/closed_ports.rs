//! Tells the program on which ports nothing listens.

use limiter_common::{
    pressure::services::Services,
    wire::packet::{TCP, UDP},
};
use limiter_host::{sockets::Sockets, system};

/// Without `sockets`, no port counts as closed.
pub fn update(services: &Services, sockets: Option<&Sockets>) {
    // A port that is published for a container has no socket here.
    let is_endpoint = !system::forwards_packets();
    services.is_endpoint.set(is_endpoint.into());
    let sockets = sockets.filter(|_| is_endpoint);
    for (closed, protocol) in [(&services.closed_tcp, TCP), (&services.closed_udp, UDP)] {
        let mut words = vec![if sockets.is_some() { u64::MAX } else { 0 }; closed.0.len()];
        for port in sockets.iter().flat_map(|sockets| sockets.open_ports(protocol)) {
            words[usize::from(port / 64)] &= !(1 << (port % 64));
        }
        closed.0.iter().zip(words).for_each(|(word, bits)| word.change(bits));
    }
}
