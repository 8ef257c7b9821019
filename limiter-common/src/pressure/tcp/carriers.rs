//! Finds the few sources that each make a large part of a service's requests, such as its proxies.
//! It is the summary of Misra and Gries: a source that finds no free place wears all others down.

use crate::{opaque::opaque, state::hash::Hash, word::Word};
use bytemuck::Zeroable;
use limiter_macros::verified_once;

const PLACES: usize = 8;
/// The low bits of a place hold a count of requests, and the others the source's hash.
const REQUESTS: u64 = (1 << 28) - 1;

#[derive(Zeroable)]
#[repr(C)]
pub struct Carriers {
    total: Word,
    places: [Word; PLACES],
}

impl Carriers {
    #[inline(always)]
    pub fn count(&self, source: Hash, requests: u64) {
        count_for_carriers(self, source.0, requests);
    }

    /// Takes back a request that idles, since it is no load that the source carries.
    #[inline(always)]
    pub fn take_back(&self, source: Hash) {
        take_back_from_carriers(self, source.0);
    }

    /// A source with a sixth of the requests always does, and one with under a sixteenth never.
    #[inline(always)]
    pub fn include(&self, source: Hash) -> bool {
        is_carrier(self, source.0)
    }

    /// Forgets a sixteenth.
    #[inline(always)]
    pub fn fade(&self) {
        self.total.set(self.total.get() - self.total.get() / 16);
        self.places.iter().for_each(|it| it.set(it.get() - (it.get() & REQUESTS) / 16));
    }
}

#[inline(always)]
fn place_of(carriers: &Carriers, source: u64) -> Option<&Word> {
    carriers.places.iter().find(|it| it.get() ^ source <= REQUESTS)
}

#[verified_once]
fn is_carrier(carriers: &Carriers, source: u64) -> bool {
    place_of(carriers, source).is_some_and(|it| (it.get() & REQUESTS) * 16 > carriers.total.get())
}

#[verified_once]
fn take_back_from_carriers(carriers: &Carriers, source: u64) -> bool {
    let own = place_of(carriers, source).filter(|it| it.get() & REQUESTS != 0);
    own.map(|it| it.set(it.get() - 1)).is_some()
}

#[verified_once]
fn count_for_carriers(carriers: &Carriers, source: u64, requests: u64) -> bool {
    carriers.total.set(carriers.total.get() + requests);
    if let Some(own) = place_of(carriers, source) {
        own.set(source & !REQUESTS | ((own.get() & REQUESTS) + requests).min(REQUESTS));
        return true;
    }
    let priced = |way: usize| (carriers.places[way].get() & REQUESTS) * PLACES as u64 + way as u64;
    let lightest = (0..PLACES).map(priced).fold(u64::MAX, u64::min);
    let worn = requests.min(lightest / PLACES as u64);
    carriers.places.iter().for_each(|it| it.set(it.get().wrapping_sub(worn)));
    if worn < requests {
        carriers.places[opaque(lightest as u32) % PLACES]
            .set(source & !REQUESTS | (requests - worn));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carriers_among(source_of: impl Fn(u64) -> u64) -> usize {
        let carriers = Carriers::zeroed();
        (0..60_000).for_each(|request| carriers.count(Hash(source_of(request) << 32), 1));
        (1..100).filter(|source| carriers.include(Hash(source << 32))).count()
    }

    #[test]
    fn three_proxies_are_found_among_as_many_other_requests_and_twenty_bots_are_not() {
        assert_eq!(carriers_among(|n| if n % 6 < 3 { 1 + n % 6 } else { 100 + n }), 3);
        assert_eq!(carriers_among(|n| 1 + n % 20), 0);
    }
}
