//! Reads one database whole, so that damage anywhere in it is found before it is used.

use crate::steps::{Steps, number};
use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use limiter_policy::{errors::explain_denial, files, place::Place, text::printable};
use maxminddb::{Reader, WithinOptions};
use serde::Deserialize;
use serde_json::Value;
use std::{collections::hash_map::Entry, fs::File, io::Read, path::Path};

pub const MAX_BYTES: u64 = 256 << 20;
const MAX_NETWORKS: usize = 32_000_000;

pub struct Database {
    pub(crate) countries: Steps,
    /// The countries in which the networks' holders are registered.
    pub(crate) holders: Steps,
    pub(crate) networks: Steps,
    /// Every place in the database, with the name of a network's owner.
    pub(crate) names: HashMap<Place, Option<String>>,
}

/// The fields of MaxMind's, DB-IP's, IPinfo's and GeoOpen's records that name a place.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Places {
    country: Value,
    registered_country: Value,
    country_code: Value,
    autonomous_system_number: Value,
    autonomous_system_organization: Value,
    traits: Value,
    asn: Value,
    as_name: Value,
    name: Value,
}

impl Places {
    /// Where the address is, and where its holder is registered.
    fn countries(&self) -> [Option<Place>; 2] {
        let Self { country, registered_country, country_code, asn, name, .. } = self;
        let place = |code: &Value| Place::country(code.as_str()?);
        let named = [&country["iso_code"], country_code, country].into_iter().find_map(place);
        // As in IPinfo's ASN database.
        let describes_holder = !asn.is_null() && !name.is_null();
        if describes_holder {
            [None, named]
        } else {
            [named, place(&registered_country["iso_code"])]
        }
    }

    fn network(&self) -> Option<Place> {
        let in_traits = &self.traits["autonomous_system_number"];
        [
            &self.autonomous_system_number,
            in_traits,
            &self.asn,
            &self.country["AutonomousSystemNumber"],
        ]
        .into_iter()
        .find_map(|number| Place::asn(number.to_string().trim_matches('"')))
    }

    fn owner(&self) -> Option<String> {
        let in_traits = &self.traits["autonomous_system_organization"];
        let in_country = &self.country["AutonomousSystemOrganization"];
        let names = [
            &self.autonomous_system_organization,
            in_traits,
            &self.as_name,
            &self.name,
            in_country,
        ];
        names.into_iter().find_map(Value::as_str).map(|name| printable(&format!("{name:.60}")))
    }
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    files::version(path)?;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    let len = read.map_err(explain_denial).with_context(|| files::refusal(path))? as u64;
    ensure!(len < MAX_BYTES, "{} is larger than 256 MiB, the limit", path.display());
    Ok(bytes)
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(&read_bytes(path)?).with_context(|| files::refusal(path))
    }

    pub fn read(bytes: &[u8]) -> Result<Self> {
        let reader = Reader::from_source(bytes).ok();
        let reader = reader.context("it is cut off, packed, or no database in MaxMind's format")?;
        let all = Self::walk(&reader, bytes.len()).context("it is damaged")?;
        ensure!(!all.names.is_empty(), "it names no country and no network");
        Ok(all)
    }

    /// Whether the database has lost over half of either family's countries or networks, as the wrong
    /// download has.
    pub fn is_far_smaller_than(&self, old: &Self) -> bool {
        let counts = |it: &Self| [it.countries.counts(), it.networks.counts()].concat();
        counts(self).into_iter().zip(counts(old)).any(|(new, old)| 2 * new + 10 < old)
    }

    fn walk(reader: &Reader<&[u8]>, file_len: usize) -> Result<Self> {
        let mut all: [Steps; 3] = Default::default();
        let (mut names, mut by_offset) = (HashMap::default(), HashMap::default());
        let mut next = Some(0);
        let options = WithinOptions::default().include_networks_without_data();
        for (index, found) in reader.networks(options)?.enumerate() {
            ensure!(index < MAX_NETWORKS, "it has more than 32 million networks, the limit");
            // Each network takes a node of six bytes or more, unless branches are shared.
            ensure!(index < file_len, "its tree branches into itself");
            let found = found?;
            let places = match by_offset.entry(found.offset()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let places = found.decode::<Places>()?.unwrap_or_default();
                    let ([country, holder], network) = (places.countries(), places.network());
                    let holder = holder.filter(|_| country.is_none());
                    names.extend(country.or(holder).map(|country| (country, None)));
                    names.extend(network.map(|network| (network, places.owner())));
                    *new.insert([country, holder, network])
                }
            };
            let network = found.network()?;
            let (first, last) = (number(network.network()), number(network.broadcast()));
            // The walk leaves out the parts of IPv6 that stand for IPv4.
            let gap = next.filter(|&next| next < first).map(|next| (next, [None; 3]));
            for (start, places) in gap.into_iter().chain([(first, places)]) {
                all.iter_mut().zip(places).for_each(|(steps, place)| steps.push(start, place));
            }
            next = last.checked_add(1);
        }
        if let Some(end) = next {
            all.iter_mut().for_each(|steps| steps.push(end, None));
        }
        let [countries, holders, networks] = all;
        Ok(Self { countries, holders, networks, names })
    }
}
