//! New players of a made-up protocol, who join while a flood copies them.

use crate::{
    crowd::MARK,
    daemon::Host,
    forger::{Forger, PAUSE, made_up_opener},
    frame::PORT,
    game::{Attacker, Play, Server, Setup},
    kernel::one_rule,
    net::Wire,
    seconds,
    traffic::be_urgent,
    visitors::{new_address, open_to_visitors},
};
use std::{
    collections::VecDeque,
    net::{Ipv4Addr, UdpSocket},
    sync::{Arc, Mutex},
    thread::{self, sleep},
    time::{Duration, Instant},
};

/// Packets a second that a total admits, or that the server reads.
pub const LIMIT: f64 = 3000.0;
pub const FLOOD: f64 = 30.0 * LIMIT;
pub const DEADLINE: Duration = Duration::from_secs(5);
pub const EXCHANGES: u8 = 10;

/// Starts `count` clients, each at an address of its own, about `gap` seconds apart. Gives how long
/// each took that joined.
pub fn newcomers(
    wire: &Wire,
    count: usize,
    gap: f64,
    join: impl Fn(Ipv4Addr) -> Option<Duration> + Sync,
) -> Vec<Duration> {
    wire.client.enter(|| {
        thread::scope(|scope| {
            let paced = (0..count).inspect(|_| sleep(seconds(2.0 * gap * fastrand::f64())));
            let clients: Vec<_> = paced.map(|_| scope.spawn(|| join(new_address()))).collect();
            clients.into_iter().filter_map(|client| client.join().unwrap()).collect()
        })
    })
}

/// The payload of a session's packet. The first is the opener.
pub fn request(exchange: u8, session: u32) -> Vec<u8> {
    match exchange {
        0 => made_up_opener().payload,
        _ => [&[9, 0, 0, exchange][..], &session.to_be_bytes(), &[0; 52]].concat(),
    }
}

/// Call it inside the client's namespace.
pub fn join(source: Ipv4Addr) -> Option<Duration> {
    join_by(source, |socket, request| _ = socket.send(&request).unwrap())
}

fn join_by(source: Ipv4Addr, send: impl Fn(Arc<UdpSocket>, Vec<u8>)) -> Option<Duration> {
    // A far client does not wait for this host's CPU.
    be_urgent();
    let (socket, start) = (Arc::new(UdpSocket::bind((source, 0)).unwrap()), Instant::now());
    socket.connect(("192.0.2.1", PORT)).unwrap();
    socket.set_read_timeout(Some(PAUSE)).unwrap();
    let (mut exchange, mut echo) = (0, [0; MARK]);
    while exchange < EXCHANGES && start.elapsed() < DEADLINE {
        let request = request(exchange, source.to_bits());
        send(socket.clone(), request.clone());
        while socket.recv(&mut echo).is_ok() {
            if request.starts_with(&echo) {
                exchange += 1;
                break;
            }
        }
    }
    Some(start.elapsed()).filter(|&taken| taken < DEADLINE)
}

/// Shares: of the packets of the players who were in, and of the newcomers.
#[derive(Debug)]
pub struct Joined {
    pub players: f64,
    pub newcomers: f64,
}

/// A server that answers everyone, with 100 players.
pub struct Lobby {
    pub host: Host,
    server: Server,
}

impl Lobby {
    const PLAY: Play = Play { player_rate: LIMIT / 3.0, ..Play::CALM };

    pub fn total() -> String {
        one_rule(&format!("total.rate = '{LIMIT}/s'"))
    }

    /// Players play, and others join, for `calm` seconds.
    pub fn open(host: Host, capacity: f64, calm: f64) -> Self {
        open_to_visitors(&host.wire);
        let setup = Setup { capacity, answers: true, ..Setup::PLAIN };
        let server = Server::start(&host.wire.host, setup);
        thread::scope(|scope| {
            scope.spawn(|| newcomers(&host.wire, (8.0 * calm) as usize, 0.1, join));
            Play { length: calm, ..Self::PLAY }.run(&host.wire, &server)
        });
        Self { host, server }
    }

    /// 200 newcomers come from the flood's second second on.
    pub fn withstand(&self, forger: Forger) -> Joined {
        let flood = Play { length: 8.5, counted_from: 2.0, flood_rate: FLOOD, ..Self::PLAY };
        // The flood is sent in batches, and a packet that comes between two finds the room that has
        // come free since. A real flood has no such gaps, so a client's packet waits for a place in a batch.
        let waiting = Mutex::new(VecDeque::<(Arc<UdpSocket>, Vec<u8>)>::new());
        let post = |socket, request| waiting.lock().unwrap().push_back((socket, request));
        let send_now_and_then = || {
            let drawn = (fastrand::u8(..32) == 0).then(|| waiting.lock().unwrap().pop_front());
            if let Some((socket, request)) = drawn.flatten() {
                socket.send(&request).unwrap();
            }
        };
        thread::scope(|scope| {
            let joined = scope.spawn(|| {
                sleep(seconds(1.0));
                newcomers(&self.host.wire, 200, 0.01, |source| join_by(source, post)).len()
            });
            let flood = flood.by(Attacker::CopyingOpeners(forger));
            let heard = flood.run_with(&self.host.wire, &self.server, &send_now_and_then);
            Joined { players: heard.players, newcomers: joined.join().unwrap() as f64 / 200.0 }
        })
    }
}
