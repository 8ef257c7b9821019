//! Tells the program on which ports nothing listens.

use limiter_common::{
    pressure::services::Services,
    wire::packet::{TCP, UDP},
};
use limiter_host::{sockets::Sockets, system};

/// If the servers cannot be listed, no port counts as closed.
pub fn update(services: &Services) {
    // A port that is published for a container has no socket here.
    let is_endpoint = !system::forwards_packets();
    services.is_endpoint.set(is_endpoint.into());
    for (closed, protocol) in [(&services.closed_tcp, TCP), (&services.closed_udp, UDP)] {
        let servers = is_endpoint.then(|| Sockets::servers(protocol).ok()).flatten();
        let mut words = vec![if servers.is_some() { u64::MAX } else { 0 }; closed.0.len()];
        for port in servers.iter().flat_map(Sockets::open_ports) {
            words[usize::from(port / 64)] &= !(1 << (port % 64));
        }
        closed.0.iter().zip(words).for_each(|(word, bits)| word.change(bits));
    }
}
