//! `cargo xtask demo`: a flood and a polite client against the real daemon, over a veth.

use limiter_tests::{
    daemon::Host,
    frame::Frame,
    game::{Play, Server, Setup},
    kernel::one_rule,
    seconds,
    site::scenes::{self, MEASURED, NEWCOMERS},
    traffic::{Receiver, Sender, on_two_cpus},
    visitors::{
        VISITORS, WebServer, during_spoofed_flood, fetch_page, open_to_visitors, real_syn, visit,
    },
};

const FLOODER: &str = "198.51.100.7";
const POLITE: &str = "203.0.113.5";

fn main() {
    println!("Two network namespaces, joined by a veth named wan.\n");
    players();
    site_under_bots();
    limits_by_hand();
    first_time_visitors();
}

fn players() {
    println!(
        "A game server can read 10,000 packets a second. It has 100 players, and gets a spoofed flood of 90,000."
    );
    for is_filtered in [false, true] {
        let mut host = Host::default();
        if is_filtered {
            println!("\n$ limiter run --interface wan");
            host.start("--interface wan");
        }
        let server = Server::start(&host.wire.host, Setup::PLAIN);
        Play::CALM.run(&host.wire, &server);
        let heard = Play { length: 5.0, ..Play::FLOOD }.run(&host.wire, &server).players * 100.0;
        let how = if is_filtered { "With no configuration" } else { "With no filter" };
        println!("  {how}, it reads {heard:.0}% of the players' packets.");
        let status = if is_filtered { host.cli("status") } else { String::new() };
        status
            .lines()
            .filter(|line| line.starts_with("overload"))
            .for_each(|line| println!("  {line}"));
    }
}

fn site_under_bots() {
    println!(
        "\nA site can serve 200 requests a second, and gets 20 bots with 50 connections each. This takes a minute."
    );
    let scene = &scenes::bots()[0].1;
    let play = |how, config: Option<&str>| {
        let served = scene.play(&config.map_or_else(Host::default, Host::running), |_| {});
        let share = served.share(NEWCOMERS, MEASURED) * 100.0;
        println!("  {how}, {share:.0}% of first-time visitors have their page within two seconds.");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| play("With no filter", None));
        scope.spawn(|| play("With no configuration", Some("")));
    });
}

fn limits_by_hand() {
    let mut host = Host::default();
    println!("\nLimits can also be set by hand.\n");
    println!("$ limiter run --interface wan --rate 1000/s");
    host.start("--interface wan --rate 1000/s");
    let (sender, receiver) = (Sender::new(&host.wire), Receiver::new(&host.wire));
    let send = || {
        let clients = [("flood", FLOODER, 50_000.0), ("polite", POLITE, 100.0)];
        let sent = on_two_cpus(|index| {
            let (_, source, rate) = clients[index];
            sender.paced(&Frame::from(source).marked(index as u8), rate, seconds(2.0))
        });
        for (index, (role, source, _)) in clients.iter().enumerate() {
            let received = receiver.take(index as u8);
            println!(
                "  {role:6} {source:12}  sent {:6} in 2 s, the socket received {received:6}",
                sent[index]
            );
        }
    };
    let command = |words: &str| print!("\n$ limiter {words}\n{}", host.cli(words));

    send();
    command("limit set default --rate 200/s");
    send();
    command(&format!("allow add {FLOODER} --for 1h"));
    send();
    command("status");
    println!("\n$ curl 127.0.0.1:9480/metrics   # the packet counters that are not zero");
    let is_shown = |line: &&str| line.starts_with("limiter_packets_total") && !line.ends_with(" 0");
    host.metrics().lines().filter(is_shown).for_each(|line| println!("{line}"));
}

fn first_time_visitors() {
    println!("\nNow a web server, in a flood of forged SYNs at 30 times its rule's total.");
    for challenge in ["none", "tcp-reset"] {
        let rule =
            format!("protocol = 'tcp-syn'\ntotal.rate = '1000/s'\nchallenge = '{challenge}'");
        let host = Host::running(&one_rule(&rule));
        open_to_visitors(&host.wire);
        let syn = real_syn(&host.wire);
        let _server = WebServer::start(&host.wire.host);
        let (served, _) =
            during_spoofed_flood(&host.wire, &[syn], 30_000.0, || visit(&host.wire, fetch_page));
        println!(
            "  challenge = {:11} {:3} of {VISITORS} first-time visitors had their page within a second",
            format!("{challenge:?}"),
            served.len()
        );
    }
}
