//! Real first-time clients, each from an address of its own, and floods forged in their likeness.

use crate::{
    frame::{ACK, Frame, RST, forge, scattered},
    net::Wire,
    seconds,
    traffic::{Sender, be_urgent, repeat_during},
};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use socket2::{Domain, Socket, Type};
use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream},
    os::fd::AsRawFd,
    sync::{
        Arc, Once,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

pub const VISITORS: usize = 200;
const PAGE_LEN: usize = 20_000;
const PATIENCE: Duration = Duration::from_secs(1);

/// Lets the client's end speak from all of 198.18.0.0/16. It forwards nothing, so the host's
/// replies to forged addresses end there.
pub fn open_to_visitors(wire: &Wire) {
    wire.client.ip("route add local 198.18.0.0/16 dev lo");
    wire.host.ip("route add default via 192.0.2.2");
    // A veth takes what its peer's XDP program sends only with this.
    wire.client.run("ethtool -K wan gro on");
}

pub fn new_address() -> Ipv4Addr {
    static USED: AtomicU32 = AtomicU32::new(0);
    let number = USED.fetch_add(1, Relaxed);
    Ipv4Addr::new(198, 18, (number % 250) as u8, (number / 250 % 250 + 1) as u8)
}

/// Serves one page on port 80, until it is dropped.
pub struct WebServer(Arc<TcpListener>);

impl WebServer {
    pub fn start(namespace: &crate::net::Namespace) -> Self {
        let listener = Arc::new(namespace.enter(|| TcpListener::bind(("::", 80)).unwrap()));
        let accepting = listener.clone();
        thread::spawn(move || {
            for mut stream in accepting.incoming().map_while(Result::ok) {
                thread::spawn(move || {
                    stream.set_read_timeout(Some(5 * PATIENCE))?;
                    stream.read(&mut [0; 100]).and_then(|_| stream.write_all(&[b'x'; PAGE_LEN]))
                });
            }
        });
        Self(listener)
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        socket::shutdown(self.0.as_raw_fd(), socket::Shutdown::Both).ok();
    }
}

/// Call it inside the client's namespace.
pub fn connect_from(source: Ipv4Addr, server: SocketAddrV4) -> Option<TcpStream> {
    connect_within(source.into(), server.into(), PATIENCE)
}

pub fn connect_within(source: IpAddr, server: SocketAddr, time: Duration) -> Option<TcpStream> {
    let socket = Socket::new(Domain::for_address(server), Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
    socket.connect_timeout(&server.into(), time).ok()?;
    Some(socket.into())
}

/// Call it inside the client's namespace. Says whether the whole page came.
pub fn fetch_page(source: Ipv4Addr) -> bool {
    let fetch = || {
        let mut stream = connect_from(source, "192.0.2.1:80".parse().unwrap())?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
        stream.read_exact(&mut [0; PAGE_LEN]).ok()
    };
    fetch().is_some()
}

/// Sends the visitors, 100 a second. Gives how long each took that was served within a second.
pub fn visit(wire: &Wire, is_served: impl Fn(Ipv4Addr) -> bool + Sync) -> Vec<Duration> {
    visit_from(wire, |_| new_address(), is_served)
}

/// As [`visit`], where `address` gives each visitor's by its number.
pub fn visit_from(
    wire: &Wire,
    address: impl Fn(usize) -> Ipv4Addr + Sync,
    is_served: impl Fn(Ipv4Addr) -> bool + Sync,
) -> Vec<Duration> {
    let visitor = &|number| {
        let start = Instant::now();
        is_served(address(number)).then(|| start.elapsed()).filter(|&taken| taken < PATIENCE)
    };
    wire.client.enter(|| {
        thread::scope(|scope| {
            let paced = (0..VISITORS).inspect(|_| sleep(seconds(0.02 * fastrand::f64())));
            let visitors: Vec<_> = paced.map(|n| scope.spawn(move || visitor(n))).collect();
            visitors.into_iter().filter_map(|visitor| visitor.join().unwrap()).collect()
        })
    })
}

/// The frame with which the client's own stack opens a connection to port 80.
pub fn real_syn(wire: &Wire) -> Vec<u8> {
    first_frame(wire, 6, || _ = wire.client.enter(|| TcpStream::connect("192.0.2.1:80")))
}

/// The first IPv4 frame of this protocol that the host sees during `work`.
pub fn first_frame(wire: &Wire, protocol: u8, work: impl FnOnce()) -> Vec<u8> {
    let tap = wire.host.enter(|| {
        socket::socket(
            AddressFamily::Packet,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::EthAll,
        )
        .unwrap()
    });
    work();
    loop {
        let mut frame = vec![0; 1514];
        let len = socket::recv(tap.as_raw_fd(), &mut frame, MsgFlags::MSG_DONTWAIT).unwrap();
        if frame[12..14] == [8, 0] && frame[23] == protocol {
            frame.truncate(len);
            return frame;
        }
    }
}

/// A SYN of the real client's, an ACK and a reset, all to port 80.
pub fn tcp_floods(wire: &Wire) -> [Vec<u8>; 3] {
    let with = |flags| Frame::udp(scattered(0)).to_port(80).tcp(flags).bytes();
    [real_syn(wire), with(ACK), with(RST)]
}

/// Sends `frames` in turn, each from a new address, for as long as `work` takes. That begins once
/// the flood has run for half a second. Gives its result, and the flood's rate.
pub fn during_spoofed_flood<T>(
    wire: &Wire,
    frames: &[Vec<u8>],
    rate: f64,
    work: impl FnOnce() -> T,
) -> (T, f64) {
    during_flood(wire, frames, rate, |frame, number| forge(frame, scattered(number)), work)
}

/// As [`during_spoofed_flood`], where `vary` edits each frame by its number.
pub fn during_flood<T>(
    wire: &Wire,
    frames: &[Vec<u8>],
    rate: f64,
    vary: impl Fn(&mut [u8], u64) + Sync,
    work: impl FnOnce() -> T,
) -> (T, f64) {
    let (sender, vary) = (&Sender::new(wire), &vary);
    let flood = || {
        let mut frames = frames.to_vec();
        let mut numbers = fastrand::u64(..1 << 26)..;
        let is_urgent = Once::new();
        move || {
            is_urgent.call_once(be_urgent);
            let number = numbers.next().unwrap();
            let index = number as usize % frames.len();
            vary(&mut frames[index], number);
            sender.send(&frames[index]);
        }
    };
    let start = Instant::now();
    let mut result = None;
    let sent = repeat_during(rate, flood, || {
        sleep(seconds(0.5));
        result = Some(work());
    });
    (result.unwrap(), sent as f64 / start.elapsed().as_secs_f64())
}
