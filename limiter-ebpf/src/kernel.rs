//! Reads the kernel's own structures, at the offsets that the daemon has found. A read cannot fault,
//! and gives zero if it fails.

use crate::{frame::Copied, maps::Maps};
use aya_ebpf::{Global, helpers::generated::bpf_probe_read_kernel};
use core::ops::Deref;
use limiter_common::{
    pressure::kernel::{Fact, Queue, Socket},
    wire::{frame::Frame, header::Header},
};
use limiter_macros::verified_once;

/// Zero under a kernel lockdown that forbids the helper. The verifier then never meets the calls.
#[unsafe(no_mangle)]
static MAY_READ_KERNEL: Global<u8> = Global::new(0);

/// `T` is an integer.
#[inline(always)]
pub fn field<T: Default + Into<u64>>(owner: u64, offset: Fact) -> u64 {
    let mut value = T::default();
    if let Some(maps) = Maps::get().filter(|_| MAY_READ_KERNEL.load() != 0) {
        let from = (owner + maps.pressure().layout.get(offset)) as *const _;
        // SAFETY: the helper writes as many bytes as `value` has, and any bytes are an integer.
        unsafe { bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, from) };
    }
    value.into()
}

/// The verifier allows no arithmetic on a socket's pointer, but forgets what it was in a map's memory.
#[inline(always)]
pub fn address_of<T>(pointer: *mut T) -> u64 {
    let Some(cpu) = crate::maps::CPUS.get_ptr_mut(0) else { return 0 };
    // SAFETY: the value belongs to this CPU, and its `queue` is scratch space between looks.
    unsafe {
        let scratch = &raw mut (*cpu).local.queue.name;
        scratch.write_volatile(pointer as u64);
        scratch.read_volatile()
    }
}

#[verified_once]
pub fn read_queue(socket: u64, queue: &mut Queue) -> bool {
    queue.name = field::<u64>(socket, Fact::SocketName);
    queue.buffer = field::<u32>(socket, Fact::SocketBuffer);
    queue.unread_bytes = field::<u32>(socket, Fact::SocketBytes)
        .saturating_sub(field::<u32>(socket, Fact::SocketDeficit));
    queue.unread_packets =
        field::<u32>(socket, Fact::SocketEntered) + field::<u32>(socket, Fact::SocketReadable);
    true
}

#[verified_once]
pub fn read_socket(address: u64, socket: &mut Socket) -> bool {
    socket.address = address;
    socket.name = field::<u64>(address, Fact::SocketName);
    socket.group = field::<u64>(address, Fact::SocketGroup);
    (socket.group_size, socket.is_steered) = match socket.group {
        0 => (1, 0),
        group => (field::<u16>(group, Fact::GroupSize), field::<u64>(group, Fact::GroupProgram)),
    };
    true
}

#[verified_once]
pub fn sibling(socket: u64, lot: u64) -> u64 {
    let group = field::<u64>(socket, Fact::SocketGroup);
    let size = field::<u16>(group, Fact::GroupSize).max(1);
    let member = |index: u64| field::<u64>(group + 8 * (index % size), Fact::GroupSockets);
    Some(member(lot)).filter(|&drawn| drawn != socket).unwrap_or_else(|| member(lot + 1))
}

/// A packet by the address of its IP header.
pub struct InKernel(pub u64);

impl Frame for InKernel {
    #[inline(always)]
    fn has_ethernet(&self) -> bool {
        false
    }

    #[inline(always)]
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        let from = (self.0 + u64::from(offset)) as *const _;
        // SAFETY: the helper fills `len` bytes or fails.
        unsafe { Copied::by(|to, len| bpf_probe_read_kernel(to, len, from)) }
    }

    /// Only headers are needed.
    fn copy<const N: usize>(&self, _: u32, _: &mut [u8; N]) -> bool {
        false
    }
}
