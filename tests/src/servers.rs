//! Real servers on a host, and the jobs that their real clients do from the other end of its wire.

use crate::{
    daemon::{Host, Output},
    net::{Namespace, Process},
    wait_until,
};
use serde_json::Value;
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

pub(crate) fn listening(namespace: &Namespace, port: u16, server: Process) -> Process {
    let port = format!(":{port} ");
    wait_until(&format!("{port} is open"), || namespace.run("ss -ltun").contains(&port));
    server
}

pub(crate) fn path(host: &Host, name: &str) -> String {
    host.files.path(name).display().to_string()
}

/// The number that follows `label`.
fn number_after(text: &str, label: &str) -> f64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no `{label}` in {text}")).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

pub(crate) const ELLIPTIC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

fn certificate(host: &Host) -> [String; 2] {
    certificate_by(host, ELLIPTIC)
}

/// A certificate that signs itself, and its key of this kind.
pub(crate) fn certificate_by(host: &Host, kind: &str) -> [String; 2] {
    let [certificate, key] = ["certificate", "key"].map(|name| path(host, name));
    if !host.files.path("key").exists() {
        host.wire.host.run(&format!(
            "openssl req -x509 -newkey {kind} -nodes -subj /CN=test -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=IP:192.0.2.1,DNS:localhost -out {certificate} -keyout {key}"
        ));
    }
    [certificate, key]
}

pub fn name_server(host: &Host) -> Process {
    let zone = host
        .files
        .write("zone", "$TTL 60\n@ SOA ns admin 1 60 60 60 60\n@ NS ns\nwww A 192.0.2.80\n");
    let settings = format!(
        "server:\n ip-address: 192.0.2.1\n username: \"\"\n pidfile: \"\"\n zonelistfile: \"\"\n xfrdfile: \"\"\n xfrdir: /run\n \
         database: \"\"\n rrl-ratelimit: 0\nremote-control:\n control-enable: no\nzone:\n name: example\n zonefile: {zone}\n"
    );
    // Its workers end with the namespace of processes.
    let server = host.wire.host.spawn(&format!(
        "unshare --pid --fork --kill-child nsd -d -c {}",
        host.files.write("nsd.conf", settings)
    ));
    listening(&host.wire.host, 53, server)
}

/// The share of one resolver's queries that are answered.
pub fn resolve(host: &Host, rate: u32, seconds: u32) -> f64 {
    let queries = host.files.write("queries", "www.example A\n");
    let report = host
        .wire
        .client
        .run(&format!("dnsperf -s 192.0.2.1 -d {queries} -Q {rate} -l {seconds} -q 5000 -t 1"));
    number_after(&report, "Queries completed:") / number_after(&report, "Queries sent:")
}

pub(crate) fn nginx_folders(host: &Host) -> String {
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    kinds.map(|it| format!("{it}_temp_path {};", path(host, ""))).concat()
}

pub fn nginx(host: &Host, namespace: &Namespace, connections: u32) -> Process {
    let folder = path(host, "");
    host.files.write("index.html", [b'x'; 20_000]);
    let settings = format!(
        "daemon off; master_process off; pid {folder}pid; error_log stderr; events {{ worker_connections {connections}; }}
         http {{ access_log off; {} server {{ listen 80; root {folder}; }} }}",
        nginx_folders(host)
    );
    let server = namespace.spawn(&format!("nginx -c {}", host.files.write("nginx.conf", settings)));
    listening(namespace, 80, server)
}

/// Requests a second, over 600 connections from one address.
pub fn request_through_a_proxy(host: &Host) -> f64 {
    request_with(host, 600, "keep-alive")
}

/// Requests a second, each with this `Connection` header.
pub fn request_with(host: &Host, connections: u32, header: &str) -> f64 {
    let mut wrk = host.wire.client.command("wrk");
    wrk.args(format!("-t 1 -c {connections} -d 2s http://192.0.2.1/ -H").split(' '));
    number_after(&Output::of(wrk.arg(format!("Connection: {header}"))).stdout, "Requests/sec:")
}

const LARGE_FILE: usize = 30_000_000;

pub fn http3_server(host: &Host) -> Process {
    let ([certificate, key], folder) = (certificate(host), path(host, ""));
    host.files.write("large", vec![b'x'; LARGE_FILE]);
    let settings = format!(
        "{{\nadmin off\nauto_https off\n}}\n:443 {{\ntls {certificate} {key}\nroot * {folder}\nfile_server\n}}\n"
    );
    let file = host.files.write("Caddyfile", settings);
    let server =
        host.wire.host.spawn(&format!("env -i HOME={folder} /usr/bin/caddy run --config {file}"));
    listening(&host.wire.host, 443, server)
}

/// Downloads a second, of 30 MB each.
pub fn download_over_http3(host: &Host) -> f64 {
    let (folder, start) = (host.files.path("downloads"), Instant::now());
    fs::create_dir_all(&folder).unwrap();
    host.wire.client.run(&format!(
        "timeout 30 gtlsclient -q --exit-on-all-streams-close --download {} 192.0.2.1 443 https://localhost/large",
        folder.display()
    ));
    let rate = 1.0 / start.elapsed().as_secs_f64();
    assert_eq!(fs::metadata(folder.join("large")).unwrap().len(), LARGE_FILE as u64);
    fs::remove_dir_all(folder).unwrap();
    rate
}

/// The words that both ends of OpenVPN need.
pub fn openvpn(host: &Host, device: &str) -> String {
    let [certificate, key] = certificate(host);
    format!("openvpn --dev {device} --ca {certificate} --cert {certificate} --key {key}")
}

/// At 10.8.0.1.
pub fn vpn_server(host: &Host, options: &str) -> Process {
    let network = "--topology subnet --server 10.8.0.0 255.255.255.0";
    let server = format!("{} --dh none --duplicate-cn {network} {options}", openvpn(host, "tun"));
    listening(&host.wire.host, 1194, host.wire.host.spawn(&server))
}

/// OpenVPN's server, and one connected user.
pub fn vpn(host: &Host) -> [Process; 2] {
    let server = vpn_server(host, "");
    let user = format!("{} --client --nobind --remote 192.0.2.1", openvpn(host, "tun"));
    let user = host.wire.client.spawn(&user);
    wait_until("the user is connected", || host.wire.client.ip("address").contains("10.8.0.2"));
    [server, user]
}

/// Bits a second.
pub fn upload_through_vpn(host: &Host) -> f64 {
    upload(host, "10.8.0.1", "--time 2")
}

/// Bits a second, by iperf3 with these options.
pub fn upload(host: &Host, to: &str, options: &str) -> f64 {
    let server = host.wire.host.spawn(&format!("iperf3 --server --one-off --bind {to}"));
    let _server = listening(&host.wire.host, 5201, server);
    let report = host.wire.client.run(&format!("timeout 30 iperf3 --client {to} {options} --json"));
    let report: Value = serde_json::from_str(&report).unwrap();
    report["end"]["sum_received"]["bits_per_second"].as_f64().unwrap()
}

/// The share that is answered, of fifty pings a second.
pub fn ping_through_vpn(host: &Host, seconds: u32) -> f64 {
    let count = 50 * seconds;
    let words = format!("-i 0.02 -W 1 -c {count} 10.8.0.1");
    let output = host.wire.client.command("ping").args(words.split(' ')).output().unwrap();
    number_after(&String::from_utf8_lossy(&output.stdout), "transmitted,") / f64::from(count)
}

/// Sends sixty people's sound through coturn, for about six seconds.
pub fn meet(host: &Host) {
    let [pid, users] = ["turn.pid", "turn.db"].map(|name| path(host, name));
    let server = host.wire.host.spawn(&format!(
        "turnserver -n --no-cli --no-tls --no-dtls -L 192.0.2.1 -E 192.0.2.1 -a -u a:b -r test -l stdout \
         --pidfile {pid} --db {users}"
    ));
    let _server = listening(&host.wire.host, 3478, server);
    host.wire
        .client
        .run("timeout 50 turnutils_uclient -y -m 60 -n 600 -z 10 -l 200 -u a -w b 192.0.2.1");
}

pub fn minetest_server(host: &Host) -> Process {
    let (folder, settings) = (
        path(host, ""),
        host.files.write("minetest.conf", "ipv6_server = false\nmax_users = 1000"),
    );
    let server = host.wire.host.spawn(&format!(
        "env HOME={folder} /usr/lib/minetest/minetestserver --world {folder}world --gameid minetest \
         --port 27015 --config {settings} --logfile {folder}minetest.log"
    ));
    listening(&host.wire.host, 27_015, server)
}

/// The words that start a player whose media are kept in the folder `home`.
pub fn minetest(host: &Host, home: &str, name: &str) -> String {
    let settings = host.files.write(name, "video_driver = null\nenable_sound = false");
    fs::create_dir_all(host.files.path(home)).unwrap();
    format!(
        "env HOME={} /usr/games/minetest --config {settings} --address 192.0.2.1 --port 27015 --name {name} --go",
        path(host, home)
    )
}

pub fn has_joined_minetest(host: &Host, name: &str) -> bool {
    let log = fs::read_to_string(host.files.path("minetest.log")).unwrap();
    log.lines().any(|line| line.contains(name) && line.contains("joins game"))
}

/// Joins a second, by a player who has none of the game's media yet.
pub fn join_minetest(host: &Host) -> f64 {
    let (name, start) = (format!("p{}", fastrand::u32(..)), Instant::now());
    let _player = host.wire.client.spawn(&minetest(host, &format!("{name}-home"), &name));
    wait_until("the player joins", || has_joined_minetest(host, &name));
    1.0 / start.elapsed().as_secs_f64()
}

/// An open SSH session that runs `cat`.
pub struct SshSession {
    client: Process,
    _server: Process,
}

impl SshSession {
    pub fn open(host: &Host) -> Self {
        let key = path(host, "ssh-key");
        host.wire.host.command("ssh-keygen").args(["-q", "-N", "", "-f", &key]).status().unwrap();
        fs::create_dir_all("/run/sshd").unwrap();
        let server = host.wire.host.spawn(&format!(
            "/usr/sbin/sshd -D -f /dev/null -h {key} -o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PidFile=none"
        ));
        let _server = listening(&host.wire.host, 22, server);
        let words = format!(
            "-F /dev/null -i {key} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -q 192.0.2.1 cat"
        );
        let mut ssh = host.wire.client.command("ssh");
        let client =
            ssh.args(words.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut session = Self { client: Process(client.unwrap()), _server };
        assert!(session.echoes());
        session
    }

    /// It does not once the connection is lost.
    pub fn echoes(&mut self) -> bool {
        let (child, mut line) = (&mut self.client.0, String::new());
        writeln!(child.stdin.as_ref().unwrap(), "x").ok();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line == "x\n"
    }

    /// How many keystrokes come back in `length`, if each follows 20 ms after the last has.
    pub fn type_for(&mut self, length: Duration) -> usize {
        let start = Instant::now();
        let keystrokes = (0..).take_while(|_| start.elapsed() < length && self.echoes());
        keystrokes.inspect(|_| sleep(Duration::from_millis(20))).count()
    }
}
