//! Builds frames of any shape.

use crate::tunnel::Wrapper;
use std::{
    net::{IpAddr, Ipv4Addr},
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

pub const HOST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const PORT: u16 = 5300;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

pub fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// The `n`th of 2^26 distinct addresses, scattered over 16.0.0.0/6.
pub fn scattered(n: u64) -> IpAddr {
    Ipv4Addr::from_bits(16 << 24 | (n as u32).wrapping_mul(0x9e37_79b1) & 0x03ff_ffff).into()
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub source_port: u16,
    pub port: u16,
    /// The TCP flags, or the ICMP type.
    pub detail: u8,
    pub sequence: u32,
    pub window: u16,
    pub hop_limit: u8,
    pub vlan_tags: usize,
    /// Words of IPv4 options, or a count of IPv6 extension headers.
    pub options: usize,
    /// Makes it a fragment, at this offset in units of eight bytes.
    pub fragment: Option<u16>,
    /// Keeps only this much of the transport header and payload.
    pub cut: Option<usize>,
    pub payload: Vec<u8>,
    /// What the payload was built from, if it is a tunnel's.
    pub inside: Option<Box<(Wrapper, Frame)>>,
}

impl Frame {
    /// A 64-byte frame, if IPv4, to the rig's host.
    pub fn udp(source: IpAddr) -> Self {
        Self {
            source,
            destination: if source.is_ipv4() {
                [192, 0, 2, 1].into()
            } else {
                [0x2001, 0xdb8, 0, 0, 0, 0, 0, 1].into()
            },
            protocol: 17,
            source_port: 40_000,
            port: PORT,
            detail: 0,
            sequence: 1,
            window: u16::MAX,
            hop_limit: 64,
            vlan_tags: 0,
            options: 0,
            fragment: None,
            cut: None,
            payload: vec![0; 22],
            inside: None,
        }
    }

    pub fn from(source: &str) -> Self {
        Self::udp(address(source))
    }

    pub fn tcp(self, flags: u8) -> Self {
        Self { protocol: 6, detail: flags, payload: Vec::new(), ..self }
    }

    pub fn icmp(self, kind: u8) -> Self {
        Self { protocol: if self.source.is_ipv4() { 1 } else { 58 }, detail: kind, ..self }
    }

    pub fn to_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Asks for an address, with EDNS.
    pub fn dns_query(self, name: &str) -> Self {
        let mut payload = vec![0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1];
        for label in name.split_terminator('.') {
            payload.push(label.len() as u8);
            payload.extend(label.bytes());
        }
        payload.extend([0, 0, 1, 0, 1, 0, 0, 41, 4, 208, 0, 0, 0x80, 0, 0, 0]);
        Self { payload, port: 53, ..self }
    }

    /// With its addresses and ports swapped.
    pub fn turned(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            source_port: self.port,
            port: self.source_port,
            ..self
        }
    }

    /// Marks the payload, for a [`Receiver`](crate::traffic::Receiver) to count.
    pub fn marked(mut self, mark: u8) -> Self {
        self.payload[0] = mark;
        self
    }

    pub fn with_len(mut self, len: usize) -> Self {
        self.payload.resize(self.payload.len() + len - self.bytes().len(), 0);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = [HOST_MAC, CLIENT_MAC].concat();
        for tag in 0..self.vlan_tags {
            bytes.extend(if tag + 1 < self.vlan_tags {
                [0x88, 0xa8, 0, 7]
            } else {
                [0x81, 0, 0, 9]
            });
        }
        bytes.extend(if self.source.is_ipv4() { [0x08, 0x00] } else { [0x86, 0xdd] });
        bytes.extend(self.ip_packet());
        bytes
    }

    fn addresses(&self) -> Vec<u8> {
        let octets = |address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        [octets(self.source), octets(self.destination)].concat()
    }

    pub fn ip_packet(&self) -> Vec<u8> {
        let mut transport = self.transport();
        transport.truncate(self.cut.unwrap_or(usize::MAX));
        if self.source.is_ipv4() {
            let len = (20 + self.options * 4 + transport.len()) as u16;
            let fragment = self.fragment.map_or(0, |offset| 0x2000 | offset);
            let start = [0x45 + self.options as u8, 0];
            let fields = [
                start,
                len.to_be_bytes(),
                [0, 1],
                fragment.to_be_bytes(),
                [self.hop_limit, self.protocol],
                [0, 0],
            ];
            let mut header =
                [fields.concat(), self.addresses(), vec![1; self.options * 4]].concat();
            let sum = checksum(&header);
            header[10..12].copy_from_slice(&sum);
            return [header, transport].concat();
        }
        let (mut next, mut payload) = (self.protocol, transport);
        if let Some(offset) = self.fragment {
            let [high, low] = (offset << 3 | 1).to_be_bytes();
            (next, payload) = (44, [vec![next, 0, high, low, 0, 0, 0, 1], payload].concat());
        }
        for index in (0..self.options).rev() {
            // Hop-by-hop, destination options, routing and authentication, in several lengths.
            let (kind, len_field, len) =
                [(0, 0, 8), (60, 2, 24), (43, 1, 16), (51, 4, 24)][index % 4];
            (next, payload) = (kind, [vec![next, len_field], vec![0; len - 2], payload].concat());
        }
        let [high, low] = (payload.len() as u16).to_be_bytes();
        [vec![0x60, 0, 0, 0, high, low, next, self.hop_limit], self.addresses(), payload].concat()
    }

    /// Itself, or the frame in its tunnel.
    pub fn innermost(&self) -> &Self {
        self.inside.as_ref().map_or(self, |inside| &inside.1)
    }

    pub fn transport(&self) -> Vec<u8> {
        if self.inside.is_some() && self.protocol != 17 {
            return self.payload.clone();
        }
        let ports = [self.source_port.to_be_bytes(), self.port.to_be_bytes()].concat();
        let udp_len = (8 + self.payload.len() as u16).to_be_bytes();
        let (header, checksum_at) = match self.protocol {
            6 => (
                [
                    &ports[..],
                    &self.sequence.to_be_bytes(),
                    &[0, 0, 0, 1, 0x50, self.detail],
                    &self.window.to_be_bytes(),
                    &[0; 4],
                ]
                .concat(),
                16,
            ),
            1 | 58 => (vec![self.detail, 0, 0, 0, 0, 0, 0, 0], 2),
            _ => ([&ports[..], &udp_len, &[0, 0]].concat(), 6),
        };
        let mut bytes = [header, self.payload.clone()].concat();
        let [high, low] = (bytes.len() as u16).to_be_bytes();
        let pseudo_header = if self.protocol == 1 {
            vec![]
        } else {
            [self.addresses(), vec![0, self.protocol, high, low]].concat()
        };
        let sum = checksum(&[&pseudo_header[..], &bytes].concat());
        bytes[checksum_at..][..2].copy_from_slice(&sum);
        bytes
    }
}

pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let mut sum = 0;
    for pair in bytes.chunks(2) {
        sum += u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    }
    (!((sum + 0xfffe) % 0xffff + 1) as u16).to_be_bytes()
}

/// Changes the source of a plain IPv4 frame, much faster than building it again.
pub fn forge(bytes: &mut [u8], source: IpAddr) {
    let IpAddr::V4(source) = source else { panic!("only IPv4") };
    bytes[24..26].fill(0);
    bytes[26..30].copy_from_slice(&source.octets());
    let sum = checksum(&bytes[14..34]);
    bytes[24..26].copy_from_slice(&sum);
    if bytes[23] == 6 {
        bytes[50..52].fill(0);
        let sum = checksum(
            &[&bytes[26..], &[0, 6], &(bytes.len() as u16 - 34).to_be_bytes()[..]].concat(),
        );
        bytes[50..52].copy_from_slice(&sum);
    } else {
        // UDP over IPv4 may go without a checksum.
        bytes[40..42].fill(0);
    }
}

/// Another at each call. A filter finds a lost packet by its sender, in any namespace, so tests that run
/// side by side need source ports of their own.
pub fn port_offset() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    NEXT.fetch_add(1, Relaxed) % 1024
}
