//! The packets without which the operator would lose this host, as the lockout guard tries them.

use limiter_common::{
    outcome::Outcome,
    time::{MILLISECOND, SECOND, Time},
    wire::{
        frame::{Bytes, Frame},
        header::Header,
        packet::{ACK, Packet, SYN, kind},
        received::Received,
    },
};
use limiter_host::ssh::Session;
use limiter_simulate::Simulator;
use std::{net::IpAddr, ops::Deref};

const PSH: u8 = 0x08;
const ROUND_TRIP: Time = 20 * MILLISECOND;
const FIRST_RETRY: Time = 200 * MILLISECOND;
/// A login that takes longer is given up, by a person or by a script's timeout.
const PATIENCE: Time = 30 * SECOND;

/// The TTL, the bytes of TCP header in a SYN and afterwards, the SYN's window, and the MTU.
struct Stack(u32, u32, u32, u16, u32);

/// A Linux neighbor, and Linux, Apple and Windows some hops away, by DSL or through a VPN. The guard
/// cannot know which the operator uses.
const STACKS: [Stack; 4] = [
    Stack(64, 40, 32, 64_240, 1500),
    Stack(54, 40, 32, 64_240, 1420),
    Stack(54, 44, 32, 65_535, 1280),
    Stack(118, 32, 20, 64_240, 1492),
];

/// The sizes of what OpenSSH sends, each followed by an acknowledgment: its version, its algorithms,
/// a key exchange, the change of keys, four messages to log in with an RSA key, two to open a shell,
/// and a keystroke.
const LOGIN: [u32; 11] = [40, 1560, 1208, 16, 44, 60, 500, 908, 112, 460, 36];

#[derive(Clone, Copy)]
pub struct Probe {
    pub packet: Packet,
    /// A TCP header, as far as the window.
    bytes: [u8; 16],
    has_socket: bool,
}

impl Frame for Probe {
    fn has_ethernet(&self) -> bool {
        false
    }

    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        H::at_start_of(self.bytes.get(offset as usize..)?)
    }

    fn copy<const N: usize>(&self, offset: u32, buffer: &mut [u8; N]) -> bool {
        Bytes { bytes: &self.bytes, has_ethernet: false }.copy(offset, buffer)
    }
}

impl Received for Probe {
    fn has_sockets(&self) -> bool {
        true
    }

    fn has_socket(&self, _: &Packet) -> bool {
        self.has_socket
    }
}

impl Probe {
    /// Each end is an address and a port.
    pub fn new(kind: u32, from: (IpAddr, u32), to: (IpAddr, u32), has_socket: bool) -> Self {
        let packet = Packet {
            source: from.0.into(),
            destination: to.0.into(),
            source_port: from.1,
            destination_port: to.1,
            kind,
            segments: 1,
            transport_end: 16,
            tcp_flags: ACK.into(),
            ttl: 64,
            ..Packet::default()
        };
        Self { packet, bytes: [0; 16], has_socket }.with_len(100).with_window(502)
    }

    fn with_window(mut self, window: u16) -> Self {
        self.bytes[12] = 5 << 4;
        self.bytes[14..].copy_from_slice(&window.to_be_bytes());
        self
    }

    fn with_len(self, ip_len: u32) -> Self {
        Self { packet: Packet { ip_len, frame_len: ip_len + 14, ..self.packet }, ..self }
    }
}

/// Packets that must all get through, one after another.
pub struct Lifeline {
    pub source: IpAddr,
    pub role: &'static str,
    pub probes: Vec<Probe>,
}

impl Lifeline {
    /// The next login, for each kind of client.
    pub fn logins(session: Session, server: IpAddr) -> impl Iterator<Item = Self> {
        let from = (session.client, session.client_port.into());
        let to = (server, session.server_port.into());
        let ip_header = if session.client.is_ipv4() { 20 } else { 40 };
        STACKS.iter().map(move |&Stack(ttl, syn_header, header, window, mtu)| {
            let segment = |flags, len| {
                let mut probe = Probe::new(kind::of_tcp(flags), from, to, flags != SYN);
                (probe.packet.tcp_flags, probe.packet.ttl) = (flags.into(), ttl);
                probe.with_len(ip_header + len)
            };
            let mut probes =
                vec![segment(SYN, syn_header).with_window(window), segment(ACK, header)];
            let room = mtu - ip_header - header;
            for message in LOGIN {
                let parts =
                    (0..message).step_by(room as usize).map(|sent| room.min(message - sent));
                probes.extend(parts.map(|len| segment(ACK | PSH, header + len)));
                probes.push(segment(ACK, header));
            }
            Self { source: session.client, role: "your SSH address", probes }
        })
    }

    /// The refusal at which it gives up, if it does. A refused packet is sent again, as TCP would.
    pub fn try_on(&self, simulator: &mut Simulator, start: Time) -> Option<Outcome> {
        let mut waited = 0;
        for probe in &self.probes {
            let mut pause = FIRST_RETRY;
            while let (_, outcome) = simulator.decide(&probe.packet, probe, start + waited)
                && outcome.reason.refuses()
            {
                waited += pause;
                pause *= 2;
                if waited > PATIENCE || !outcome.reason.is_budget() {
                    return Some(outcome);
                }
            }
            waited += ROUND_TRIP;
        }
        None
    }
}
