//! JSON of any structure, and JSON lines: every string that is an address is an entry.
//!
//! It is read as a stream, since a tree of a million records would take a gigabyte.

use super::{cell, columns, listed::Listed};
use crate::{
    policy::{feed::Select, network::Network, network_set::Stretch, validate::MAX_SELECT_FIELDS},
    text::printable,
};
use anyhow::{Context, Result, ensure};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::{borrow::Cow, collections::BTreeMap, fmt};

/// Bounds the memory for documents whose keys are data.
const MAX_KEYS: usize = 1000;
const UNUSABLE: &str = "its JSON is unusable";

struct Reader<'a> {
    select: Vec<(&'a str, Cow<'a, str>)>,
    listed: &'a mut Listed,
    /// For each entry, a bit for each field of `select` that a record around it has.
    selected: Vec<u32>,
    /// For each key, whether it has held an address, how many other texts, and the first of them.
    keys: BTreeMap<String, (bool, usize, String)>,
}

/// What an object has said in its own fields.
#[derive(Default)]
struct Record {
    selected: u32,
    addresses: Vec<(String, String, Stretch)>,
    mask: Option<String>,
}

pub fn read(text: &str, select: &Select, listed: &mut Listed) -> Result<()> {
    ensure!(select.len() <= MAX_SELECT_FIELDS, "too many fields to select by");
    let select = select.iter().map(|(key, value): (_, &Value)| {
        (key.as_str(), value.as_str().map_or_else(|| value.to_string().into(), Cow::from))
    });
    let mut reader =
        Reader { select: select.collect(), listed, selected: Vec::new(), keys: BTreeMap::new() };
    let mut input = serde_json::Deserializer::from_str(text);
    // `end` would tell too, but its error counts the lines so far, once for every record.
    for _ in serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>() {
        let top =
            Node { reader: &mut reader, record: &mut Record::default(), key: "", in_array: true };
        top.deserialize(&mut input).context(UNUSABLE)?;
    }
    input.end().context(UNUSABLE)?;
    let Reader { select, listed, selected, keys } = reader;
    for (key, (_, count, example)) in
        keys.into_iter().filter(|(_, (has_addresses, ..))| *has_addresses)
    {
        let key = printable(&key);
        for index in 0..count {
            listed.reject(|| {
                if index == 0 {
                    format!("`{key:.40}`: {}", cell::why_unreadable(&example))
                } else {
                    format!("`{key:.40}`: another unreadable value")
                }
            });
        }
    }
    let mut selected = selected.iter().map(|bits| bits.count_ones() as usize == select.len());
    let found = listed.entries.len();
    listed.entries.retain(|_| selected.next() == Some(true));
    ensure!(
        found == 0 || !listed.entries.is_empty(),
        "none of its {found} entries has the fields that `select` names"
    );
    Ok(())
}

impl Reader<'_> {
    fn add<E: Error>(&mut self, entry: Stretch) -> Result<(), E> {
        self.selected.push(0);
        self.listed.add(entry).map_err(E::custom)
    }

    fn note(&mut self, key: &str, text: &str, is_address: bool) {
        if !self.keys.contains_key(key) && self.keys.len() < MAX_KEYS {
            self.keys.insert(key.to_owned(), Default::default());
        }
        let Some((has_addresses, others, example)) = self.keys.get_mut(key) else { return };
        let is_dotted_quad = text.split('/').next().is_some_and(|address| {
            address.split('.').map(|part| part.parse::<u16>().is_ok()).eq([true; 4])
        });
        *has_addresses |= is_address || is_dotted_quad || Network::parse_loosely(text).is_some();
        if !is_address && !text.is_empty() {
            *others += 1;
            if example.is_empty() {
                example.extend(text.chars().take(80));
            }
        }
    }

    fn close<E: Error>(&mut self, record: &Record) -> Result<(), E> {
        let range = |(start, _, first): &(String, _, Stretch),
                     (end, _, last): &(String, _, Stretch)| {
            first.through(*last).filter(|_| columns::are_range_ends(start, end))
        };
        match (&record.addresses[..], &record.mask) {
            ([], _) => Ok(()),
            ([(_, text, _)], Some(mask)) if !text.contains('/') => {
                let text = cell::masked(text, mask);
                self.add(cell::exact(&text).ok_or_else(|| E::custom(cell::why_unreadable(&text)))?)
            }
            ([(.., only)], _) => self.add(*only),
            ([(.., a), (.., b)], _) if a.is_v4() != b.is_v4() || a == b => {
                self.add(*a).and_then(|()| self.add(*b))
            }
            ([a, b, more @ ..], _) => match range(a, b).or(range(b, a)).filter(|_| more.is_empty())
            {
                Some(range) => self.add(range),
                None => Err(E::custom(format!(
                    "the fields `{:.40}` and `{:.40}` of one record both hold addresses",
                    printable(&a.0),
                    printable(&b.0)
                ))),
            },
        }
    }
}

/// A value, with the key and the record that it belongs to.
struct Node<'a, 'b> {
    reader: &'a mut Reader<'b>,
    record: &'a mut Record,
    key: &'a str,
    in_array: bool,
}

impl Node<'_, '_> {
    fn scalar<E>(&mut self, text: &str) -> Result<(), E> {
        let position =
            self.reader.select.iter().position(|(key, value)| *key == self.key && value == text);
        self.record.selected |= position.map_or(0, |position| 1 << position);
        if (cell::number(text).is_some() || text.starts_with("255.") && !text.contains('/'))
            && columns::is_mask_name(self.key)
        {
            self.record.mask = Some(text.to_owned());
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

    fn visit_bool<E>(mut self, value: bool) -> Result<(), E> {
        self.scalar(&value.to_string())
    }

    fn visit_u64<E>(mut self, value: u64) -> Result<(), E> {
        self.scalar(&value.to_string())
    }

    fn visit_i64<E>(mut self, value: i64) -> Result<(), E> {
        self.scalar(&value.to_string())
    }

    fn visit_f64<E>(mut self, value: f64) -> Result<(), E> {
        self.scalar(&value.to_string())
    }

    fn visit_str<E: Error>(mut self, text: &str) -> Result<(), E> {
        self.scalar(text)?;
        if self.record.mask.as_deref() == Some(text) {
            return Ok(());
        }
        let text = cell::trim(text);
        let entry = cell::exact(text);
        self.reader.note(self.key, text, entry.is_some());
        match entry {
            Some(entry) if self.in_array => self.reader.add(entry)?,
            Some(entry) if self.record.addresses.len() < 3 => {
                self.record.addresses.push((self.key.to_owned(), text.to_owned(), entry))
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { reader, record, key, .. } = self;
        while items.next_element_seed(Node { reader, record, key, in_array: true })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let reader = self.reader;
        let mut record = Record::default();
        let first = reader.selected.len();
        while let Some(key) = fields.next_key::<String>()? {
            cell::exact(&key).map_or(Ok(()), |entry| reader.add(entry))?;
            fields.next_value_seed(Node {
                reader,
                record: &mut record,
                key: &key,
                in_array: false,
            })?;
        }
        reader.close(&record)?;
        reader.selected[first..].iter_mut().for_each(|bits| *bits |= record.selected);
        Ok(())
    }
}
