//! What comes before the IP header.

use super::frame::Frame;
use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};

/// EtherTypes are in network byte order, as they are read.
pub const ETHER_V4: u16 = EtherType::Ipv4 as u16;
pub const ETHER_V6: u16 = EtherType::Ipv6 as u16;
const VLAN: u16 = EtherType::Ieee8021q as u16;
const OUTER_VLAN: u16 = EtherType::Ieee8021ad as u16;
const MAX_VLAN_TAGS: usize = 2;
pub const MAX_LINK_LEN: usize = EthHdr::LEN + MAX_VLAN_TAGS * VlanHdr::LEN;

pub enum Carries {
    V4,
    V6,
    SomethingElse,
    /// The link headers are cut short, or have too many tags.
    Unreadable,
}

/// The length of the Ethernet header with its VLAN tags, and what follows them.
#[inline(always)]
pub fn read(frame: &impl Frame) -> (u32, Carries) {
    if frame.has_ethernet() { read_ethernet(frame, 0) } else { (0, by_version(frame, 0)) }
}

/// For an IP header at `start` that nothing has announced.
#[inline(always)]
pub fn by_version(frame: &impl Frame, start: u32) -> Carries {
    match frame.header::<[u8; 2]>(start).map(|bytes| bytes[0] >> 4) {
        Some(4) => Carries::V4,
        Some(6) => Carries::V6,
        _ => Carries::Unreadable,
    }
}

/// Where the Ethernet header at `start` ends, with its VLAN tags, and what follows them.
#[inline(always)]
pub fn read_ethernet(frame: &impl Frame, start: u32) -> (u32, Carries) {
    let ether_type = |len: u32| frame.header(len - 2).map(|bytes| u16::from_ne_bytes(*bytes));
    let mut len = start + EthHdr::LEN as u32;
    if ether_type(len) == Some(ETHER_V4) {
        return (len, Carries::V4);
    }
    for _ in 0..=MAX_VLAN_TAGS {
        match ether_type(len) {
            Some(ETHER_V4) => return (len, Carries::V4),
            Some(ETHER_V6) => return (len, Carries::V6),
            Some(VLAN | OUTER_VLAN) => len += VlanHdr::LEN as u32,
            Some(_) => return (len, Carries::SomethingElse),
            None => break,
        }
    }
    (start, Carries::Unreadable)
}
