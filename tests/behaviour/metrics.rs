use limiter_tests::{
    daemon::{Host, Output},
    frame::{Frame, scattered},
    kernel::one_rule,
    prometheus::Prometheus,
    seconds,
    traffic::{Sender, on_two_cpus},
    wait_until,
};
use std::{fs::File, process::Command};

#[test]
fn prometheus_scrapes_counters_that_equal_the_frames_sent() {
    let host = Host::running(&format!(
        "deny = ['203.0.113.0/24']\n{}",
        one_rule("per-source.rate = '100/d'")
    ));
    let (prometheus, sender) = (Prometheus::start(&host, &[]), Sender::new(&host.wire));
    on_two_cpus(|_| {
        sender.repeat(&Frame::from("198.51.100.7"), 100_000);
        sender.repeat(&Frame::from("203.0.113.5").with_len(1000), 500);
    });
    wait_until("all are scraped", || prometheus.query("sum(limiter_packets_total)") == [201_000.0]);
    for (query, expected) in [
        (
            "limiter_packets_total{interface='wan',rule='all',verdict='pass',reason='within_limit'}",
            100.0,
        ),
        ("limiter_packets_total{rule='all',verdict='drop',reason='per_source'}", 199_900.0),
        ("limiter_bytes_total{rule='',verdict='drop',reason='denylist'}", 1e6),
        ("sum(limiter_bytes_total{rule='all'})", 200_000.0 * 64.0),
        ("limiter_xdp_mode{mode='native'}", 1.0),
    ] {
        assert_eq!(prometheus.query(query), [expected], "{query}");
    }
}

#[test]
fn promtool_finds_nothing_wrong() {
    let host = Host::running("");
    let scrape = File::open(host.files.write("scrape", host.metrics())).unwrap();
    let output = Output::of(Command::new("promtool").args(["check", "metrics"]).stdin(scrape));
    assert_eq!((output.code, output.stdout + &output.stderr), (Some(0), String::new()));
}

#[test]
fn a_crowded_table_shows_in_the_metrics_and_the_programs_own_log() {
    let host =
        Host::running(&format!("max-sources = 100\n{}", one_rule("per-source.rate = '1/min'")));
    let sent = Sender::new(&host.wire).spoof(0, 10_000.0, seconds(0.3), scattered);
    wait_until("aya-log reaches the log", || host.log().contains("the bucket table is crowded"));
    assert_eq!(host.metric("limiter_buckets", &[]), 200);
    assert_eq!(host.metric("limiter_bucket_evictions_total", &[]), sent - 200);
    assert_eq!(host.packets(&["pass"]), sent);
}
