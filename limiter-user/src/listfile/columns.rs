//! Works out from the first rows which columns of a table hold the addresses, and how.

use super::{cell, table::Row};
use crate::policy::network_set::Stretch;
use anyhow::{Result, bail};

pub enum Columns {
    /// Each of these cells is an entry of its own.
    Separate(Vec<usize>),
    Range {
        start: usize,
        end: usize,
    },
    Masked {
        address: usize,
        mask: usize,
    },
}

fn mentions(name: &str, words: &[&str]) -> bool {
    let name = name.to_lowercase();
    name.split(|c: char| !c.is_alphabetic())
        .any(|part| words.iter().any(|word| part == *word || word.len() > 2 && part.contains(word)))
}

/// Whether two column names or JSON keys are the ends of a range.
pub fn are_range_ends(start: &str, end: &str) -> bool {
    mentions(start, &["start", "first", "begin", "from", "low", "min"])
        && mentions(end, &["end", "last", "stop", "to", "high", "max"])
}

pub fn is_mask_name(name: &str) -> bool {
    mentions(name, &["mask", "prefix", "cidr", "bits"])
}

impl Columns {
    /// Columns that spaces separate are `ragged`: a label of two words shifts them.
    pub fn of(rows: &[Row], header: Option<&Row>, ragged: bool) -> Result<Self> {
        let name = |column| header.map_or("", |header| header.cell(column));
        let filled =
            |column| rows.iter().map(move |row| row.cell(column)).filter(|text| !text.is_empty());
        let entries = |column| filled(column).filter_map(cell::entry).count();
        let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let fullest = (0..width).rev().max_by_key(|&column| entries(column)).unwrap_or(0);
        let holds_addresses = |&column: &usize| {
            column == fullest
                || entries(column) > if ragged { 0 } else { filled(column).count() / 2 }
        };
        let columns: Vec<_> = (0..width.max(1)).filter(holds_addresses).collect();
        let is_mask = |&column: &usize| {
            let is_length = |text: &str| {
                text.trim_start_matches('/').parse::<u8>().is_ok()
                    && (is_mask_name(name(column)) || text.starts_with('/'))
            };
            2 * filled(column)
                .filter(|text| {
                    text.starts_with("255.") && cell::exact(&format!("0.0.0.0/{text}")).is_some()
                        || is_length(text)
                })
                .count()
                > filled(column).count()
        };
        let mask = (0..width).filter(|&column| column != fullest).find(is_mask);
        let columns: Vec<_> = columns.into_iter().filter(|&column| Some(column) != mask).collect();

        let of_row = |row: &Row| {
            columns.iter().filter_map(|&column| cell::entry(row.cell(column))).collect::<Vec<_>>()
        };
        let is_dual_stack = |found: &[Stretch]| matches!(found, [a, b] if a.is_v4() != b.is_v4());
        let crowded: Vec<_> = rows
            .iter()
            .map(of_row)
            .filter(|found| found.len() > 1 && !is_dual_stack(found))
            .collect();
        let ranges: Option<Vec<_>> =
            crowded.iter().map(|found| found[0].through(found[1])).collect();
        // Two addresses are in order half of the time. Real ranges also end on round numbers.
        let is_round =
            |stretch: &&Stretch| stretch.range().first % 8 == 0 && stretch.range().last % 8 == 7;
        let mostly_round =
            ranges.is_some_and(|ranges| 2 * ranges.iter().filter(is_round).count() > ranges.len());
        Ok(match (&columns[..], mask) {
            (&[address], Some(mask)) => Self::Masked { address, mask },
            (&[start, end], _) if are_range_ends(name(start), name(end)) => {
                Self::Range { start, end }
            }
            _ if crowded.is_empty() => Self::Separate(columns),
            (&[start, end], _) if mostly_round => Self::Range { start, end },
            // One line of nothing but addresses.
            _ if header.is_none() && rows.len() == 1 && columns.len() == width && width > 2 => {
                Self::Separate(columns)
            }
            _ => bail!(
                "columns {} and {} both hold addresses; keep one, or head them `start` and `end` if they are a range",
                columns[0] + 1,
                columns[1] + 1
            ),
        })
    }

    /// The texts that should each be an entry.
    pub fn texts<'a>(&self, row: &'a Row) -> Vec<std::borrow::Cow<'a, str>> {
        let joined = |first, separator, second| match (
            row.cell(first),
            cell::without_comment(row.cell(second)),
        ) {
            (first, "" | "-") => first.into(),
            (first, _) if first.contains('/') => first.into(),
            (first, second) => {
                format!("{first}{separator}{}", second.trim_start_matches('/')).into()
            }
        };
        match *self {
            Self::Separate(ref columns) => {
                columns.iter().map(|&column| row.cell(column).into()).collect()
            }
            Self::Range { start, end } => vec![joined(start, '-', end)],
            Self::Masked { address, mask } => vec![joined(address, '/', mask)],
        }
    }
}
