//! A set of addresses, as sorted and merged ranges.

use super::network::Network;
use std::net::IpAddr;

/// The addresses from `first` to `last` of one family, as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    pub first: u128,
    pub last: u128,
}

/// Gives the family (0 for IPv4) and the number.
fn split(address: IpAddr) -> (usize, u128) {
    match address {
        IpAddr::V4(address) => (0, address.to_bits().into()),
        IpAddr::V6(address) => (1, address.to_bits()),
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
}

/// Collects ranges in any order.
#[derive(Default)]
pub struct Builder {
    families: [Vec<Range>; 2],
}

impl Builder {
    pub fn add(&mut self, network: Network) {
        self.add_range(network.net().network(), network.net().broadcast());
    }

    /// Says whether the two are a range: of one family, and in order.
    pub fn add_range(&mut self, first: IpAddr, last: IpAddr) -> bool {
        let ((family, first), (last_family, last)) = (split(first), split(last));
        let is_range = family == last_family && first <= last;
        if is_range {
            self.families[family].push(Range { first, last });
        }
        is_range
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

impl FromIterator<Network> for NetworkSet {
    fn from_iter<I: IntoIterator<Item = Network>>(networks: I) -> Self {
        let mut builder = Builder::default();
        networks.into_iter().for_each(|network| builder.add(network));
        builder.build()
    }
}
