//! Regular clients stay served whatever came before the flood, over a veth.

use limiter_tests::{
    assert_has, assert_near,
    daemon::Host,
    frame::{Frame, forge, scattered},
    kernel::one_rule,
    seconds, source,
    traffic::{Sender, Siege},
};
use nix::sys::signal::Signal;
use std::{fs, thread};

const RULE: &str = "per-source.rate = '100/s'\ntotal.rate = '2000/s'";
pub const CLIENT: &str = "198.18.0.7";

#[track_caller]
pub fn assert_clients_withstand_a_flood(host: &Host) {
    let siege = Siege::flood(&host.wire, 60_000.0, seconds(3.0), |n| scattered(n + (1 << 22)));
    println!("clients kept {:.2}%", siege.client_share * 100.0);
    assert_near(siege.flood_sent, 180_000.0, 0.05);
    assert!(siege.client_share >= 0.99, "{}", siege.client_share);
}

fn known(host: &Host) -> u64 {
    host.metric("limiter_known_sources", &[])
}

pub fn with_known_clients(mut host: Host) -> Host {
    host.configure(&one_rule(RULE));
    host.start("");
    Siege::clients(&host.wire, seconds(4.0));
    assert_eq!(known(&host), 200);
    host
}

#[test]
fn clients_become_known_between_pulses() {
    let host = Host::running(&one_rule(RULE));
    let sender = Sender::new(&host.wire);
    thread::scope(|scope| {
        scope.spawn(|| {
            for pulse in 0..7 {
                sender.spoof(2, 60_000.0, seconds(0.04), |n| scattered(pulse * 10_000 + n));
                thread::sleep(seconds(1.4));
            }
        });
        thread::sleep(seconds(0.5));
        Siege::clients(&host.wire, seconds(9.0));
    });
    assert!(host.packets(&["\"total\""]) > 7 * 500);
    assert_eq!(known(&host), 200);
    assert_clients_withstand_a_flood(&host);
}

#[test]
fn clients_find_a_place_in_a_table_that_was_filled() {
    let roomy = "[[rule]]\nname = 'roomy'\nports = [1]\ntotal.rate = '100k/s'\n";
    let host = Host::running(&format!("max-sources = 8000\n{roomy}{}", one_rule(RULE)));
    let frame = Frame::udp(scattered(0)).to_port(1);
    Sender::new(&host.wire).stream(&frame, 1200.0, seconds(15.0), |bytes, n| {
        forge(bytes, scattered(n / 3600 * 1200 + n % 1200))
    });
    assert!(known(&host) > 3200, "{}", known(&host));
    assert!(host.metric("limiter_known_sources_added_total", &[]) > 4000);
    Siege::clients(&host.wire, seconds(7.0));
    assert_clients_withstand_a_flood(&host);
}

#[test]
fn clients_are_known_after_a_reboot_and_in_a_table_of_another_size() {
    let mut host = with_known_clients(Host::default());
    let inspection = host.json(&format!("inspect {CLIENT}"));
    assert_eq!(inspection["standing"], "regular");
    assert!((3.0..7.0).contains(&inspection["usual_packets_per_second"].as_f64().unwrap()));
    for (signal, sources) in [(Signal::SIGTERM, 1_000_000), (Signal::SIGKILL, 70_000)] {
        host.stop(signal);
        assert_eq!(host.files.pin_dir().exists(), signal == Signal::SIGKILL);
        host.configure(&format!("max-sources = {sources}\n{}", one_rule(RULE)));
        host.start("");
        assert_clients_withstand_a_flood(&host);
    }
}

#[test]
fn a_saved_copy_wins_over_earlier_maps_that_know_nobody() {
    let mut host = Host::running(&one_rule(RULE));
    host.stop(Signal::SIGKILL);
    fs::copy(source("tests/stores/known-sources-1"), host.files.path("state/known-sources"))
        .unwrap();
    host.configure(&format!("max-sources = 70_000\n{}", one_rule(RULE)));
    host.start("");
    assert_eq!(host.json(&format!("inspect {CLIENT}"))["known"], true);
}

#[test]
fn a_saved_copy_of_format_1_opens_and_a_damaged_one_costs_only_the_knowledge() {
    let mut host = Host::running(&one_rule(RULE));
    // It is dated in the year 2200, so that it never grows too old.
    let whole = fs::read(source("tests/stores/known-sources-1")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (copy, sources) in [(&whole[..], 200), (&flipped, 0), (&whole[..100], 0), (&[], 0)] {
        host.stop(Signal::SIGTERM);
        host.files.write("state/known-sources", copy);
        host.start("");
        assert_eq!(host.json(&format!("inspect {CLIENT}"))["known"], sources > 0);
        assert_near(known(&host), sources as f64, 0.02);
    }
    assert_has(&host.log(), "starting without known sources");
}
