//! Players keep 99% in an overload, with real sockets.

use crate::slow::releases::{on_last_release, upgrade};
use limiter_tests::{
    assert_has,
    frame::{Frame, forge, scattered},
    game::{Play, Server, Setup},
    seconds,
    traffic::Sender,
    trial::{self, Form, Place, Senders, Stage, Trial},
    visitors::open_to_visitors,
};
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    socket::{setsockopt, sockopt::RcvBuf},
};
use std::{
    net::UdpSocket,
    thread::{self, sleep},
};

/// 100 players, and from four seconds in, a spoofed flood of nine times the capacity.
fn siege(server: trial::Server, length: f64) -> Trial {
    let players = Senders::steady(100, 0.3 * server.capacity, 0.0..length);
    let flood = Senders::steady(0, 9.0 * server.capacity, 4.0..length);
    Trial::new(length, server, [players, flood])
}

#[track_caller]
fn assert_players_keep(heard: &trial::Heard, from: f64) {
    println!("{:.4}", heard.share(0, from));
    assert!(heard.share(0, from) >= 0.99, "{}", heard.share(0, from));
}

#[test]
fn players_stay_from_half_a_second_in_wherever_their_server_is() {
    for (place, is_ipv6) in [
        (Place::Host, true),
        (Place::Routed, false),
        (Place::Routed, true),
        (Place::Macvlan, false),
    ] {
        let server = trial::Server { place, ..Default::default() };
        assert_players_keep(
            &Stage::new(Some("")).play(&Trial { is_ipv6, ..siege(server, 6.0) }),
            4.5,
        );
    }
}

#[test]
fn a_large_buffer_does_not_become_the_players_delay() {
    for place in [Place::Host, Place::BehindNat] {
        let server =
            trial::Server { capacity: 10_000.0, buffer: 8 << 20, place, ..Default::default() };
        let stage = Stage::new(Some(""));
        let heard = stage.play(&siege(server, 10.0));
        assert_players_keep(&heard, 4.5);
        println!("{place:?}: a delay of {:.3}", heard.delay(0, 7.0));
        assert!(heard.delay(0, 7.0) < 0.1, "{place:?}");
        assert_has(&stage.host.cli("status"), "because its queue stays long");
    }
}

#[test]
fn a_fragmented_flood_is_refused_whole_in_either_order() {
    for form in [Form::Fragments, Form::FragmentsInReverse] {
        let (stage, mut trial) = (Stage::new(Some("")), siege(Default::default(), 6.0));
        (trial.senders[0].form, trial.senders[1].form) = (form, form);
        assert_players_keep(&stage.play(&trial), 4.5);
        assert_has(&stage.host.wire.host.run("cat /proc/net/sockstat"), "FRAG: inuse 0 ");
    }
}

#[test]
fn sockets_that_nobody_reads_do_not_use_up_the_watches() {
    const UNREAD: u16 = 3000;
    let (stage, trial) = (Stage::new(Some("")), siege(Default::default(), 8.0));
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let open = |port| {
        let socket = UdpSocket::bind(("0.0.0.0", 20_000 + port)).unwrap();
        setsockopt(&socket, RcvBuf, &0).unwrap();
        socket
    };
    let _sockets: Vec<_> = stage.host.wire.host.enter(|| (0..UNREAD).map(open).collect());
    let to_each_in_turn = |frame: &mut [u8], number: u64| {
        forge(frame, scattered(number % u64::from(UNREAD)));
        frame[36..38].copy_from_slice(&(20_000 + number as u16 % UNREAD).to_be_bytes());
    };
    let sender = Sender::new(&stage.host.wire);
    let heard = stage.play_beside(&trial, || {
        _ = sender.stream(&Frame::udp(scattered(0)), 10_000.0, seconds(8.0), to_each_in_turn)
    });
    assert_players_keep(&heard, 4.5);
    assert_eq!(stage.host.json("status")["slow_services"], serde_json::json!([]));
}

#[test]
fn players_stay_through_an_upgrade_in_the_middle_of_an_overload() {
    let mut host = on_last_release();
    host.start("");
    open_to_visitors(&host.wire);
    let (wire, server) = (host.wire.clone(), Server::start(&host.wire.host, Setup::PLAIN));
    Play::CALM.run(&wire, &server);
    let heard = thread::scope(|scope| {
        let flood = scope.spawn(|| Play { length: 10.0, ..Play::FLOOD }.run(&wire, &server));
        sleep(seconds(3.0));
        upgrade(&mut host);
        assert!(!flood.is_finished());
        flood.join().unwrap()
    });
    println!("{heard:.4?}");
    assert!(heard.players >= 0.99, "{heard:?}");
    assert_eq!(host.metric("limiter_overload", &["udp/5300"]), 1);
}
