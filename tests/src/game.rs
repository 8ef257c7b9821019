//! A game server that can read only so many packets a second, its players, and what floods it.

use crate::{
    crowd::{Flood, MARK, client_packet},
    forger::Forger,
    frame::{Frame, PORT, forge, port_offset, scattered},
    net::{Namespace, Wire},
    seconds,
    traffic::{Sender, be_urgent, mingle},
};
use fastrand::Rng;
use nix::sys::socket::{
    self, AddressFamily, SockFlag, SockType, SockaddrIn6,
    sockopt::{RcvBufForce, ReusePort},
};
use std::{
    net::{IpAddr, Ipv6Addr, SocketAddrV6, UdpSocket},
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::{self, sleep},
    time::Instant,
};

pub const CAPACITY: f64 = 10_000.0;
const PLAYERS: u64 = 100;
/// The marks of the packets that are counted.
const PLAYER: u8 = 1;
const NEWCOMER: u8 = 2;
const OTHER: u8 = 3;

#[derive(Clone, Copy)]
pub struct Setup {
    pub port: u16,
    pub capacity: f64,
    /// So many sockets share the port.
    pub sockets: usize,
    /// In bytes, if it is not the default.
    pub buffer: Option<usize>,
    pub answers: bool,
}

impl Setup {
    pub const PLAIN: Self =
        Self { port: PORT, capacity: CAPACITY, sockets: 1, buffer: None, answers: false };
}

/// The same game at a fifth of the size, so that several can be played at once.
pub mod small {
    use super::{Play, Setup};

    pub const CAPACITY: f64 = 2000.0;
    pub const SETUP: Setup = Setup { capacity: CAPACITY, ..Setup::PLAIN };
    pub const CALM: Play = Play { player_rate: 0.3 * CAPACITY, ..Play::CALM };
    pub const FLOOD: Play =
        Play { length: 5.0, counted_from: 2.0, flood_rate: 9.0 * CAPACITY, ..CALM };
}

#[derive(Default)]
struct Shared {
    capacity: AtomicU64,
    port_offset: u16,
    /// By mark.
    read: [AtomicU64; 4],
}

/// It ends when it is dropped.
pub struct Server(Arc<Shared>);

impl Server {
    pub fn start(namespace: &Namespace, setup: Setup) -> Self {
        let open = |_| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let fd = socket::socket(AddressFamily::Inet6, SockType::Datagram, flags, None).unwrap();
            socket::setsockopt(&fd, ReusePort, &true).unwrap();
            setup
                .buffer
                .inspect(|bytes| socket::setsockopt(&fd, RcvBufForce, &(bytes / 2)).unwrap());
            let any = SockaddrIn6::from(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, setup.port, 0, 0));
            socket::bind(fd.as_raw_fd(), &any).unwrap();
            UdpSocket::from(fd)
        };
        let mut sockets: Vec<_> = namespace.enter(|| (0..setup.sockets).map(open).collect());
        let server = Self(Arc::new(Shared { port_offset: port_offset(), ..Shared::default() }));
        server.set_capacity(setup.capacity);
        let shared = Arc::downgrade(&server.0);
        thread::spawn(move || {
            be_urgent();
            // It sleeps where a real server would compute, since the flood needs the CPUs.
            let (mut last, mut due) = (Instant::now(), 0.0);
            while let Some(shared) = shared.upgrade() {
                sleep(seconds(0.0003));
                let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
                due = f64::min(due, 1.0) + elapsed * shared.capacity.load(Relaxed) as f64;
                // No socket may always come last.
                sockets.rotate_left(1);
                let mut has_read = true;
                while std::mem::take(&mut has_read) {
                    for socket in &sockets {
                        let mut bytes = [0; MARK + 1];
                        let Some(Ok((_, peer))) =
                            (due >= 1.0).then(|| socket.recv_from(&mut bytes))
                        else {
                            continue;
                        };
                        shared.read[usize::from(bytes[MARK] % 4)].fetch_add(1, Relaxed);
                        setup.answers.then(|| socket.send_to(&bytes, peer));
                        (due, has_read) = (due - 1.0, true);
                    }
                }
            }
        });
        server
    }

    /// At zero, it is as if it had been stopped.
    pub fn set_capacity(&self, capacity: f64) {
        self.0.capacity.store(capacity as u64, Relaxed);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attacker {
    /// So many sources.
    Bots(u64),
    Spoofed(Flood),
    SpoofedOverIpv6,
    CopyingOpeners(Forger),
    /// Real players, of whom the server knows none.
    Crowd,
}

impl Attacker {
    fn frames(self, port_offset: u16) -> Box<dyn FnMut() -> Vec<u8>> {
        let among = |frames: Vec<Vec<u8>>| {
            Box::new(move || frames[fastrand::usize(..frames.len())].clone())
        };
        let bot = |n| {
            let mut bytes = shifted(client_packet(7, &mut Rng::with_seed(n)), port_offset).bytes();
            forge(&mut bytes, scattered(n));
            bytes
        };
        match self {
            Self::Bots(count) => among((0..count).map(bot).collect()),
            Self::Spoofed(flood) => Box::new(flood.frames()),
            Self::CopyingOpeners(forger) => {
                let (mut frames, start) = (forger.frames(), Instant::now());
                Box::new(move || frames(start.elapsed()))
            }
            Self::SpoofedOverIpv6 => {
                let forged = |_| Frame::udp(over_ipv6(fastrand::u64(..))).bytes();
                among((0..20_000).map(forged).collect())
            }
            Self::Crowd => {
                let player = |n| shifted(client_packet(n, &mut Rng::new()), port_offset).bytes();
                among((1000..2000).map(player).collect())
            }
        }
    }
}

fn shifted(frame: Frame, port_offset: u16) -> Frame {
    Frame { source_port: frame.source_port ^ port_offset, ..frame }
}

/// An address in a /64 of its own.
fn over_ipv6(number: u64) -> IpAddr {
    Ipv6Addr::from_bits(0x2001_0db8_u128 << 96 | u128::from(number as u32 | 1 << 31) << 64 | 7)
        .into()
}

/// Rates are in packets a second, and times in seconds.
#[derive(Clone, Copy)]
pub struct Play {
    pub length: f64,
    /// Packets before this are not counted.
    pub counted_from: f64,
    pub player_rate: f64,
    pub newcomer_rate: f64,
    pub players_use_ipv6: bool,
    pub attacker: Attacker,
    pub flood_rate: f64,
    /// The flood is on for so long, and then off.
    pub pulses: [f64; 2],
}

/// The first two are shares of the packets that were sent.
#[derive(Debug)]
pub struct Heard {
    pub players: f64,
    pub newcomers: f64,
    /// Packets a second, of anyone.
    pub read: f64,
}

impl Play {
    /// Long enough for the players to become known.
    pub const CALM: Self = Self {
        length: 4.0,
        counted_from: 0.0,
        player_rate: 3000.0,
        newcomer_rate: 0.0,
        players_use_ipv6: false,
        attacker: Attacker::Spoofed(Flood::Fixed),
        flood_rate: 0.0,
        pulses: [1.0, 0.0],
    };
    pub const FLOOD: Self =
        Self { length: 7.0, counted_from: 2.0, flood_rate: 9.0 * CAPACITY, ..Self::CALM };

    pub fn by(self, attacker: Attacker) -> Self {
        Self { attacker, ..self }
    }

    pub fn run(self, wire: &Wire, server: &Server) -> Heard {
        self.run_with(wire, server, &|| {})
    }

    /// The thread that sends a packet calls `before_packet` first.
    pub fn run_with(
        self,
        wire: &Wire,
        server: &Server,
        before_packet: &(impl Fn() + Sync),
    ) -> Heard {
        let (sender, sent) = (&Sender::new(wire), &[const { AtomicU64::new(0) }; 4]);
        server.0.read.iter().for_each(|count| count.store(0, Relaxed));
        let rates = [self.flood_rate, self.player_rate, self.newcomer_rate];
        let [forged, ..] = mingle(rates, seconds(self.length), || {
            let (mut flood, mut random) = (self.attacker.frames(server.0.port_offset), Rng::new());
            move |kind, number, elapsed| {
                before_packet();
                let mark = |mark| if elapsed >= self.counted_from { mark } else { 0 };
                if kind == 0 {
                    let [on, off] = self.pulses;
                    let mut bytes = flood();
                    if bytes[12] == 8 {
                        // IPv4 frames of the flood have no checksum to spoil.
                        (bytes[40], bytes[41], bytes[42 + MARK]) = (0, 0, mark(OTHER));
                    }
                    if elapsed % (on + off) < on {
                        sender.send(&bytes);
                    }
                    return;
                }
                let (client, mark) = if kind == 1 {
                    (number % PLAYERS, mark(PLAYER))
                } else {
                    (random.u64(..), mark(NEWCOMER))
                };
                let mut frame = client_packet(client, &mut random);
                if self.players_use_ipv6 {
                    frame = Frame { payload: frame.payload, ..Frame::udp(over_ipv6(client)) };
                }
                frame.payload[MARK] = mark;
                sent[usize::from(mark)].fetch_add(1, Relaxed);
                sender.send(&shifted(frame, server.0.port_offset).bytes());
            }
        });
        crate::assert_near(forged, self.flood_rate * self.length, 0.05);
        // The server reads what is left in a buffer of the default size.
        sleep(seconds((500.0 / server.0.capacity.load(Relaxed) as f64).clamp(0.05, 0.25)));
        let read = server.0.read.each_ref().map(|count| count.load(Relaxed) as f64);
        let share =
            |mark: u8| read[usize::from(mark)] / sent[usize::from(mark)].load(Relaxed) as f64;
        Heard {
            players: share(PLAYER),
            newcomers: share(NEWCOMER),
            read: read[1..].iter().sum::<f64>() / (self.length - self.counted_from),
        }
    }
}
