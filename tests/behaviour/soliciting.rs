//! What the host asked for arrives.

use crate::timed::challenging::{FLOOD, host};
use limiter_tests::{
    assert_has,
    container::{container, example, transfer},
    daemon::Host,
    frame::{ACK, Frame, SYN, address, forge, scattered},
    kernel::one_rule,
    net::Namespace,
    seconds,
    traffic::Sender,
    visitors::{during_flood, new_address},
    wait_until,
};
use std::{net::UdpSocket, thread};

const CLOSED: &str = "total.rate = '0/s'\nestablished.rate = '1M/s'";

/// Answers from every address of the client's end, until it has been idle for three seconds.
fn echo(host: &Host, server: &str, port: u16) {
    let socket = host.wire.client.enter(|| UdpSocket::bind((server, port)).unwrap());
    socket.set_read_timeout(Some(seconds(3.0))).unwrap();
    thread::spawn(move || {
        let mut bytes = [0; 9000];
        while let Ok((len, peer)) = socket.recv_from(&mut bytes) {
            socket.send_to(&bytes[..len], peer).ok();
        }
    });
}

/// From a socket that is not connected, so that only the outgoing hook can know of it.
fn is_answered(near: &Namespace, own_port: u16, server: (&str, u16), question: &[u8]) -> bool {
    let socket = near.enter(|| UdpSocket::bind(("0.0.0.0", own_port)).unwrap());
    socket.set_read_timeout(Some(seconds(0.2))).unwrap();
    socket.send_to(question, server).unwrap();
    socket.recv(&mut [0; 9000]).is_ok_and(|len| len == question.len())
}

/// Sends the frame that `incoming` would answer.
fn send_out(host: &Host, incoming: &Frame) {
    Sender::outgoing(&host.wire).repeat(&incoming.clone().turned(), 1);
}

#[test]
fn a_containers_lookups_get_through_a_flood_to_random_ports() {
    let config = one_rule("protocol = 'udp'\ntotal.rate = '3000/s'\nestablished.rate = '100k/s'");
    let host = host(&config, "");
    let container = container(&host);
    let vary = |frame: &mut [u8], number| {
        frame[36..38].copy_from_slice(&fastrand::u16(32_768..).to_be_bytes());
        forge(frame, scattered(number));
    };
    let flood = Frame::udp(scattered(0)).bytes();
    let (answered, rate) = during_flood(&host.wire, &[flood], 3.0 * FLOOD, vary, || {
        thread::sleep(seconds(10.0));
        echo(&host, "192.0.2.2", 53);
        (0..300).filter(|_| is_answered(&container, 0, ("192.0.2.2", 53), b"www.example")).count()
    });
    println!("{answered} of 300 lookups were answered in a flood of {rate:.0}/s");
    assert!(answered >= 297 && rate >= 90_000.0, "{answered} {rate}");
}

#[test]
fn fragments_and_the_answers_to_ntp_and_pings_are_established() {
    let host = host(&one_rule(CLOSED), "");
    let near = &host.wire.host;
    let [large, time, ping] = [(); 3].map(|()| new_address().to_string());
    echo(&host, &large, 7000);
    assert!((0..20).all(|_| is_answered(near, 0, (&large, 7000), &[0; 4000])));
    let fragment = Frame { fragment: Some(9), ..Frame::from(&time) };
    assert_eq!(host.fate(&fragment), "drop total");

    echo(&host, &time, 123);
    assert!(is_answered(near, 123, (&time, 123), &[0x23; 48]));

    let reply = Frame::from(&ping).icmp(0);
    assert_eq!(host.fate(&reply), "drop total");
    send_out(&host, &reply.clone().icmp(8));
    assert_eq!(
        [&reply, &reply.clone().icmp(8)].map(|it| host.fate(it)),
        ["pass established", "drop total"]
    );
}

#[test]
fn a_time_server_that_answers_strangers_still_hears_its_own_servers() {
    let host = Host::running(&one_rule("per-source.rate = '1/h'\nestablished.rate = '1M/s'"));
    let ntp =
        |source, mode| Frame { source_port: 123, ..Frame::from(source).to_port(123).marked(mode) };
    for (peer, sent_mode, fate) in
        [("198.51.100.7", 0x24, "drop per_source"), ("198.51.100.8", 0x23, "pass established")]
    {
        assert_eq!(host.fate(&ntp(peer, 0x23)), "pass within_limit");
        send_out(&host, &ntp(peer, sent_mode));
        assert_eq!(host.fate(&ntp(peer, 0x24)), fate);
    }
}

#[test]
fn tunnels_are_established_though_their_source_ports_differ() {
    let host = Host::running(&one_rule(CLOSED));
    for (side, own, peer) in [(&host.wire.host, 1, 2), (&host.wire.client, 2, 1)] {
        side.ip(&format!("link add overlay up type vxlan id 7 dstport 4789 remote 192.0.2.{peer}"));
        side.ip(&format!("address add 10.7.0.{own}/24 dev overlay"));
    }
    echo(&host, "10.7.0.2", 7000);
    assert!((0..20).all(|_| is_answered(&host.wire.host, 0, ("10.7.0.2", 7000), b"?")));

    let peer = Frame::from("198.51.100.7");
    let geneve = Frame { source_port: 6081, ..peer.clone().to_port(50_000) };
    let [gre, esp] = [47, 50].map(|protocol| Frame { protocol, ..peer.clone() });
    for (sent, coming) in [(&geneve, &peer.to_port(6081)), (&gre, &gre), (&esp, &esp)] {
        assert_eq!(host.fate(coming), "drop total");
        send_out(&host, sent);
        assert_eq!(host.fate(coming), "pass established");
    }
}

#[test]
fn a_conversation_is_known_if_a_later_program_translates_its_address() {
    let host = Host::running(&one_rule(CLOSED));
    let udp = Frame { source_port: 443, ..Frame::from("198.51.100.7").to_port(40_000) };
    for (first, answer) in [(udp.clone(), udp.clone()), (udp.clone().tcp(SYN), udp.tcp(SYN | ACK))]
    {
        send_out(&host, &Frame { destination: address("10.244.0.9"), ..first });
        assert_eq!(host.fate(&answer), "pass established");
    }
}

#[test]
fn unsolicited_leaves_out_only_what_this_side_began() {
    let host = Host::running(&one_rule(""));
    let container = container(&host);
    host.cli("rule add reflected --source-ports 53 --unsolicited --action drop");
    assert_has(&host.cli("rule list"), "source-ports 53 unsolicited");
    echo(&host, "192.0.2.2", 53);
    for near in [&host.wire.host, &container] {
        assert!(is_answered(near, 0, ("192.0.2.2", 53), b"www.example"));
    }
    let udp = Frame { source_port: 53, ..Frame::from("198.51.100.7").to_port(40_000) };
    let [accepted, begun] = [40_001, 40_002].map(|port| udp.clone().to_port(port).tcp(ACK));
    for (frame, flags) in [(&accepted, SYN | ACK), (&begun, SYN)] {
        send_out(&host, &frame.clone().tcp(flags));
        send_out(&host, &Frame { payload: vec![0; 9], ..frame.clone() });
    }
    assert_eq!(
        [&udp, &accepted, &begun, &begun.clone().tcp(SYN)].map(|frame| host.fate(frame)),
        ["drop rule", "drop rule", "pass within_limit", "drop rule"]
    );
}

#[test]
fn the_rate_flag_spares_downloads_and_holds_those_who_connect() {
    let mut host = Host::default();
    host.start("--rate 1000/s");
    for near in [&host.wire.host, &container(&host)] {
        transfer(&host, near, "--reverse --bytes 20M");
    }
    assert!(host.packets(&[]) > 40_000_000 / 1500);
    assert_eq!(host.packets(&["\"drop\""]), 0);
    let _server = host.wire.host.spawn("iperf3 --server --port 5202");
    wait_until("iperf3 listens", || host.wire.host.run("ss -ltn").contains(":5202"));
    host.wire.client.run("iperf3 --client 192.0.2.1 --port 5202 --time 1");
    assert!(host.packets(&["\"default\"", "\"pass\""]) < 5000 && host.packets(&["per_source"]) > 0);
}

mod slow {
    use super::*;

    #[test]
    fn no_example_bans_or_holds_back_what_the_host_asks_for() {
        for name in limiter_tests::container::examples() {
            let host = Host::running(&example(&name));
            assert!(!host.attempt("check limiter.toml").stderr.contains("ban"), "{name}");
            transfer(
                &host,
                &host.wire.host,
                "--reverse --udp --length 1600 --bitrate 20M --time 1",
            );
            assert!(host.packets(&[]) > 2500, "{name}");
            assert_eq!(host.packets(&["\"drop\""]), 0, "{name}");
        }
    }
}
