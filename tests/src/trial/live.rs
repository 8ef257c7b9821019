//! Plays a trial over a veth, with real sockets.

use super::{Arrival, Form, Heard, Place, Server, Trial};
use crate::{
    baselines::Baselines,
    container::{container, publish_udp},
    daemon::Host,
    frame::{CLIENT_MAC, Frame, PORT, forge, port_offset},
    net::{Namespace, mac_text},
    seconds,
    traffic::{Sender, be_urgent, keep_pace, on_two_cpus},
    visitors::open_to_visitors,
};
use aya::programs::XdpMode;
use nix::sys::socket::{
    self, AddressFamily, SockFlag, SockType, SockaddrStorage,
    sockopt::{RcvBufForce, ReusePort},
};
use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::Instant,
};

const MACVLAN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 77];
const PORT_BEHIND_NAT: u16 = 7777;
/// No shape reaches so far into the payload. The index of the senders and the time stand there.
const MARK: usize = 16;

/// A host that filters, or one whose XDP program passes everything. On a veth, any XDP program makes
/// a packet take more of a socket's buffer, so that is the fair baseline.
pub struct Stage {
    pub host: Host,
    source_port: u16,
    _baselines: Option<Baselines>,
}

impl Stage {
    pub fn new(config: Option<&str>) -> Self {
        let host = config.map_or_else(Host::default, Host::running);
        open_to_visitors(&host.wire);
        let baselines = config.is_none().then(|| {
            let mut baselines = Baselines::default();
            let program = baselines.program_mut("pass");
            host.wire.host.enter(|| program.attach("wan", XdpMode::Driver).unwrap());
            baselines
        });
        Self { host, source_port: 40_000 + port_offset(), _baselines: baselines }
    }

    /// Gives the server's namespace, and the address that it binds.
    fn place(&self, trial: &Trial, index: usize) -> (Namespace, SocketAddr) {
        let (outside, address) = (&self.host.wire.host, trial.destination(index));
        let prefix = if trial.is_ipv6 { "64 nodad" } else { "24" };
        let gateway = if trial.is_ipv6 { "2001:db8::2" } else { "192.0.2.2" };
        let through_client = |namespace: &Namespace, device| {
            namespace.ip(&format!("address replace {address}/{prefix} dev {device}"));
            namespace.ip(&format!(
                "neighbour replace {gateway} lladdr {} dev {device}",
                mac_text(CLIENT_MAC)
            ));
            namespace.ip(&format!("route replace default via {gateway}"));
        };
        let namespace = match trial.servers[index].place {
            Place::Host => {
                through_client(outside, "wan");
                outside.clone()
            }
            Place::BehindNat => {
                let inside = container(&self.host);
                publish_udp(&self.host, PORT_BEHIND_NAT);
                return (inside, ([172, 17, 0, 2], PORT_BEHIND_NAT).into());
            }
            Place::Routed => {
                let inside = Namespace::default();
                let (near, forwarding) = match trial.is_ipv6 {
                    true => ("2001:db8:1::1", "ipv6/conf/all/forwarding"),
                    false => ("172.17.0.1", "ipv4/ip_forward"),
                };
                outside.ip(&format!(
                    "link add port up type veth peer name eth0 netns {}",
                    inside.path()
                ));
                outside.sysctl("ipv6/conf/port/disable_ipv6", "0");
                outside.sysctl(forwarding, "1");
                outside.ip(&format!("address add {near}/{prefix} dev port"));
                outside.ip(&format!("route replace default via {gateway}"));
                inside.ip("link set eth0 up");
                inside.ip(&format!("address add {address}/{prefix} dev eth0"));
                inside.ip(&format!("route add default via {near}"));
                inside
            }
            Place::Macvlan => {
                let (inside, mac) = (Namespace::default(), mac_text(MACVLAN_MAC));
                outside.ip(&format!(
                    "link add eth0 link wan address {mac} netns {} type macvlan",
                    inside.path()
                ));
                inside.ip("link set eth0 up");
                through_client(&inside, "eth0");
                inside
            }
        };
        (namespace, (address, PORT).into())
    }

    pub fn play(&self, trial: &Trial) -> Heard {
        self.play_beside(trial, || ())
    }

    /// `meanwhile` begins with the trial.
    pub fn play_beside(&self, trial: &Trial, meanwhile: impl FnOnce()) -> Heard {
        trial.is_ipv6.then(|| self.host.wire.enable_ipv6());
        let places = Vec::from_iter((0..trial.servers.len()).map(|index| self.place(trial, index)));
        let open = |((namespace, address), server): (&(Namespace, _), &Server)| {
            namespace.enter(|| {
                let stuck = server.stuck_for.map(|senders| {
                    let socket = bind(*address, server);
                    socket
                        .connect((trial.source((senders as u64 + 1) << 22), self.source_port))
                        .unwrap();
                    socket
                });
                (Vec::from_iter((0..server.workers).map(|_| bind(*address, server))), stuck)
            })
        };
        let sockets = Vec::from_iter(places.iter().zip(&trial.servers).map(open));
        let (arrivals, sender) = (trial.arrivals(), Sender::new(&self.host.wire));
        let (mut heard, is_over) = (Heard::expecting(trial, &arrivals), &AtomicBool::new(false));
        let start = Instant::now() + seconds(0.05);
        let clock = &|| Instant::now().saturating_duration_since(start).as_secs_f64();
        thread::scope(|scope| {
            let serving = trial.servers.iter().zip(&sockets);
            let serving =
                serving.map(|(server, own)| scope.spawn(|| serve(server, &own.0, clock, is_over)));
            let serving = Vec::from_iter(serving);
            scope.spawn(|| {
                on_two_cpus(|cpu| send(trial, &arrivals, cpu, &sender, self.source_port, clock));
                is_over.store(true, Relaxed);
            });
            meanwhile();
            for (senders, times) in serving.into_iter().flat_map(|it| it.join().unwrap()) {
                heard.read[senders].push(times);
            }
        });
        heard
    }
}

fn bind(address: SocketAddr, server: &Server) -> UdpSocket {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let fd = socket::socket(family, SockType::Datagram, flags, None).unwrap();
    let shares_port = server.workers > 1 || server.stuck_for.is_some();
    socket::setsockopt(&fd, ReusePort, &shares_port).unwrap();
    socket::setsockopt(&fd, RcvBufForce, &(server.buffer as usize / 2)).unwrap();
    socket::bind(fd.as_raw_fd(), &SockaddrStorage::from(address)).unwrap();
    fd.into()
}

/// It sleeps where a real server would compute, since the senders need the CPUs. At the end it reads
/// all that is left, as a real one would in time.
fn serve(
    server: &Server,
    sockets: &[UdpSocket],
    clock: impl Fn() -> f64,
    is_over: &AtomicBool,
) -> Vec<(usize, [f64; 2])> {
    be_urgent();
    let (mut read, mut credits, mut last) = (Vec::new(), vec![0.0_f64; sockets.len()], clock());
    loop {
        sleep(seconds(server.tick - clock() % server.tick));
        let (now, is_last) = (clock(), is_over.load(Relaxed));
        for (worker, (socket, credit)) in sockets.iter().zip(&mut credits).enumerate() {
            *credit = credit.min(1.0) + server.pace(worker, now) * (now - last);
            let mut bytes = [0; MARK + 9];
            while (*credit >= 1.0 || is_last)
                && let Ok((_, peer)) = socket.recv_from(&mut bytes)
            {
                let sent = f64::from_ne_bytes(*bytes.last_chunk().unwrap());
                read.push((bytes[MARK].into(), [sent, now]));
                server.answers.then(|| socket.send_to(&bytes, peer));
                *credit -= 1.0;
            }
        }
        if is_last {
            return read;
        }
        last = now;
    }
}

/// Each CPU sends for half of the sources.
fn send(
    trial: &Trial,
    arrivals: &[Arrival],
    cpu: usize,
    sender: &Sender,
    source_port: u16,
    clock: impl Fn() -> f64,
) {
    keep_pace(arrivals.len() as f64 / trial.length);
    let frame_of = |senders: usize, source: IpAddr, time: f64| {
        let payload = [&[0; MARK][..], &[senders as u8], &time.to_ne_bytes(), &[0; 7]].concat();
        let server = trial.senders[senders].server;
        let mut bytes = Frame {
            payload,
            source_port,
            destination: trial.destination(server),
            ..Frame::udp(source)
        }
        .bytes();
        if trial.servers[server].place == Place::Macvlan {
            bytes[..6].copy_from_slice(&MACVLAN_MAC);
        }
        bytes
    };
    let mut plain =
        Vec::from_iter((0..trial.senders.len()).map(|it| frame_of(it, trial.source(0), 0.0)));
    for (number, arrival) in
        arrivals.iter().enumerate().filter(|(_, it)| it.source as usize % 2 == cpu)
    {
        while clock() <= arrival.time {
            sleep(seconds((arrival.time - clock()).max(0.0002)));
        }
        let (bytes, source) = (&mut plain[arrival.senders], trial.source(arrival.source));
        if trial.is_ipv6 {
            *bytes = frame_of(arrival.senders, source, arrival.time);
        } else {
            bytes[43 + MARK..][..8].copy_from_slice(&arrival.time.to_ne_bytes());
            forge(bytes, source);
        }
        match trial.senders[arrival.senders].form {
            Form::Plain | Form::Merged => sender.send(bytes),
            Form::Fragments => halves(bytes, number, source).iter().for_each(|it| sender.send(it)),
            Form::FragmentsInReverse => {
                halves(bytes, number, source).iter().rev().for_each(|it| sender.send(it))
            }
        }
    }
}

/// The two fragments of an IPv4 frame.
fn halves(whole: &[u8], id: usize, source: IpAddr) -> [Vec<u8>; 2] {
    const MORE: u16 = 0x2000;
    let (headers, payload) = whole.split_at(34);
    [(&payload[..16], MORE), (&payload[16..], 2)].map(|(part, offset)| {
        let fields = [20 + part.len() as u16, id as u16, offset].map(u16::to_be_bytes).concat();
        // Forging also clears the place of a UDP checksum, which is zero in both.
        let mut bytes = [&headers[..16], &fields, &headers[22..], part].concat();
        forge(&mut bytes, source);
        bytes
    })
}
