//! What `ipset save` and `ipset list` print.

use crate::{
    cell,
    limits::{check_room, clipped},
    lines::{Line, Sample, lines},
    listed::Listed,
};
use anyhow::{Result, bail, ensure};
use limiter_policy::network_set::{AddressRange, NetworkSet};
use std::collections::BTreeMap;

/// Each has a number after it. A timeout is what was left when the set was printed.
const COUNTERS: [&str; 6] = ["timeout", "packets", "bytes", "skbmark", "skbprio", "skbqueue"];
const HEADERS: [&str; 7] =
    ["Type", "Revision", "Header", "Size in memory", "References", "Number of entries", "Members"];

/// The kernel has no more.
const MAX_SETS: usize = 1 << 16;
/// Working out the exceptions takes several copies of the members.
const MAX_WITH_EXCEPTIONS: usize = 1_000_000;

#[derive(Default)]
struct Sets<'a> {
    numbers: BTreeMap<&'a str, u32>,
    members: Vec<AddressRange>,
    /// For each member, the number of its set and whether it is an exception.
    roles: Vec<(u32, bool)>,
}

impl<'a> Sets<'a> {
    fn add(&mut self, set: &'a str, words: &[&str], line: Line, listed: &mut Listed) -> Result<()> {
        let [entry, options @ ..] = words else { bail!(line.unknown(line.text)) };
        let mut options = options;
        let mut is_exception = false;
        loop {
            options = match options {
                [] => break,
                ["nomatch", rest @ ..] => {
                    is_exception = true;
                    rest
                }
                ["comment", _, rest @ ..] => rest,
                [name, value, rest @ ..]
                    if COUNTERS.contains(name)
                        && value.starts_with(|it: char| it.is_ascii_digit()) =>
                {
                    rest
                }
                [word, ..] => bail!(line.unknown(word)),
            };
        }
        let marks = listed.labels.name(set, line.number);
        listed.labels.beside_entry(marks);
        check_room(self.members.len())?;
        ensure!(clipped(set) == set, line.unknown(set));
        let next_number = self.numbers.len() as u32;
        let number = *self.numbers.entry(set).or_insert(next_number);
        ensure!(self.numbers.len() <= MAX_SETS, "it has more than 65,536 sets, the limit");
        self.members.extend(listed.parse(entry, line)?);
        self.roles.resize(self.members.len(), (number, is_exception));
        Ok(())
    }

    fn finish(self, listed: &mut Listed) -> Result<()> {
        if self.roles.iter().all(|(_, is_exception)| !is_exception) {
            listed.set_entries(self.members);
            return Ok(());
        }
        ensure!(
            self.members.len() <= MAX_WITH_EXCEPTIONS,
            "it has more than a million members, the limit for a list with `nomatch`"
        );
        let mut sets = vec![Vec::new(); self.numbers.len()];
        for (member, (number, is_exception)) in self.members.into_iter().zip(self.roles) {
            sets[number as usize].push((member, is_exception));
        }
        sets.into_iter().flat_map(most_specific).try_for_each(|entry| listed.add(entry))
    }
}

/// Without the program's name and its flags, as scripts have them.
fn command(line: Line<'_>) -> Vec<&str> {
    let mut words = line.first_words("");
    let start = words.iter().take_while(|word| **word == "sudo" || word.ends_with("ipset")).count();
    words.drain(..start);
    words.retain(|word| !["-exist", "-!", "-q", "-quiet"].contains(word));
    words
}

pub fn claims_save(sample: &Sample) -> bool {
    sample.any(|line| matches!(command(line)[..], ["create", _, kind, ..] if kind.starts_with("hash:") || kind.starts_with("bitmap:")))
        || sample.half(|line| matches!(command(line)[..], ["add" | "-A", _, entry, ..] if cell::exact(entry).is_some()))
}

pub fn read_save(text: &str, listed: &mut Listed) -> Result<()> {
    let mut sets = Sets::default();
    let mut has_swapped = false;
    for line in lines(text) {
        match command(line)[..] {
            ["add" | "-A", set, ref words @ ..] => sets.add(set, words, line, listed)?,
            // With a netmask, each member stands for a whole network.
            ["create" | "-N", ref words @ ..] if words.contains(&"netmask") => {
                bail!(line.unknown("netmask"))
            }
            ["create" | "-N", ..] => {}
            ["swap", _, _] => has_swapped = true,
            ["flush" | "destroy", set] if has_swapped || !sets.numbers.contains_key(set) => {}
            ref words => bail!(line.unknown(words.first().unwrap_or(&line.text))),
        }
    }
    sets.finish(listed)
}

pub fn claims_list(sample: &Sample) -> bool {
    sample.any(|line| line.text == "Members:") && sample.any(|line| line.text.starts_with("Name:"))
}

pub fn read_list(text: &str, listed: &mut Listed) -> Result<()> {
    let mut sets = Sets::default();
    let mut set = "";
    for line in lines(text) {
        match line.text.split_once(':') {
            Some(("Name", name)) => set = name.trim(),
            Some(("Header", header)) if header.contains("netmask") => {
                bail!(line.unknown("netmask"))
            }
            Some((key, _)) if HEADERS.contains(&key) => {}
            _ => sets.add(set, &line.first_words(""), line, listed)?,
        }
    }
    sets.finish(listed)
}

/// In an ipset, the smallest network around an address decides whether it is an exception.
fn most_specific(mut entries: Vec<(AddressRange, bool)>) -> Vec<AddressRange> {
    if entries.iter().all(|(_, is_exception)| !is_exception) {
        return entries.into_iter().map(|(entry, _)| entry).collect();
    }
    let rank = |&(entry, is_exception): &(AddressRange, bool)| {
        ((entry.range().last - entry.range().first).leading_zeros(), is_exception)
    };
    entries.sort_by_key(rank);
    let layers: Vec<_> = entries.chunk_by(|a, b| rank(a) == rank(b)).collect();
    uncovered(&layers).address_ranges().collect()
}

/// The members that no later layer excepts. Merging halves spares a pass over all for each layer.
fn uncovered(layers: &[&[(AddressRange, bool)]]) -> NetworkSet {
    if layers.len() < 2 {
        let members = layers.iter().copied().flatten().filter(|(_, is_exception)| !is_exception);
        return members.map(|(member, _)| *member).collect();
    }
    let (wide, narrow) = layers.split_at(layers.len() / 2);
    let covered = narrow.iter().copied().flatten().map(|(member, _)| *member).collect();
    uncovered(wide)
        .without(&covered)
        .address_ranges()
        .chain(uncovered(narrow).address_ranges())
        .collect()
}
