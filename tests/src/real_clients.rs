//! Real clients that join a real server, each from an address of its own.

use crate::{
    daemon::Host,
    net::{Namespace, Process},
    seconds, servers, wait_until,
};
use std::{
    net::Ipv4Addr,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    thread::sleep,
    time::{Duration, Instant},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Minetest,
    /// With these options at the server.
    OpenVpn(&'static str),
    Http3,
    WireGuard,
}

impl Service {
    pub fn port(self) -> u16 {
        match self {
            Self::Minetest => 27_015,
            Self::OpenVpn(_) => 1194,
            Self::Http3 => 443,
            Self::WireGuard => 51_820,
        }
    }

    pub fn deadline(self) -> Duration {
        seconds(if self == Self::WireGuard { 12.0 } else { 5.0 })
    }

    pub fn start(self, host: &Host) -> Running<'_> {
        host.wire.client.run("nft add table ip clients");
        host.wire
            .client
            .run("nft add chain ip clients out { type nat hook postrouting priority 100 ; }");
        let _server = match self {
            Self::Minetest => servers::minetest_server(host),
            Self::OpenVpn(options) => servers::vpn_server(host, options),
            Self::Http3 => servers::http3_server(host),
            Self::WireGuard => {
                let server = host.wire.host.spawn(&format!("wireguard-go -f {}", tunnel(host, 1)));
                let key = new_key(host, &host.wire.host, 1);
                host.wire.host.run(&format!(
                    "wg set {} listen-port 51820 private-key {key}",
                    tunnel(host, 1)
                ));
                host.wire.host.ip(&format!("address add 10.8.0.1/24 dev {}", tunnel(host, 1)));
                host.wire.host.ip(&format!("link set {} up", tunnel(host, 1)));
                server
            }
        };
        host.files.write("small", "x");
        Running { service: self, host, clients: AtomicU8::new(2), _server }
    }
}

/// wireguard-go has one folder of sockets for all namespaces, so its names must differ among them.
fn tunnel(host: &Host, number: u8) -> String {
    format!("tun{}-{number}", host.wire.host.path().rsplit('/').next().unwrap())
}

/// Waits until the device is there, and gives the file of a private key for it.
fn new_key(host: &Host, namespace: &Namespace, number: u8) -> String {
    // `wg` would delete a socket that does not listen yet.
    let socket = format!("/{}.sock", tunnel(host, number));
    wait_until("wireguard-go has started", || namespace.run("ss -xl").contains(&socket));
    host.files.write(&format!("key-{number}"), host.wire.host.run("wg genkey"))
}

pub struct Running<'a> {
    service: Service,
    host: &'a Host,
    clients: AtomicU8,
    _server: Process,
}

impl Running<'_> {
    /// A user who can reach the server at 10.8.0.1.
    pub fn wireguard_user(&self) -> Process {
        let number = self.clients.fetch_add(1, Relaxed);
        let user =
            self.host.wire.client.spawn(&format!("wireguard-go -f {}", tunnel(self.host, number)));
        self.pair_with_wireguard(number);
        user
    }

    fn pair_with_wireguard(&self, number: u8) {
        let (host, client, device) = (self.host, &self.host.wire.client, tunnel(self.host, number));
        let (key, server) = (new_key(host, client, number), tunnel(host, 1));
        let servers_key = host.wire.host.run(&format!("wg show {server} public-key"));
        client.run(&format!("wg set {device} private-key {key} peer {servers_key} endpoint 192.0.2.1:51820 allowed-ips 10.8.0.1"));
        let own_key = client.run(&format!("wg show {device} public-key"));
        host.wire.host.run(&format!("wg set {server} peer {own_key} allowed-ips 10.8.0.{number}"));
        client.ip(&format!("address add 10.8.0.{number}/24 dev {device}"));
        client.ip(&format!("link set {device} up"));
    }

    /// How long it takes to enter the game, or to have ten pings or requests answered.
    pub fn join(&self, source: Ipv4Addr) -> Option<Duration> {
        let (host, client, group) = (self.host, &self.host.wire.client, source.to_bits());
        // Not every client can choose its address, so it gets that by its group.
        client.run(&format!("nft add rule ip clients out meta skgid {group} snat to {source}"));
        let spawn =
            |words: &str| client.spawn(&format!("setpriv --regid {group} --clear-groups {words}"));
        let (number, mut start) = (self.clients.fetch_add(1, Relaxed), Instant::now());
        let (device, deadline) = (tunnel(host, number), self.service.deadline());
        let in_time = |start: Instant, holds: &mut dyn FnMut() -> bool| {
            while !holds() && start.elapsed() < deadline {
                sleep(seconds(0.02));
            }
            Some(start.elapsed()).filter(|&taken| taken < deadline)
        };
        let succeeds = |start, mut it: Process| {
            in_time(start, &mut || it.0.try_wait().unwrap().is_some())
                .filter(|_| it.0.wait().unwrap().success())
        };
        let ping = |start| {
            succeeds(start, client.spawn(&format!("ping -I {device} -i 0.05 -c 10 -w 20 10.8.0.1")))
        };
        match self.service {
            Service::Minetest => {
                let name = format!("p{group}");
                let _player = spawn(&servers::minetest(host, "players", &name));
                in_time(start, &mut || servers::has_joined_minetest(host, &name))
            }
            Service::Http3 => {
                let words = "gtlsclient -q -n 10 --exit-on-all-streams-close 192.0.2.1 443 https://localhost/small";
                succeeds(start, spawn(words))
            }
            Service::OpenVpn(_) => {
                let (log, words) = (host.files.write(&device, ""), servers::openvpn(host, &device));
                let _user =
                    spawn(&format!("{words} --client --nobind --remote 192.0.2.1 --log {log}"));
                in_time(start, &mut || {
                    std::fs::read_to_string(&log).unwrap().contains("Sequence Completed")
                })?;
                ping(start)
            }
            Service::WireGuard => {
                let _user = spawn(&format!("wireguard-go -f {device}"));
                self.pair_with_wireguard(number);
                start = Instant::now();
                ping(start)
            }
        }
    }
}
