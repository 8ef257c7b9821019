//! Works out from the first rows which columns of a table hold the addresses, and how.

use crate::{cell, limits::clipped, row::Row};
use anyhow::{Result, bail, ensure};
use limiter_policy::network_set::AddressRange;

/// With fewer rows of one family, counts may fit as prefix lengths by chance.
const TELLING_ROWS: usize = 10;

pub struct Columns {
    /// Each column of addresses, and that of its prefix lengths or netmasks. A start comes first.
    pub addresses: Vec<(usize, Option<usize>)>,
    /// Other columns of addresses, beside a range that is headed as one.
    pub keys: Vec<usize>,
    /// Set if the columns of addresses describe one entry together, with whether two of them alone are a range.
    joined: Option<bool>,
}

/// Whether a name is one of `words`, apart from what any column of addresses may be called.
pub fn is_called(name: &str, words: &[&str]) -> bool {
    let mut letters = clipped(name).to_lowercase();
    letters.retain(char::is_alphabetic);
    let fillers = ["address", "addr", "range", "ipv", "ip", "block", "host"];
    let core = fillers.iter().fold(letters, |name, filler| {
        if name.contains(filler) { name.replace(filler, "") } else { name }
    });
    words.contains(&core.as_str())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    First,
    Neither,
    Last,
}

/// `from` and `to` might be a flow.
pub fn end_named(name: &str) -> End {
    match name {
        _ if is_called(name, &["start", "first", "begin", "low", "min"]) => End::First,
        _ if is_called(name, &["end", "last", "stop", "high", "max"]) => End::Last,
        _ => End::Neither,
    }
}

pub fn is_mask_name(name: &str) -> bool {
    let lowercase = clipped(name).to_lowercase();
    is_called(name, &["len", "length", "size"])
        || ["mask", "prefix", "cidr", "bits"].iter().any(|word| lowercase.contains(word))
}

/// The one entry that all `cells` describe: as itself, or as its first and last address.
/// Two addresses alone are a range only if they `are_ends`.
pub fn agreed(cells: &[AddressRange], are_ends: bool) -> Option<AddressRange> {
    let (mut ends, wide): (Vec<AddressRange>, Vec<_>) = cells.iter().partition(|it| it.is_single());
    ends.dedup();
    let entry = match (wide.first(), &ends[..]) {
        (Some(&entry), []) | (None, &[entry]) => entry,
        (Some(&entry), [end]) if entry.ends().contains(end) => entry,
        (Some(&entry), ends) if *ends == entry.ends() => entry,
        (None, &[first, last]) if are_ends => first.through(last)?,
        _ => return None,
    };
    wide.iter().all(|other| *other == entry).then_some(entry)
}

/// Two addresses are in order half of the time. Real ranges are whole networks, or at least
/// end on round numbers and keep apart.
fn look_like_ranges(ranges: &[AddressRange]) -> bool {
    let mut ends: Vec<_> = ranges.iter().map(|addresses| addresses.range()).collect();
    ends.sort();
    let round = ends.iter().filter(|range| range.first % 8 == 0 && range.last % 8 == 7).count();
    let are_apart = ends.len() > 2 && ends.windows(2).all(|pair| pair[0].last < pair[1].first);
    2 * round > ends.len() && (are_apart || ranges.iter().all(|range| range.network_count() == 1))
}

/// The rows from which the layout is told.
struct Sample<'a> {
    rows: &'a [Row],
    header: Option<&'a Row>,
    width: usize,
}

impl Sample<'_> {
    fn name(&self, column: usize) -> &str {
        self.header.map_or("", |header| header.cell(column))
    }

    fn mostly(&self, column: usize, holds: impl Fn(&str) -> bool) -> bool {
        let filled = || self.rows.iter().map(|row| row.cell(column)).filter(|it| !it.is_empty());
        2 * filled().filter(|text| holds(text)).count() > filled().count()
    }

    /// The column that gives the size of each network in `address`, the nearest after it first.
    fn lengths_of(&self, address: usize) -> Result<Option<usize>> {
        let candidates = || (address + 1..self.width).chain(0..address);
        let declared = candidates().find(|&column| {
            let is_named = is_mask_name(self.name(column));
            self.mostly(column, |text| {
                cell::is_netmask(text)
                    || cell::number(text).is_some() && (is_named || text.starts_with('/'))
            })
        });
        let bare = |row: &&Row| cell::exact(row.cell(address)).is_some_and(AddressRange::is_single);
        let rows: Vec<_> = self.rows.iter().filter(bare).collect();
        // A bare number might as well count reports, but then few addresses would start a network.
        for column in candidates().take_while(|_| declared.is_none()) {
            let network = |row: &&Row| {
                cell::number(row.cell(column))?;
                cell::masked(cell::exact(row.cell(address))?, row.cell(column)).ok()
            };
            let fitting: Vec<_> = rows.iter().filter_map(network).collect();
            let has_both_families = fitting.iter().any(|it| it.is_v4() != fitting[0].is_v4());
            if 10 * fitting.len() >= 9 * rows.len()
                && (rows.len() >= TELLING_ROWS || has_both_families)
            {
                return Ok(Some(column));
            }
            ensure!(
                2 * fitting.len() <= rows.len()
                    || fitting.iter().all(|it| it.is_single())
                    || !self.name(column).is_empty(),
                "column {} may hold prefix lengths; if it does, give it the heading `prefix`, and otherwise any other heading",
                column + 1
            );
        }
        let counts_addresses = |row: &&Row| {
            row.cell(address.wrapping_sub(1)).starts_with("ipv")
                && row.cell(address + 1).parse::<u32>().is_ok()
        };
        ensure!(
            declared.is_some() || !rows.iter().any(counts_addresses),
            "it gives the size of each network in a column of its own, as a registry's files do; convert it to CIDR"
        );
        Ok(declared)
    }

    /// The columns as those of one entry, if they are headed so or most rows bear that out.
    fn joined(&self, columns: &[usize]) -> Option<Columns> {
        let with = |length, are_ends| {
            let mut addresses: Vec<_> = columns.iter().map(|&column| (column, None)).collect();
            addresses[0].1 = length;
            Columns { addresses, keys: Vec::new(), joined: Some(are_ends) }
        };
        let read = |columns: &Columns| {
            Vec::from_iter(self.rows.iter().flat_map(|row| columns.entries(row)).flatten())
        };
        let most_agree = |columns: &Columns| 2 * read(columns).len() > self.rows.len();
        let is_length = |text: &str| cell::number(text).is_some() || cell::is_netmask(text);
        let lengths = (0..self.width).filter(|&column| self.mostly(column, is_length)).map(Some);
        let range = with(None, true);
        let is_named =
            columns.iter().take(2).map(|&it| end_named(self.name(it))).eq([End::First, End::Last]);
        let is_round = most_agree(&range) && look_like_ranges(&read(&range));
        let confirmed = lengths.chain([None]).map(|length| with(length, false)).find(most_agree);
        match is_named && columns.len() == 2 {
            true => Some(range),
            false => confirmed.or(is_round.then_some(range)),
        }
    }
}

impl Columns {
    /// Columns that spaces separate are `ragged`: a label of two words shifts them.
    pub fn of(rows: &[Row], header: Option<&Row>, ragged: bool) -> Result<Self> {
        let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(1);
        let sample = Sample { rows, header, width };
        let is_nowhere = |text: &str| ["0.0.0.0", "127.0.0.1"].contains(&text);
        ensure!(
            !(width > 1 && rows.len() > 1 && sample.mostly(0, is_nowhere)),
            "it lists names, as a hosts file does, and column 1 holds no entries"
        );
        let is_entry = |text: &str| !cell::is_netmask(text) && cell::entry(text).is_some();
        let entries = |column| rows.iter().filter(|row| is_entry(row.cell(column))).count();
        let fullest = (0..width).rev().max_by_key(|&column| entries(column)).unwrap_or(0);
        let holds_addresses = |&column: &usize| {
            let is_end = || end_named(sample.name(column)) == End::Last;
            column == fullest
                || sample.mostly(column, is_entry)
                || entries(column) > 0 && (ragged || is_end())
        };
        let mut columns: Vec<_> = (0..width).filter(holds_addresses).collect();
        let is_crowded = |row: &Row| {
            let found = columns.iter().filter_map(|&column| cell::entry(row.cell(column)));
            match found.collect::<Vec<_>>()[..] {
                [a, b] => a.is_v4() == b.is_v4(),
                ref all => all.len() > 2,
            }
        };
        if !rows.iter().any(is_crowded) {
            // Words before an address move it, and those that only some rows have are no lengths.
            let own_lengths = |column| match ragged && column != fullest {
                true => Ok((column, None)),
                false => Ok((column, sample.lengths_of(column)?)),
            };
            let addresses = columns.into_iter().map(own_lengths).collect::<Result<_>>()?;
            return Ok(Self { addresses, keys: Vec::new(), joined: None });
        }
        let [a, b] = [columns[0] + 1, columns[1] + 1];
        let is_network = |column| sample.mostly(column, |text| text.contains(['/', '-']));
        columns.sort_by_cached_key(|&it| (is_network(it), end_named(sample.name(it))));
        match (columns.len() <= 4).then(|| sample.joined(&columns)).flatten() {
            Some(joined) => Ok(joined),
            // One line of nothing but addresses.
            None if header.is_none() && rows.len() == 1 && columns.len() == width && width > 2 => {
                let addresses = columns.iter().map(|&it| (it, None)).collect();
                Ok(Self { addresses, keys: Vec::new(), joined: None })
            }
            None => {
                let (ends, keys): (Vec<_>, Vec<_>) =
                    columns.iter().partition(|&&it| end_named(sample.name(it)) != End::Neither);
                let range = (ends.iter().map(|&it| end_named(sample.name(it))))
                    .eq([End::First, End::Last])
                    .then(|| sample.joined(&ends));
                let Some(range) = range.flatten() else {
                    bail!(
                        "columns {a} and {b} both hold addresses; keep one, or head them `start` and `end` if they are a range"
                    )
                };
                if let Some(other) = keys.iter().find(|&&it| is_network(it)) {
                    bail!(
                        "the networks in column {} are not the ranges beside them; keep one or the other",
                        other + 1
                    );
                }
                Ok(Self { keys, ..range })
            }
        }
    }

    /// Gives the row's entries, or the text that should have been one.
    pub fn entries(&self, row: &Row) -> Result<Vec<AddressRange>, String> {
        let filled = |column| {
            Some(cell::without_comment(row.cell(column))).filter(|text| !matches!(*text, "" | "-"))
        };
        let mut entries = Vec::new();
        let reached = self.addresses.iter().filter(|(column, _)| *column < row.cells.len());
        for &(column, length) in reached {
            let address = row.cell(column);
            let is_negated = row.cell(column.wrapping_sub(1)) == "!";
            let Some(entry) = cell::entry(address).filter(|_| !is_negated) else {
                let is_missed = self.joined.is_some() && filled(column).is_some();
                if is_missed || cell::is_broken_entry(address) {
                    return Err(format!("{}{address}", if is_negated { "! " } else { "" }));
                }
                continue;
            };
            entries.push(length.and_then(filled).map_or(Ok(entry), |it| cell::masked(entry, it))?);
        }
        let all = || row.cells.join(" ");
        match self.joined {
            _ if entries.is_empty() => Err(all()),
            Some(are_ends) => agreed(&entries, are_ends).map(|it| vec![it]).ok_or_else(all),
            None => Ok(entries),
        }
    }
}
