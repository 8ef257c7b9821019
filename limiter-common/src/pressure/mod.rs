//! What is short of room now: a UDP socket, a TCP service, a CPU or the conntrack table. Each gives
//! one answer, the lowest [`Rank`](rank::Rank) that it admits.

pub mod arrivals;
mod count;
pub mod kernel;
pub mod look;
pub mod losses;
pub mod rank;
pub mod ring;
pub mod services;
pub mod tcp;
pub mod watch;

use crate::{opaque::opaque, time::Time, word::Word};
use arrivals::Arrivals;
use bytemuck::Zeroable;
use kernel::KernelLayout;
use losses::Unhelped;
use services::{ServiceId, Services};
use tcp::TcpServices;
use watch::Watch;

pub const WATCHES: usize = 1024;

/// All that the CPUs share. Each CPU keeps its [`Ring`](ring::Ring) to itself.
#[derive(Zeroable)]
#[repr(C)]
pub struct Pressure {
    /// When the last watch lapses. After that, no packet looks for one.
    pub watched_until: Word,
    /// Until when passing packets are noted in `arrivals`.
    pub losing_until: Word,
    pub conntrack: Conntrack,
    pub layout: KernelLayout,
    pub unhelped: Unhelped,
    pub tcp: TcpServices,
    pub watches: [Watch; WATCHES],
    pub services: Services,
    pub arrivals: Arrivals,
}

impl Pressure {
    #[inline(always)]
    pub fn watch(&self, index: u64) -> &Watch {
        &self.watches[opaque(index as u32) % WATCHES]
    }

    #[inline(always)]
    pub fn watch_for(&self, service: ServiceId, now: Time) -> Option<&Watch> {
        let link = self.services.link(service)?;
        Some(self.watch(link.0)).filter(|watch| watch.link() == link && watch.is_on(now))
    }
}

/// The daemon renews this while the table is short, so it lapses at once without the daemon.
#[derive(Zeroable)]
#[repr(C)]
pub struct Conntrack {
    pub short_until: Word,
    /// The lowest [`Rank`](rank::Rank) that may make an entry.
    pub lowest: Word,
    pub shortage: Word,
}
