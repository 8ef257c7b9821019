//! Hosts with a second veth each, to a namespace in which Redis runs.

use crate::{
    daemon::Host,
    net::{Namespace, Process},
    sandbox::Sandbox,
    wait_until,
};

pub struct Fleet {
    pub hosts: Vec<Host>,
    pub redis: Option<Process>,
    pub hub: Namespace,
    pub files: Sandbox,
}

impl Fleet {
    /// Neither the daemons nor Redis run yet. Host `n` finds Redis at `10.9.n.1`.
    pub fn new(size: usize) -> Self {
        let fleet = Self {
            files: Sandbox::default(),
            hosts: (0..size).map(|_| Host::default()).collect(),
            redis: None,
            hub: Namespace::default(),
        };
        for (n, host) in fleet.hosts.iter().enumerate() {
            fleet.hub.ip(&format!(
                "link add host{n} type veth peer name hub netns {}",
                host.wire.host.path()
            ));
            for (side, device, own) in
                [(&fleet.hub, &*format!("host{n}"), 1), (&host.wire.host, "hub", 2)]
            {
                side.ip(&format!("address add 10.9.{n}.{own}/24 dev {device}"));
                side.ip(&format!("link set {device} up"));
            }
        }
        fleet
    }

    pub fn running(size: usize, rules: &str) -> Self {
        let mut fleet = Self::new(size);
        fleet.start(rules);
        fleet
    }

    pub fn start(&mut self, rules: &str) {
        self.start_redis("");
        self.start_hosts(rules, "url = 'redis://10.9.N.1'");
    }

    /// `lines` complete the `[fleet]` table. In them, `.N.` stands for the host's number.
    pub fn start_hosts(&mut self, rules: &str, lines: &str) {
        for (n, host) in self.hosts.iter_mut().enumerate() {
            let lines = lines.replace(".N.", &format!(".{n}."));
            host.configure(&format!("{rules}\n[fleet]\nname = 'edge'\nhost = 'host{n}'\n{lines}"));
            host.start("");
        }
        // A host counts as connected before its first question, which makes the fleet's keys.
        wait_until("each host is in step", || {
            self.hosts.iter().all(|host| host.log().contains("in step with the fleet"))
        });
    }

    /// It starts empty.
    pub fn start_redis(&mut self, flags: &str) {
        let folder = self.files.path("").display().to_string();
        self.redis = Some(self.hub.spawn(&format!("redis-server --protected-mode no --appendonly no --dir {folder} --unixsocket {folder}redis {flags}")));
        wait_until("Redis listens", || {
            std::os::unix::net::UnixStream::connect(self.files.path("redis")).is_ok()
        });
    }

    pub fn redis_cli(&self, words: &[&str]) -> String {
        let output = self
            .hub
            .command("redis-cli")
            .arg("-s")
            .arg(self.files.path("redis"))
            .args(words)
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn wait_until_connected(&self, connected: u64) {
        wait_until("the hosts say so", || {
            self.hosts.iter().all(|host| host.metric("limiter_fleet_connected", &[]) == connected)
        });
    }
}
