//! The columns and fields beside the entries. Each is a label, unless it sets entries against each
//! other or says that one has expired. Whole values count, and never the words of a text.

use crate::{
    cell, expiry,
    limits::{MAX_COLUMNS, clipped},
    lines::line_of,
};
use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use limiter_policy::{
    errors::Fixable,
    text::{joined, printable},
};
use std::sync::LazyLock;

const DENYING: &str = "ban banned blackhole blacklist blacklisted block blocked blocklist denied \
    deny denylist discard drop reject";
const SPARING: &str = "accept allow allowed allowlist allowlisted benign captcha challenge \
    deactivate del delete deleted delisted disabled dunno except exceptions exclude excluded \
    excludes exclusions expired inactive js_challenge managed_challenge nomatch ok pass permit \
    remove removed revoked safelist trusted unban unbanned unblock unblocked whitelist whitelisted";
const OPPOSITES: [[&str; 2]; 5] = [
    [DENYING, SPARING],
    ["active add added enabled new set", SPARING],
    ["true yes y", "false no n"],
    ["on", "off"],
    ["1", "0"],
];
/// A column with more different values than these holds names or notes.
const MOST_STATES: usize = 10;

/// The verdict or flag that a value is. One look-up settles most cells.
fn known(value: &str) -> Option<&'static str> {
    static WORDS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| OPPOSITES.iter().flatten().flat_map(|it| it.split(' ')).collect());
    match cell::number(value) {
        Some(0.0) => Some("0"),
        Some(1.0) => Some("1"),
        _ => WORDS.get(&*value.get(..value.len().min(20))?.to_ascii_lowercase()).copied(),
    }
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

fn side_of(word: &str) -> Option<&'static str> {
    let word = known(word)?;
    [DENYING, SPARING].into_iter().find(|side| is_among(side, word))
}

/// One bit for each value of note that stands beside an entry.
pub type Marks = u64;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Mark {
    /// The file is refused, for this cause.
    Fault(&'static str),
    /// All entries must have it, or none.
    Verdict(String),
    /// A verdict or flag in this column.
    Value(usize, &'static str),
}

struct Column {
    name: String,
    holds_expiries: bool,
    /// The column's first few different values, apart from verdicts and flags. Many show free text.
    others: Vec<String>,
}

#[derive(Default)]
pub struct Labels {
    columns: Vec<Column>,
    by_name: HashMap<String, usize>,
    /// Each with the text and the line where it first stands.
    marks: Vec<(Mark, String, u64)>,
    bits: HashMap<Mark, Marks>,
    beside_any: Marks,
    /// `None` before the first entry.
    beside_all: Option<Marks>,
    /// The same name often stands over many entries in a row.
    last_name: (String, Marks),
}

impl Labels {
    fn mark(&mut self, mark: Mark, text: &str, line: u64) -> Marks {
        let is_full =
            self.marks.len() + 1 >= Marks::BITS as usize && !self.bits.contains_key(&mark);
        let mark = if is_full { Mark::Fault("is past the limit of 63 flags") } else { mark };
        *self.bits.entry(mark).or_insert_with_key(|mark| {
            self.marks.push((mark.clone(), printable(&format!("{text:.80}")), line));
            1 << (self.marks.len() - 1)
        })
    }

    /// For a text in which a sign may stand before an address.
    pub fn sign(&mut self, text: &str, line: u64) -> Marks {
        let signed = text.strip_prefix(['!', '-', '~', '^']).or(text.strip_prefix("not "));
        let is_negated = signed.and_then(cell::entry).is_some()
            || text.split_once('!').is_some_and(|(before, after)| {
                (before.ends_with('=') || after.starts_with('=')) && cell::holds_address(after)
            });
        if is_negated { self.negation(text, line) } else { 0 }
    }

    pub fn negation(&mut self, text: &str, line: u64) -> Marks {
        self.mark(Mark::Fault("may negate its entry"), text, line)
    }

    /// For a word that says what is done with its entry.
    pub fn verdict(&mut self, word: &str, line: u64) -> Marks {
        self.mark(Mark::Verdict(side_of(word).unwrap_or(clipped(word)).to_owned()), word, line)
    }

    /// For what entries are listed under, such as a set or a key called `allowedIps`.
    pub fn name(&mut self, name: &str, line: u64) -> Marks {
        let name = clipped(name);
        if self.last_name.0 != name {
            // In `cidrBlock`, "block" means a network.
            let says = |part: &&str| !part.eq_ignore_ascii_case("block") || *part == name;
            let sides = cell::parts_of_name(name).filter(says).filter_map(side_of);
            let marks =
                sides.fold(0, |all, it| all | self.mark(Mark::Verdict(it.into()), name, line));
            self.last_name = (name.to_owned(), marks);
        }
        self.last_name.1
    }

    /// The number of the column with this name. Those past the limit share the last.
    pub fn column(&mut self, name: &str) -> usize {
        let name = if name.is_empty() { "value" } else { clipped(name) };
        if !self.by_name.contains_key(name) && self.columns.len() < MAX_COLUMNS {
            self.by_name.insert(name.to_owned(), self.columns.len());
            let holds_expiries = expiry::is_name(name);
            self.columns.push(Column { name: name.to_owned(), holds_expiries, others: Vec::new() });
        }
        self.by_name.get(name).copied().unwrap_or(MAX_COLUMNS - 1)
    }

    pub fn value(&mut self, column: usize, value: &str, line: u64) -> Marks {
        let (value, own) = (clipped(value), &mut self.columns[column]);
        if own.holds_expiries && expiry::may_have_passed(value) {
            let text = format!("{}: {value}", own.name);
            return self.mark(Mark::Fault("may have passed, which ends its entry"), &text, line);
        }
        if own.others.len() > MOST_STATES || value.is_empty() {
            return 0;
        }
        if let Some(word) = known(value) {
            return self.mark(Mark::Value(column, word), value, line);
        }
        own.others.extend(own.others.iter().all(|other| other != value).then(|| value.to_owned()));
        0
    }

    /// Must be called for each entry that is used.
    pub fn beside_entry(&mut self, marks: Marks) {
        self.beside_any |= marks;
        self.beside_all = Some(self.beside_all.unwrap_or(marks) & marks);
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.columns.iter().map(|column| printable(&format!("{:.40}", column.name)))
    }

    /// A reader that cannot tell lines as it goes gives line 0, and the line is looked up in `text`.
    pub fn judge(&self, text: &str, way_out: &str) -> Result<()> {
        let among = |bits: Marks| {
            (0..).zip(&self.marks).filter(move |(bit, _)| bits >> bit & 1 == 1).map(|it| it.1)
        };
        let shown = |(_, word, line): &(Mark, String, u64)| {
            let find = || line_of(word.rsplit(": ").next().unwrap_or(word), text);
            format!("line {}: `{word}`", if *line == 0 { find() } else { *line })
        };
        let mixed = self.beside_any & !self.beside_all.unwrap_or(0);
        let problem = |one: &(Mark, _, _)| match one.0 {
            Mark::Fault(cause) => Some(format!("{} {cause}", shown(one))),
            _ if among(mixed).all(|other| other != one) => None,
            Mark::Verdict(_) => {
                let all = among(mixed).filter(|it| matches!(it.0, Mark::Verdict(_))).take(3);
                Some(format!("{}: the entries differ in this", joined(all.map(shown), "; ")))
            }
            Mark::Value(column, word) => {
                let Column { name, others, .. } = &self.columns[column];
                // Among other numbers, 0 and 1 are counts.
                (others.len() <= if is_among("0 1", word) { 0 } else { MOST_STATES })
                    .then_some(())?;
                let values = || {
                    among(self.beside_any)
                        .filter(|it| matches!(it.0, Mark::Value(its, _) if its == column))
                };
                let opposite = values().find(|it| matches!(it.0, Mark::Value(_, other) if opposes(word, other) || opposes(other, word)));
                // An exception is often the only value that is written out.
                let is_exception = is_among(SPARING, word) || is_among("true false yes", word);
                let is_alone = is_exception && others.is_empty() && values().count() == 1;
                let opposite = opposite.map(shown).or(is_alone.then(|| "no value".to_owned()))?;
                Some(printable(&format!(
                    "{} and {opposite} are opposites in `{name:.40}`",
                    shown(one)
                )))
            }
        };
        among(self.beside_any)
            .find_map(problem)
            .map_or(Ok(()), |it| bail!(Fixable::new(it, way_out)))
    }
}

fn opposes(word: &str, other: &str) -> bool {
    OPPOSITES.iter().any(|[one, another]| is_among(one, word) && is_among(another, other))
}
