//! Several databases as one. Of those that know an address's country or network, the first decides.

use crate::{database::Database, steps::Steps};
use anyhow::Result;
use limiter_policy::{
    config::Config,
    network_set::NetworkSet,
    place::Place,
    text::{joined, printable},
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, Weak},
};

/// Where to look for countries, and for networks. A holder's country counts only if no database knows
/// where the address is.
const KINDS: [Kind; 2] = [&[|it| &it.countries, |it| &it.holders], &[|it| &it.networks]];
type Kind = &'static [fn(&Database) -> &Steps];

#[derive(Default)]
pub struct Atlas {
    databases: Vec<Arc<Database>>,
    /// Every change to the policy asks again for the sets that are in force.
    in_use: Mutex<BTreeMap<BTreeSet<Place>, Weak<NetworkSet>>>,
}

impl PartialEq for Atlas {
    fn eq(&self, other: &Self) -> bool {
        self.databases.iter().map(Arc::as_ptr).eq(other.databases.iter().map(Arc::as_ptr))
    }
}

impl FromIterator<Arc<Database>> for Atlas {
    fn from_iter<I: IntoIterator<Item = Arc<Database>>>(databases: I) -> Self {
        Self { databases: databases.into_iter().collect(), in_use: Mutex::default() }
    }
}

impl Atlas {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        paths.iter().map(|path| Database::open(path).map(Arc::new)).collect()
    }

    pub fn has(&self, database: &Arc<Database>) -> bool {
        self.databases.iter().any(|own| Arc::ptr_eq(own, database))
    }

    pub fn knows(&self, place: Place) -> bool {
        self.databases.iter().any(|database| database.names.contains_key(&place))
    }

    /// One for each place that the configuration names in vain.
    pub fn warnings(&self, config: &Config) -> Vec<String> {
        let unknown: BTreeSet<_> = config.places().filter(|&it| !self.knows(it)).collect();
        let warning = |place| format!("{place} matches nothing, since no `geo` database has it");
        unknown.into_iter().map(warning).collect()
    }

    pub fn networks(&self, places: BTreeSet<Place>) -> Arc<NetworkSet> {
        let mut in_use = self.in_use.lock();
        in_use.retain(|_, networks| networks.strong_count() > 0);
        in_use.get(&places).and_then(Weak::upgrade).unwrap_or_else(|| {
            let networks = Arc::new(self.gather(&places));
            in_use.insert(places, Arc::downgrade(&networks));
            networks
        })
    }

    fn in_order(&self, kind: Kind) -> impl Iterator<Item = &Steps> + Clone {
        kind.iter().flat_map(|part| self.databases.iter().map(|database| part(database)))
    }

    fn gather(&self, places: &BTreeSet<Place>) -> NetworkSet {
        let mut address_ranges = Vec::new();
        for kind in KINDS.into_iter().filter(|_| !places.is_empty()) {
            let all = self.in_order(kind).filter(|steps| !steps.is_empty());
            for (index, steps) in all.clone().enumerate() {
                let own = steps.networks(|place| places.contains(&place));
                let undecided = all
                    .clone()
                    .take(index)
                    .fold(own, |own, earlier| own.without(&earlier.networks(|_| true)));
                address_ranges.extend(undecided.address_ranges());
            }
        }
        address_ranges.into_iter().collect()
    }

    /// The address's country and network, as far as they are known.
    pub fn places_of(&self, address: IpAddr) -> [Option<Place>; 2] {
        KINDS.map(|kind| self.in_order(kind).find_map(|steps| steps.at(address)))
    }

    pub fn whereabouts(&self, address: IpAddr) -> Whereabouts {
        let mut it = Whereabouts::default();
        for place in self.places_of(address).into_iter().flatten() {
            match place {
                Place::Country(country) => it.country = Some(country.to_string()),
                Place::Asn(number) => {
                    it.asn = Some(number.get());
                    it.as_name = self.databases.iter().find_map(|it| it.names.get(&place)?.clone());
                }
            }
        }
        it
    }
}

/// What the `geo` databases say of an address. It says nothing of who forges that address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Whereabouts {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub country: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asn: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_name: Option<String>,
}

/// As `XA AS64500`, and with `{:#}` also the name.
impl fmt::Display for Whereabouts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.as_name.as_deref().filter(|_| f.alternate());
        let parts = [
            self.country.clone(),
            self.asn.map(|number| format!("AS{number}")),
            name.map(|name| format!("({name})")),
        ];
        f.write_str(&printable(&joined(parts.into_iter().flatten(), " ")))
    }
}
