//! The frame as XDP hands it over: in one buffer, or spread over several.

use crate::socket;
use aya_ebpf::{
    Global,
    helpers::{bpf_check_mtu, bpf_xdp_get_buff_len, bpf_xdp_load_bytes},
    programs::XdpContext,
};
use core::{hint::cold_path, mem::MaybeUninit, ops::Deref};
use limiter_common::{
    frame::{Frame, Header, Headers},
    outcome::Reason,
    packet::{Packet, kind},
};

/// Zero on interfaces whose frames start at the IP header, such as tun and WireGuard.
#[unsafe(no_mangle)]
static HAS_ETHERNET: Global<u8> = Global::new(1);

/// Set in generic mode, the only one in which the kernel hands over merged frames.
#[unsafe(no_mangle)]
static IS_GENERIC: Global<u8> = Global::new(0);

/// The verifier needs a bound on offsets. No header chain that the parser follows is longer.
const OFFSET_MASK: u32 = 0x7fff;
/// A shorter first buffer was not cut for lack of room.
const SHORTEST_FULL_BUFFER: u32 = 1024;

/// Its headers are those in the first buffer, which can be read in place.
pub struct XdpFrame<'a>(pub &'a XdpContext);

impl Frame for XdpFrame<'_> {
    #[inline(always)]
    fn parse(&self, packet: &mut Packet) -> Result<(), Reason> {
        let first_len = (self.0.data_end() - self.0.data()) as u32;
        let parsed = packet.read(self, first_len);
        // The IP packet ends in a buffer with room to spare, so asking for the length can be saved.
        if parsed.is_ok() && packet.kind != kind::HIDDEN && first_len < SHORTEST_FULL_BUFFER {
            return parsed;
        }
        cold_path();
        // SAFETY: the context is this program's own.
        let frame_len = unsafe { bpf_xdp_get_buff_len(self.0.ctx) } as u32;
        if frame_len == first_len { parsed } else { parse_all_buffers(self.0, packet, frame_len) }
    }

    #[inline(always)]
    fn mtu(&self) -> u32 {
        if IS_GENERIC.load() == 0 {
            return u32::MAX;
        }
        let mut mtu = 0;
        // SAFETY: the context is this program's own, and the helper writes one integer.
        unsafe { bpf_check_mtu(self.0.ctx.cast(), 0, &raw mut mtu, 0, 0) };
        mtu
    }

    #[inline(always)]
    fn has_socket(&self, packet: &Packet) -> bool {
        socket::has_socket(self.0, packet) || socket::is_bound_to_a_device(packet)
    }
}

impl Headers for XdpFrame<'_> {
    #[inline(always)]
    fn has_ethernet(&self) -> bool {
        HAS_ETHERNET.load() != 0
    }

    #[inline(always)]
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        let start = self.0.data() + (offset & OFFSET_MASK) as usize;
        // SAFETY: the header lies inside the first buffer, and `Header` allows any bytes.
        (start + size_of::<H>() <= self.0.data_end()).then(|| unsafe { &*(start as *const H) })
    }
}

#[inline(never)]
fn parse_all_buffers(ctx: &XdpContext, packet: &mut Packet, frame_len: u32) -> Result<(), Reason> {
    packet.read(&AllBuffers(ctx), frame_len)
}

/// Headers can be in any buffer: with a jumbo MTU, mlx5 leaves the first one empty.
struct AllBuffers<'a>(&'a XdpContext);

impl Headers for AllBuffers<'_> {
    #[inline(always)]
    fn has_ethernet(&self) -> bool {
        XdpFrame(self.0).has_ethernet()
    }

    #[inline(always)]
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        let mut copy = MaybeUninit::<H>::uninit();
        // SAFETY: the helper fills all of `copy` or fails, and `Header` allows any bytes.
        unsafe {
            let (to, len) = (copy.as_mut_ptr().cast(), size_of::<H>() as u32);
            (bpf_xdp_load_bytes(self.0.ctx, offset, to, len) == 0)
                .then(|| Copied(copy.assume_init()))
        }
    }
}

struct Copied<H>(H);

impl<H> Deref for Copied<H> {
    type Target = H;

    #[inline(always)]
    fn deref(&self) -> &H {
        &self.0
    }
}
