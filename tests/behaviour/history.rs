//! "Was it us?", asked later: `inspect`, `history`, `trace` and `forget`.

use limiter_tests::{
    assert_has, daemon::Host, fleet::Fleet, frame::Frame, kernel::one_rule, net::Process, seconds,
    source, traffic::Sender, wait_until,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
    thread::sleep,
};

const FIVE_AN_HOUR: &str = "per-source.rate = '5/h'";

fn send(host: &Host, source: &str, count: u64) {
    Sender::new(&host.wire).repeat(&Frame::from(source), count);
}

fn answer(host: &Host, words: &str) -> String {
    host.cli(&format!("inspect {words}")).lines().next().unwrap().to_owned()
}

#[track_caller]
fn assert_answer(host: &Host, words: &str, start: &str, part: &str) {
    let answer = answer(host, words);
    assert!(answer.starts_with(start) && answer.contains(part), "{words}: {answer}");
}

#[test]
fn one_dropped_packet_is_told_with_its_cause_after_any_kind_of_restart() {
    let ntp = "[[rule]]\nname = 'ntp'\nprotocol = 'udp'\nports = [123]\naction = 'drop'\n";
    let mut host = Host::running(&format!("{ntp}{}", one_rule(FIVE_AN_HOUR)));
    host.cli("deny add 198.51.100.1");
    send(&host, "198.51.100.1", 1);
    host.cli("deny remove 198.51.100.1");
    Sender::new(&host.wire).repeat(&Frame::from("2001:db8::2").to_port(123), 1);
    send(&host, "198.51.100.3", 6);
    send(&host, "198.51.100.4", 5);
    sleep(seconds(1.5));
    for signal in [Signal::SIGUSR2, Signal::SIGKILL, Signal::SIGTERM] {
        host.stop(signal);
        host.start("");
        assert_answer(&host, "198.51.100.1", "Yes", "because it was on the denylist.");
        assert_answer(&host, "2001:db8::/64", "Yes", "udp/123");
        assert_answer(&host, "198.51.100.3", "Yes", "over the per-source budget of rule all");
        assert_answer(&host, "198.51.100.4", "No", "as far back as it can see");
    }
    host.attempt("inspect 198.51.100.0/24").assert_failed(1, "source");
}

#[test]
fn what_is_dropped_between_two_daemons_is_told_or_left_in_doubt() {
    let mut host = Host::running(&one_rule(FIVE_AN_HOUR));
    host.stop(Signal::SIGUSR2);
    send(&host, "198.51.100.1", 6);
    host.start("");
    wait_until("it is told", || answer(&host, "198.51.100.1").starts_with("Yes"));
    assert_answer(&host, "198.51.100.2", "No", "");

    host.stop(Signal::SIGUSR2);
    send(&host, "198.51.100.2", 6);
    host.configure(&format!("max-sources = 5000\n{}", one_rule(FIVE_AN_HOUR)));
    host.start("");
    assert_answer(&host, "198.51.100.2", "Maybe", "could not record");
}

#[test]
fn a_full_disk_and_a_damaged_file_cost_only_history() {
    let mut host = Host::default();
    host.use_small_disk();
    host.configure(&one_rule(FIVE_AN_HOUR));
    host.start("");
    host.fill_disk();
    send(&host, "198.51.100.1", 6);
    wait_until("it warns", || host.log().contains("the history is not being recorded"));
    assert!(!answer(&host, "198.51.100.1").starts_with("No"));
    assert_eq!(host.fate_of("198.51.100.1"), "drop per_source");
    host.stop(Signal::SIGUSR2);
    host.start("");
    assert!(!answer(&host, "198.51.100.1").starts_with("No"));
    host.free_disk();
    host.cli("deny add 198.51.100.2");
    send(&host, "198.51.100.2", 1);
    wait_until("it records again", || answer(&host, "198.51.100.2").starts_with("Yes"));

    host.stop(Signal::SIGUSR2);
    fs::write(host.files.path("state/history.db"), [b'x'; 5000]).unwrap();
    host.start("");
    assert_answer(&host, "198.51.100.3", "No", "as far back as it can see");
    assert_eq!(host.fate_of("198.51.100.2"), "drop denylist");
}

fn sum(history: &Value, field: &str) -> u64 {
    history["minutes"].as_array().unwrap().iter().map(|it| it[field].as_u64().unwrap()).sum()
}

#[test]
fn history_has_every_packet_and_each_change_after_a_restart() {
    let mut host = Host::running(&one_rule(FIVE_AN_HOUR));
    send(&host, "198.51.100.1", 30);
    host.cli("deny add 198.51.100.2");
    send(&host, "198.51.100.2", 7);
    wait_until("they are counted", || sum(&host.json("history"), "dropped") == 32);
    host.stop(Signal::SIGTERM);
    host.start("");
    let (all, of_rule) = (host.json("history"), host.json("history --rule all --since 1h"));
    assert_eq!([sum(&all, "passed"), sum(&all, "dropped"), sum(&of_rule, "dropped")], [5, 32, 25]);
    let text = host.cli("history");
    assert_has(&text, "dropped: 32 packets");
    assert_has(&text, "198.51.100.2");
    host.attempt("history --rule none").assert_failed(1, "none");
}

#[test]
fn a_history_of_format_1_opens_whole() {
    let mut host = Host::default();
    host.fake_wall_clock();
    host.files.write("offset", "@2027-01-05 00:00:00");
    fs::create_dir(host.files.path("state")).unwrap();
    fs::copy(source("tests/stores/history-1.db"), host.files.path("state/history.db")).unwrap();
    host.configure("");
    host.start("");
    assert_answer(&host, "198.51.100.1", "Yes", "at 2027-01-04 14:22:18 UTC");
    assert_answer(&host, "203.0.113.77", "Maybe", "a flood on udp/5300");
    let history = host.json("history");
    assert!(sum(&history, "dropped") > 0 && history["marks"] != json!([]), "{history}");
}

#[test]
fn trace_shows_each_packet_of_one_source_beside_a_flood() {
    let host = Host::running(&one_rule(FIVE_AN_HOUR));
    let mut trace = Process(
        host.command("trace 198.51.100.1 --for 3s").stdout(Stdio::piped()).spawn().unwrap(),
    );
    let mut lines = BufReader::new(trace.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_has(&lines.next().unwrap(), "VERDICT");
    Sender::new(&host.wire).during(&Frame::from("198.51.100.2"), || {
        sleep(seconds(0.2));
        send(&host, "198.51.100.1", 8);
    });
    let words = |line: String| Vec::from_iter(line.split_whitespace().skip(1).take(5)).join(" ");
    let [pass, drop] = ["pass all within_limit", "drop all per_source"]
        .map(|it| format!("198.51.100.1 udp/5300 {it}"));
    assert_eq!(Vec::from_iter(lines.map(words)), [vec![pass; 5], vec![drop; 3]].concat());
}

#[test]
fn forget_leaves_no_client_in_the_state_folder_or_the_kernel() {
    let mut host = Host::running(&one_rule("per-source.rate = '100/s'"));
    Sender::new(&host.wire).paced(&Frame::from("198.51.100.7"), 3000.0, seconds(4.0));
    wait_until("it has ended", || host.log().contains("attack ended"));
    host.stop(Signal::SIGUSR2);
    host.start("");
    let before = host.json("inspect 198.51.100.7");
    assert!(before["known"] == true && before["dropped"] == "yes", "{before}");
    println!("{}", host.cli("forget"));
    for file in fs::read_dir(host.files.path("state")).unwrap().map(|it| it.unwrap().path()) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
        assert!(!text.contains("198.51.100.7"), "{file:?}");
    }
    for _ in 0..2 {
        let after = host.json("inspect 198.51.100.7");
        assert!(after["known"] == false && after["dropped"] == "no", "{after}");
        assert_eq!(host.json("attack list")["attacks"], json!([]));
        assert!(sum(&host.json("history"), "dropped") > 0);
        host.stop(Signal::SIGKILL);
        host.start("");
    }
}

#[test]
fn any_host_of_a_fleet_answers_for_all_and_one_that_is_silent_makes_it_maybe() {
    let mut fleet =
        Fleet::running(2, &one_rule(&format!("{FIVE_AN_HOUR}\nestablished.rate = '1M/s'")));
    fleet.wait_until_connected(1);
    wait_until("both are listed", || {
        fleet.hosts[0].json("inspect 198.51.100.1 --fleet")["hosts"][1].is_object()
    });
    send(&fleet.hosts[1], "198.51.100.1", 6);
    wait_until("it is recorded", || answer(&fleet.hosts[1], "198.51.100.1").starts_with("Yes"));
    assert_answer(&fleet.hosts[0], "198.51.100.1 --fleet", "Yes", "host1");
    assert_answer(&fleet.hosts[0], "198.51.100.2 --fleet", "No", "");
    fleet.hosts[1].stop(Signal::SIGKILL);
    assert_answer(&fleet.hosts[0], "198.51.100.2 --fleet", "Maybe", "host1");
}

mod slow {
    use super::*;
    use limiter_tests::week::{CUSTOMER, Week};

    #[test]
    fn forged_sources_neither_outgrow_the_history_nor_push_a_known_one_out() {
        let mut host = Host::default();
        let size = Week { rules: 7, dropped: 70, known: 1000 }.write(&host);
        assert!((30.0..50.0).contains(&size), "{size} MiB");
        host.configure("");
        host.start("");
        assert_answer(&host, CUSTOMER, "Yes", "rule-0");
        // Its drop has had to go, so nobody may be told that there was none.
        let forged = host.json(&format!("inspect {}", limiter_tests::frame::scattered(70 * 60)));
        let first = &host.json(&format!("inspect {CUSTOMER}"))["drops"][0]["last"];
        assert!(
            forged["drops"] == json!([]) && forged["since"].as_str() > first.as_str(),
            "{forged}"
        );
    }
}
