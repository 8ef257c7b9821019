//! The kernel's table of connections.

use crate::netlink::{Attributes, Request};
use netlink_sys::protocols::NETLINK_NETFILTER;
use std::fs;

const GET_STATS_BY_CPU: u16 = 1 << 8 | 4;
/// Attributes of the kernel's answer.
const DROPPED: u16 = 10;
const EVICTED: u16 = 11;

/// The entries of this namespace, and the most that there can be. Nothing if conntrack is not loaded.
pub fn usage() -> Option<(u64, u64)> {
    let read = |name| {
        let text = fs::read_to_string(format!("/proc/sys/net/netfilter/nf_conntrack_{name}"));
        text.ok()?.trim().parse().ok()
    };
    read("count").zip(read("max")).filter(|&(_, most)| most > 0)
}

/// The packets dropped so far for want of an entry, and the entries evicted for others. Both wrap.
/// Asking loads conntrack, so call it only if [`usage`] gives something.
pub fn dropped_and_evicted() -> Option<[u32; 2]> {
    let mut sums = [0_u32; 2];
    let add = |message: &[u8]| {
        for (sum, kind) in sums.iter_mut().zip([DROPPED, EVICTED]) {
            let count = Attributes::after(4, message).number(kind).map_or(0, u32::from_be);
            *sum = sum.wrapping_add(count);
        }
    };
    Request { protocol: NETLINK_NETFILTER, kind: GET_STATS_BY_CPU, body: &[0; 4] }
        .dump(add)
        .ok()?;
    Some(sums)
}
