//! A service that gets more than it can read refuses the excess, with no configuration.

use limiter_tests::{
    assert_has,
    container::{container, publish_udp},
    daemon::Host,
    frame::{Frame, PORT},
    game::{
        Attacker, Heard, Play, Server, Setup,
        small::{CALM, CAPACITY, FLOOD, SETUP},
    },
    hook::Hook,
    kernel::one_rule,
    seconds, servers,
    traffic::Sender,
    trial::{self, Senders, Stage, Trial},
    visitors::open_to_visitors,
    wait_until,
};
use nix::sys::signal::Signal;
use std::{
    net::UdpSocket,
    thread::{self, sleep},
};

fn game(config: &str, setup: Setup) -> (Host, Server) {
    let host = Host::running(config);
    open_to_visitors(&host.wire);
    let server = Server::start(&host.wire.host, setup);
    (host, server)
}

fn with_players(config: &str, setup: Setup) -> (Host, Server) {
    let (host, server) = game(config, setup);
    CALM.run(&host.wire, &server);
    (host, server)
}

/// It shows that protection is at work. The published shares are held in `queues.rs` and `players.rs`.
#[track_caller]
fn assert_players_stay(heard: Heard) {
    println!("{heard:.4?}");
    assert!(heard.players >= 0.95, "{heard:?}");
}

/// One game for each configuration. All play at once, after every daemon has started.
fn play_each<const N: usize>(configs: &[String; N], play: Play) -> [(Host, Heard); N] {
    let games = configs.each_ref().map(|config| game(config, SETUP));
    let heard = thread::scope(|scope| {
        let playing = games.each_ref().map(|(host, server)| {
            scope.spawn(move || {
                CALM.run(&host.wire, server);
                play.run(&host.wire, server)
            })
        });
        playing.map(|thread| thread.join().unwrap())
    });
    let mut hosts = games.into_iter().map(|(host, _)| host);
    heard.map(|heard| (hosts.next().unwrap(), heard))
}

fn is_held(host: &Host) -> bool {
    host.metric("limiter_overload", &[]) == 1
}

#[test]
fn players_stay_in_a_spoofed_flood_and_the_operator_is_told_until_it_ends() {
    let (host, server) = with_players("", SETUP);
    assert!(!is_held(&host));
    assert_players_stay(FLOOD.run(&host.wire, &server));
    assert_eq!(host.metric("limiter_overload", &["udp/5300"]), 1);
    let rate = host.metric("limiter_overload_packets_per_second", &["udp/5300"]) as f64;
    assert!((0.7 * CAPACITY..1.3 * CAPACITY).contains(&rate), "{rate}");
    for text in [host.log(), host.cli("status"), host.cli("top --once")] {
        assert_has(&text, "udp/5300 on 192.0.2.1 is held to ");
        assert_has(&text, " packets a second, because its ");
    }
    assert_eq!(host.json("attack show 1")["targets"][0]["reason"], "overload");
    wait_until("it lets go", || !is_held(&host));
    assert_has(&host.log(), "overload ended");

    // Nothing is remembered, so the next flood first has to show that the load has grown.
    let pulse = Play { length: 0.6, counted_from: 0.1, ..FLOOD };
    assert_players_stay(pulse.run(&host.wire, &server));
}

#[test]
fn without_protection_players_get_the_floods_share_and_only_off_does_not_tell() {
    let configs = ["overload = 'off'", "overload = 'report'", "mode = 'observe'"].map(String::from);
    for (config, (host, heard)) in
        configs.iter().zip(play_each(&configs, Play { length: 3.0, ..FLOOD }))
    {
        assert!(heard.players < 0.4, "{config}: {heard:?}");
        assert_eq!(host.packets(&["\"drop\""]), 0);
        let tells = !config.contains("off");
        assert_eq!(host.cli("status").contains("would be held to"), tells, "{config}");
        assert_eq!(host.packets(&["would_drop", "overload"]) > 20_000, tells, "{config}");
    }
}

#[test]
fn it_works_under_any_policy_and_one_flooder_gets_only_what_is_left_over() {
    let configs = ["ports = [1]", "", "per-source.rate = '1M/s'"].map(one_rule);
    let flood = Play { newcomer_rate: 0.05 * CAPACITY, ..FLOOD }.by(Attacker::Bots(1));
    for (rules, (_, heard)) in configs.iter().zip(play_each(&configs, flood)) {
        assert!(heard.newcomers >= 0.9 && heard.read >= 0.8 * CAPACITY, "{rules}: {heard:?}");
        assert_players_stay(heard);
    }
}

#[test]
fn a_container_that_answers_is_held_on_its_published_port() {
    let host = Host::running("");
    open_to_visitors(&host.wire);
    let container = container(&host);
    publish_udp(&host, 7777);
    let server = Server::start(&container, Setup { port: 7777, answers: true, ..SETUP });
    CALM.run(&host.wire, &server);
    assert_players_stay(FLOOD.by(Attacker::Bots(50)).run(&host.wire, &server));
    assert_eq!(host.metric("limiter_overload", &["udp/5300"]), 1);
}

#[test]
fn sockets_that_share_a_port_are_one_service_over_both_families() {
    let (host, server) = with_players("", Setup { sockets: 4, ..SETUP });
    host.wire.enable_ipv6();
    assert_players_stay(FLOOD.by(Attacker::SpoofedOverIpv6).run(&host.wire, &server));
    assert_has(&host.cli("status"), "udp/5300 is held to ");
}

#[test]
fn another_port_and_another_address_lose_nothing() {
    let (host, server) = with_players("", SETUP);
    let elsewhere = Frame { destination: [192, 0, 2, 9].into(), ..Frame::from("203.0.113.5") };
    host.cli("rule add bystander --from 203.0.113.5");
    let sent = thread::scope(|scope| {
        scope.spawn(|| FLOOD.run(&host.wire, &server));
        sleep(seconds(1.5));
        let frames = [elsewhere, Frame::from("203.0.113.5").to_port(PORT + 1)];
        frames.map(|frame| Sender::new(&host.wire).paced(&frame, 2.0 * CAPACITY, seconds(1.0)))
    });
    assert!(is_held(&host));
    assert_eq!(host.packets(&["bystander", "\"pass\""]), sent.iter().sum::<u64>());
}

#[test]
fn a_crowd_with_room_and_a_server_that_stalls_are_left_alone() {
    let (host, server) = with_players("", SETUP);
    let crowd = Play { length: 3.0, flood_rate: 0.5 * CAPACITY, ..CALM }.by(Attacker::Crowd);
    for capacity in [CAPACITY, 0.0, CAPACITY] {
        server.set_capacity(capacity);
        crowd.run(&host.wire, &server);
    }
    assert_eq!(host.packets(&["\"drop\""]), 0);
    assert!(!host.log().contains("overload") && !host.log().contains("attack"), "{}", host.log());
}

#[test]
fn a_server_that_stalls_in_a_flood_is_not_left_throttled() {
    let (host, server) = with_players("", SETUP);
    for capacity in [CAPACITY, 0.0] {
        server.set_capacity(capacity);
        Play { length: 3.0, ..FLOOD }.run(&host.wire, &server);
    }
    server.set_capacity(CAPACITY);
    let heard = FLOOD.run(&host.wire, &server);
    assert!(heard.read >= 0.8 * CAPACITY, "{heard:?}");
    assert_players_stay(heard);
}

#[test]
fn an_upload_that_fills_a_vpn_server_is_no_overload() {
    let host = Host::running("");
    let _vpn = servers::vpn(&host);
    assert!((0..4).all(|_| servers::upload_through_vpn(&host) > 0.0));
    assert_eq!(host.packets(&["\"drop\""]), 0, "{}", host.log());
}

#[test]
fn it_begins_and_ends_without_the_daemon_and_the_next_one_can_switch_it_off() {
    let (mut host, server) = with_players("", SETUP);
    host.stop(Signal::SIGKILL);
    let flood = Play { length: 2.5, counted_from: 0.5, ..FLOOD };
    assert_players_stay(flood.run(&host.wire, &server));
    let crowd = Play { length: 1.0, newcomer_rate: 0.4 * CAPACITY, counted_from: 0.1, ..CALM };
    assert!(crowd.run(&host.wire, &server).newcomers >= 0.99);
    host.start("");
    host.configure("overload = 'off'");
    host.cli("reload");
    assert!(flood.run(&host.wire, &server).players < 0.4);
}

#[test]
fn an_added_rule_exempts_a_port_for_a_while_and_another_protects_one_alone() {
    let flood = Play { length: 2.0, counted_from: 0.5, ..FLOOD };
    let (host, server) = with_players("", SETUP);
    assert_eq!(host.attempt("rule add game --ports 5300 --overload off --for 3s").stderr, "");
    assert!(flood.run(&host.wire, &server).players < 0.4);
    wait_until("the rule lapses", || !host.cli("rule list").contains("game"));
    CALM.run(&host.wire, &server);
    assert_players_stay(flood.run(&host.wire, &server));

    let (host, server) = with_players("overload = 'off'", SETUP);
    host.cli("rule add game --ports 5300 --overload protect");
    CALM.run(&host.wire, &server);
    assert_players_stay(flood.run(&host.wire, &server));
}

#[test]
fn newcomers_still_go_first_by_their_shape_behind_an_added_rule_while_the_engine_is_stuck() {
    let (host, server) = with_players("", SETUP);
    Play { length: 8.0, ..CALM }.run(&host.wire, &server);
    host.cli("rule add roomy --rate 1M/s");
    // Reading the configuration from a pipe stands for a disk that does not answer.
    let path = host.files.path("limiter.toml");
    std::fs::remove_file(&path).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    host.signal(Signal::SIGHUP);
    let heard = Play { newcomer_rate: 0.1 * CAPACITY, ..FLOOD }.run(&host.wire, &server);
    assert!(heard.newcomers >= 0.95, "{heard:?}");
    assert_has(&host.log(), "udp/5300 on 192.0.2.1 is held to ");
}

#[test]
fn a_server_that_slows_down_is_told_as_that_and_is_no_attack() {
    let stage = Stage::new(Some(""));
    let (host, hook) = (&stage.host, Hook::start(&stage.host.wire.host));
    host.configure(&Hook::table("all", ""));
    host.cli("reload");
    let server = trial::Server::default().slowed(4.0..9.0, 0.25);
    stage.play(&Trial::new(
        9.0,
        server,
        [Senders::steady(50, 500.0, 0.0..9.0), Senders::steady(0, 500.0, 0.0..9.0)],
    ));
    assert_has(
        &host.cli("status"),
        "udp/5300 on 192.0.2.1 loses packets although its load has not grown",
    );
    assert_eq!(
        (host.metric("limiter_service_slow", &["udp/5300"]), host.metric("limiter_overload", &[])),
        (1, 0)
    );
    assert_eq!(Vec::from_iter(hook.taken("all").iter().map(|it| &it["event"])), ["service-slow"]);
    assert_eq!(host.packets(&["\"drop\""]), 0);
}

#[test]
fn losses_that_come_by_another_interface_are_told_and_cost_no_public_client_a_packet() {
    let (host, server) = with_players("allow = ['203.0.113.1']", SETUP);
    host.wire.plug("lan");
    let clients = Play { length: 3.5, newcomer_rate: 0.1 * CAPACITY, ..CALM };
    let from_lan = Sender::on(&host.wire.client, "lan");
    from_lan
        .during(&Frame::from("192.0.2.2").to_port(PORT), || _ = clients.run(&host.wire, &server));
    Sender::new(&host.wire)
        .during(&Frame::from("203.0.113.1"), || _ = clients.run(&host.wire, &server));
    assert_eq!(host.packets(&["\"drop\""]), 0);

    let _unread = host.wire.host.enter(|| UdpSocket::bind("0.0.0.0:514").unwrap());
    from_lan.during(&Frame::from("192.0.2.2").to_port(514), || {
        wait_until("status warns", || {
            host.json("status")["warnings"]
                .to_string()
                .contains("udp/514 loses packets, and limiter cannot help")
        });
    });
}
