//! Traffic that the host's own stack has merged, or hands to a device above the filtered one.

use limiter_tests::{
    daemon::Host,
    frame::{Frame, PORT},
    kernel::one_rule,
    traffic::Receiver,
    wait_until,
};
use nix::sys::socket::{
    setsockopt,
    sockopt::{BindToDevice, UdpGsoSegment},
};
use std::{
    io::{self, Write},
    net::{TcpListener, TcpStream, UdpSocket},
    thread,
};

fn generic(rule: &str) -> Host {
    Host::running(&format!("xdp-mode = 'generic'\n{}", one_rule(rule)))
}

#[test]
fn merged_udp_is_counted_and_sized_by_segment() {
    for budget in [
        "per-source.rate = '100/h'",
        "total.rate = '200/h'",
        "per-source = { rate = '100/h', algorithm = 'sliding-window' }",
    ] {
        let host = generic(&format!("max-size = 1500\n{budget}"));
        let receiver = Receiver::new(&host.wire);
        let socket = host.wire.client.enter(|| UdpSocket::bind("192.0.2.2:0").unwrap());
        setsockopt(&socket, UdpGsoSegment, &1472).unwrap();
        (0..10).for_each(|_| _ = socket.send_to(&[0; 1472 * 20], ("192.0.2.1", PORT)).unwrap());
        assert_eq!(receiver.take(0), 100, "{budget}");
        assert_eq!([host.packets(&["pass"]), host.packets(&["\"drop\""])], [100, 100]);
    }
}

#[test]
fn a_big_tcp_transfer_loses_nothing_to_the_filter() {
    const SIZE: u64 = 50_000_000;
    let host = generic("max-size = 1500");
    host.wire.enable_ipv6();
    host.wire.client.ip("link set wan gso_max_size 185000");
    let listener = host.wire.host.enter(|| TcpListener::bind("[2001:db8::1]:80").unwrap());
    let mut client = host.wire.client.enter(|| TcpStream::connect("[2001:db8::1]:80").unwrap());
    thread::spawn(move || {
        (0..SIZE / 1_000_000).try_for_each(|_| client.write_all(&vec![0; 1_000_000]))
    });
    assert_eq!(io::copy(&mut listener.accept().unwrap().0, &mut io::sink()).unwrap(), SIZE);
    assert_eq!(host.packets(&["\"drop\""]), 0);
}

#[test]
fn established_sees_sockets_that_are_bound_to_a_device_above() {
    let host = Host::running(&one_rule(
        "protocol = 'udp'\nper-source.rate = '0/s'\nestablished.rate = '1k/s'",
    ));
    for words in [
        "link add br0 up type bridge",
        "link set wan master br0",
        "address flush wan",
        "address add 192.0.2.1/24 dev br0",
    ] {
        host.wire.host.ip(words);
    }
    let frame = Frame::from("192.0.2.2");
    let socket = host.wire.host.enter(|| UdpSocket::bind(("::", frame.port)).unwrap());
    setsockopt(&socket, BindToDevice, &"br0".into()).unwrap();
    socket.connect(("::ffff:192.0.2.2", frame.source_port)).unwrap();
    wait_until("it is seen", || host.fate(&frame) == "pass established");
    assert_eq!(host.fate(&Frame { source_port: 1, ..frame.clone() }), "drop per_source");
    drop(socket);
    wait_until("it is forgotten", || host.fate(&frame) == "drop per_source");
}

#[test]
fn link_local_and_nat64_addresses_are_sources_of_their_own() {
    for own_prefix in ["", "nat64-prefix = '2001:db8:64::/48'\n"] {
        let host = Host::running(&format!("{own_prefix}{}", one_rule("per-source.rate = '1/h'")));
        let translated = ["2001:db8:64:c633:64:700::", "2001:db8:64:c633:64:800::"];
        let mut sources =
            vec!["fe80::1", "fe80::2", "64:ff9b::198.51.100.7", "64:ff9b::198.51.100.8"];
        sources.extend(translated.iter().filter(|_| !own_prefix.is_empty()));
        for fate in ["pass within_limit", "drop per_source"] {
            sources.iter().for_each(|source| assert_eq!(host.fate_of(source), fate, "{source}"));
        }
        let inspection = host.json("inspect 64:ff9b::198.51.100.7");
        assert_eq!(
            [&inspection["source"], &inspection["subnet"]],
            ["64:ff9b::c633:6407/128", "64:ff9b::c633:6400/120"]
        );
    }
}
