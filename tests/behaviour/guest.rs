//! Tests that change the whole machine. `cargo xtask test-kernels` runs them, in a guest of its own.

use crate::{
    timed::challenging::challenges,
    tunnels::{FIVE_EACH, assert_one_source_is_held_and_not_its_neighbours, forged},
};
use limiter_tests::{
    assert_has,
    daemon::Host,
    frame::{Frame, SYN, scattered},
    joining::newcomers,
    seconds,
    traffic::Receiver,
    trial::{Place, Senders, Server, Stage, Trial},
    tunnel::{RealTunnel, named},
    visitors::{WebServer, during_spoofed_flood, fetch_page, new_address, open_to_visitors},
};
use std::{
    fs,
    io::{Write, stdout},
    process::Command,
    thread::sleep,
    time::Duration,
};

/// With fewer, over half of them would now and then get past a full table by chance.
const CLIENTS: usize = 40;
/// Fewer could not show a share of 99%.
const TUNNEL_VISITORS: usize = 100;

/// Each is a module's name, with any options.
fn load(modules: &[&str]) {
    assert!(std::env::var_os("LIMITER_GUEST").is_some(), "run `cargo xtask test-kernels`");
    for mut words in modules.iter().map(|module| module.split(' ')) {
        let file = format!("/{}.ko", words.next().unwrap());
        assert!(Command::new("insmod").arg(file).args(words).status().unwrap().success());
    }
}

/// Past the test harness, which would keep it to itself.
fn show(figures: &str) {
    stdout().write_all(format!("\n  {figures} ").as_bytes()).unwrap();
}

/// They come one after another, since the guest is slow, each after a pause of so many seconds.
fn served_of(visitors: usize, pause: f64, host: &Host) -> usize {
    let paced = (0..visitors).inspect(|_| sleep(seconds(pause)));
    host.wire.client.enter(|| paced.filter(|_| fetch_page(new_address())).count())
}

#[test]
fn a_flood_does_not_fill_conntrack_and_stop_new_clients() {
    load(&["inet_diag", "tcp_diag", "udp_diag", "libcrc32c", "nf_defrag_ipv4", "nf_defrag_ipv6"]);
    // Without a firewall, nothing else would switch tracking on.
    load(&["nf_conntrack enable_hooks=1", "nfnetlink", "nf_conntrack_netlink"]);
    let set_size = |size| fs::write("/proc/sys/net/netfilter/nf_conntrack_max", size).unwrap();
    set_size("600");
    let plain = Frame::udp(scattered(0));
    for (name, junk) in [("closed ports", plain.clone()), ("SYNs", plain.tcp(SYN).to_port(80))] {
        let [bare, filtered] = [false, true].map(|is_filtered| {
            let host = if is_filtered { Host::running("") } else { Host::default() };
            open_to_visitors(&host.wire);
            let _server = WebServer::start(&host.wire.host);
            let (served, _) = during_spoofed_flood(&host.wire, &[junk.bytes()], 400.0, || {
                sleep(seconds(6.0));
                // They come apart, or one sweep of the kernel's over the table would let all of them in.
                let visit = |source| fetch_page(source).then_some(Duration::ZERO);
                newcomers(&host.wire, CLIENTS, 0.2, visit).len()
            });
            is_filtered.then(|| assert_has(&host.log(), "conntrack"));
            served
        });
        let figures =
            format!("{name}: {bare} served of {CLIENTS} with no filter, and {filtered} with it");
        show(&figures);
        assert!(bare <= CLIENTS / 2 && filtered >= CLIENTS * 9 / 10, "{figures}");
    }
    set_size("262144");
}

#[test]
fn visitors_get_through_a_flood_inside_each_of_the_kernels_tunnels() {
    load(&["ip_tunnel", "gre", "ip_gre", "tunnel4", "ipip", "tunnel6", "ip6_tunnel", "ip6_gre"]);
    load(&["udp_tunnel", "ip6_udp_tunnel", "geneve", "fou"]);
    let host = Host::running("");
    open_to_visitors(&host.wire);
    host.wire.enable_ipv6();
    let (_server, receiver) = (WebServer::start(&host.wire.host), Receiver::new(&host.wire));
    let syn = "[[rule]]\nname = 'syn'\nprotocol = 'tcp-syn'\ntotal.rate = '20/s'\nchallenge = 'tcp-reset'\n";
    for (kind, has_v4_outside, replies) in [
        ("gre", true, "tunnel"),
        ("gre", true, "direct"),
        ("ipip", true, "tunnel"),
        ("ipip", true, "direct"),
        ("gre", false, "tunnel"),
        ("geneve", true, "tunnel"),
        ("gue", true, "tunnel"),
    ] {
        host.configure(&[FIVE_EACH, syn, &named(replies)].concat());
        host.cli("reload");
        let tunnel = RealTunnel::new(&host.wire, kind, has_v4_outside, replies);
        let before = challenges(&host, "answered");
        // The pause keeps the visitors themselves within the total.
        let (served, rate) =
            tunnel.during_flood(&forged(SYN), 600.0, || served_of(TUNNEL_VISITORS, 0.08, &host));
        let answered = (challenges(&host, "answered") - before) as usize;
        let figures = format!(
            "{kind}, {replies}: {served} served of {TUNNEL_VISITORS} in {rate:.0} SYNs a second, {answered} by a challenge"
        );
        show(&figures);
        assert!(
            served * 100 >= TUNNEL_VISITORS * 99 && answered >= TUNNEL_VISITORS / 2,
            "{figures}"
        );
        assert_one_source_is_held_and_not_its_neighbours(&host, &receiver);
    }

    host.configure(&format!("interfaces = ['tunnel']\n{FIVE_EACH}"));
    for kind in ["gre", "ipip"] {
        let _tunnel = RealTunnel::new(&host.wire, kind, true, "tunnel");
        host.cli("reload");
        assert!(host.wire.has_xdp("tunnel") && !host.wire.has_xdp("wan"), "{}", host.log());
        assert_one_source_is_held_and_not_its_neighbours(&host, &receiver);
        assert_eq!(served_of(1, 0.0, &host), 1, "on the {kind} device itself");
    }
}

#[test]
fn players_stay_in_an_overload_over_both_families_on_the_host_and_in_a_container() {
    for (place, is_ipv6) in
        [Place::Host, Place::Routed].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let server =
            Server { capacity: 60.0, buffer: 1 << 16, tick: 0.01, place, ..Server::default() };
        let senders = [Senders::steady(5, 20.0, 0.0..17.0), Senders::steady(0, 400.0, 6.0..17.0)];
        let stage = Stage::new(Some(""));
        let players =
            stage.play(&Trial { is_ipv6, ..Trial::new(17.0, server, senders) }).share(0, 12.0);
        let figures = format!("{place:?}, IPv6 {is_ipv6}: players keep {:.1}%", players * 100.0);
        show(&figures);
        assert!(players >= 0.99, "{figures}\n{}", stage.host.log());
    }
}
