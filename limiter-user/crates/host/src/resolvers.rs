//! The name servers that this host asks.

use limiter_policy::network::parse_address;
use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
};

/// The first may name only a local stub, whose own servers are in the others.
const FILES: [&str; 3] = [
    "/etc/resolv.conf",
    "/run/systemd/resolve/resolv.conf",
    "/run/NetworkManager/no-stub-resolv.conf",
];

/// The resolvers on other hosts, to which there is a route.
pub fn remote() -> BTreeSet<IpAddr> {
    let texts = FILES.iter().flat_map(fs::read).map(|it| String::from_utf8_lossy(&it).into_owned());
    texts.flat_map(|text| named_in(&text)).filter(|&server| is_remote(server)).collect()
}

fn named_in(text: &str) -> Vec<IpAddr> {
    let server = |line: &str| {
        parse_address(
            line.trim().strip_prefix("nameserver")?.trim().split([' ', '\t', '#', ';']).next()?,
        )
    };
    text.lines().filter_map(server).collect()
}

/// Connecting a UDP socket picks a route, and sends nothing.
fn is_remote(server: IpAddr) -> bool {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let own =
        UdpSocket::bind((any, 0)).and_then(|it| it.connect((server, 53)).and(it.local_addr()));
    own.is_ok_and(|own| own.ip() != server && !server.is_loopback())
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_and_line_ends_do_not_hide_a_server() {
        let text = "#nameserver 192.0.2.9\r\n nameserver\t192.0.2.53 # ours\r\nnameserver 2001:db8::53\r\n";
        assert_eq!(format!("{:?}", super::named_in(text)), "[192.0.2.53, 2001:db8::53]");
    }
}
