//! `cargo xtask soak`: 200 kills, then ten minutes of flood, scrapes and changes.

use limiter_tests::{
    chaos, daemon::Host, frame::scattered, prometheus::Prometheus, seconds, traffic::Sender,
};
use std::{fs, thread};

const MINUTES: u64 = 10;

fn main() {
    println!(
        "200 kills under flood lost none of {} acknowledged changes",
        chaos::kill_repeatedly(200, fastrand::u64(..))
    );

    let mut host = Host::default();
    host.files.write("list", "203.0.113.1");
    host.configure(
        "[[feed]]\nname = 'bad'\naction = 'deny'\npath = 'list'\n[[rule]]\nname = 'all'\nper-source.rate = '10/s'\n\
         total.rate = '5k/s'\nban = { drops = 100, within = '5s', for = '5s' }",
    );
    host.start("");
    let prometheus =
        Prometheus::with_settings(&host, &[&limiter_tests::source("packaging/alerts.yml")], "");
    let sender = Sender::new(&host.wire);
    // One packet in ten is from a heavy source, which changes every few seconds.
    let source = |n: u64| scattered(if n.is_multiple_of(10) { n / 500_000 } else { n });
    let mut readings = Vec::new();
    println!("| Minute | MiB beyond the maps | Descriptors |\n|---|---|---|");
    for minute in 1..=MINUTES {
        thread::scope(|scope| {
            let flood = scope.spawn(|| sender.spoof(0, 100_000.0, seconds(60.0), source));
            for round in (0_u64..).take_while(|_| !flood.is_finished()) {
                host.files.write(
                    "list",
                    (0..2000)
                        .map(|n| format!("{}\n", scattered(round * 2000 + n)))
                        .collect::<String>(),
                );
                let changes = [
                    &format!("deny add 198.51.100.{} --for 3s", round as u8),
                    "limit set all --rate 20/s --for 1s",
                    "reload",
                ];
                changes
                    .into_iter()
                    .chain(["top --once", "inspect 198.51.100.7", "status"])
                    .for_each(|words| _ = host.cli(words));
                host.metrics();
                thread::sleep(seconds(0.5));
            }
        });
        readings.push((
            host.own_memory(),
            fs::read_dir(format!("/proc/{}/fd", host.pid())).unwrap().count(),
        ));
        readings.last().inspect(|(memory, descriptors)| {
            println!("| {minute} | {memory:.1} | {descriptors} |")
        });
    }
    for alert in ["LimiterDropSpike", "LimiterTotalSpent"] {
        let firing =
            format!("count_over_time(ALERTS{{alertname='{alert}',alertstate='firing'}}[1h])");
        let minutes = prometheus.query(&firing);
        assert!(!minutes.is_empty(), "{alert} never fired");
        println!("With Prometheus's default settings, {alert} fired for {} minutes", minutes[0]);
    }
    let (early, late) = (readings[2], readings[readings.len() - 1]);
    assert!(late.0 <= early.0 * 1.1 && late.1 <= early.1 + 2, "the daemon grows");
}
