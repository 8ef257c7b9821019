//! Runs the real `limiter` binary.

use crate::{
    built,
    net::{Namespace, Process, Wire},
    sandbox::Sandbox,
    wait_until,
};
use aya::programs::{Xdp, loaded_programs};
use aya_obj::programs::XdpAttachType;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Command, ExitStatus},
};

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn assert_failed(&self, code: i32, cause: &str) {
        assert_eq!(self.code, Some(code), "{self:?}");
        crate::assert_has(&self.stderr, cause);
    }
}

/// A host with its own folders, on which a daemon can start and stop.
#[derive(Default)]
pub struct Host {
    process: Option<Process>,
    pub wire: Wire,
    pub files: Sandbox,
    /// Another build to run, instead of the one beside this program.
    pub binary: Option<PathBuf>,
    /// For the daemon.
    pub environment: Vec<(&'static str, String)>,
}

impl Host {
    /// A host whose daemon filters `wan` with this configuration.
    pub fn running(config: &str) -> Self {
        let mut host = Self::default();
        host.configure(config);
        host.start("");
        host
    }

    /// Adds `wan` unless the text names interfaces.
    pub fn configure(&self, config: &str) {
        let interfaces = if config.contains("interfaces") { "" } else { "interfaces = ['wan']\n" };
        self.files.write("limiter.toml", format!("{interfaces}{config}"));
    }

    /// `LIMITER_UNDER_TEST` names another build, to see that a test fails without its fix.
    pub fn binary(&self) -> PathBuf {
        let named = || std::env::var_os("LIMITER_UNDER_TEST").map(PathBuf::from);
        self.binary.clone().or_else(named).unwrap_or_else(|| built("limiter"))
    }

    /// Runs a command with this text as `/etc/limiter/limiter.toml`, and no `--socket`.
    pub fn with_installed(&self, config: &str, words: &str) -> Output {
        let script = format!(
            "mount -t tmpfs none /etc && mkdir /etc/limiter && cp {} /etc/limiter/limiter.toml && {} {words}",
            self.files.write("installed.toml", config),
            self.binary().display()
        );
        Output::of(self.wire.host.command("unshare").args(["--mount", "sh", "-c", &script]))
    }

    /// Puts the state folder on a small disk of its own. Call it before the first start.
    pub fn use_small_disk(&self) {
        crate::sandbox::mount_new("tmpfs", &self.files.path("state"), "size=512k");
    }

    /// Puts the daemon's wall clock off by what the file `offset` says. Call it before the start.
    pub fn fake_wall_clock(&mut self) {
        let library = self.wire.host.run("faketime -m -f +0 printenv LD_PRELOAD").trim().to_owned();
        let offset = self.files.write("offset", "-400d");
        self.environment = vec![("LD_PRELOAD", library), ("FAKETIME_TIMESTAMP_FILE", offset)];
        self.environment.extend(
            ["FAKETIME_NO_CACHE", "DONT_FAKE_MONOTONIC"].map(|name| (name, "1".to_owned())),
        );
    }

    pub fn fill_disk(&self) {
        fs::write(self.files.path("state/filler"), [0; 1 << 20]).unwrap_err();
    }

    pub fn free_disk(&self) {
        fs::remove_file(self.files.path("state/filler")).unwrap();
    }

    pub fn fate_of(&self, source: &str) -> String {
        self.fate(&crate::frame::Frame::from(source))
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.wire.host.command(self.binary());
        command.args(words.split_whitespace()).current_dir(self.files.path(""));
        command
            .env("LIMITER_SOCKET", self.files.path("socket"))
            .env_remove("SSH_CONNECTION")
            .env_remove("SSH_CLIENT");
        command
    }

    /// The words of `run` with this host's folders.
    pub fn run_words(&self, flags: &str) -> String {
        if !self.files.path("limiter.toml").exists() {
            self.configure("");
        }
        format!("run --config limiter.toml --state-dir state --pin-dir bpf/limiter {flags}")
    }

    pub fn spawn(&mut self, flags: &str) {
        let log = File::options().create(true).append(true).open(self.files.path("log")).unwrap();
        self.process = Some(Process(
            self.command(&self.run_words(flags))
                .envs(self.environment.clone())
                .stderr(log)
                .spawn()
                .unwrap(),
        ));
    }

    pub fn start(&mut self, flags: &str) {
        self.spawn(flags);
        wait_until("the daemon filters", || {
            let exit = self.process.as_mut().unwrap().0.try_wait().unwrap();
            assert!(exit.is_none(), "the daemon ended: {}", self.log());
            self.attempt("status").code == Some(0)
        });
    }

    /// The program on the interface. Only a build's own daemon knows its maps.
    pub fn program(&self) -> Xdp {
        let id = self.wire.program_id("wan").unwrap();
        let program = loaded_programs().flatten().find(|it| u64::from(it.id()) == id).unwrap();
        Xdp::from_program_info(program, "limiter".into(), XdpAttachType::Interface).unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn cpu_seconds(&self) -> f64 {
        let clock = nix::time::ClockId::pid_cpu_clock_id(Pid::from_raw(self.pid() as i32)).unwrap();
        std::time::Duration::from(clock.now().unwrap()).as_secs_f64()
    }

    /// Resident MiB, without the mapped BPF maps.
    pub fn own_memory(&self) -> f64 {
        let (mut is_map, mut kibibytes) = (false, 0.0);
        for line in fs::read_to_string(format!("/proc/{}/smaps", self.pid())).unwrap().lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["Rss:", size, _] if !is_map => kibibytes += size.parse::<f64>().unwrap(),
                [first, ..] if !first.ends_with(':') => is_map = line.contains("bpf-map"),
                _ => {}
            }
        }
        kibibytes / 1024.0
    }

    /// A figure from `/proc/PID/status`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.process.take().unwrap().0.wait().unwrap()
    }

    pub fn attempt(&self, words: &str) -> Output {
        Output::of(&mut self.command(words))
    }

    #[track_caller]
    pub fn cli(&self, words: &str) -> String {
        let output = self.attempt(words);
        assert_eq!(output.code, Some(0), "limiter {words}: {}\n{}", output.stderr, self.log());
        output.stdout
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.cli(&format!("{words} --json"))).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.files.path("log")).unwrap_or_default()
    }

    pub fn pins(&self) -> Vec<String> {
        let entries = fs::read_dir(self.files.pin_dir()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Sends a request to the control socket, and gives the status, head and body of the reply.
    pub fn api(&self, request_line: &str, body: &str) -> (u16, String, String) {
        let head = format!(
            "{request_line} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}",
            body.len()
        );
        let stream = std::os::unix::net::UnixStream::connect(self.files.path("socket")).unwrap();
        exchange(stream, format!("{head}\r\n\r\n{body}").as_bytes()).unwrap()
    }

    /// Sends one frame, and gives the verdict and reason under which it was counted. If a rule comes
    /// or goes meanwhile, the count may go with it, so the frame is sent again.
    pub fn fate(&self, frame: &crate::frame::Frame) -> String {
        loop {
            let before = self.packet_counts();
            crate::traffic::Sender::new(&self.wire).repeat(frame, 1);
            let mut after = before.clone();
            wait_until("the frame is counted", || {
                after = self.packet_counts();
                after != before
            });
            let risen = after.iter().find(|(series, count)| before.get(*series) != Some(count));
            if let Some((series, _)) = risen.filter(|_| after.keys().eq(before.keys())) {
                return series.split('"').skip(5).step_by(2).collect::<Vec<_>>().join(" ");
            }
        }
    }

    /// By series.
    fn packet_counts(&self) -> BTreeMap<String, String> {
        let text = self.metrics();
        let lines = text.lines().filter(|line| line.starts_with("limiter_packets_total"));
        let pairs = lines.filter_map(|line| line.rsplit_once(' '));
        pairs.map(|(series, count)| (series.to_owned(), count.to_owned())).collect()
    }

    pub fn metrics(&self) -> String {
        http_get(&self.wire.host, 9480, "/metrics").expect("no metrics").1
    }

    /// The sum of the series of `name` whose line holds every part of `labels`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> u64 {
        let text = self.metrics();
        let is_named = |line: &&str| line.split(['{', ' ']).next() == Some(name);
        let series = text
            .lines()
            .filter(is_named)
            .filter(|line| labels.iter().all(|label| line.contains(label)));
        let values: Vec<f64> =
            series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert!(!values.is_empty(), "there is no series {name} {labels:?}");
        values.iter().sum::<f64>() as u64
    }

    pub fn packets(&self, labels: &[&str]) -> u64 {
        self.metric("limiter_packets_total", labels)
    }
}

/// The status and body, from a server on the namespace's loopback.
pub fn http_get(namespace: &Namespace, port: u16, path: &str) -> Option<(u16, String)> {
    let stream = namespace.enter(|| TcpStream::connect(("127.0.0.1", port))).ok()?;
    exchange(stream, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .map(|(status, _, body)| (status, body))
}

/// Sends one HTTP/1.0 request, and gives the status, head and body of the reply.
pub fn exchange(mut stream: impl Read + Write, request: &[u8]) -> Option<(u16, String, String)> {
    // A server may refuse and hang up before it has read everything.
    stream.write_all(request).ok();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).ok();
    let reply = String::from_utf8(reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, head.to_owned(), body.to_owned()))
}
