//! What a reader has found in a list, and whether that is fit to use.

use crate::{
    cell,
    labels::{Labels, Marks},
    limits::{MAX_ENTRIES, MAX_NETWORKS, check_room},
    lines::{Line, line_of},
};
use anyhow::{Result, bail, ensure};
use limiter_policy::{
    feed::{Format, Reading},
    network_set::{AddressRange, NetworkSet},
    text::printable,
};

/// More are over 1% even of the longest list.
const MAX_UNREADABLE: usize = MAX_ENTRIES / 99;
const SHOWN_PROBLEMS: usize = 20;
const SHOWN_COLUMNS: usize = 50;

#[derive(Default)]
pub struct Listed {
    /// The format whose reader took the file.
    pub format: Format,
    pub(crate) labels: Labels,
    /// As the file has them, unmerged.
    pub entries: Vec<AddressRange>,
    /// One for each of the first unreadable lines.
    pub problems: Vec<String>,
    unreadable: usize,
    has_stray: bool,
}

impl Listed {
    pub fn networks(&self) -> NetworkSet {
        self.entries.iter().copied().collect()
    }

    /// The first of the columns or fields that say nothing about the entries.
    pub fn ignored(&self) -> Vec<String> {
        self.labels.names().take(SHOWN_COLUMNS).collect()
    }

    pub(crate) fn add(&mut self, entry: AddressRange) -> Result<()> {
        check_room(self.entries.len())?;
        self.entries.extend(Some(entry).filter(counts));
        Ok(())
    }

    /// For a reader that has collected all entries itself.
    pub(crate) fn set_entries(&mut self, entries: Vec<AddressRange>) {
        self.entries = entries;
        self.entries.retain(counts);
    }

    /// For a word where only an entry can stand. One that is merely mistyped counts as unreadable.
    pub(crate) fn parse(&mut self, word: &str, line: Line) -> Result<Option<AddressRange>> {
        let entry = cell::exact(cell::trim(word));
        if entry.is_none() {
            let is_mistyped = cell::is_broken_entry(word)
                && word.chars().all(|it| it.is_ascii_hexdigit() || ".:/".contains(it));
            ensure!(is_mistyped, line.unknown(word));
            self.reject(|| format!("line {}: {}", line.number, cell::why_unreadable(word)))?;
        }
        Ok(entry)
    }

    pub(crate) fn take(&mut self, word: &str, marks: Marks, line: Line) -> Result<()> {
        self.labels.beside_entry(marks);
        self.parse(word, line)?.map_or(Ok(()), |entry| self.add(entry))
    }

    /// As [`Self::take`], for a value whose line is looked up in `document` only if it is no entry.
    pub(crate) fn take_from_json(
        &mut self,
        word: &str,
        marks: Marks,
        document: &str,
    ) -> Result<()> {
        let number = match cell::exact(word) {
            None if self.problems.len() < SHOWN_PROBLEMS => line_of(word, document),
            _ => 0,
        };
        self.take(word, marks, Line { number, text: word })
    }

    pub(crate) fn reject(&mut self, problem: impl FnOnce() -> String) -> Result<()> {
        self.unreadable += 1;
        self.warn(problem);
        ensure!(
            self.unreadable <= MAX_UNREADABLE,
            "more than 1% of it is unreadable (over {MAX_UNREADABLE} entries){}",
            self.problem_lines()
        );
        Ok(())
    }

    fn problem_lines(&self) -> String {
        self.problems.iter().map(|problem| format!("\n  {problem}")).collect()
    }

    pub(crate) fn warn(&mut self, problem: impl FnOnce() -> String) {
        if self.problems.len() < SHOWN_PROBLEMS {
            self.problems.push(problem());
        }
    }

    /// For a reader that has `found` so many before `select` was applied.
    pub(crate) fn require_selected(&self, found: usize, reading: &Reading) -> Result<()> {
        let is_met = found == 0 || reading.may_be_empty || !self.entries.is_empty();
        ensure!(is_met, "none of its {found} entries has the values that `select` names");
        Ok(())
    }

    /// For a label that holds an address. Once is enough.
    pub(crate) fn warn_of_stray(&mut self, label: &str) {
        if !std::mem::replace(&mut self.has_stray, true) {
            let label = printable(&format!("{label:.80}"));
            self.warn(|| format!("`{label}` is a label, and the address in it is left out"));
        }
    }

    pub(crate) fn judge(mut self, text: String, reading: &Reading) -> Result<Self> {
        let unreadable = self.unreadable;
        let all = self.unreadable + self.entries.len();
        if unreadable > self.problems.len() {
            self.problems
                .push(format!("and {} more unreadable entries", unreadable - self.problems.len()));
        }
        let problems = self.problem_lines();
        let may_be_empty = reading.may_be_empty && unreadable == 0;
        ensure!(!self.entries.is_empty() || may_be_empty, "it has no entries{problems}");
        if reading.format != Format::Labels {
            self.labels.judge(&text, match self.format {
                Format::Table => "keep only the rows that count, or choose them with --select COLUMN=VALUE (a feed's `select`); if all count, name the format `labels`",
                Format::Json => "choose the entries that count with --select KEY=VALUE or --key KEY (a feed's `select` or `keys`); if all count, name the format `labels`",
                _ => "keep only the entries that count, in one file for each verdict",
            })?;
        }
        // After the labels, since a negation can be what makes an entry unreadable.
        ensure!(
            unreadable * 100 <= all,
            "more than 1% of it is unreadable ({unreadable} of {all} entries){problems}"
        );
        // Makes room for the merged copy of the entries.
        drop(text);
        ensure!(
            self.entries.iter().map(|entry| entry.network_count()).sum::<usize>() <= MAX_NETWORKS,
            "its ranges come to more than 16 million networks, the limit for a list"
        );
        if let Some(whole) =
            self.networks().networks().find(|network| network.net().prefix_len() == 0)
        {
            bail!("it covers {whole}, which is every address");
        }
        Ok(self)
    }
}

/// Bogon lists have the mapped block. Sources in it are dropped anyway, and it is not all of IPv4.
fn counts(entry: &AddressRange) -> bool {
    Some(*entry) != cell::mapped_block()
}
