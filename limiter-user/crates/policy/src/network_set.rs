//! A set of addresses, as sorted and merged ranges.

use crate::network::Network;
use ipnet::{IpSubnets, Ipv4Subnets, Ipv6Subnets};
use std::net::IpAddr;

/// The addresses from `first` to `last` of one family, as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    pub first: u128,
    pub last: u128,
}

/// The bytes of an address in each family.
const WIDTHS: [usize; 2] = [4, 16];

/// Gives the family (0 for IPv4) and the number.
fn split(address: IpAddr) -> (usize, u128) {
    match address {
        IpAddr::V4(address) => (0, address.to_bits().into()),
        IpAddr::V6(address) => (1, address.to_bits()),
    }
}

/// Consecutive addresses of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressRange {
    family: usize,
    range: Range,
}

impl AddressRange {
    pub fn new(first: IpAddr, last: IpAddr) -> Option<Self> {
        let ((family, first), (last_family, last)) = (split(first), split(last));
        (family == last_family && first <= last)
            .then_some(Self { family, range: Range { first, last } })
    }

    /// From this one address to that one.
    pub fn through(self, other: Self) -> Option<Self> {
        let range = Range { first: self.range.first, last: other.range.last };
        let are_single = self.is_single() && other.is_single();
        (are_single && self.family == other.family && self.range.first <= other.range.first)
            .then_some(Self { range, ..self })
    }

    pub fn is_single(self) -> bool {
        self.range.first == self.range.last
    }

    /// `None` if the range has more than one address.
    pub fn address(self) -> Option<IpAddr> {
        let number = Some(self.range.first).filter(|_| self.is_single())?;
        Some(if self.is_v4() {
            IpAddr::V4((number as u32).into())
        } else {
            IpAddr::V6(number.into())
        })
    }

    /// The range's first and its last address.
    pub fn ends(self) -> [Self; 2] {
        [self.range.first, self.range.last]
            .map(|end| Self { range: Range { first: end, last: end }, ..self })
    }

    pub fn is_v4(self) -> bool {
        self.family == 0
    }

    pub fn range(self) -> Range {
        self.range
    }

    /// How many [`Self::networks`] there are, without going through them.
    pub fn network_count(self) -> usize {
        let Range { first, last } = self.range;
        let varying = u128::MAX.unbounded_shr((first ^ last).leading_zeros());
        if first & varying == 0 && last & varying == varying {
            return 1;
        }
        // The networks grow up to the roundest address, and shrink from there.
        let roundest = last & !(varying >> 1);
        ((roundest - first).count_ones() + (last - roundest + 1).count_ones()) as usize
    }

    /// The fewest networks that cover exactly these addresses.
    pub fn networks(self) -> impl Iterator<Item = Network> {
        let Range { first, last } = self.range;
        let subnets: IpSubnets = match self.is_v4() {
            true => Ipv4Subnets::new((first as u32).into(), (last as u32).into(), 0).into(),
            false => Ipv6Subnets::new(first.into(), last.into(), 0).into(),
        };
        subnets.filter_map(|net| Network::around(net.addr(), net.prefix_len()))
    }
}

impl From<Network> for AddressRange {
    fn from(network: Network) -> Self {
        let ((family, first), (_, last)) =
            (split(network.net().network()), split(network.net().broadcast()));
        Self { family, range: Range { first, last } }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkSet {
    families: [Vec<Range>; 2],
}

impl NetworkSet {
    pub fn v4(&self) -> &[Range] {
        &self.families[0]
    }

    pub fn v6(&self) -> &[Range] {
        &self.families[1]
    }

    pub fn range_count(&self) -> usize {
        self.v4().len() + self.v6().len()
    }

    /// In order, IPv4 first.
    pub fn address_ranges(&self) -> impl Iterator<Item = AddressRange> {
        (0..2).flat_map(move |family| {
            self.families[family].iter().map(move |&range| AddressRange { family, range })
        })
    }

    pub fn networks(&self) -> impl Iterator<Item = Network> {
        self.address_ranges().flat_map(AddressRange::networks)
    }

    pub fn network_count(&self) -> usize {
        self.address_ranges().map(AddressRange::network_count).sum()
    }

    /// The parts of this set that lie in `addresses`.
    pub fn within(
        &self,
        AddressRange { family, range: outer }: AddressRange,
    ) -> impl Iterator<Item = AddressRange> {
        let ranges = &self.families[family];
        let from = ranges.partition_point(|range| range.last < outer.first);
        ranges[from..].iter().take_while(move |range| range.first <= outer.last).map(move |range| {
            AddressRange {
                family,
                range: Range {
                    first: range.first.max(outer.first),
                    last: range.last.min(outer.last),
                },
            }
        })
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.within(Network::from(address).into()).next().is_some()
    }

    pub fn without(&self, holes: &Self) -> Self {
        let mut rest = Self::default();
        for addresses in self.address_ranges() {
            let kept = &mut rest.families[addresses.family];
            let mut next = Some(addresses.range.first);
            for AddressRange { range: hole, .. } in holes.within(addresses) {
                kept.extend(
                    next.filter(|&first| first < hole.first)
                        .map(|first| Range { first, last: hole.first - 1 }),
                );
                next = hole.last.checked_add(1);
            }
            let last = addresses.range.last;
            kept.extend(next.filter(|&first| first <= last).map(|first| Range { first, last }));
        }
        rest
    }

    /// For each family, the first and last address of each range in network byte order.
    pub fn to_bytes(&self) -> [Vec<u8>; 2] {
        [0, 1].map(|family| {
            let mut bytes = Vec::new();
            for number in self.families[family].iter().flat_map(|range| [range.first, range.last]) {
                bytes.extend_from_slice(&number.to_be_bytes()[16 - WIDTHS[family]..]);
            }
            bytes
        })
    }

    pub fn from_bytes(bytes: [Vec<u8>; 2]) -> Self {
        let number =
            |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        let ranges = |family: usize| {
            let ends = bytes[family]
                .chunks_exact(2 * WIDTHS[family])
                .map(move |pair| pair.split_at(WIDTHS[family]));
            ends.map(move |(first, last)| AddressRange {
                family,
                range: Range { first: number(first), last: number(last) },
            })
        };
        (0..2)
            .flat_map(ranges)
            .filter(|addresses| addresses.range.first <= addresses.range.last)
            .collect()
    }
}

/// Collects ranges in any order.
#[derive(Default)]
pub struct Builder {
    families: [Vec<Range>; 2],
}

impl Builder {
    pub fn add(&mut self, addresses: impl Into<AddressRange>) {
        let AddressRange { family, range } = addresses.into();
        self.families[family].push(range);
    }

    pub fn build(mut self) -> NetworkSet {
        for ranges in &mut self.families {
            ranges.sort_unstable();
            ranges.dedup_by(|next, kept| {
                let touches = next.first <= kept.last.saturating_add(1);
                if touches {
                    kept.last = kept.last.max(next.last);
                }
                touches
            });
            ranges.shrink_to_fit();
        }
        NetworkSet { families: self.families }
    }
}

impl<T: Into<AddressRange>> FromIterator<T> for NetworkSet {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut builder = Builder::default();
        items.into_iter().for_each(|addresses| builder.add(addresses));
        builder.build()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> NetworkSet {
        text.split(' ').map(|word| word.parse::<Network>().unwrap()).collect()
    }

    #[test]
    fn holes_at_the_very_ends_are_cut_out_and_the_rest_survives_storing() {
        let rest = set("0.0.0.0/0 ::/0").without(&set("0.0.0.0/2 192.0.0.0/2 ::/2 c000::/2"));
        let shown: Vec<_> = rest.networks().map(|network| network.to_string()).collect();
        assert_eq!(shown, ["64.0.0.0/2", "128.0.0.0/2", "4000::/2", "8000::/2"]);
        assert_eq!(NetworkSet::from_bytes(rest.to_bytes()), rest);
        assert_eq!(set("0.0.0.0/0 ::/0").networks().count(), 2);
    }

    #[test]
    fn networks_are_counted_without_being_listed() {
        let ends = || (0..40).chain(u128::MAX - 40..=u128::MAX).map(|n| IpAddr::V6(n.into()));
        for addresses in ends().flat_map(|a| ends().filter_map(move |b| AddressRange::new(a, b))) {
            assert_eq!(addresses.network_count(), addresses.networks().count(), "{addresses:?}");
        }
    }
}
