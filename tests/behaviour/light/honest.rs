//! Nobody floods these services, so they must do as well as behind an XDP program that passes everything.

use limiter_tests::{
    container::container,
    daemon::Host,
    frame::{Frame, scattered},
    seconds,
    traffic::Sender,
    trial::{Form, Heard, Senders, Server, Stage, Trial},
    wait_until,
};
use nix::sys::signal::Signal;
use std::{
    net::UdpSocket,
    thread::{self, sleep},
};

/// Of the first so many senders.
#[track_caller]
pub fn assert_as_well([bare, filtered]: &[Heard; 2], honest: usize, has_room_from: f64) {
    for senders in 0..honest {
        for (from, least) in [(0.0, 0.97), (has_room_from, 0.99)] {
            let [theirs, ours] = [bare, filtered].map(|heard| heard.share(senders, from));
            println!("senders {senders}, from {from}: {ours:.4} against {theirs:.4}");
            assert!(ours >= least * theirs && theirs > 0.3, "senders {senders}, from {from}");
        }
    }
}

/// Both at once. `meanwhile` gets the host that filters.
fn play_beside(trial: &Trial, meanwhile: impl Fn(&Host) + Sync) -> [Heard; 2] {
    let stages = [None, Some("")].map(Stage::new);
    thread::scope(|scope| {
        let bare = scope.spawn(|| stages[0].play(trial));
        let filtered = stages[1].play_beside(trial, || meanwhile(&stages[1].host));
        [bare.join().unwrap(), filtered]
    })
}

fn play(trial: &Trial) -> [Heard; 2] {
    play_beside(trial, |_| ())
}

#[test]
fn clients_lose_nothing_after_a_slow_second_even_if_the_daemon_dies() {
    let server = Server { capacity: 4000.0, ..Server::default() }.slowed(4.0..5.0, 0.1);
    let trial = Trial::new(10.0, server, [Senders::steady(100, 2000.0, 0.0..10.0)]);
    assert_as_well(&play(&trial), 1, 5.05);
    let kill = |host: &Host| {
        sleep(seconds(5.0));
        host.signal(Signal::SIGKILL);
    };
    assert_as_well(&play_beside(&trial, kill), 1, 5.05);
}

#[test]
fn a_log_servers_batches_lose_nothing_after_a_slow_second() {
    let server =
        Server { capacity: 20_000.0, buffer: 1 << 20, ..Server::default() }.slowed(4.0..5.0, 0.02);
    assert_as_well(
        &play(&Trial::new(9.0, server, [Senders::bursts(1, 200.0, 0.05, 0.0..9.0)])),
        1,
        5.1,
    );
}

#[test]
fn players_who_have_just_joined_share_a_slow_server_evenly() {
    let server = Server::default().slowed(11.0..16.0, 0.4);
    let players = [Senders::steady(40, 800.0, 6.0..18.0), Senders::steady(40, 800.0, 0.0..18.0)];
    assert_as_well(&play(&Trial::new(18.0, server, players)), 2, 16.3);
}

#[test]
fn a_burst_into_a_large_buffer_loses_nothing() {
    let server = Server { buffer: 32 << 20, capacity: 10_000.0, ..Server::default() };
    let burst = Senders::steady(1, 12_000.0, 1.0..6.0);
    assert_as_well(&play(&Trial::new(7.0, server, [burst])), 1, 0.0);
}

#[test]
fn bursts_after_a_flood_lose_nothing() {
    let server = Server { buffer: 2 << 20, ..Server::default() };
    let senders =
        [Senders::bursts(0, 400.0, 1.0, 16.0..19.0), Senders::steady(0, 18_000.0, 1.0..3.0)];
    assert_as_well(&play(&Trial::new(19.0, server, senders)), 1, 0.0);
}

#[test]
fn fragments_to_a_neighbour_lose_nothing_in_or_after_a_fragmented_flood() {
    let honest =
        Senders { server: 1, form: Form::Fragments, ..Senders::steady(0, 300.0, 0.0..6.0) };
    let flood = Senders { form: Form::Fragments, ..Senders::steady(0, 18_000.0, 1.0..4.0) };
    let mut trial = Trial::new(6.0, Server::default(), [honest, flood]);
    trial.servers.push(Server::default());
    assert_as_well(&play(&trial), 1, 0.0);
}

#[test]
fn newcomers_lose_nothing_after_a_pause_while_their_port_is_flooded_on_another_address() {
    let newcomers = Senders { server: 1, ..Senders::steady(0, 2000.0, 0.0..8.0) };
    let mut trial =
        Trial::new(8.0, Server::default(), [newcomers, Senders::steady(0, 18_000.0, 1.0..8.0)]);
    trial.servers.push(Server { capacity: 6000.0, ..Server::default() }.slowed(4.0..4.15, 0.0));
    assert_as_well(&play(&trial), 1, 4.2);
}

#[test]
fn newcomers_lose_nothing_beside_a_stuck_connected_socket() {
    let server = Server { stuck_for: Some(1), capacity: 6000.0, ..Server::default() };
    let senders = [Senders::steady(0, 1000.0, 10.0..14.0), Senders::steady(1, 500.0, 0.0..14.0)];
    assert_as_well(&play(&Trial::new(14.0, server, senders)), 1, 0.0);
}

#[test]
fn syslog_to_a_container_and_pings_lose_nothing_while_conntrack_stands_nearly_full() {
    const EACH: u64 = 200;
    let mut host = Host::default();
    let (inside, outside) = (container(&host), host.wire.host.clone());
    outside.run("nft add rule ip docker in iifname wan udp dport 514 dnat to 172.17.0.2");
    outside.sysctl("netfilter/nf_conntrack_udp_timeout", "600");
    let conntrack = |name| {
        outside
            .run(&format!("cat /proc/sys/net/netfilter/nf_conntrack_{name}"))
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let (sender, wanted) = (Sender::new(&host.wire), conntrack("max") * 87 / 100);
    (0..wanted).for_each(|number| sender.repeat(&Frame::udp(scattered(number)), 1));
    assert!(conntrack("count") > wanted * 99 / 100);

    host.start("");
    let syslog = inside.enter(|| UdpSocket::bind("0.0.0.0:514").unwrap());
    syslog.set_read_timeout(Some(seconds(5.0))).unwrap();
    sleep(seconds(0.5));
    for number in wanted..wanted + EACH {
        sender.repeat(&Frame::udp(scattered(number)).icmp(8), 1);
        sender.repeat(&Frame::udp(scattered(number)).to_port(514), 1);
        syslog.recv(&mut [0]).unwrap();
        sleep(seconds(0.01));
    }
    wait_until("the pings pass", || host.packets(&["\"ping\"", "\"pass\""]) == EACH);
}
