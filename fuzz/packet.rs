#![no_main]

use limiter_common::{
    frame::{Header, Headers},
    packet::{Packet, kind},
    reply::Reply,
};
use std::ops::Deref;

struct Bytes<'a>(bool, &'a [u8]);

impl Headers for Bytes<'_> {
    fn has_ethernet(&self) -> bool {
        self.0
    }

    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        H::at_start_of(self.1.get(offset as usize..)?)
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for frame in [Bytes(true, bytes), Bytes(false, bytes)] {
        let mut packet = Packet::default();
        if packet.read(&frame, bytes.len() as u32).is_ok() {
            assert!(packet.kind <= kind::HIDDEN && packet.ip_len <= packet.frame_len);
            Reply { packet: [0; _], link: [0; _], link_len: 0, packet_len: 0 }.build(&frame);
        }
    }
});
