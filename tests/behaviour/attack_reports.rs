//! What is reported as an attack is one, and what is said of it is true.

use limiter_api::attacks::Attack;
use limiter_tests::{
    assert_has, assert_near,
    container::{container, transfer},
    crowd,
    daemon::Host,
    frame::{Frame, forge, scattered},
    kernel::one_rule,
    seconds,
    traffic::{Sender, repeat_during},
    visitors::during_spoofed_flood,
    wait_until,
};
use serde_json::Value;
use std::{net::UdpSocket, thread};

fn attacks(host: &Host) -> Vec<Value> {
    host.json("attack list")["attacks"].as_array().unwrap().clone()
}

fn flood(host: &Host, frame: &Frame, rate: f64, duration: f64) {
    during_spoofed_flood(&host.wire, &[frame.bytes()], rate, || thread::sleep(seconds(duration)));
}

pub fn learn_normal_traffic(host: &Host) {
    let (sender, random) = (Sender::new(&host.wire), &mut fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        sender.repeat(&crowd::regular_packet(random), 1);
        thread::sleep(seconds(0.002));
    }
}

#[test]
fn a_flood_on_a_rule_without_history_is_reported_and_becomes_no_service() {
    let host = Host::running("");
    Sender::new(&host.wire).paced(
        &Frame::from("198.51.100.7").to_port(27_015),
        100.0,
        seconds(6.0),
    );
    flood(&host, &Frame::udp(scattered(0)).to_port(9999), 100_000.0, 6.0);
    assert_has(attacks(&host)[0]["signature"].as_str().unwrap(), "to port 9999");
    wait_until("it has ended", || host.metric("limiter_attack", &[]) == 0);
    let suggested = host.cli("suggest");
    assert!(suggested.contains("27015") && !suggested.contains("9999"), "{suggested}");
}

#[test]
fn a_player_over_his_limit_does_not_stand_in_for_the_flood() {
    let host = Host::running(&one_rule("per-source.rate = '100/s'"));
    learn_normal_traffic(&host);
    thread::scope(|scope| {
        scope.spawn(|| {
            Sender::new(&host.wire).paced(&Frame::from("198.51.100.7"), 300.0, seconds(9.0))
        });
        flood(&host, &Frame { hop_limit: 250, ..Frame::udp(scattered(0)) }, 30_000.0, 3.0);
    });
    let attack = attacks(&host)[0].to_string();
    assert!(attack.contains("TTL 250") && !attack.contains("198.51.100.7"), "{attack}");
}

#[test]
fn the_command_against_reflected_dns_spares_this_hosts_lookups() {
    let host = Host::running(&one_rule("total.rate = '2000/s'"));
    learn_normal_traffic(&host);
    let answer = Frame { source_port: 53, ..Frame::udp(scattered(0)) };
    Sender::new(&host.wire).stream(&answer, 30_000.0, seconds(3.0), |bytes, n| {
        bytes[36..38].copy_from_slice(&fastrand::u16(1024..).to_be_bytes());
        forge(bytes, scattered(n));
    });
    let words: Vec<String> = serde_json::from_value(attacks(&host)[0]["command"].clone()).unwrap();
    host.cli(&words.join(" "));

    let own = host.wire.host.enter(|| UdpSocket::bind("0.0.0.0:40000").unwrap());
    own.send_to(b"?", "192.0.2.2:53").unwrap();
    let from = |source| Frame { source_port: 53, ..Frame::from(source).to_port(40_000) };
    assert_eq!(
        ["192.0.2.2", "198.51.100.7"].map(|source| host.fate(&from(source))),
        ["pass within_limit", "drop rule"]
    );
}

#[test]
fn an_attack_keeps_its_length_when_the_wall_clock_jumps() {
    let mut host = Host::default();
    host.fake_wall_clock();
    host.configure(&one_rule("per-source.rate = '0/s'"));
    host.start("");
    Sender::new(&host.wire).during(&Frame::from("198.51.100.7"), || {
        wait_until("it has begun", || host.log().contains("attack began"));
        host.files.write("offset", "+2h");
        thread::sleep(seconds(2.0));
    });
    wait_until("it has ended", || host.log().contains("attack ended"));
    let attack: Attack = serde_json::from_value(attacks(&host)[0].clone()).unwrap();
    let length = attack.ended.unwrap().since(attack.began);
    assert!((2..60).contains(&length.as_secs()), "{length:?}");
    assert_has(&host.log(), &format!("seconds={} ", length.as_secs()));
}

#[test]
fn a_rule_against_an_attack_keeps_it_one_report_whose_timeline_shows_the_effect() {
    let host = Host::running(&one_rule("total.rate = '2000/s'\nshed = 'any'"));
    learn_normal_traffic(&host);
    let sender = Sender::new(&host.wire);
    let clients = || {
        let (sender, mut random) = (&sender, fastrand::Rng::new());
        move || {
            let regular = crowd::regular_packet(&mut random);
            let stranger = Frame { source: scattered(random.u64(..)), ..regular.clone() };
            [regular, stranger].iter().for_each(|frame| sender.repeat(frame, 1));
        }
    };
    let answer = Frame { source_port: 53, ..Frame::udp(scattered(0)) }.with_len(900);
    repeat_during(200.0, clients, || {
        during_spoofed_flood(&host.wire, &[answer.bytes()], 30_000.0, || {
            thread::sleep(seconds(4.0));
            let words: Vec<String> =
                serde_json::from_value(attacks(&host)[0]["command"].clone()).unwrap();
            host.cli(&words.join(" "));
            thread::sleep(seconds(5.0));
        });
    });
    let [attack] = &attacks(&host)[..] else { panic!("{}", host.cli("attack list")) };
    let attack: Attack = serde_json::from_value(attack.clone()).unwrap();
    let shown = host.cli("attack show 1");
    println!("{shown}");
    assert_eq!(
        Vec::from_iter(attack.timeline.measures.iter().map(|it| &it.text)),
        ["rule all drops what is over its total budget", "rule attack-1 drops it"]
    );
    assert_near(attack.dropped, host.packets(&["\"drop\""]) as f64, 0.15);
    let stretches = &attack.timeline.stretches;
    let [before, after] = [2, stretches.len() - 2].map(|at| stretches[at]);
    assert!(
        before.newcomers.share().unwrap() < 0.4 && after.newcomers.share().unwrap() > 0.95,
        "{shown}"
    );
    assert!([before, after].iter().all(|it| it.known_clients.share().unwrap() > 0.8), "{shown}");
    assert_has(&shown, "NEWCOMERS SERVED");
}

mod slow {
    use super::*;

    #[test]
    fn a_download_is_no_attack_whether_it_passes_or_not() {
        let limited = one_rule("per-source.rate = '2000/s'");
        for (config, protocol) in [(one_rule("established.rate = '1M/s'"), ""), (limited, "--udp")]
        {
            let host = Host::running(&config);
            learn_normal_traffic(&host);
            let near = if protocol.is_empty() { container(&host) } else { host.wire.host.clone() };
            transfer(&host, &near, &format!("--reverse --time 3 --bitrate 300M {protocol}"));
            assert!(host.packets(&[]) > 50_000);
            assert_eq!(attacks(&host), [] as [Value; 0]);
        }
    }
}
