//! Rules that are added by command.

use crate::lockout::over_ssh;
use limiter_tests::{
    assert_has,
    daemon::{Host, Output},
    frame::{Frame, PORT, SYN, scattered},
    kernel::one_rule,
    seconds,
    traffic::{Receiver, Sender},
    wait_until,
};
use nix::sys::signal::Signal;
use std::net::TcpListener;

#[test]
fn an_added_rule_comes_first_is_stored_and_can_be_removed() {
    let mut host = Host::running(&one_rule(""));
    let query =
        Frame { payload: b"\xff\xff\xff\xffTSource".to_vec(), ..Frame::from("198.51.100.7") };
    host.cli("rule add slow --protocol udp --ports 5300,27015-27030 --rate 1/h");
    host.cli("rule add query --protocol udp --payload 0:ffffffff54 --action drop");
    host.cli("rule add odd --protocol tcp --tcp-flags syn,!ack --tcp-window 0 --action drop");
    host.stop(Signal::SIGTERM);
    host.start("");
    host.cli("reload");
    let syn = query.clone().tcp(SYN);
    let plain = Frame::from("198.51.100.7");
    assert_eq!(
        [&query, &plain, &plain, &Frame { window: 0, ..syn.clone() }, &syn].map(|it| host.fate(it)),
        ["drop rule", "pass within_limit", "drop per_source", "drop rule", "pass within_limit"]
    );
    assert_has(&host.cli("rule list"), "udp payload 0:ffffffff54");
    host.cli("rule remove query");
    assert_eq!(host.fate(&query), "drop per_source");
    for (words, cause) in [
        ("remove query", "no added rule"),
        ("remove all", "comes from the configuration"),
        ("add all --rate 5/s", "already has a rule"),
        ("add x --protocol icmp --ports 1", "has no ports"),
        ("add x --from @nowhere --action drop", "no feed named"),
    ] {
        host.attempt(&format!("rule {words}")).assert_failed(1, cause);
    }
}

#[test]
fn a_timed_rule_lapses_while_the_daemon_is_down() {
    let mut host = Host::running(&one_rule(""));
    let sender = Sender::new(&host.wire);
    let receiver = Receiver::new(&host.wire);
    host.cli("rule add pause --ttl 64 --protocol udp --action drop --for 2s");
    host.stop(Signal::SIGKILL);
    for (mark, passed) in [(1, 0), (2, 1)] {
        sender.repeat(&Frame::from("198.51.100.7").marked(mark), 1);
        std::thread::sleep(seconds(2.0));
        assert_eq!(receiver.take(mark), passed);
    }
    host.start("");
    wait_until("it is tidied away", || !host.cli("status").contains("pause"));
}

#[test]
fn a_rule_that_would_cut_the_operator_off_needs_force() {
    let host = Host::running("");
    let add = |flags: &str| {
        let mut command = host.command(&format!("rule add cut --action drop --for 1h {flags}"));
        Output::of(command.env("SSH_CONNECTION", "198.51.100.7 50000 192.0.2.1 22"))
    };
    for flags in
        ["--ports 22", "--ttl 100-128", "--length 60", "--tcp-flags syn", "--tcp-window 65535"]
    {
        add(flags).assert_failed(1, "cuts off 198.51.100.7, your SSH address");
    }
    add("--length 1400-1500").assert_failed(1, "your SSH address");
    over_ssh(&host, "rule add cut --ports 22 --rate 6/min").assert_failed(1, "your SSH address");
    assert!(!host.cli("rule list").contains("cut"));
    for flags in ["--ports 22 --rate 10/s", "--protocol tcp-syn --ports 22 --rate 6/min"] {
        assert_eq!(over_ssh(&host, &format!("rule add cut {flags}")).code, Some(0), "{flags}");
    }
    for flags in
        ["--ttl 200-255", "--tcp-window 0", "--protocol udp --length 60", "--ports 22 --force"]
    {
        assert_eq!(add(flags).code, Some(0), "{flags}");
    }
}

#[test]
fn a_feed_that_leaves_the_file_stays_for_the_added_rule_that_names_it() {
    let mut host = Host::default();
    host.files.write("list", "198.51.100.7");
    host.configure("[[feed]]\nname = 'bad'\npath = 'list'");
    host.start("");
    host.cli("rule add listed --from @bad --action drop");
    host.configure("");
    assert_has(&host.attempt("reload").stderr, "stays for the added rule `listed`");
    assert_eq!(host.fate_of("198.51.100.7"), "drop rule");
    host.cli("rule add discard --ports 9 --action drop");
    host.stop(Signal::SIGTERM);
    host.files.write("list", "198.51.100.8");
    host.start("");
    assert_eq!(host.fate_of("198.51.100.8"), "drop rule");
    host.cli("rule remove listed");
    assert_eq!(host.json("feed list")["feeds"], serde_json::json!([]));
}

#[test]
fn an_added_rule_only_takes_away_unless_it_stands_instead() {
    let host = Host::running(&one_rule("total = { rate = '1/h', burst = 10 }"));
    let sender = Sender::new(&host.wire);
    let mut sent = 0;
    // Strangers may use five tokens of the burst.
    for (flags, fates) in [
        ("--action drop --mode observe", [0, 5, 15]),
        ("--rate 1000/s", [0, 0, 20]),
        ("--total 1000/s", [0, 0, 20]),
        ("--mode observe", [0, 0, 20]),
        ("--rate 8/h --instead", [8, 0, 12]),
        ("--action drop --mode observe --instead", [0, 20, 0]),
        ("", [20, 0, 0]),
    ] {
        host.cli(&format!("rule add trial --protocol udp {flags}"));
        let counts =
            || ["\"pass\"", "would_drop", "\"drop\""].map(|verdict| host.packets(&[verdict]));
        let before = counts();
        sent += 20;
        sender.repeat(&Frame::udp(scattered(sent)), 20);
        wait_until("each is counted once", || host.packets(&[]) == sent);
        let after = counts();
        assert_eq!([0, 1, 2].map(|n| after[n] - before[n]), fates, "{flags}");
    }
}

#[test]
fn a_packet_meets_every_added_rule_and_what_lies_behind_them_still_counts_and_answers() {
    let host = Host::running(&one_rule(
        "total.rate = '0/s'\nprotocol = 'tcp-syn'\nchallenge = 'tcp-reset'",
    ));
    let _listener = host.wire.host.enter(|| TcpListener::bind(("0.0.0.0", PORT)).unwrap());
    host.cli("rule add last --protocol udp --rate 2/h");
    for number in 0..62 {
        host.cli(&format!("rule add roomy-{number} --total 1000/s"));
    }
    assert_has(&host.cli("rule list"), "then the next rule");
    let udp = Frame::from("198.51.100.7");
    assert_eq!(
        [(); 3].map(|()| host.fate(&udp)),
        ["pass within_limit", "pass within_limit", "drop per_source"]
    );
    assert_eq!([host.packets(&["roomy-61"]), host.packets(&["\"last\""])], [2, 1]);
    assert_eq!(host.fate(&udp.tcp(SYN)), "drop total");
    assert_eq!(host.metric("limiter_challenges_total", &["sent"]), 1);
}

#[test]
fn a_first_rule_takes_the_built_in_ones_away_with_a_word_unless_the_file_keeps_them() {
    const GAME: &str = "[[rule]]\nname = 'game'\nprotocol = 'udp'\nports = [27015]\n";
    let host = Host::running("");
    for (key, is_told, fate) in [
        ("", true, "pass no_rule"),
        ("builtin = true\n", false, "pass within_limit"),
        ("builtin = false\n", false, "pass no_rule"),
    ] {
        host.configure(&format!("{key}{GAME}"));
        for words in ["check limiter.toml", "reload"] {
            let said = host.attempt(words);
            let is_said = (said.stdout + &said.stderr).contains("builtin = true");
            assert_eq!((said.code, is_said), (Some(0), is_told), "{key}{words}");
        }
        assert_eq!(host.fate_of("198.51.100.7"), fate, "{key}");
    }
    host.configure("builtin = true\n[[rule]]\nname = 'udp'\n");
    host.attempt("reload").assert_failed(1, "a built-in rule is already named `udp`");
}
