//! What limiter reports is what happened.

use limiter_tests::{
    assert_has,
    daemon::Host,
    frame::Frame,
    kernel::{MILLISECOND, SECOND, one_rule},
    net::Process,
    pcap,
    traffic::Sender,
    wait_until,
};
use nix::sys::signal::Signal;
use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Stdio,
};

#[test]
fn each_of_600_parallel_changes_gets_its_reply() {
    let host = Host::running("");
    let request = |n: u32| {
        let body = format!(r#"{{"networks": ["198.18.{}.{}"]}}"#, n / 256, n % 256);
        let mut stream = UnixStream::connect(host.files.path("socket")).unwrap();
        let head = "POST /v1/lists/deny HTTP/1.0\r\ncontent-type: application/json";
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        stream
    };
    for mut stream in (0..600).map(request).collect::<Vec<_>>() {
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert_has(&reply, "200 OK");
    }
    assert_eq!(host.json("status")["lists"]["deny"], 600);
}

#[test]
fn commands_give_up_on_a_stopped_daemon_and_change_nothing_later() {
    let host = Host::running("");
    host.signal(Signal::SIGSTOP);
    let commands = ["status", "deny add 198.51.100.7"]
        .map(|words| Process(host.command(words).stderr(Stdio::null()).spawn().unwrap()));
    for mut command in commands {
        wait_until("it gives up", || command.0.try_wait().unwrap().is_some());
        assert_eq!(command.0.wait().unwrap().code(), Some(1));
    }
    host.signal(Signal::SIGCONT);
    host.cli("top --once");
    assert_eq!(host.fate_of("198.51.100.7"), "pass within_limit");
}

#[test]
fn the_later_expiry_stays_unless_it_is_replaced() {
    let host = Host::running("");
    host.files.write("list", "198.51.100.2\n198.51.100.9");
    for list in ["deny", "allow"] {
        let entries = || host.json(&format!("{list} list"))["entries"].as_array().unwrap().clone();
        let expiry = |entry: &str| {
            let found = entries().into_iter().find(|it| it["network"] == entry).unwrap();
            found["expires"].as_str().map(str::to_owned)
        };
        host.cli(&format!("{list} add 198.51.100.1 --for 2h --note first"));
        host.cli(&format!("{list} add 198.51.100.2"));
        for (words, entry) in
            [("add 198.51.100.1", "198.51.100.1/32"), ("import list", "198.51.100.2/32")]
        {
            let before = expiry(entry);
            assert_has(
                &host.cli(&format!("{list} {words} --for 1h")),
                &format!("stays for {entry}"),
            );
            assert_eq!(expiry(entry), before);
            assert_has(
                &host.cli(&format!("{list} list")),
                if before.is_some() { "first" } else { entry },
            );
            host.cli(&format!("{list} {words} --for 1h --replace"));
            let shortened = expiry(entry);
            assert!(shortened.is_some() && before.is_none_or(|it| shortened < Some(it)));
            host.cli(&format!("{list} {words} --for 3h"));
            assert!(expiry(entry) > shortened);
        }
        assert_eq!(host.json(&format!("{list} add 198.51.100.1 --for 1min"))["changed"], false);
    }
}

#[test]
fn a_reload_that_is_undone_loses_no_ban() {
    let banning =
        one_rule("per-source.rate = '0/s'\nban = { drops = 1, within = '1s', for = '1h' }");
    let mut host = Host::running(&banning);
    host.fate_of("198.51.100.7");
    for (tried, reboots) in
        [(one_rule(""), false), (format!("source-prefix.v4 = 24\n{banning}"), true)]
    {
        host.configure(&tried);
        host.cli("reload --revert-after 1s");
        assert_eq!(host.json("ban list")["entries"], serde_json::json!([]));
        if reboots {
            host.stop(Signal::SIGTERM);
            host.start("");
        }
        wait_until("it is undone", || host.json("status")["undone"] == true);
        assert_eq!(host.fate_of("198.51.100.7"), "drop banned");
    }
}

#[test]
fn no_output_shows_the_secrets_in_a_url() {
    let url = "http://SECRET:SECRET@127.0.0.1:1/list?key=SECRET#SECRET";
    let feed = |line: &str| {
        format!("[[feed]]\nname = 'bad'\naction = 'deny'\nprivate-url = true\n{line}\n")
    };
    let fleet = "[fleet]\nname = 'edge'\nurl = 'redis://:SECRET@127.0.0.1:1/?password=SECRET'\n";
    let host = Host::running(&(feed(&format!("url = '{url}'")) + fleet));
    let mut shown = String::new();
    let mut show = |words: &str| {
        shown += &format!("{:?}", [host.attempt(words), host.attempt(&format!("{words} --json"))])
    };
    ["feed refresh", "feed list", "config show", "status", "reload"]
        .into_iter()
        .for_each(&mut show);
    for misplaced in [
        feed(&format!("path = '{url}'")),
        feed(&format!("refresh = '{url}'")),
        format!("deny = ['{url}']"),
        format!("mode = '{url}'"),
    ] {
        host.configure(&(misplaced + "\n" + fleet));
        ["check limiter.toml", "reload", "status"].into_iter().for_each(&mut show);
    }
    shown += &(host.log() + &host.metrics());
    assert_has(&shown, "127.0.0.1:1/list");
    assert!(!shown.contains("SECRET"), "{shown}");
}

#[test]
fn an_attack_keeps_its_totals_when_its_rule_is_renamed() {
    let rule = one_rule("per-source.rate = '0/s'");
    let host = Host::running(&rule);
    let sender = Sender::new(&host.wire);
    sender.repeat(&Frame::from("198.51.100.7"), 3000);
    wait_until("it has begun", || host.log().contains("attack began"));
    sender.repeat(&Frame::from("198.51.100.7"), 500);
    wait_until("all are counted", || host.packets(&[]) == 3500);
    host.configure(&rule.replace("all", "renamed"));
    host.cli("reload");
    wait_until("it has ended", || host.log().contains("attack ended"));
    assert_has(&host.log(), " dropped=3500 ");
}

#[test]
fn simulate_goes_on_from_a_clock_that_steps_back() {
    let host = Host::default();
    host.configure(&one_rule("per-source.rate = '20/s'"));
    let times = [3600 * SECOND, 0]
        .into_iter()
        .flat_map(|start| (0..100).map(move |n| start + n * 100 * MILLISECOND));
    host.files.write(
        "capture",
        pcap::file(
            pcap::ETHERNET,
            128,
            times.map(|time| (time, Frame::from("198.51.100.7").bytes())),
        ),
    );
    let report = host.json("simulate capture --config limiter.toml");
    assert_eq!([&report["passed"], &report["dropped"]], [200, 0]);
    assert_has(&report["warnings"].to_string(), "steps back 1 time");
}

#[test]
fn status_and_doctor_say_what_the_filter_misses() {
    let mut host = Host::default();
    host.wire.host.ip("link add br0 up type bridge");
    host.start("-i br0");
    for shown in [host.cli("status"), host.cli("doctor -i br0 --pin-dir bpf/limiter")] {
        assert_has(&shown, "not those for its guests");
        assert_has(&shown, "tx-udp-segmentation off");
    }
}

#[test]
fn a_stored_override_that_beats_a_flag_is_named() {
    let mut host = Host::default();
    host.start("--rate 5/s");
    host.cli("mode enforce");
    host.cli("limit set default --rate 0/s");
    host.stop(Signal::SIGTERM);
    host.start("--rate 5/s --observe");
    assert_eq!(host.fate_of("198.51.100.7"), "drop per_source");
    for shown in [host.log(), host.cli("status")] {
        assert_has(&shown, "despite --observe");
        assert_has(&shown, "on top of --rate");
    }
}
