//! One visit, by a client on the kernel's own TCP.

use super::{
    Ask, Crowd,
    servers::{CHUNK, CHUNKS_A_SECOND},
};
use crate::{seconds, visitors::connect_within};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    sync::Arc,
    thread::sleep,
    time::Instant,
};

/// A connection on which nothing goes on after a deadline.
struct Bounded(TcpStream, Instant);

impl Bounded {
    fn in_time(&self) -> io::Result<&TcpStream> {
        let left = self.1.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
        self.0.set_read_timeout(Some(left))?;
        self.0.set_write_timeout(Some(left))?;
        Ok(&self.0)
    }
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.in_time()?.read(buffer)
    }
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.in_time()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Visitor<'a> {
    pub crowd: &'a Crowd,
    pub source: IpAddr,
    pub server: SocketAddr,
    pub tls: Option<&'a Arc<ClientConfig>>,
    pub deadline: Instant,
    /// Each is told of.
    pub on_handshake: &'a (dyn Fn() + Sync),
    pub on_page: &'a (dyn Fn() + Sync),
}

impl Visitor<'_> {
    /// Call it inside the client's namespace. It fails unless every request has its answer.
    pub fn visit(&self) -> io::Result<()> {
        let patience = self.deadline.saturating_duration_since(Instant::now());
        let stream =
            connect_within(self.source, self.server, patience).ok_or(ErrorKind::TimedOut)?;
        stream.set_nodelay(true)?;
        let mut stream = Bounded(stream, self.deadline);
        let Some(config) = self.tls else { return self.ask(&mut BufReader::new(stream)) };
        let mut tls =
            ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        tls.complete_io(&mut stream)?;
        (self.on_handshake)();
        let stream = &mut BufReader::new(StreamOwned::new(tls, stream));
        match self.crowd {
            Crowd { asks: Ask::Handshake, .. } => Ok(()),
            Crowd { is_http2: true, .. } => self.ask_over_http2(stream),
            _ => self.ask(stream),
        }
    }

    fn ask(&self, stream: &mut BufReader<impl Read + Write>) -> io::Result<()> {
        let asks = &self.crowd.asks;
        for _ in 0..self.crowd.requests {
            let (path, more) = match *asks {
                Ask::Wait(ref time) => (
                    format!("idle/wait/{}", time.start + fastrand::f64() * (time.end - time.start)),
                    "",
                ),
                Ask::Events { every, replies: true } => {
                    (format!("idle/socket/{every}"), "Upgrade: websocket\r\n")
                }
                Ask::Events { every, .. } => (format!("idle/events/{every}"), ""),
                Ask::Upload(time) => (format!("idle/upload/{time}"), ""),
                Ask::Download(time) => (format!("idle/download/{time}"), ""),
                _ => (String::new(), ""),
            };
            let chunks =
                if let Ask::Upload(time) = asks { (time * CHUNKS_A_SECOND) as usize } else { 0 };
            let mut head = format!(
                "GET /{path} HTTP/1.1\r\nHost: test\r\n{more}Content-Length: {}\r\n",
                chunks * CHUNK.len()
            );
            while let Ask::Trickle(pause) = asks {
                stream.get_mut().write_all(
                    std::mem::replace(&mut head, "More: to come\r\n".to_owned()).as_bytes(),
                )?;
                sleep(seconds(*pause));
            }
            stream.get_mut().write_all(format!("{head}\r\n").as_bytes())?;
            for _ in 0..chunks {
                stream.get_mut().write_all(&CHUNK)?;
                sleep(seconds(1.0 / CHUNKS_A_SECOND));
            }
            let len = read_head(stream)?;
            while let Ask::Events { replies, .. } = asks {
                stream.read_exact(&mut [0; 120])?;
                stream.get_mut().write_all(&CHUNK[..50 * usize::from(*replies)])?;
            }
            stream.read_exact(&mut vec![0; len])?;
            if *asks == Ask::Page {
                (self.on_page)();
            }
        }
        Ok(())
    }

    /// It speaks only as much of the protocol as it takes to ask for `/`.
    fn ask_over_http2(&self, stream: &mut BufReader<impl Read + Write>) -> io::Result<()> {
        const DATA: u8 = 0;
        const HEADERS: u8 = 1;
        const SETTINGS: u8 = 4;
        const GOAWAY: u8 = 7;
        const WINDOW_UPDATE: u8 = 8;
        /// GET, https and `/` from the static table, and then the authority.
        const GET: &[u8] = b"\x82\x87\x84\x01\x09localhost";
        const STATUS_200: u8 = 0x88;
        let frame = |kind: u8, flags: u8, id: u32, payload: &[u8]| {
            [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload]
                .concat()
        };
        let mut ids = (1..).step_by(2).take(self.crowd.requests as usize);
        let mut requests = |count: u32| {
            Vec::from_iter(
                ids.by_ref().take(count as usize).flat_map(|id| frame(HEADERS, 5, id, GET)),
            )
        };
        let window = frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
        let preface =
            [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[]), &window];
        stream.get_mut().write_all(&[preface.concat(), requests(self.crowd.streams)].concat())?;
        let mut answered = 0;
        while answered < self.crowd.requests {
            let mut head = [0; 9];
            stream.read_exact(&mut head)?;
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            stream.read_exact(&mut payload)?;
            match (head[3], head[4] & 1) {
                (SETTINGS, 0) => stream.get_mut().write_all(&frame(SETTINGS, 1, 0, &[]))?,
                (HEADERS, _) if payload[0] != STATUS_200 => {
                    return Err(ErrorKind::InvalidData.into());
                }
                (GOAWAY, _) => return Err(ErrorKind::ConnectionAborted.into()),
                (DATA, 1) => {
                    answered += 1;
                    (self.on_page)();
                    stream.get_mut().write_all(&requests(1))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Gives the length of the body.
fn read_head(stream: &mut impl BufRead) -> io::Result<usize> {
    let lines = stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<io::Result<Vec<_>>>()?;
    if !head.first().is_some_and(|line| line.contains(" 200") || line.contains(" 101")) {
        return Err(ErrorKind::InvalidData.into());
    }
    Ok(head
        .iter()
        .find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())
        .unwrap_or(0))
}
