//! The frame as XDP hands it over: in one buffer, or spread over several.

use crate::{cookie, socket};
use aya_ebpf::{
    Global,
    bindings::xdp_md,
    helpers::{
        bpf_check_mtu, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes,
        bpf_xdp_store_bytes,
    },
    programs::XdpContext,
};
use core::{
    ffi::{c_long, c_void},
    hint::{black_box, cold_path},
    mem::MaybeUninit,
    ops::Deref,
};
use limiter_common::{
    policy::tunnels::Tunnels,
    wire::{
        frame::Frame,
        header::Header,
        packet::{Packet, RST, SMALLEST_MTU, kind},
        received::Received,
        reply::Reply,
    },
};
use limiter_macros::verified_once;

/// Zero on interfaces whose frames start at the IP header, such as tun and WireGuard.
#[unsafe(no_mangle)]
pub static HAS_ETHERNET: Global<u8> = Global::new(1);

/// Set in generic mode, the only one in which the kernel hands over merged frames.
#[unsafe(no_mangle)]
static IS_GENERIC: Global<u8> = Global::new(0);

const ETHERNET: usize = 14;
/// The verifier needs a bound on offsets. No header chain that the parser follows is longer.
const OFFSET_MASK: u32 = 0x7fff;
/// A shorter first buffer was not cut for lack of room.
const SHORTEST_FULL_BUFFER: u32 = 1024;

/// The pointer is this program's own context, which makes the helper calls below sound. Headers are
/// those in the first buffer, which can be read in place.
#[derive(Clone, Copy)]
pub struct XdpFrame(pub *mut xdp_md);

/// `len` if it is from 1 to `MAX`, in a form from which the verifier learns both bounds.
#[inline(always)]
fn bounded<const MAX: usize>(len: u32) -> Option<u32> {
    let len = black_box(u64::from(len).wrapping_sub(1));
    (len < MAX as u64).then(|| len as u32 + 1)
}

impl XdpFrame {
    #[inline(always)]
    pub fn read(self, packet: &mut Packet, tunnels: &Tunnels) {
        let first_len = self.first_len();
        packet.read(&self, first_len);
        // Where the IP packet ends in a buffer with room to spare, asking for the length is saved.
        if packet.kind >= kind::HIDDEN || first_len >= SHORTEST_FULL_BUFFER {
            cold_path();
            let frame_len = self.len();
            if frame_len != first_len {
                read_all_buffers(self.0, packet, frame_len);
            }
        }
        if tunnels.may_carry(packet) {
            cold_path();
            match packet.frame_len == self.first_len() {
                true => read_tunnel(self.0, packet, tunnels),
                false => read_tunnel_in_all_buffers(self.0, packet, tunnels),
            };
        }
        if IS_GENERIC.load() != 0 && packet.ip_len > SMALLEST_MTU {
            let mut mtu = 0;
            // SAFETY: the helper writes one integer.
            unsafe { bpf_check_mtu(self.0.cast(), 0, &raw mut mtu, 0, 0) };
            packet.count_segments(mtu);
        }
    }

    #[inline(always)]
    fn first_len(self) -> u32 {
        let ctx = XdpContext::new(self.0);
        (ctx.data_end() - ctx.data()) as u32
    }

    #[inline(always)]
    pub fn len(self) -> u32 {
        // SAFETY: the helper only reads the context.
        unsafe { bpf_xdp_get_buff_len(self.0) as u32 }
    }

    /// Says whether the frame, which had `frame_len` bytes, is now `reply`.
    #[inline(always)]
    pub fn replace_with(self, reply: &mut Reply, frame_len: u32) -> bool {
        let Reply { link, link_len, outer, packet } = reply;
        let link_len = u32::from(*link_len);
        let growth = (link_len + outer.len + packet.len) as i32 - frame_len as i32;
        // SAFETY: no pointer into the frame is held.
        let fits = growth == 0 || growth < 0 && unsafe { bpf_xdp_adjust_tail(self.0, growth) } == 0;
        let is_bare = link_len == ETHERNET as u32 && outer.len == 0;
        let in_place = || match packet.len {
            40 => self.write::<40>(link, &packet.bytes),
            60 => self.write::<60>(link, &packet.bytes),
            _ => None,
        };
        fits && (is_bare && in_place().is_some()
            || self.store(0, link, link_len)
                && (outer.len == 0 || self.store(link_len, &mut outer.bytes, outer.len))
                && self.store(link_len + outer.len, &mut packet.bytes, packet.len))
    }

    /// Writes an untagged frame with a packet of `N` bytes, such as a bare TCP segment, without a call.
    #[inline(always)]
    fn write<const N: usize>(self, link: &[u8], packet: &[u8]) -> Option<()> {
        let ctx = XdpContext::new(self.0);
        let (start, link, packet) = (ctx.data(), link.first_chunk()?, packet.first_chunk()?);
        (start + ETHERNET + N <= ctx.data_end()).then_some(())?;
        // SAFETY: the first buffer holds so many bytes, and no header is borrowed.
        unsafe {
            (start as *mut [u8; ETHERNET]).write(*link);
            ((start + ETHERNET) as *mut [u8; N]).write(*packet);
        }
        Some(())
    }

    /// Gives a UDP header the length one. The checksum takes up the difference, so that the sum of a
    /// tunnel around it still holds.
    #[inline(always)]
    pub fn spoil_datagram(self, packet: &Packet) {
        let start = packet.transport_start + 4;
        let word = u32::from_be(self.word(start));
        let sum = (word >> 16) + (word & 0xffff) + 0xfffe;
        self.store(start, &mut ((1 << 16) | (sum % 0xffff)).to_be_bytes(), 4);
    }

    /// For a TCP segment that is no reset yet. The checksum takes up the difference.
    #[inline(always)]
    pub fn turn_into_reset(self, packet: &Packet) {
        let start = packet.transport_start;
        let sum = (u32::from_be(self.word(start + 16)) >> 16) + 0xffff - u32::from(RST);
        self.store(start + 13, &mut [packet.tcp_flags as u8 | RST], 1);
        self.store(start + 16, &mut ((sum % 0xffff) as u16).to_be_bytes(), 2);
    }

    #[inline(always)]
    fn store<const N: usize>(self, offset: u32, bytes: &mut [u8; N], len: u32) -> bool {
        // SAFETY: `bytes` holds at least `len`.
        bounded::<N>(len).is_some_and(|len| unsafe {
            bpf_xdp_store_bytes(self.0, offset, bytes.as_mut_ptr().cast(), len) == 0
        })
    }
}

impl Frame for XdpFrame {
    #[inline(always)]
    fn copy<const N: usize>(&self, offset: u32, buffer: &mut [u8; N]) -> bool {
        let len = bounded::<N>(self.len().wrapping_sub(offset).min(N as u32));
        // SAFETY: `buffer` has room for `len`.
        len.is_some_and(|len| unsafe {
            bpf_xdp_load_bytes(self.0, offset, buffer.as_mut_ptr().cast(), len) == 0
        })
    }

    #[inline(always)]
    fn has_ethernet(&self) -> bool {
        HAS_ETHERNET.load() != 0
    }

    #[inline(always)]
    fn word(&self, offset: u32) -> u32 {
        if let Some(bytes) = self.header::<[u8; 4]>(offset) {
            return u32::from_ne_bytes(*bytes);
        }
        cold_path();
        let mut word = 0_u32;
        // SAFETY: `word` has room for four bytes.
        unsafe { bpf_xdp_load_bytes(self.0, offset, (&raw mut word).cast(), 4) };
        word
    }

    #[inline(always)]
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        let ctx = XdpContext::new(self.0);
        header_between(ctx.data(), ctx.data_end(), offset)
    }
}

impl Received for XdpFrame {
    /// Generic XDP reads bytes 12 and 13 as an EtherType on any link, and spoils a frame without
    /// Ethernet if they have changed.
    #[inline(always)]
    fn takes_replies(&self) -> bool {
        self.has_ethernet()
    }

    #[inline(always)]
    fn has_sockets(&self) -> bool {
        true
    }

    #[inline(always)]
    fn has_socket(&self, packet: &Packet) -> bool {
        socket::has_socket(self.0, packet)
    }

    #[inline(always)]
    fn has_completed_handshake(&self, packet: &Packet) -> bool {
        socket::is_connected(self.0, packet)
    }

    #[inline(always)]
    fn has_listener(&self, packet: &Packet) -> bool {
        socket::has_listener(self.0, packet)
    }

    #[inline(always)]
    fn udp_socket(&self, packet: &Packet) -> u64 {
        socket::udp_socket(self.0, packet)
    }

    #[inline(always)]
    fn syn_cookie(&self, packet: &Packet, request: &Reply) -> Option<(u32, u16)> {
        let made = cookie::make_cookie(packet, request, self.0);
        (made != 0).then_some((made as u32, (made >> 32) as u16))
    }

    #[inline(always)]
    fn returns_cookie(&self, packet: &Packet, scratch: &mut Reply) -> bool {
        scratch.copy_request(packet, self) && cookie::check_cookie(packet, scratch, self.0)
    }
}

/// `start` and `end` are those of a frame's first buffer.
#[inline(always)]
pub fn header_between<H: Header>(start: usize, end: usize, offset: u32) -> Option<&'static H> {
    let start = start + (offset & OFFSET_MASK) as usize;
    // SAFETY: the header lies inside the buffer, and `Header` allows any bytes.
    (start + size_of::<H>() <= end).then(|| unsafe { &*(start as *const H) })
}

#[verified_once]
fn read_all_buffers(ctx: *mut xdp_md, packet: &mut Packet, frame_len: u32) -> bool {
    packet.read(&AllBuffers(XdpFrame(ctx)), frame_len);
    true
}

#[verified_once]
fn read_tunnel(ctx: *mut xdp_md, packet: &mut Packet, tunnels: &Tunnels) -> bool {
    tunnels.read_inside(packet, packet.source, &XdpFrame(ctx)).is_some()
}

#[verified_once]
fn read_tunnel_in_all_buffers(ctx: *mut xdp_md, packet: &mut Packet, tunnels: &Tunnels) -> bool {
    tunnels.read_inside(packet, packet.source, &AllBuffers(XdpFrame(ctx))).is_some()
}

/// Headers can be in any buffer: with a jumbo MTU, mlx5 leaves the first one empty.
struct AllBuffers(XdpFrame);

impl Frame for AllBuffers {
    #[inline(always)]
    fn has_ethernet(&self) -> bool {
        self.0.has_ethernet()
    }

    fn copy<const N: usize>(&self, offset: u32, buffer: &mut [u8; N]) -> bool {
        self.0.copy(offset, buffer)
    }

    #[inline(always)]
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        // SAFETY: the helper fills `len` bytes or fails.
        unsafe { Copied::by(|to, len| bpf_xdp_load_bytes(self.0.0, offset, to, len)) }
    }
}

pub struct Copied<H>(H);

impl<H: Header> Copied<H> {
    /// # Safety
    /// `helper` gets a place and its length. It must fill the place if it gives zero.
    #[inline(always)]
    pub unsafe fn by(helper: impl FnOnce(*mut c_void, u32) -> c_long) -> Option<Self> {
        let mut copy = MaybeUninit::<H>::uninit();
        let result = helper(copy.as_mut_ptr().cast(), size_of::<H>() as u32);
        // SAFETY: the copy is filled, and `Header` allows any bytes.
        (result == 0).then(|| Self(unsafe { copy.assume_init() }))
    }
}

impl<H> Deref for Copied<H> {
    type Target = H;

    #[inline(always)]
    fn deref(&self) -> &H {
        &self.0
    }
}
