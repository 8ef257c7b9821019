//! A challenge neither helps an attacker who knows it, nor stops a visitor who cannot answer it.

use crate::timed::challenging::{FLOOD, assert_nearly_all_served, challenges, host, web};
use limiter_tests::{
    daemon::Host,
    frame::{Frame, forge, scattered},
    seconds,
    traffic::{Receiver, Sender, mingle},
    visitors::{
        VISITORS, WebServer, during_flood, during_spoofed_flood, fetch_page, tcp_floods, visit,
        visit_from,
    },
};
use std::{net::Ipv4Addr, time::Duration};

/// Addresses that the client's stack answers for, and that no visitor has.
fn live_address(number: u64) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 19, 0, 1).to_bits() + number as u32)
}

fn with_live_hosts(config: &str) -> Host {
    let host = host(config, "");
    host.wire.client.ip("route add local 198.19.0.0/16 dev lo");
    host
}

/// What a forger does with the port and the sequence number of his SYNs.
#[derive(Clone, Copy, Debug)]
enum Forger {
    Varies,
    KeepsSequence,
}

/// The pages that 20 known clients and the first-time visitors get, and the flood's rate.
fn served_beside(forger: Forger, live_hosts: u64) -> ([Vec<Duration>; 2], f64) {
    // The rule for the rest of TCP has room, so that clients become known.
    let host =
        with_live_hosts(&web("tcp-reset").replace("'1000/s'\nestablished", "'1M/s'\nestablished"));
    let [syn, ..] = tcp_floods(&host.wire);
    let _server = WebServer::start(&host.wire.host);
    let clients =
        || visit_from(&host.wire, |n| [198, 18, 255, 1 + n as u8 % 20].into(), fetch_page);
    (0..3).for_each(|_| assert_eq!(clients().len(), VISITORS));
    let vary = |frame: &mut [u8], number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        frame[34..36].copy_from_slice(&random.u16(1024..).to_be_bytes());
        if !matches!(forger, Forger::KeepsSequence) {
            random.fill(&mut frame[38..42]);
        }
        forge(frame, live_address(random.u64(..live_hosts)).into());
    };
    let result = during_flood(&host.wire, &[syn], FLOOD, vary, || {
        [clients(), visit(&host.wire, fetch_page)]
    });
    assert!(challenges(&host, "answered") > 50_000, "the hosts are not live");
    result
}

#[test]
fn syns_forged_from_live_hosts_keep_out_neither_clients_nor_visitors() {
    for (forger, live_hosts) in
        [(Forger::Varies, 1000), (Forger::Varies, 60_000), (Forger::KeepsSequence, 1000)]
    {
        let ([clients, visitors], rate) = served_beside(forger, live_hosts);
        assert_nearly_all_served((clients, rate), &format!("clients, {forger:?}, {live_hosts}"));
        assert_nearly_all_served((visitors, rate), &format!("visitors, {forger:?}, {live_hosts}"));
    }
}

#[test]
fn a_proven_pool_does_not_go_before_known_resolvers() {
    let host = with_live_hosts(
        "[[rule]]\nname = 'dns'\nprotocol = 'udp'\nper-source.rate = '500/s'\ntotal.rate = '1000/s'\nchallenge = 'dns-truncate'",
    );
    let _server = WebServer::start(&host.wire.host);
    assert!(host.wire.client.enter(|| (0..150).map(live_address).all(fetch_page)));
    assert_eq!(host.json(&format!("inspect {}", live_address(149)))["proven"], true);
    let (receiver, sender) = (Receiver::new(&host.wire), &Sender::new(&host.wire));
    let resolvers_share = |flood_rate| {
        let [sent, _] = mingle([300.0, flood_rate], seconds(5.0), || {
            let query = Frame::udp(scattered(0)).dns_query("www.example").to_port(5300);
            let mut frames = [1, 2].map(|mark| query.clone().marked(mark).bytes());
            move |kind, n, _| {
                let source =
                    if kind == 0 { scattered(n % 30) } else { live_address(n % 150).into() };
                forge(&mut frames[kind], source);
                sender.send(&frames[kind]);
            }
        });
        receiver.take(1) as f64 / sent as f64
    };
    assert_eq!(resolvers_share(0.0), 1.0);
    let share = resolvers_share(FLOOD);
    println!("known resolvers kept {:.1}%", share * 100.0);
    assert!(share >= 0.99, "{share}");
}

#[test]
fn visitors_whose_firewall_swallows_challenges_get_through_an_ack_flood() {
    let without_established = web("tcp-reset").replace("established.rate = '1M/s'", "");
    // The visitors' own packets then have to fit in the total.
    for (config, factor) in
        [(web("tcp-reset"), 1.0), (without_established.replace("1000/s", "2000/s"), 2.0)]
    {
        let host = host(&config, "");
        let strict = "table ip strict { chain in { type filter hook input priority 0; \
                      ct state invalid drop; }; chain out { type filter hook output priority 0; \
                      tcp flags rst drop; }; }\n";
        host.wire.client.run(&format!("nft -f {}", host.files.write("strict.nft", strict)));
        let [_, ack, _] = tcp_floods(&host.wire);
        let _server = WebServer::start(&host.wire.host);
        let result = during_spoofed_flood(&host.wire, &[ack], factor * FLOOD, || {
            visit(&host.wire, fetch_page)
        });
        assert_nearly_all_served(result, "behind a strict firewall");
        assert_eq!(challenges(&host, "sent"), 0);
    }
}
