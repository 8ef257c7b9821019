//! JSON of any structure, and JSON lines: every string that is an address is an entry.
//!
//! The file is read as a stream, since a tree of a million records would take a gigabyte.

use crate::{
    cell,
    columns::{self, End},
    labels::Marks,
    limits::clipped,
    listed::Listed,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use limiter_policy::{feed::Reading, network_set::AddressRange, text::printable};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use std::{cell::OnceCell, collections::BTreeMap, fmt, hash::BuildHasher};

const UNUSABLE: &str = "its JSON is unusable";
/// One more than can describe an entry together.
const MOST_ADDRESSES: usize = 5;
/// Bounds the memory for documents whose keys are data.
const MOST_PATHS: usize = 1000;

struct Reader<'a> {
    select: Vec<(&'a str, String)>,
    listed: &'a mut Listed,
    /// For each entry, what the records and keys around it say.
    around: Vec<Around>,
    /// The keys to read under, and whether each has been met.
    wanted: Vec<(&'a str, bool)>,
    /// By [`Key::path`].
    texts: BTreeMap<u64, Texts>,
}

/// What the texts at one path have been. Where some are addresses, the others are unreadable.
#[derive(Default)]
struct Texts {
    has_addresses: bool,
    others: usize,
    first_other: Option<String>,
}

/// A key, and what it says. That is worked out once, since an array may have millions of values.
#[derive(Default)]
struct Key<'a> {
    name: &'a str,
    /// A hash of the key and the keys above it.
    path: u64,
    /// Whether the key is, or lies under, one of the wanted keys.
    is_wanted: bool,
    names_mask: OnceCell<bool>,
    label: OnceCell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Around {
    /// One bit for each field of `select`.
    selected: u32,
    marks: Marks,
}

/// What an object has said in its own fields.
#[derive(Default)]
struct Fields {
    around: Around,
    /// Each with its key.
    addresses: Vec<(String, AddressRange)>,
    mask: Option<String>,
}

pub fn read(text: &str, reading: &Reading, listed: &mut Listed) -> Result<()> {
    let wanted = reading.keys.iter().map(|key| (key.as_str(), false)).collect();
    let select = reading.selected().collect();
    let mut reader = Reader { select, listed, around: Vec::new(), wanted, texts: BTreeMap::new() };
    let mut input = serde_json::Deserializer::from_str(text);
    let key = &Key { is_wanted: reading.keys.is_empty(), ..Key::default() };
    // `end` would tell too, but its error counts the lines so far, once for every record.
    for _ in serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>() {
        let top = Node { reader: &mut reader, record: &mut Fields::default(), key, in_array: true };
        top.deserialize(&mut input).context(UNUSABLE)?;
    }
    input.end().context(UNUSABLE)?;
    let Reader { select, listed, around, wanted, texts } = reader;
    for Texts { others, first_other, .. } in texts.values().filter(|texts| texts.has_addresses) {
        (0..*others).try_for_each(|_| listed.reject(|| first_other.clone().unwrap_or_default()))?;
    }
    listed.problems.dedup();
    if let Some((key, _)) = wanted.iter().find(|(_, is_met)| !is_met) {
        bail!("it has no key `{:.40}`", printable(key));
    }
    let is_selected = |around: &&Around| around.selected.count_ones() as usize == select.len();
    around.iter().filter(is_selected).for_each(|around| listed.labels.beside_entry(around.marks));
    let mut selected = around.iter().map(|around| is_selected(&around));
    listed.entries.retain(|_| selected.next() == Some(true));
    listed.require_selected(around.len(), reading)
}

impl Reader<'_> {
    fn add(&mut self, entry: AddressRange) -> Result<()> {
        self.listed.add(entry)?;
        self.around.resize(self.listed.entries.len(), Around::default());
        Ok(())
    }

    /// Adds to what is said of the entries from `first` on.
    fn surround(&mut self, first: usize, Around { selected, marks }: Around) {
        for around in self.around[first..].iter_mut().filter(|_| selected != 0 || marks != 0) {
            around.selected |= selected;
            around.marks |= marks;
        }
    }

    /// A key that the operator has named means what they want it to.
    fn marks_of_key(&mut self, key: &str) -> Marks {
        let is_named = self.wanted.iter().any(|(wanted, _)| *wanted == key);
        if is_named { 0 } else { self.listed.labels.name(key, 0) }
    }

    /// Takes the entry that the fields of a record describe, or one of each family.
    fn close(&mut self, Fields { addresses, mask, .. }: &mut Fields) -> Result<()> {
        let place = |it: &(String, AddressRange)| (!it.1.is_single(), columns::end_named(&it.0));
        addresses.sort_by_cached_key(place);
        let are_ends = addresses.len() > 1
            && addresses[..2].iter().map(|it| place(it).1).eq([End::First, End::Last]);
        let mut cells: Vec<_> = addresses.iter().map(|it| it.1).collect();
        if let (Some(first), Some(mask), false) = (cells.first_mut(), mask, are_ends) {
            *first = cell::masked(*first, mask).map_err(|it| anyhow!(cell::why_unreadable(&it)))?;
        }
        let entries = match (columns::agreed(&cells, are_ends), &addresses[..]) {
            (Some(entry), _) => vec![entry],
            (_, [(a, first), (b, second), more @ ..]) => {
                let names = printable(&format!("`{a:.40}` and `{b:.40}`"));
                let is_dual_stack = more.is_empty() && first.is_v4() != second.is_v4();
                ensure!(is_dual_stack, "the fields {names} of one record both hold addresses");
                cells
            }
            _ => cells,
        };
        entries.into_iter().try_for_each(|entry| self.add(entry))
    }
}

/// A value, with the key and the record that it belongs to.
struct Node<'a, 'b> {
    reader: &'a mut Reader<'b>,
    record: &'a mut Fields,
    key: &'a Key<'a>,
    in_array: bool,
}

impl Node<'_, '_> {
    fn scalar(self, text: &str) -> Result<()> {
        let Self { reader, record, key: Key { name, is_wanted, names_mask, label, .. }, .. } = self;
        let position = reader.select.iter().position(|(key, value)| key == name && value == text);
        record.around.selected |= position.map_or(0, |position| 1 << position);
        let is_mask = cell::number(text).is_some() || cell::is_netmask(text);
        let text = cell::trim(text);
        match cell::exact(text) {
            _ if is_mask && *names_mask.get_or_init(|| columns::is_mask_name(name)) => {
                record.mask = Some(clipped(text).to_owned());
            }
            Some(_) if !is_wanted || record.addresses.len() == MOST_ADDRESSES => {}
            Some(entry) if self.in_array => reader.add(entry)?,
            Some(entry) => {
                record.around.marks |= reader.marks_of_key(name);
                record.addresses.push((name.to_string(), entry));
            }
            None if reader.select.iter().any(|(key, _)| key == name) => {}
            None => {
                let labels = &mut reader.listed.labels;
                let label = *label.get_or_init(|| labels.column(name));
                record.around.marks |= labels.value(label, text, 0);
                if *is_wanted && cell::holds_address(text) {
                    record.around.marks |= labels.sign(text, 0);
                    self.in_array.then(|| reader.listed.warn_of_stray(text));
                }
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(&value.to_string()).map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(&value.to_string()).map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(&value.to_string()).map_err(E::custom)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        // Written out, `1e308` has 309 digits.
        let is_short = value == 0.0 || (1e-20..1e20).contains(&value.abs());
        let text = if is_short { value.to_string() } else { format!("{value:e}") };
        self.scalar(&text).map_err(E::custom)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let (texts, Key { name, path, is_wanted, .. }) = (&mut self.reader.texts, self.key);
        let word = cell::trim(text);
        if *is_wanted && !word.is_empty() && (texts.len() < MOST_PATHS || texts.contains_key(path))
        {
            let (texts, is_entry) = (texts.entry(*path).or_default(), cell::exact(word).is_some());
            texts.has_addresses |= is_entry || cell::is_mistyped(word);
            texts.others += usize::from(!is_entry);
            let cause = || format!("`{:.40}`: {}", printable(name), cell::why_unreadable(word));
            texts.first_other = texts.first_other.take().or_else(|| (!is_entry).then(cause));
        }
        self.scalar(text).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { reader, record, key, in_array } = self;
        // One that no key names is a row, whose values speak of its own entries.
        let (first, mut row) = (reader.around.len(), Fields::default());
        let record = if in_array { &mut row } else { record };
        while items.next_element_seed(Node { reader, record, key, in_array: true })?.is_some() {}
        reader.surround(first, row.around);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let reader = self.reader;
        let mut whole = Fields::default();
        let first = reader.around.len();
        while let Some(mut name) = fields.next_key::<String>()? {
            name.truncate(clipped(&name).len());
            name.shrink_to_fit();
            let under_key = reader.around.len();
            let named = reader.wanted.iter_mut().find(|(wanted, _)| *wanted == name);
            let is_wanted = named.map(|(_, is_met)| *is_met = true).is_some() || self.key.is_wanted;
            // The value of an address speaks of that entry alone.
            let (entry, mut own) = (cell::exact(&name), Fields::default());
            let (record, name) =
                if entry.is_some() { (&mut own, "") } else { (&mut whole, &*name) };
            entry
                .filter(|_| is_wanted)
                .map(|entry| reader.add(entry))
                .transpose()
                .map_err(Error::custom)?;
            let path = foldhash::fast::FixedState::default().hash_one((self.key.path, name));
            let key = &Key { name, path, is_wanted, ..Key::default() };
            fields.next_value_seed(Node { reader, record, key, in_array: false })?;
            reader.close(&mut own).map_err(Error::custom)?;
            if reader.around.len() > under_key {
                own.around.marks |= reader.marks_of_key(name);
                reader.surround(under_key, own.around);
            }
        }
        reader.close(&mut whole).map_err(Error::custom)?;
        if reader.around.len() == first && !self.in_array {
            // A record without entries speaks of the one that it is part of.
            self.record.around.marks |= whole.around.marks;
        }
        reader.surround(first, whole.around);
        Ok(())
    }
}
