//! What is read from the kernel's own structures. Their addresses are never printed or stored.

use crate::word::Word;
use bytemuck::{Pod, Zeroable};

/// The facts that differ between kernels. Most are the offset of a field, from the kernel's BTF.
#[derive(Clone, Copy)]
pub enum Fact {
    /// The numbers of two reasons for a drop.
    BufferIsFull,
    UdpMemoryIsFull,
    /// The cookie of the daemon's network namespace.
    OwnNamespace,
    /// Not zero if the tracepoint that has a loss's socket fires before the one that has its packet.
    SocketComesFirst,
    PacketDevice,
    PacketHead,
    PacketNetworkHeader,
    DeviceNamespace,
    NamespaceCookie,
    /// A hash of the socket's namespace and address, and after it the peer's port and its own.
    SocketName,
    SocketBytes,
    SocketBuffer,
    /// Bytes that have been read, and that the kernel has yet to give back to the buffer.
    SocketDeficit,
    /// A UDP socket has two queues: one that packets enter, and one that the reader empties.
    SocketEntered,
    SocketReadable,
    SocketGroup,
    GroupSize,
    GroupSockets,
    /// The program that picks a socket of the group, if there is one.
    GroupProgram,
}

#[derive(Zeroable)]
#[repr(transparent)]
pub struct KernelLayout([Word; Fact::GroupProgram as usize + 1]);

impl KernelLayout {
    #[inline(always)]
    pub fn get(&self, fact: Fact) -> u64 {
        self.0[fact as usize].get()
    }

    pub fn set(&self, fact: Fact, value: u64) {
        self.0[fact as usize].set(value);
    }
}

/// A UDP socket that has lost a packet.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Socket {
    pub address: u64,
    /// See [`Fact::SocketName`]. The name changes when the socket is closed.
    pub name: u64,
    /// The address of its `SO_REUSEPORT` group, or zero.
    pub group: u64,
    pub group_size: u64,
    /// Not zero if a program picks among the group, in place of the hash of the packet's ends.
    pub is_steered: u64,
}

impl Socket {
    #[inline(always)]
    pub fn port(&self) -> u32 {
        (self.name >> 48) as u32
    }

    #[inline(always)]
    pub fn is_connected(&self) -> bool {
        (self.name >> 32) as u16 != 0
    }
}

/// The bytes of its buffer that a socket uses.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Fill {
    pub socket: u64,
    pub used: u64,
    /// The bytes that do not count as delay: those already read, or all if the socket keeps up.
    pub excused: u64,
}

impl Fill {
    /// The socket as a member of a set that is one word. A few sockets of a group share their bit.
    #[inline(always)]
    pub fn socket_bit(self) -> u64 {
        // A prime spreads addresses whatever their alignment.
        1 << (self.socket % 61)
    }
}

/// A socket's receive queue.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Queue {
    /// As [`Socket::name`].
    pub name: u64,
    pub buffer: u64,
    pub unread_bytes: u64,
    pub unread_packets: u64,
}
