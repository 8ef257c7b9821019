use limiter_tests::{
    assert_has, assert_near,
    daemon::{Host, Output},
    frame::{Frame, scattered},
    kernel::one_rule,
    net::Process,
    seconds,
    traffic::{Receiver, Sender},
    wait_until,
};
use serde_json::{Value, json};
use std::{
    process::{Command, Stdio},
    thread,
};

fn top_during(host: &Host, source: impl Fn(u64) -> std::net::IpAddr + Send) -> Value {
    let sender = Sender::new(&host.wire);
    thread::scope(|scope| {
        scope.spawn(move || sender.spoof(0, 100_000.0, seconds(3.0), source));
        thread::sleep(seconds(2.5));
        host.json("top --once")
    })
}

#[test]
fn an_attack_is_two_lines_in_the_log() {
    let host = Host::running(&one_rule("per-source.rate = '10/h'"));
    let before = host.log().lines().count();
    assert_eq!(top_during(&host, |_| [198, 51, 100, 7].into())["no_dominant_source"], false);
    wait_until("it has ended", || host.log().contains("attack ended"));
    let log = host.log();
    let [began, ended] = log.lines().skip(before).collect::<Vec<_>>()[..] else { panic!("{log}") };
    assert_has(began, "attack began rule=\"all\" per_second=");
    assert_has(began, "top_sources=\"198.51.100.7/32\"");
    assert_has(ended, &format!(" dropped={} ", host.packets(&["per_source"])));
}

#[track_caller]
fn assert_retry_after_is_right(budget: &str) {
    let host = Host::running(&one_rule(budget));
    let (sender, receiver, frame) =
        (Sender::new(&host.wire), Receiver::new(&host.wire), Frame::from("198.51.100.7"));
    let mut wait = 0.0;
    // A window may be about to end.
    wait_until("the wait is long enough to halve", || {
        sender.repeat(&frame, 20);
        receiver.take(0);
        wait =
            host.json("inspect 198.51.100.7")["rules"][0]["retry_after_seconds"].as_f64().unwrap();
        wait > 0.6
    });
    for mark in [1, 2] {
        thread::sleep(seconds(wait / 2.0));
        sender.repeat(&frame.clone().marked(mark), 1);
    }
    assert_eq!([receiver.take(1), receiver.take(2)], [0, 1], "{budget}");
}

#[test]
fn waiting_as_long_as_inspect_says_is_enough_and_half_of_it_is_not() {
    for budget in [
        "per-source.rate = '3/3s'",
        "per-source = { rate = '99/s', bandwidth = '1kbit/s' }\ntotal.rate = '4/4s'",
    ] {
        assert_retry_after_is_right(budget);
    }
    for algorithm in ["leaky-bucket", "fixed-window", "sliding-window", "sliding-log"] {
        assert_retry_after_is_right(&format!(
            "per-source = {{ rate = '2/2s', algorithm = '{algorithm}' }}"
        ));
    }
}

#[test]
fn inspect_names_what_applies_and_spends_nothing() {
    let mut host = Host::default();
    host.files.write("list", "198.51.100.0/25");
    host.configure(&format!(
        "[[feed]]\nname = 'nat'\npath = 'list'\n[[tier]]\nname = 'carrier'\nnetworks = '@nat'\nmultiplier = 2\n{}",
        one_rule("per-source.rate = '5/h'\nper-subnet.rate = '100/h'")
    ));
    host.start("");
    let (sender, frame) = (Sender::new(&host.wire), Frame::from("198.51.100.7"));
    sender.repeat(&frame, 4);
    for _ in 0..3 {
        let it = host.json("inspect 198.51.100.7");
        assert_eq!(
            [&it["list"], &it["tier"], &it["feeds"][0]["feed"], &it["known"]],
            [&json!(null), &json!("carrier"), &json!("nat"), &json!(false)]
        );
        assert_eq!(
            [&it["rules"][0]["tokens"], &it["rules"][0]["subnet"]["tokens"]]
                .map(|tokens| tokens.as_f64().unwrap() as u64),
            [6, 96]
        );
    }
    assert!(!host.api("GET /v1/inspect/198.51.100.7", "").1.contains("retry-after"));
    sender.repeat(&frame, 26);
    assert_has(&host.api("GET /v1/inspect/198.51.100.7", "").1, "retry-after: 3");
    host.cli("deny add 198.51.0.0/16 --note abuse");
    let text = host.cli("inspect 198.51.100.7");
    for part in [
        "deny 198.51.0.0/16 from command: abuse",
        "about 20 to udp/5300",
        "because it was over the per-source budget of rule all",
        "never",
    ] {
        assert_has(&text, part);
    }
}

#[test]
fn tshark_and_tcpdump_read_what_capture_writes() {
    let host = Host::running(&one_rule("per-source.rate = '0/s'"));
    let sender = Sender::new(&host.wire);
    sender.during(&Frame::from("198.51.100.7"), || {
        // A few packets a second beside the flood: only a filter before the sampling finds them.
        let mut capture = Process(
            host.command("capture --write rare.pcapng --count 3 --source 2001:db8::/32")
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        wait_until("three are captured", || {
            sender.repeat(&Frame::from("2001:db8::5").with_len(1000), 1);
            thread::sleep(seconds(0.2));
            capture.0.try_wait().unwrap().is_some()
        });
        let mut capture = Process(
            host.command("capture --write - --count 5").stdout(Stdio::piped()).spawn().unwrap(),
        );
        let printed = Output::of(
            Command::new("tcpdump").args(["-nr", "-"]).stdin(capture.0.stdout.take().unwrap()),
        );
        assert_eq!(
            printed.stdout.matches("198.51.100.7.40000 > 192.0.2.1.5300").count(),
            5,
            "{printed:?}"
        );
    });
    let fields = host.wire.host.run(&format!(
        "tshark -nr {} -T fields -e ipv6.src -e frame.len -e frame.comment",
        host.files.path("rare.pcapng").display()
    ));
    assert_eq!(
        fields,
        "2001:db8::5\t1000\trule=all reason=per_source verdict=drop interface=wan\n".repeat(3)
    );
    assert_eq!(host.json("simulate rare.pcapng --config limiter.toml")["dropped"], 3);
}

mod timed {
    use super::*;

    #[test]
    fn ten_heavy_sources_stand_out_of_a_spoofed_flood() {
        let host = Host::running(&one_rule("per-source.rate = '10/s'\ntotal.rate = '2000/s'"));
        // Each sends 2% of the flood.
        let top = top_during(&host, |n| {
            if n % 5 == 0 { [198, 51, 100, (n / 5 % 10) as u8].into() } else { scattered(n) }
        });
        for talker in &top["sources"].as_array().unwrap()[..10] {
            assert!(
                talker["source"].as_str().unwrap().starts_with("198.51.100.")
                    && talker["rule"] == "all",
                "{top}"
            );
            assert_near(talker["dropped_per_second"].as_f64().unwrap() as u64, 1990.0, 0.2);
        }
        assert_eq!(
            (&top["subnets"][0]["source"], &top["no_dominant_source"]),
            (&json!("198.51.100.0/24"), &json!(true))
        );
        assert_has(&host.cli("top --once"), "No dominant source");
    }
}
