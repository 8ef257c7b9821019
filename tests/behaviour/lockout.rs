use limiter_tests::{
    assert_has,
    daemon::{Host, Output},
    frame::Frame,
    kernel::one_rule,
    wait_until,
};
use nix::sys::signal::Signal;

pub const OPERATOR: &str = "203.0.113.5";
const LOCKS_OUT: &str = "deny = ['203.0.113.0/24']";

pub fn over_ssh(host: &Host, words: &str) -> Output {
    Output::of(host.command(words).env("SSH_CONNECTION", format!("{OPERATOR} 50000 192.0.2.1 22")))
}

fn is_locked_out(host: &Host) -> bool {
    host.fate(&Frame::from(OPERATOR)) == "drop denylist"
}

#[test]
fn denying_the_gateway_or_the_caller_takes_force() {
    let host = Host::running("");
    host.wire.host.ip("route add 198.18.0.0/15 via 192.0.2.2");
    host.files.write("list", "198.51.100.7\n203.0.113.0/24\n");
    host.attempt("deny add 192.0.2.0/24").assert_failed(1, "covers 192.0.2.2, a gateway");
    for words in ["deny add 198.51.100.7 203.0.113.0/24", "deny import list"] {
        over_ssh(&host, words).assert_failed(1, "your SSH address");
    }
    // As under sudo: only a parent process has the variable.
    let script = format!(
        "env -i {} --socket {} deny add {OPERATOR}; exit $?",
        limiter_tests::built("limiter").display(),
        host.files.path("socket").display()
    );
    Output::of(
        host.wire
            .host
            .command("sh")
            .args(["-c", &script])
            .env("SSH_CLIENT", format!("{OPERATOR} 1 22")),
    )
    .assert_failed(1, "your SSH address");
    assert_eq!(host.json("status")["lists"]["deny"], 0);

    assert_eq!(over_ssh(&host, "deny import list --force --for 1h").code, Some(0));
    assert!(is_locked_out(&host));
    host.cli("deny import list --remove");
    assert!(!is_locked_out(&host));
    host.configure(LOCKS_OUT);
    assert_has(&over_ssh(&host, "reload").stderr, "denies 203.0.113.5, your SSH address");
}

#[test]
fn an_unconfirmed_reload_is_undone_and_no_restart_brings_it_back() {
    let mut host = Host::running("");
    host.configure(LOCKS_OUT);
    host.cli("reload --revert-after 2s");
    assert!(is_locked_out(&host));
    wait_until("it is undone", || !is_locked_out(&host));
    wait_until("status says so", || host.json("status")["undone"] == true);
    host.attempt("confirm").assert_failed(1, "no reload waits");
    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGUSR2] {
        host.stop(signal);
        host.start("");
        assert!(!is_locked_out(&host));
        assert_has(&host.cli("status"), "file is not in force");
        host.cli("reload --revert-after 1h");
        assert_eq!(host.json("status")["undone"], false);
        host.cli("reload --revert-after 1h");
        host.attempt("reload").assert_failed(1, "on trial");
        assert_has(&host.cli("status"), "unless you run limiter confirm");
    }
    host.cli("confirm");
    host.stop(Signal::SIGTERM);
    host.start("");
    assert!(is_locked_out(&host));
}

#[test]
fn undoing_a_reload_lifts_the_bans_made_since() {
    let rule = |from: &str| {
        let ban = "ban = { drops = 1, within = '1s', for = '1h' }";
        one_rule(&format!("from = ['{from}']\nper-source.rate = '0/s'\n{ban}"))
    };
    let banned = |host: &Host| host.json("ban list")["entries"].as_array().unwrap().len();
    let mut host = Host::running(&rule("198.51.100.7"));
    host.fate(&Frame::from("198.51.100.7"));
    host.configure(&rule("192.0.0.0/3"));
    for signal in [None, Some(Signal::SIGKILL), Some(Signal::SIGTERM)] {
        host.cli("reload --revert-after 1h");
        host.fate(&Frame::from(OPERATOR));
        assert_eq!(banned(&host), 2);
        if let Some(signal) = signal {
            host.stop(signal);
            host.start("");
        } else {
            host.cli("reload --revert-after 1s");
            wait_until("it is undone", || host.log().contains("is undone\n"));
        }
        assert_eq!(banned(&host), 1);
        assert_eq!(host.fate(&Frame::from("198.51.100.7")), "drop banned");
    }
}
