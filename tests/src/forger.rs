//! Floods that copy a client's opener, with its TTL, its range of ports and its network.

use crate::frame::{Frame, forge};
use std::{collections::VecDeque, net::Ipv4Addr, time::Duration};

/// After which the made-up protocol's client repeats a packet.
pub const PAUSE: Duration = Duration::from_millis(500);

/// The first packet of a protocol that the filter knows nothing of.
pub fn made_up_opener() -> Frame {
    Frame { payload: [&b"HELLO v1"[..], &[0; 32]].concat(), ..Frame::from("198.18.0.1") }
}

/// Gives a frame an address from the visitors' /12, and a port that Linux might pick.
pub fn forge_like_a_visitor(frame: &mut [u8]) {
    let first = Ipv4Addr::new(198, 16, 0, 0).to_bits();
    forge_from(frame, Ipv4Addr::from_bits(first + fastrand::u32(..1 << 20)));
}

fn forge_from(frame: &mut [u8], source: Ipv4Addr) {
    frame[34..36].copy_from_slice(&fastrand::u16(32_768..61_000).to_be_bytes());
    forge(frame, source.into());
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forger {
    /// Of every hundred packets, so many are sent again after a client's pause.
    Repeating(u8),
    /// From 1,000 addresses at which a host answers.
    LiveHosts,
}

impl Forger {
    pub const PLAIN: Self = Self::Repeating(0);
    pub const TWICE: Self = Self::Repeating(100);

    /// Gives a new frame at each call, which tells it the time.
    pub fn frames(self) -> impl FnMut(Duration) -> Vec<u8> {
        let (opener, mut waiting) = (made_up_opener().bytes(), VecDeque::new());
        move |now| {
            if let Some((_, frame)) = waiting.pop_front_if(|(due, _)| now >= *due) {
                return frame;
            }
            let mut frame = opener.clone();
            match self {
                Self::LiveHosts => {
                    forge_from(
                        &mut frame,
                        [198, 18, fastrand::u8(252..), fastrand::u8(1..=250)].into(),
                    );
                }
                Self::Repeating(percent) => {
                    forge_like_a_visitor(&mut frame);
                    if fastrand::u8(..100) < percent {
                        waiting.push_back((now + PAUSE, frame.clone()));
                    }
                }
            }
            frame
        }
    }
}
