use limiter_tests::{
    daemon::{Host, Output},
    frame::Frame,
    kernel::one_rule,
    prometheus::Prometheus,
    source,
    traffic::Sender,
    wait_until,
};
use serde_json::Value;
use std::{fs, process::Command};

#[test]
fn promtool_sees_each_alert_fire_and_stay_silent() {
    let output = Output::of(Command::new("promtool").args([
        "test",
        "rules",
        &source("packaging/alerts.test.yml"),
    ]));
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    let [rules, tests, runbook] =
        ["packaging/alerts.yml", "packaging/alerts.test.yml", "docs/alerts.md"]
            .map(|path| fs::read_to_string(source(path)).unwrap());
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert_eq!(tests.matches(&format!("alertname: {name}")).count(), 2, "{name}");
        assert!(runbook.contains(&format!("## {name}\n")), "{name}");
    }
}

#[test]
fn the_first_flood_fires_the_spike_alert_and_the_dashboard_has_data() {
    let mut host = Host::default();
    host.files.write("list", "203.0.113.0/24");
    host.configure(&format!(
        "[[feed]]\nname = 'bad'\naction = 'deny'\npath = 'list'\n{}",
        one_rule("per-source.rate = '100/s'")
    ));
    host.start("");
    let prometheus = Prometheus::start(&host, &[&source("packaging/alerts.yml")]);
    wait_until("there are rates", || {
        !prometheus.query("rate(limiter_packets_total[1m])").is_empty()
    });
    assert_eq!(prometheus.query("ALERTS"), [0.0; 0]);
    Sender::new(&host.wire).during(&Frame::from("198.51.100.7"), || {
        wait_until("the alert fires", || {
            prometheus.query("ALERTS{alertname='LimiterDropSpike',alertstate='firing',rule='all'}")
                == [1.0]
        });
    });

    let dashboard: Value =
        serde_json::from_str(&fs::read_to_string(source("packaging/dashboard.json")).unwrap())
            .unwrap();
    let targets: Vec<_> = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .collect();
    assert!(targets.len() >= 10);
    for target in targets {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m");
        assert!(!prometheus.query(&query).is_empty(), "{query}");
    }
}
