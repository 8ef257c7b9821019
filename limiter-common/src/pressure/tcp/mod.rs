//! TCP services, as the wire shows them. A *request* is data that comes in on a connection, and its
//! *answer* is the next data that leaves. All times here are in milliseconds.
//!
//! [`events`] follows each connection and counts for its service. [`signs`] reads from those counts
//! whether the service is overloaded, and [`window`] then says how many requests may wait at once.

pub mod busy;
mod carriers;
pub mod connection;
mod counts;
mod door;
pub mod events;
pub mod service;
pub mod signs;
mod window;

use super::services::ServiceId;
use crate::{opaque::opaque, time::Time, word::Word};
use bytemuck::Zeroable;
use limiter_macros::verified_once;
use service::{TcpService, TcpSight};

pub const TCP_SERVICES: usize = 1024;
/// The places among which a service is found.
const WAYS: u64 = 4;
/// A service that has had a packet so lately keeps its place.
const IN_USE: u64 = 600_000;

#[derive(Zeroable)]
#[repr(C)]
pub struct TcpServices {
    /// When the last trouble lapses, as a [`Time`]. After that, no packet is ranked.
    pub troubled_until: Word,
    pub all: [TcpService; TCP_SERVICES],
}

impl TcpServices {
    #[inline(always)]
    pub fn at(&self, index: u64) -> &TcpService {
        &self.all[opaque(index as u32) % TCP_SERVICES]
    }

    /// Of those that are watched.
    pub fn sights(&self, now: Time) -> impl Iterator<Item = TcpSight> {
        self.all.iter().filter_map(move |service| service.sight(now))
    }

    #[inline(always)]
    pub fn index_of(&self, id: ServiceId) -> Option<u64> {
        find_tcp_service(self, id.0).checked_sub(1)
    }

    /// As [`Self::index_of`], but a new service gets the place that has been unused for longest.
    #[inline(always)]
    pub fn claim(&self, id: ServiceId, now: u64) -> Option<u64> {
        self.index_of(id).or_else(|| claim_tcp_service(self, id.0, now).checked_sub(1))
    }
}

#[inline(always)]
fn first_way(id: u64) -> u64 {
    id * WAYS % TCP_SERVICES as u64
}

/// Gives the index plus one, or zero.
#[verified_once]
fn find_tcp_service(services: &TcpServices, id: u64) -> u64 {
    let index = |way| first_way(id) + way;
    (0..WAYS).map(index).find(|&it| services.at(it).id() == ServiceId(id)).map_or(0, |it| it + 1)
}

#[verified_once]
fn claim_tcp_service(services: &TcpServices, id: u64, now: u64) -> u64 {
    let priced = |way| services.at(first_way(id) + way).last_look() * WAYS + way;
    let index = first_way(id) + (0..WAYS).map(priced).fold(u64::MAX, u64::min) % WAYS;
    let last_look = services.at(index).last_look();
    if last_look != 0 && now < last_look + IN_USE {
        return 0;
    }
    services.at(index).begin(ServiceId(id), now);
    index + 1
}
