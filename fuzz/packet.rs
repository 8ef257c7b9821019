#![no_main]

use limiter_common::{
    packet::{Frame, Header, Packet, kind},
    reply::Reply,
};

struct Bytes<'a>(bool, &'a [u8]);

impl Frame for Bytes<'_> {
    fn wire_len(&self) -> u32 {
        self.1.len() as u32
    }

    fn has_ethernet(&self) -> bool {
        self.0
    }

    fn header<H: Header>(&self, offset: u32) -> Option<&H> {
        H::at_start_of(self.1.get(offset as usize..)?)
    }

    fn has_socket(&self, _: &Packet) -> bool {
        false
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for frame in [Bytes(true, bytes), Bytes(false, bytes)] {
        let mut packet = Packet::default();
        if packet.read(&frame).is_ok() {
            assert!(packet.kind <= kind::HIDDEN && packet.ip_len <= packet.frame_len);
            Reply { packet: [0; _], link: [0; _], link_len: 0, packet_len: 0 }.build(&frame);
        }
    }
});
