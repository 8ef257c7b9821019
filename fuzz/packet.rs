#![no_main]

use limiter_common::wire::{
    header::Bytes,
    packet::{Packet, kind},
    reply::{self, Reply},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for has_ethernet in [true, false] {
        let mut packet = Packet::default();
        packet.read(&Bytes { bytes, has_ethernet }, bytes.len() as u32);
        assert!(packet.kind <= kind::BROKEN && packet.ip_len <= packet.frame_len);
    }
    let mut reply: Reply = bytemuck::Zeroable::zeroed();
    reply.packet.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    assert!(!reply::make_rejection(&mut reply) || reply.packet_len as usize <= reply.packet.len());
});
