//! Plays a scene on a host, with real servers.

use super::{
    Scene, Served, Visit,
    client::Visitor,
    servers::{Servers, certificate},
};
use crate::{daemon::Host, frame::CLIENT_MAC, net::mac_text, seconds};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use std::{
    sync::{Arc, Mutex},
    thread::{self, sleep},
    time::Instant,
};

/// Lets the client's end speak from all addresses of a scene. It forwards nothing.
pub fn open_to_crowds(host: &Host) {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let wire = &host.wire;
    wire.client.ip("route replace local 100.64.0.0/10 dev lo");
    wire.host.ip("route replace default via 192.0.2.2");
}

fn open_to_ipv6_crowds(host: &Host) {
    let wire = &host.wire;
    wire.enable_ipv6();
    wire.client.sysctl("ipv6/ip_nonlocal_bind", "1");
    wire.client.ip("route add local 2001:db8:8000::/33 dev lo");
    wire.host.ip(&format!("neighbour replace 2001:db8::2 lladdr {} dev wan", mac_text(CLIENT_MAC)));
    wire.host.ip("route add default via 2001:db8::2");
}

impl Scene {
    #[expect(deprecated, reason = "a test client needs no post-quantum keys")]
    fn tls(&self, host: &Host) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(&certificate(host, &self.site)[0]).unwrap())
            .unwrap();
        let mut config =
            ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        config.resumption = Resumption::disabled();
        config.alpn_protocols.extend(self.crowds[0].is_http2.then(|| b"h2".to_vec()));
        config.into()
    }

    /// `meanwhile` gets a way to wait until some time of the scene.
    pub fn play(&self, host: &Host, meanwhile: impl FnOnce(&dyn Fn(f64))) -> Served {
        open_to_crowds(host);
        if self.is_ipv6() {
            open_to_ipv6_crowds(host);
        }
        let mut servers = Servers::start(host, &self.site);
        let (tls, start) = (self.site.is_tls.then(|| self.tls(host)), Instant::now());
        let now = || start.elapsed().as_secs_f64();
        let wait_until = |time: f64| sleep(seconds((time - now()).max(0.0)));
        let served =
            Mutex::new(Served { visits: vec![Vec::new(); self.crowds.len()], ..Served::default() });
        let (work, nothing) = (|| served.lock().unwrap().work.push(now()), || {});
        let [on_page, on_handshake]: [&(dyn Fn() + Sync); 2] =
            if self.site.handshake > 0.0 { [&nothing, &work] } else { [&work, &nothing] };

        let client = |index: usize, client: u32| {
            let (crowd, mut next) = (&self.crowds[index], Some(now()));
            while let Some(began) = next.inspect(|&time| wait_until(time)) {
                let visitor = Visitor {
                    crowd,
                    source: self.source(index, client, client),
                    server: (self.destination(), 80).into(),
                    tls: tls.as_ref(),
                    deadline: start + seconds((began + crowd.patience).min(self.length)),
                    on_handshake,
                    on_page,
                };
                let took = visitor.visit().ok().map(|()| now() - began);
                served.lock().unwrap().visits[index].push(Visit { began, took });
                next = crowd.next_start(now(), took.is_some());
            }
        };
        let crowd = |index: usize| {
            thread::scope(|scope| {
                for (number, time) in (0..).zip(self.crowds[index].starts(index as u64)) {
                    wait_until(time);
                    scope.spawn(move || client(index, number));
                }
            });
        };
        thread::scope(|scope| {
            (0..self.crowds.len())
                .for_each(|index| _ = scope.spawn(move || host.wire.client.enter(|| crowd(index))));
            if let Some(time) = self.site.restart {
                wait_until(time);
                servers.restart();
            }
            for (time, stalls) in [(self.site.stall.start, true), (self.site.stall.end, false)] {
                if !self.site.stall.is_empty() {
                    wait_until(time);
                    servers.stall(stalls);
                }
            }
            meanwhile(&wait_until);
        });
        let refused = if host.is_running() { host.packets(&["\"drop\""]) } else { 0 };
        Served { refused, ..served.into_inner().unwrap() }
    }
}
