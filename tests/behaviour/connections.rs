//! `max-connections`, against a real nginx on this host and in a container.

use limiter_tests::{
    assert_has,
    container::container,
    daemon::Host,
    frame::{ACK, Frame, RST, SYN, address},
    kernel::one_rule,
    net::{Namespace, Process},
    seconds,
    traffic::Sender,
    visitors::{VISITORS, connect_from, fetch_page, open_to_visitors, visit},
    wait_until,
};
use nix::sys::{
    signal::Signal,
    socket::{setsockopt, sockopt::Linger},
};
use std::{
    net::{Ipv4Addr, TcpListener, TcpStream},
    thread,
};

const HOARDER: Ipv4Addr = Ipv4Addr::new(198, 18, 255, 1);
const RULE: &str = "protocol = 'tcp-syn'\nports = [80]\nmax-connections = 50";

fn nginx(host: &Host, namespace: &Namespace) -> Process {
    limiter_tests::servers::nginx(host, namespace, 150)
}

fn host(config: &str) -> Host {
    let host = Host::running(config);
    open_to_visitors(&host.wire);
    host
}

fn connect(host: &Host) -> Option<TcpStream> {
    host.wire.client.enter(|| connect_from(HOARDER, "192.0.2.1:80".parse().unwrap()))
}

/// Tries so many connections at this rate, and keeps those that open.
fn hoard(host: &Host, count: usize, rate: f64) -> Vec<TcpStream> {
    thread::scope(|scope| {
        let paced = (0..count).inspect(|_| thread::sleep(seconds(1.0 / rate)));
        let tries: Vec<_> = paced.map(|_| scope.spawn(|| connect(host))).collect();
        tries.into_iter().filter_map(|attempt| attempt.join().unwrap()).collect()
    })
}

fn held(server: &Namespace) -> usize {
    server.run(&format!("ss -Htn state established dst {HOARDER}")).lines().count()
}

fn counted(host: &Host) -> u64 {
    host.json(&format!("inspect {HOARDER}"))["rules"][0]["connections"].as_u64().unwrap()
}

#[test]
fn an_added_rule_lowers_the_cap_for_its_time_and_never_raises_it() {
    let mut host = host(&one_rule("protocol = 'tcp'\nmax-connections = 8"));
    let _nginx = nginx(&host, &host.wire.host);
    host.cli("rule add wide --protocol tcp --ports 80 --max-connections 100");
    assert_eq!(hoard(&host, 12, 100.0).len(), 8);
    wait_until("all are given back", || held(&host.wire.host) == 0);
    host.cli("rule add narrow --protocol tcp-syn --ports 80 --max-connections 3 --for 5s");
    let kept = hoard(&host, 12, 100.0);
    assert_eq!((kept.len(), counted(&host)), (3, 3));
    host.stop(Signal::SIGKILL);
    thread::sleep(seconds(5.0));
    assert!(connect(&host).is_some());
}

fn assert_a_hoarder_is_held(host: &Host, server: &Namespace) {
    let _nginx = nginx(host, server);
    for resets in [false, true] {
        let (hoarded, served) = thread::scope(|scope| {
            let visitors = scope.spawn(|| {
                thread::sleep(seconds(1.0));
                visit(&host.wire, fetch_page).len()
            });
            (hoard(host, 300, 100.0), visitors.join().unwrap())
        });
        // One that opens while the daemon corrects the counts is missed until the next time.
        assert!((50..=55).contains(&hoarded.len()), "{}", hoarded.len());
        println!("the hoarder holds {}", hoarded.len());
        assert_eq!(
            [held(server), counted(host) as usize, served],
            [hoarded.len(), hoarded.len(), VISITORS]
        );
        for stream in &hoarded {
            let port = stream.local_addr().unwrap().port();
            let blind =
                Frame { source_port: port, ..Frame::udp(HOARDER.into()).tcp(RST).to_port(80) };
            Sender::new(&host.wire).repeat(&blind, u64::from(port % 10 == 0));
            setsockopt(stream, Linger, &libc::linger { l_onoff: resets.into(), l_linger: 0 })
                .unwrap();
        }
        assert!(connect(host).is_none());
        // A count that merely lapsed would fall to zero, and not to the one that is kept.
        let kept = hoarded.into_iter().next();
        wait_until("the others are given back", || counted(host) == 1);
        assert!(connect(host).is_some());
        drop(kept);
        wait_until("all are given back", || counted(host) == 0);
    }
}

#[test]
fn a_source_holds_no_more_of_this_hosts_sockets_than_allowed() {
    let host = host(&one_rule(RULE));
    assert_a_hoarder_is_held(&host, &host.wire.host);
    assert_has(&host.cli(&format!("inspect {HOARDER}")), "holds 0 of 50 connections");
}

#[test]
fn a_source_holds_no_more_of_a_containers_than_allowed() {
    let host = host(&one_rule(RULE));
    assert_a_hoarder_is_held(&host, &container(&host));
}

#[test]
fn forged_packets_and_short_connections_use_up_nothing_and_a_tier_has_more() {
    let tier = format!("[[tier]]\nname = 'office'\nnetworks = ['{HOARDER}']\nmultiplier = 2\n");
    let host = host(&(tier + &one_rule(RULE)));
    let _nginx = nginx(&host, &host.wire.host);
    let sender = Sender::new(&host.wire);
    for (source_port, flags) in (1..400).flat_map(|port| [(port, SYN), (port, ACK)]) {
        sender
            .repeat(&Frame { source_port, ..Frame::udp(HOARDER.into()).tcp(flags).to_port(80) }, 1);
    }
    assert!(host.wire.client.enter(|| (0..500).all(|_| fetch_page(HOARDER))));
    assert_eq!(host.packets(&["reason=\"connections\""]), 0);
    wait_until("none is counted", || counted(&host) == 0);
    let _hoarded = hoard(&host, 130, 1000.0);
    assert_eq!(held(&host.wire.host), 100);
}

#[test]
fn connections_that_die_silently_give_their_allowance_back_even_without_the_daemon() {
    let mut host = host(&one_rule(RULE));
    let first_nginx = nginx(&host, &host.wire.host);
    let mute = "table ip mute { chain out { type filter hook output priority 0; tcp flags & (fin | rst) != 0 drop; }; }\n";
    for side in [&host.wire.host, &host.wire.client] {
        side.run(&format!("nft -f {}", host.files.write("mute.nft", mute)));
    }
    let hoarded = hoard(&host, 50, 1000.0);
    assert!(connect(&host).is_none());
    drop(first_nginx);
    let _nginx = nginx(&host, &host.wire.host);
    wait_until("they are given back", || counted(&host) == 0);
    host.stop(Signal::SIGKILL);
    let more = hoard(&host, 60, 500.0);
    assert_eq!([hoarded.len(), more.len()], [50, 50]);
    wait_until("the count lapses", || connect(&host).is_some());
}

#[test]
fn the_count_holds_behind_a_redirect_to_another_port() {
    let host = host(&one_rule(RULE));
    let redirect = "table ip local { chain in { type nat hook prerouting priority dstnat; \
                    tcp dport 80 dnat to 192.0.2.1:8080; }; }\n";
    host.wire.host.run(&format!("nft -f {}", host.files.write("redirect.nft", redirect)));
    let _listener = host.wire.host.enter(|| TcpListener::bind("0.0.0.0:8080").unwrap());
    let hoarded = hoard(&host, 50, 1000.0);
    thread::sleep(seconds(12.0));
    assert_eq!((hoarded.len(), counted(&host), connect(&host).is_none()), (50, 50, true));
}

#[test]
fn a_connection_counts_however_its_handshake_ended() {
    let host = Host::running(&one_rule(RULE));
    let out = Sender::outgoing(&host.wire);
    // The rig's segments acknowledge number 1. They are for a guest, so this host stays silent.
    let ack = Frame {
        destination: address("192.0.2.9"),
        ..Frame::udp(HOARDER.into()).tcp(ACK).to_port(80)
    };
    let sent = |ack: &Frame, flags, sequence| Frame { sequence, ..ack.clone().turned().tcp(flags) };

    out.repeat(&sent(&ack, SYN | ACK, 0), 1);
    out.repeat(&sent(&ack, RST, 1234), 1);
    host.fate(&ack);
    assert_eq!(counted(&host), 1, "after the reset of a wrong ACK");

    let ack = Frame { source_port: 40_001, ..ack };
    out.repeat(&sent(&ack, SYN | ACK, 77), 1);
    out.repeat(&Frame { payload: vec![0; 9], ..sent(&ack, ACK, 1) }, 1);
    host.fate(&ack);
    assert_eq!(counted(&host), 2, "by the first of two cookies");
}
