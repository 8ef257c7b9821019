//! Gathers everything that names source addresses, as layers for the range compiler.

use crate::{
    clock::{Clock, Timestamp},
    policy::{
        config::Config,
        entry::List,
        network::Network,
        network_set::{Builder, NetworkSet},
    },
};
use limiter_common::{
    ranges::Listing,
    time::{FOREVER, Time},
};
use std::{collections::BTreeMap, sync::Arc};

/// Some addresses, and one thing that holds for them.
#[derive(Clone, PartialEq, Eq)]
pub struct Layer {
    pub networks: Arc<NetworkSet>,
    pub listing: Listing,
}

fn listed(list: List, until: Time) -> Listing {
    match list {
        List::Allow => Listing { allowed_until: until, ..Listing::default() },
        List::Deny => Listing { denied_until: until, ..Listing::default() },
    }
}

pub fn configured(config: &Config) -> Vec<Layer> {
    [(List::Allow, &config.allow), (List::Deny, &config.deny)]
        .map(|(list, networks)| Layer {
            networks: Arc::new(networks.iter().copied().collect()),
            listing: listed(list, FOREVER),
        })
        .into()
}

/// Groups entries by list and expiry.
#[derive(Default)]
pub struct EntryLayers(BTreeMap<(List, Option<Timestamp>), Builder>);

impl EntryLayers {
    pub fn add(&mut self, list: List, network: Network, expires: Option<Timestamp>) {
        self.0.entry((list, expires)).or_default().add(network);
    }

    pub fn build(self, clock: Clock) -> Vec<Layer> {
        let layer = |((list, expires), builder): (_, Builder)| Layer {
            networks: Arc::new(builder.build()),
            listing: listed(list, clock.deadline(expires)),
        };
        self.0.into_iter().map(layer).collect()
    }
}
