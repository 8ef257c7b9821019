//! The fleet on Redis as it is really run: a cluster or Sentinel, with TLS and client certificates.

use limiter_tests::{assert_has, daemon::Output, fleet::Fleet, net::Process, seconds, wait_until};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{collections::BTreeMap, fs, thread::sleep, time::Instant};

/// Servers on the ports of 10.9.0.1 that speak only TLS, and ask for a certificate and a password.
struct Servers {
    running: BTreeMap<u16, Process>,
    fleet: Fleet,
}

impl Servers {
    fn new() -> Self {
        let fleet = Fleet::new(2);
        fleet.hosts[1].wire.host.ip("route add 10.9.0.0/24 via 10.9.1.1");
        let [key, certificate] =
            ["key", "certificate"].map(|it| fleet.files.path(it).display().to_string());
        fleet.hub.run(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate} -subj /CN=fleet \
             -addext subjectAltName=IP:10.9.0.1 -addext basicConstraints=CA:FALSE"
        ));
        Self { running: BTreeMap::new(), fleet }
    }

    fn path(&self, name: &str) -> String {
        self.fleet.files.path(name).display().to_string()
    }

    fn start(&mut self, port: u16, lines: &str, flags: &str) {
        let [key, certificate, folder] =
            ["key", "certificate", &port.to_string()].map(|it| self.path(it));
        fs::create_dir(&folder).unwrap();
        let config = format!(
            "port 0\ntls-port {port}\nbind 10.9.0.1\nprotected-mode no\ndir {folder}\ntls-cert-file {certificate}\n\
             tls-key-file {key}\ntls-ca-cert-file {certificate}\ntls-replication yes\n{lines}\n"
        );
        let config = self.fleet.files.write(&format!("{port}/config"), config);
        self.running.insert(port, self.fleet.hub.spawn(&format!("redis-server {config} {flags}")));
        wait_until("Redis listens", || self.cli(port, "PING").contains("PONG"));
    }

    fn start_server(&mut self, port: u16, lines: &str) {
        self.start(
            port,
            &format!("requirepass s3cret\nmasterauth s3cret\nrepl-diskless-sync-delay 0\n{lines}"),
            "",
        );
    }

    fn cli(&self, port: u16, words: &str) -> String {
        let (key, certificate) = (self.path("key"), self.path("certificate"));
        let access =
            format!("--tls --cert {certificate} --key {key} --cacert {certificate} -a s3cret");
        let line = format!("{access} -h 10.9.0.1 -p {port} {words}");
        Output::of(self.fleet.hub.command("redis-cli").args(line.split(' '))).stdout
    }

    fn start_hosts(&mut self, port: u16, more: &str) {
        let (key, certificate) = (self.path("key"), self.path("certificate"));
        let files =
            format!("ca-file = '{certificate}'\ncert-file = '{certificate}'\nkey-file = '{key}'");
        self.fleet
            .start_hosts("", &format!("url = 'rediss://:s3cret@10.9.0.1:{port}'\n{files}\n{more}"));
        self.assert_shares("198.51.100.1");
        // They ask for the other nodes every five seconds, and store them within another.
        sleep(seconds(if more.is_empty() { 0.0 } else { 7.0 }));
    }

    fn assert_shares(&self, address: &str) {
        let [first, second] = &self.fleet.hosts[..] else { panic!() };
        wait_until("it takes a change", || {
            first.attempt(&format!("deny add {address} --fleet")).code == Some(0)
        });
        wait_until("the other has it", || second.cli("deny list").contains(address));
    }

    /// A server that is stopped answers nothing, like one whose machine is gone.
    fn assert_is_back_after_losing(&mut self, ports: &[u16], signal: Signal) {
        for port in ports {
            kill(Pid::from_raw(self.running[port].0.id() as i32), signal).unwrap();
        }
        let start = Instant::now();
        self.assert_shares("198.51.100.2");
        println!("back {:.1?} after {signal}", start.elapsed());

        self.fleet.hosts[1].stop(Signal::SIGUSR2);
        self.fleet.hosts[1].start("");
        self.assert_shares("198.51.100.3");
        assert_has(&self.fleet.hosts[1].cli("deny list"), "198.51.100.1");
    }
}

#[test]
fn a_cluster_outlives_the_node_that_is_named() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let (mut servers, ports) = (Servers::new(), 7000..7006);
        for port in ports.clone() {
            let cluster = "cluster-enabled yes\ntls-cluster yes\ncluster-node-timeout 3000";
            servers.start_server(port, &format!("{cluster}\ncluster-announce-ip 10.9.0.1"));
        }
        let nodes = Vec::from_iter(ports.clone().map(|port| format!("10.9.0.1:{port}"))).join(" ");
        servers.cli(7000, &format!("--cluster create {nodes} --cluster-replicas 1 --cluster-yes"));
        let is_ready = |port| {
            servers.cli(port, "CLUSTER INFO").contains("cluster_state:ok")
                && servers
                    .cli(port, "INFO replication")
                    .split_whitespace()
                    .any(|it| it.contains("state=online") || it == "master_link_status:up")
        };
        wait_until("the cluster is whole", || ports.clone().all(is_ready));
        let holds_the_fleet = |&port: &u16| servers.cli(port, "EXISTS {edge}").trim() == "0";
        let named = ports.clone().find(holds_the_fleet).unwrap();
        servers.start_hosts(named, "cluster = true");
        servers.assert_is_back_after_losing(&[named], signal);
    }
}

#[test]
fn sentinel_outlives_its_master_and_the_sentinel_that_is_named() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let mut servers = Servers::new();
        servers.start_server(6379, "");
        servers.start_server(6380, "replicaof 10.9.0.1 6379");
        wait_until("the replica follows", || {
            servers.cli(6379, "INFO replication").contains("state=online")
        });
        let watching = "sentinel monitor main 10.9.0.1 6379 2\nsentinel auth-pass main s3cret\n\
                        sentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 2000\n\
                        sentinel announce-ip 10.9.0.1";
        (26_379..26_382).for_each(|port| servers.start(port, watching, "--sentinel"));
        let knows_the_others =
            |port| servers.cli(port, "INFO sentinel").contains("slaves=1,sentinels=3");
        wait_until("they know each other", || (26_379..26_382).all(knows_the_others));
        servers.start_hosts(26_379, "sentinel = 'main'");
        servers.assert_is_back_after_losing(&[6379, 26_379], signal);
    }
}

#[test]
fn a_server_that_demands_a_certificate_is_out_of_reach_without_one() {
    let mut servers = Servers::new();
    servers.start_server(6379, "");
    servers.start_hosts(6379, "");
    let (certificate, host) = (servers.path("certificate"), &mut servers.fleet.hosts[0]);
    host.stop(Signal::SIGTERM);
    host.configure(&format!(
        "[fleet]\nname = 'edge'\nurl = 'rediss://:s3cret@10.9.0.1'\nca-file = '{certificate}'"
    ));
    host.start("");
    wait_until("it has tried", || host.log().contains("cut off from the fleet"));
    host.attempt("deny add 198.51.100.9 --fleet").assert_failed(1, "out of reach");
}
