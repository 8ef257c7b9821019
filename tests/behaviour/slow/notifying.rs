//! Hooks hear of each event once, and nothing waits for them.

use limiter_tests::{
    assert_has,
    daemon::Host,
    frame::{Frame, scattered},
    hook::Hook,
    kernel::one_rule,
    net::Process,
    seconds,
    traffic::Sender,
    visitors::during_spoofed_flood,
    wait_until,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::{
    fs::{self, Permissions},
    io::{self, BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    thread::sleep,
    time::Instant,
};

const TOTAL: &str = "total.rate = '1000/s'";

fn events(bodies: &[Value]) -> Vec<&str> {
    bodies.iter().map(|body| body["event"].as_str().unwrap()).collect()
}

fn text(body: &Value) -> &str {
    body["text"].as_str().unwrap()
}

#[test]
fn a_flood_that_flaps_and_outlasts_two_daemons_is_told_once_and_so_is_its_end() {
    let mut host = Host::default();
    let (hook, wire) = (Hook::start(&host.wire.host), host.wire.clone());
    let told = host.files.path("told").display().to_string();
    let command = format!(
        "[[notify]]\ncommand = ['sh', '-c', '(grep Cap /proc/self/status; cat) >> {told}']\n"
    );
    let hooks = ["hang", "plain", "500", "429"].map(|path| Hook::table(path, "")).concat();
    let chats =
        ["slack", "discord"].map(|it| Hook::table(it, &format!("format = '{it}'"))).concat();
    host.configure(&[hooks, chats, command, one_rule(TOTAL)].concat());
    host.start("");

    let flood =
        [Frame { payload: b"<!here>@ and more".into(), ..Frame::udp(scattered(0)) }.bytes()];
    let start = Instant::now();
    during_spoofed_flood(&wire, &flood, 10_000.0, || {
        wait_until("all have it", || {
            ["plain", "500", "429"].iter().all(|it| hook.taken(it).len() == 1)
        });
        host.cli("deny add 203.0.113.7");
        assert_eq!(hook.heard("hang").len(), 1, "that was still waiting for its answer");
        for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
            sleep(seconds(1.0));
            host.stop(signal);
            host.start("");
        }
        sleep(seconds(3.0));
    });
    let delay = |path, number: usize| (hook.heard(path)[number].at - start).as_secs_f64();
    println!("heard after {:.1} s, and {:.1} s after a 500", delay("plain", 0), delay("500", 1));
    let told_after = hook.taken("plain")[0]["attack"]["timeline"].as_array().unwrap().len();
    assert!(told_after <= 3, "{told_after} seconds");
    assert!(delay("429", 1) - delay("429", 0) >= Hook::RETRY_AFTER as f64);

    wait_until("it has ended", || host.log().contains("attack ended"));
    during_spoofed_flood(&wire, &flood, 10_000.0, || sleep(seconds(3.0)));
    wait_until("its end is told", || hook.taken("429").len() == 2);
    for path in ["plain", "500", "429"] {
        assert_eq!(events(&hook.taken(path)), ["attack-began", "attack-ended"], "{path}");
    }
    let [began, ended] = &hook.taken("plain")[..] else { panic!() };
    assert_eq!(host.json("attack list")["attacks"], json!([ended["attack"]]));
    println!("{}\n{}", text(began), text(ended));
    for part in [
        "attack 1 on udp/5300 at 192.0.2.1 began",
        "k packets a second",
        "TTL 64",
        "rule all drops",
    ] {
        assert_has(text(began), part);
    }
    assert_has(began["attack"]["signature"].as_str().unwrap(), "<!here>@");
    assert!(began["attack"]["peak_packets_per_second"].as_f64().unwrap() > 8000.0, "{began}");
    assert_has(text(began), "payload 3c21686572653e40 at byte 0)");
    assert_eq!(
        hook.taken("slack")[0],
        json!({"text": text(began), "mrkdwn": false, "unfurl_links": false})
    );
    assert_eq!(
        hook.taken("discord")[1],
        json!({"content": text(ended), "allowed_mentions": {"parse": []}})
    );

    let told = fs::read_to_string(told).unwrap();
    let notices = Vec::from_iter(told.lines().filter_map(|line| serde_json::from_str(line).ok()));
    assert_eq!(events(&notices), ["attack-began", "attack-ended"]);
    let held = Vec::from_iter(
        told.lines().filter(|it| it.starts_with("Cap") && !it.starts_with("CapBnd")),
    );
    assert!(held.len() == 8 && held.iter().all(|it| it.ends_with("0000000000000000")), "{held:?}");
}

#[test]
fn notify_test_gives_each_answer_and_no_output_has_a_hooks_url() {
    let mut host = Host::default();
    let hook = Hook::start(&host.wire.host);
    let child = host.files.path("child").display().to_string();
    let others = format!(
        "[[notify]]\nurl = 'https://s3cret.localhost:1/s3cret'\n[[notify]]\ncommand = ['/nowhere']\n\
         [[notify]]\ncommand = ['sh', '-c', 'sleep 60 & echo $! > {child}; wait']\n"
    );
    let hooks =
        ["plain", "302", "hang"].map(|path| Hook::table(path, "on = ['link-full']")).concat();
    host.configure(&(hooks.clone() + &others));
    host.start("");
    let tried = host.attempt("notify test --json");
    tried.assert_failed(1, "not every target took it");
    let targets = &serde_json::from_str::<Value>(&tried.stdout).unwrap()["targets"];
    let answers =
        ["200 OK", "302 Found", "timed out", "lookup", "cannot start it", "killed after 10s"];
    for (number, answer) in answers.into_iter().enumerate() {
        assert_has(targets[number]["answer"].as_str().unwrap(), answer);
        assert_eq!(targets[number]["delivered"], number == 0);
    }
    assert_eq!(events(&hook.taken("plain")), ["test"]);
    assert!(hook.heard("elsewhere").is_empty());
    let stat = format!("/proc/{}/stat", fs::read_to_string(child).unwrap().trim());
    wait_until("what it started is gone", || {
        fs::read_to_string(&stat).ok().is_none_or(|it| it.contains(") Z "))
    });

    host.configure(&(hooks + &others).replace("s3cret", "s3cret2"));
    let commands = ["reload --dry-run", "status --json", "config show", "config show --json"];
    let shown = commands.map(|words| host.cli(words)).concat() + &tried.stdout + &host.log();
    let shown = shown + &host.attempt("check limiter.toml").stderr;
    assert_has(&shown, "notify: a URL changes");
    assert!(!shown.contains("s3cret") && !shown.contains("8080"), "{shown}");
}

#[test]
fn check_reload_and_notify_test_name_why_a_command_cannot_start() {
    let host = Host::running("");
    let script = |name, text: &str, mode| {
        host.files.write(name, text);
        fs::set_permissions(host.files.path(name), Permissions::from_mode(mode)).unwrap();
        host.files.path(name).display().to_string()
    };
    for (program, cause) in [
        ("nowhere".to_owned(), "does not exist"),
        ("/bin/echo hello".to_owned(), "is taken as one name"),
        (script("plain", "#!/bin/sh\n", 0o644), "is not executable"),
        (script("windows", "#!/bin/sh\r\ntrue\r\n", 0o755), "has Windows line ends"),
        (script("marked", "\u{feff}#!/bin/sh\n", 0o755), "byte order mark"),
        (script("foreign", "#!/bin/nosh -e\n", 0o755), "needs /bin/nosh"),
    ] {
        host.configure(&format!("[[notify]]\ncommand = ['{program}']"));
        host.attempt("check limiter.toml").assert_failed(1, cause);
        assert_has(&host.attempt("reload").stderr, cause);
        assert_has(&host.attempt("notify test").stdout, cause);
    }
}

#[test]
fn a_chatty_command_and_a_log_that_nobody_reads_hold_up_nothing() {
    let host = Host::default();
    host.configure("[[notify]]\ncommand = ['sh', '-c', 'yes | head -c 3000000']");
    let (log, writing) = io::pipe().unwrap();
    let _daemon = Process(host.command(&host.run_words("")).stderr(writing).spawn().unwrap());
    wait_until("it serves", || host.attempt("status").code == Some(0));
    host.cli("notify test");
    host.cli("deny add 198.51.100.7");
    let reading = std::thread::spawn(|| {
        BufReader::new(log).lines().any(|line| line.unwrap().contains("lines are lost"))
    });
    wait_until("the loss is told", || {
        host.cli("notify test");
        reading.is_finished()
    });
    assert!(reading.join().unwrap());
}

#[test]
fn discords_milliseconds_are_not_taken_for_seconds() {
    let host = Host::running(&Hook::table("api/webhooks/1/s3cret", "format = 'discord'"));
    let hook = Hook::start(&host.wire.host);
    host.wire.host.ip("link delete wan");
    wait_until("it is told at the second try", || hook.taken("api").len() == 1);
    let [first, second] = &hook.heard("api")[..] else { panic!() };
    assert!(second.at - first.at >= seconds(Hook::RETRY_AFTER as f64));
}

mod light {
    use super::*;

    #[test]
    fn a_full_link_and_an_unfiltered_interface_are_told_to_those_who_asked() {
        let hooks = Hook::table("all", "") + &Hook::table("some", "on = ['link-clear']");
        let host = Host::running(&format!("link-speed = '100Mbit/s'\n{hooks}"));
        let (hook, sender) = (Hook::start(&host.wire.host), Sender::new(&host.wire));
        // Each is 1,000 bytes on the wire.
        let send =
            |rate| sender.paced(&Frame::from("198.51.100.7").with_len(976), rate, seconds(4.0));
        let used = || {
            let metrics = host.metrics();
            let line = metrics.lines().find(|line| line.starts_with("limiter_link_use{")).unwrap();
            line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
        };
        send(9000.0);
        assert!((0.62..0.79).contains(&used()) && hook.heard("all").is_empty(), "{}", used());
        for _ in 0..2 {
            send(11_500.0);
            assert_has(&host.cli("status"), "the link of wan is nearly full");
            wait_until("it has room", || used() < 0.1);
        }
        wait_until("it is clear", || !hook.taken("some").is_empty());
        host.wire.host.ip("link delete wan");
        wait_until("that is told", || hook.taken("all").len() == 3);

        let all = hook.taken("all");
        assert_eq!(events(&all), ["link-full", "link-clear", "unfiltered"]);
        assert_eq!(events(&hook.taken("some")), ["link-clear"]);
        assert!(all.iter().all(|body| body["interface"] == "wan"));
        assert_has(text(&all[0]), "% of 100.0Mbit/s");
        assert_has(text(&all[2]), "wan is not filtered: it does not exist");
    }
}
