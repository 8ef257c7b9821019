//! Floods are known by their shape: shed first, reported, and blocked by one command.

use fastrand::Rng;
use limiter_tests::{
    assert_has,
    container::with_caps,
    crowd::{self, Flood, REGULARS, Trial, client_packet, send_normal_traffic},
    daemon::Host,
    frame::scattered,
    kernel::{MILLISECOND, one_rule},
    pcap, seconds, source,
    traffic::Sender,
    wait_until,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::{fs, thread};

pub const RULE: &str = "per-source.rate = '100/s'\ntotal.rate = '1000/s'";

pub fn trial(floods: &[Flood], each: f64) -> Trial<'_> {
    Trial { floods, each, flood_rate: 30_000.0, newcomer_rate: 200.0, regular_rate: 200.0 }
}

fn latest_attack(host: &Host) -> Value {
    host.json("attack list")["attacks"][0].clone()
}

/// The share of `frames` that rules with `action = "drop"` refuse.
fn blocked(host: &Host, mut frames: impl FnMut() -> Vec<u8>) -> f64 {
    let before = [host.packets(&[]), host.packets(&["reason=\"rule\""])];
    let sender = Sender::new(&host.wire);
    (0..3000).for_each(|_| sender.send(&frames()));
    wait_until("all are counted", || host.packets(&[]) == before[0] + 3000);
    (host.packets(&["reason=\"rule\""]) - before[1]) as f64 / 3000.0
}

#[test]
fn newcomers_pass_a_flood_that_changes_and_each_form_gets_its_signature() {
    let host = Host::running(&one_rule(RULE));
    let receiver = crowd::receiver(&host.wire);
    send_normal_traffic(&host.wire);
    let (served, attacks) = thread::scope(|scope| {
        let trial = scope.spawn(|| trial(&Flood::IMPERFECT, 5.0).run(&host.wire, &receiver));
        wait_until("it has begun", || !latest_attack(&host).is_null());
        let attacks = [2.5, 5.0, 5.0, 5.0].map(|pause| {
            thread::sleep(seconds(pause));
            latest_attack(&host)
        });
        (trial.join().unwrap(), attacks)
    });
    println!("newcomers: {served}");
    assert!(served >= 0.95, "{served}");
    let signatures =
        ["from port 40000, length 50, TTL 64", "nothing else", "from port 53", "payload"];
    for ((flood, attack), signature) in Flood::IMPERFECT.into_iter().zip(attacks).zip(signatures) {
        assert_has(attack["signature"].as_str().unwrap(), signature);
        assert_eq!([&attack["ended"], &attack["spoofed"]], [&json!(null), &json!(true)]);
        assert_eq!(attack["targets"][0]["ports"], json!([5300]));
        assert_eq!(attack["command"].is_null(), flood == Flood::Random, "{attack}");
        let Some(words) = attack["command"].as_array() else { continue };
        host.cli(&words.iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" "));
        let random = &mut Rng::with_seed(9);
        let normal = blocked(&host, || crowd::regular_packet(random).bytes());
        assert!(blocked(&host, flood.frames()) >= 0.95 && normal <= 0.01, "{attack}");
    }
}

#[test]
fn normal_traffic_and_reports_outlast_a_restart_and_shedding_lapses_without_the_daemon() {
    let mut host = Host::running(&one_rule(RULE));
    let receiver = crowd::receiver(&host.wire);
    send_normal_traffic(&host.wire);
    let served = |host: &Host, each| trial(&[Flood::CopyOfOne], each).run(&host.wire, &receiver);
    assert!(served(&host, 4.0) >= 0.95);
    host.stop(Signal::SIGTERM);
    host.start("");
    let attack = latest_attack(&host);
    assert!(
        attack["ended"].is_string() && attack["peak_bits_per_second"].as_f64() > Some(1e7),
        "{attack}"
    );
    assert_has(
        &host.cli("attack show 1 --write sample"),
        "limiter rule add attack-1 --protocol udp",
    );
    let sample =
        host.wire.host.run(&format!("tcpdump -nr {}", host.files.path("sample").display()));
    assert!(sample.matches("192.0.2.1.5300").count() >= 50, "{sample}");
    assert!(served(&host, 4.0) >= 0.95);
    let resumed = latest_attack(&host);
    assert!(
        resumed["id"] == 1 && resumed["dropped"].as_u64() > attack["dropped"].as_u64(),
        "{resumed}"
    );
    host.stop(Signal::SIGKILL);
    thread::sleep(seconds(1.5));
    assert!(served(&host, 4.0) < 0.5);
}

#[test]
fn a_jump_is_an_attack_even_if_nothing_is_dropped_and_is_not_learned() {
    let host = Host::running(&one_rule("per-source.rate = '100/s'"));
    send_normal_traffic(&host.wire);
    assert_eq!(host.metric("limiter_attack", &[]), 0);
    Sender::new(&host.wire).spoof(0, 20_000.0, seconds(5.0), scattered);
    assert_eq!([host.metric("limiter_attack", &["all"]), host.packets(&["\"drop\""])], [1, 0]);
    assert!(latest_attack(&host)["command"].is_array());
    assert_has(&host.cli("top --once"), "192.0.2.1 udp 5300");
    assert_has(&host.log(), "destination=\"192.0.2.1\" ports=\"5300\" reason=\"within_limit\"");
    wait_until("it has ended", || host.metric("limiter_attack", &[]) == 0);
    let suggested: toml::Table = with_caps(&host.cli("suggest")).parse().unwrap();
    assert_eq!(suggested["rule"][0]["name"].as_str(), Some("udp-5300"));
    let total = suggested["rule"][0]["total"]["rate"].as_str().unwrap();
    assert!(["2k/s", "2100/s", "2200/s"].contains(&total), "{suggested}");
}

#[test]
fn simulate_sheds_too_and_a_perfect_copy_costs_newcomers_nothing() {
    let host = Host::default();
    // `simulate` names only the heaviest sources, so the newcomers are 20 that send 150 packets each.
    let served = |flood: Flood, shed: &str| {
        host.configure(&one_rule(&format!("total.rate = '2000/s'\nshed = '{shed}'")));
        fastrand::seed(1);
        let mut forged = flood.frames();
        let random = &mut Rng::with_seed(4);
        let calm =
            (0..5000).map(|n| (2 * n * MILLISECOND, client_packet(n % REGULARS, random).bytes()));
        let mut packets: Vec<_> = calm.collect();
        let mut newcomers = Vec::new();
        for n in 0..300_000 {
            let time = 10_000 * MILLISECOND + n * MILLISECOND / 60;
            if n < 60_000 || random.u8(..80) != 0 {
                packets.push((time, forged()));
                continue;
            }
            let mut frame = client_packet(REGULARS + n, random);
            frame.source = client_packet(REGULARS + n % 20, random).source;
            newcomers.push(json!(format!("{}/32", frame.source)));
            packets.push((time, frame.bytes()));
        }
        host.files.write("capture", pcap::file(pcap::ETHERNET, 128, packets));
        let report = host.json("simulate capture --config limiter.toml");
        let sources = report["sources"].as_array().unwrap().iter();
        let listed = sources.filter(|source| newcomers.contains(&source["source"]));
        let dropped: f64 = listed.map(|source| source["dropped"].as_f64().unwrap()).sum();
        1.0 - dropped / newcomers.len() as f64
    };
    let by_chance = served(Flood::PerfectCopy, "any");
    assert!(by_chance < 0.05 && served(Flood::Reflection, "unusual") >= 0.95);
    let by_shape = served(Flood::PerfectCopy, "unusual");
    assert!(by_shape >= 0.8 * by_chance, "{by_shape} {by_chance}");
}

#[test]
fn stored_shapes_reports_and_rules_of_format_1_open_whole() {
    let mut host = Host::default();
    let state = host.files.path("state").display().to_string();
    host.wire.host.run(&format!("cp -R {} {state}", source("tests/stores/learned-1")));
    host.configure(&one_rule(RULE));
    host.start("");
    assert_has(&host.cli("attack show 1"), "from port 53");
    assert_has(&host.cli("rule list"), "udp source-ports 123 ttl 200-255 payload 0:1700");
    assert_has(&host.cli("suggest"), "udp-5300");
    let receiver = crowd::receiver(&host.wire);
    assert!(trial(&[Flood::Fixed], 3.0).run(&host.wire, &receiver) >= 0.95);
    host.stop(Signal::SIGTERM);
    for file in ["normal-traffic", "attacks/1"] {
        fs::write(format!("{state}/{file}"), "damaged").unwrap();
    }
    host.start("");
    assert_eq!(host.json("attack list")["attacks"].as_array().unwrap().len(), 1);
}
