//! The place of every address, as the points at which it changes.

use limiter_policy::{
    network_set::{AddressRange, NetworkSet},
    place::Place,
};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const LAST_V4: u128 = u32::MAX as u128;

/// As in a database, IPv4 is the start of IPv6.
pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[derive(Default)]
pub struct Steps {
    starts: Vec<u128>,
    places: Vec<Option<Place>>,
}

impl Steps {
    /// Must be called for every network, in order, also for those that have no place.
    pub fn push(&mut self, start: u128, place: Option<Place>) {
        if self.places.last().copied().flatten() != place {
            self.starts.push(start);
            self.places.push(place);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// How many there are in IPv4, and in IPv6.
    pub fn counts(&self) -> [usize; 2] {
        let v4 = self.starts.partition_point(|&start| start <= LAST_V4);
        [v4, self.starts.len() - v4]
    }

    pub fn at(&self, address: IpAddr) -> Option<Place> {
        let after = self.starts.partition_point(|&start| start <= number(address.to_canonical()));
        *self.places.get(after.checked_sub(1)?)?
    }

    pub fn networks(&self, is_wanted: impl Fn(Place) -> bool) -> NetworkSet {
        let lasts =
            self.starts.iter().skip(1).map(|next| next.saturating_sub(1)).chain([u128::MAX]);
        let all = self.starts.iter().zip(lasts).zip(&self.places);
        let wanted = all.filter(|(_, place)| place.is_some_and(&is_wanted));
        let of_each_family = wanted.flat_map(|((&first, last), _)| {
            let v4 = |number: u128| Ipv4Addr::from_bits(number.min(LAST_V4) as u32).into();
            let v6 = |number| Ipv6Addr::from_bits(number).into();
            [
                AddressRange::new(v4(first), v4(last)).filter(|_| first <= LAST_V4),
                AddressRange::new(v6(first.max(LAST_V4 + 1)), v6(last)),
            ]
        });
        of_each_family.flatten().collect()
    }
}
