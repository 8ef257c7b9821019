use limiter_tests::{
    assert_has, built,
    daemon::{Host, Output},
    frame::Frame,
    kernel::one_rule,
};
use nix::{
    sys::signal::Signal,
    unistd::{Gid, Group},
};
use std::{fs, io::Write, net::TcpStream, os::unix::process::CommandExt, process::Command};

/// Runs a copy of the binary that anyone may read, as nobody.
fn unprivileged(host: &Host, group: u32, words: &str) -> Output {
    // Written here, the copy could stay open in a child that another test forks, and then cannot run.
    let copied = Command::new("cp").args([built("limiter"), host.files.path("limiter")]).status();
    assert!(copied.unwrap().success());
    let mut command = Command::new(host.files.path("limiter"));
    command
        .args(words.split_whitespace())
        .current_dir(host.files.path(""))
        .env("LIMITER_SOCKET", "socket");
    Output::of(command.uid(65_534).gid(group))
}

#[test]
fn a_bad_reload_says_where_and_leaves_the_policy() {
    let host = Host::running(&one_rule("per-source.rate = '0/s'"));
    host.configure(&one_rule("per-sorce.rate = '9/s'"));
    for words in ["reload", "check limiter.toml"] {
        host.attempt(words).assert_failed(
            1,
            "limiter.toml:4: unknown key `per-sorce`; did you mean `per-source`?",
        );
    }
    fs::remove_file(host.files.path("limiter.toml")).unwrap();
    host.attempt("reload").assert_failed(1, "cannot read limiter.toml");
    assert_eq!(host.fate(&Frame::from("198.51.100.7")), "drop per_source");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let host = Host::default();
    let text =
        "\u{feff}# Büro\r\noverload = \"off\"\r\n[[rule]]\r\nname = \"dns\"\r\nports = [53]\r\n";
    for bytes in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        let output = host.attempt(&format!("check {}", host.files.write("saved.toml", bytes)));
        assert_has(&output.stdout, "is valid: 1 rule");
        assert_has(&output.stderr, "no rule covers fragments");
    }
}

#[test]
fn each_mistake_gets_one_clear_message() {
    let mut host = Host::default();
    let run = host.run_words("");
    host.attempt("status").assert_failed(1, "no limiter daemon is running");
    unprivileged(&host, 65_534, &run).assert_failed(1, "missing privileges");
    host.attempt(&format!("{run} --interface wam"))
        .assert_failed(1, "no interface named wam\n  this host has: lo, wan");
    host.attempt(&run.replace("bpf/limiter", "pins")).assert_failed(1, "mount -t bpf bpf");
    host.attempt(&format!("{run} --rate fast")).assert_failed(2, "not a packet rate");
    host.configure("interfaces = []");
    host.attempt(&run).assert_failed(2, "never picks one");
    host.configure(&one_rule(""));
    host.attempt(&format!("{run} --rate 5/s")).assert_failed(2, "rules of its own");
    assert!(!host.wire.has_xdp("wan"));

    host.start("");
    let doctor = host.wire.host.enter(|| unprivileged(&host, 65_534, "doctor -i wan"));
    assert_has(&doctor.stdout, "to see whether it is limiter's own");
    host.attempt(&run).assert_failed(1, "already running");
    host.attempt(&run.replace("state-dir state", "state-dir other"))
        .assert_failed(1, "already running");
    host.attempt("limit set dsn --rate 5/s")
        .assert_failed(1, "there is no rule `dsn`; the rules are: all");
    host.attempt("limit set all --burst 5").assert_failed(1, "`burst` needs a `rate`");
    host.attempt("deny add 198.51.100.7/24").assert_failed(2, "could mean");
    assert_eq!(host.json("status")["overrides"], serde_json::json!([]));
}

#[test]
fn a_damaged_store_is_left_as_it_is_and_the_filter_keeps_running() {
    let mut host = Host::running("");
    host.cli("deny add 198.51.100.7");
    host.stop(Signal::SIGKILL);
    let path = host.files.path("state/limiter.db");
    let whole = fs::read(&path).unwrap();
    for damaged in [
        Vec::new(),
        whole[..1].to_vec(),
        b"not a database".repeat(99),
        whole[..whole.len() / 2].to_vec(),
        [&whole[..4096], &vec![7; whole.len() - 4096]].concat(),
    ] {
        fs::write(&path, &damaged).unwrap();
        host.attempt(&host.run_words("")).assert_failed(1, "is damaged and was left as it is");
        assert!(fs::read(&path).unwrap() == damaged && host.wire.has_xdp("wan"));
    }
}

#[test]
fn the_socket_admits_only_root_and_its_group() {
    let group = Group::from_gid(Gid::from_raw(1)).unwrap().unwrap().name;
    for (config, code) in [(String::new(), 1), (format!("socket-group = '{group}'"), 0)] {
        let host = Host::running(&config);
        unprivileged(&host, 65_534, "status").assert_failed(1, "permission denied");
        assert_eq!(unprivileged(&host, 1, "deny add 198.51.100.7").code, Some(code));
        assert_eq!(host.log().contains("uid=65534"), code == 0);
    }
}

#[test]
fn large_bodies_are_refused_and_idle_clients_block_no_scrape() {
    let host = Host::running("");
    assert_eq!(host.api("POST /v1/lists/deny", &" ".repeat(2 << 20)).0, 413);
    assert_has(&host.api("POST /v1/lists/deny", "{").2, r#"{"error":"#);
    let dawdle = |_| {
        let mut stream = TcpStream::connect("127.0.0.1:9480").unwrap();
        stream.write_all(b"GET /metr").unwrap();
        stream
    };
    let _idle: Vec<_> = host.wire.host.enter(|| (0..600).map(dawdle).collect());
    assert_eq!(host.metric("limiter_interface_filtered", &[]), 1);
    assert_eq!(
        limiter_tests::daemon::http_get(&host.wire.host, 9480, "/v1/status").unwrap().0,
        404
    );
}
