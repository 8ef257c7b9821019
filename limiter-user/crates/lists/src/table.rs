//! The general reader for lists of lines. Each is read as a table, if only of one column.

use crate::{
    cell,
    columns::{self, Columns},
    labels::Marks,
    limits::{MAX_COLUMNS, clipped},
    lines::Line,
    listed::Listed,
    row::{Row, rows},
};
use anyhow::{Context, Result, bail, ensure};
use limiter_policy::{
    feed::Reading,
    text::{joined, printable},
};

const SEPARATORS: [u8; 5] = *b"\t;,| ";
const SAMPLE_ROWS: usize = 500;
/// The sample is read once for each separator.
const MAX_SAMPLE_BYTES: usize = 10 << 20;
const MAX_TITLE_ROWS: usize = 20;

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_SAMPLE_BYTES)]
}

/// The rows from which the layout is told.
fn first_rows(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut rows = rows(start_of(text), separator);
    let first: Vec<_> = rows.by_ref().take(SAMPLE_ROWS).collect();
    if text.len() > MAX_SAMPLE_BYTES && rows.next().is_none() {
        bail!(first.into_iter().find_map(|row| row.fault).unwrap_or(format!(
            "its first {SAMPLE_ROWS} rows and the comments among them exceed 10 MiB, the limit"
        )));
    }
    Ok(first)
}

/// Some publishers put the header in the last comment before the rows.
fn commented_header(text: &str, separator: u8, first: &Row) -> Option<Row> {
    let comments = start_of(text).lines().take(first.line as usize).map(str::trim);
    let last =
        comments.filter_map(|line| line.strip_prefix('#')).filter(|it| it.len() > 1).last()?;
    let header = rows(last.trim(), separator).next()?;
    let fits = header.cells.len() == first.cells.len() && header.addresses() == 0;
    (fits && separator != b' ' && first.cells.len() > 1).then_some(header)
}

pub fn read(text: &mut String, reading: &Reading, listed: &mut Listed) -> Result<()> {
    let score = |&&separator: &&u8| {
        rows(start_of(text), separator).take(SAMPLE_ROWS).fold(
            (0, 0, 0),
            |(rows, all, numbers), row| {
                let found = row.addresses();
                // Decides a tie, so that the 24 of `192.0.2.0;24` is a cell and no comment.
                let has_number = row.cells.iter().any(|text| cell::number(text).is_some());
                // A wrong separator splits a quoted cell of several lines into rows, and would win by
                // their addresses if they did not count here too.
                let in_notes = row.cells.iter().flat_map(|text| text.lines().skip(1));
                let in_notes = in_notes.filter(|line| cell::holds_address(line)).count();
                (
                    rows + found.min(1) + in_notes,
                    all + found + in_notes,
                    numbers + found.min(has_number.into()),
                )
            },
        )
    };
    let separator = SEPARATORS.iter().rev().max_by_key(score).copied().unwrap_or(b'\t');
    // The CSV reader sees a quote only right after a separator.
    let sign = char::from(separator);
    *text = match separator {
        b' ' => text.replace('\t', " "),
        _ => text.replace(&format!("{sign} \""), &format!("{sign}\"")),
    };
    let mut titles = first_rows(text, separator)?;
    if let [only] = &titles[..]
        && !only.cells.iter().any(|text| cell::holds_address(text))
        && only.cells.iter().any(|name| {
            columns::is_called(name, &["", "network", "cidr"]) && name.contains(char::is_alphabetic)
        })
    {
        // A header without rows.
        return Ok(());
    }
    let mut sample =
        titles.split_off(titles.iter().position(|row| row.addresses() > 0).unwrap_or(0));
    ensure!(
        sample.iter().all(|row| row.cells.len() <= MAX_COLUMNS),
        "it has more than {MAX_COLUMNS} columns; put each entry on a line of its own"
    );
    // Without a header, a leading semicolon puts an entry out of use.
    let has_comments = separator == b';'
        && titles.iter().all(|row| row.cell(0).is_empty())
        && sample.iter().any(|row| cell::entry(row.cell(0)).is_some());
    let counts = |row: &Row| !has_comments || row.fault.is_some() || !row.cell(0).is_empty();
    sample.retain(counts);
    let commented = sample.first().and_then(|first| commented_header(text, separator, first));
    let is_header = |row: &&Row| row.cells.iter().any(|text| text.contains(char::is_alphabetic));
    let header = titles.iter().rfind(is_header).or(commented.as_ref());
    let is_spaced = separator == b' ';
    let columns = Columns::of(&sample, header, is_spaced)?;
    let width = sample.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    // Where spaces separate, a title or a heading of two words would name the wrong columns.
    let named = header.filter(|header| !is_spaced || header.cells.len() == width);
    let mut table = Table { columns, header: named, is_spaced, labels: Vec::new() };
    let select = table.selection(reading, width)?;
    drop(sample);

    let mut unselected = 0;
    for (index, row) in rows(text, separator).enumerate().filter(|(_, row)| counts(row)) {
        if let Some(fault) = row.fault {
            bail!(fault);
        }
        let is_title = index < titles.len().min(MAX_TITLE_ROWS)
            || header.is_some_and(|header| header.cells == row.cells);
        let looks_listed = |text: &String| cell::holds_address(text) || cell::is_broken_entry(text);
        if is_title && !row.cells.iter().any(looks_listed) {
            continue;
        }
        if select.iter().all(|(column, value)| row.cell(*column).eq_ignore_ascii_case(value)) {
            table.take(&row, listed)?;
        } else {
            unselected += 1;
        }
    }
    listed.require_selected(unselected, reading)
}

struct Table<'a> {
    columns: Columns,
    header: Option<&'a Row>,
    is_spaced: bool,
    /// For each column that has had a label, its number among the labels.
    labels: Vec<Option<usize>>,
}

impl Table<'_> {
    fn name(&self, column: usize) -> String {
        let heading = self.header.map(|header| header.cell(column)).filter(|it| !it.is_empty());
        heading.map_or_else(|| format!("column {}", column + 1), |name| clipped(name).to_owned())
    }

    /// Each column that `select` names by its heading or number, and the value.
    fn selection(&self, reading: &Reading, width: usize) -> Result<Vec<(usize, String)>> {
        let width = width.max(self.header.map_or(0, |header| header.cells.len()));
        let find = |(key, value): (&str, String)| {
            let is_it = |&column: &usize| {
                self.name(column).eq_ignore_ascii_case(key) || key.parse() == Ok(column + 1)
            };
            let column = (0..width).find(is_it).with_context(|| {
                let names = joined((0..width.min(20)).map(|it| self.name(it)), ", ");
                printable(&format!("it has no column `{key:.40}`, only: {names:.400}"))
            })?;
            Ok((column, value))
        };
        reading.selected().filter(|_| width > 0).map(find).collect()
    }

    fn take(&mut self, row: &Row, listed: &mut Listed) -> Result<()> {
        let mut marks = 0;
        for (column, text) in row.cells.iter().enumerate() {
            marks |= listed.labels.sign(text, row.line);
            let next = row.cell(column + 1);
            // How many words on the address may stand, as in `!= { NET` and `! -s NET`.
            let reach = match &**text {
                "!" if column == 0 => 1,
                "!" | "!=" | "<>" => 2,
                "not" | "ne" if self.is_spaced => 1,
                _ => 0,
            };
            let mut negated = (1..=reach).map(|distance| row.cell(column + distance));
            if let Some(entry) = negated.find(|it| cell::holds_address(it)) {
                marks |= listed.labels.negation(&format!("{text} {entry}"), row.line);
            } else if text == "-" && column == 0 && self.is_spaced {
                marks |= listed.labels.verdict(text, row.line);
            }
            // As in `remoteip=192.0.2.1,192.0.2.2`, where the commas are those of a command.
            let is_argument = text.rsplit_once('=').is_some_and(|it| cell::exact(it.1).is_some());
            let line = Line { number: row.line, text };
            ensure!(!is_argument || cell::exact(next).is_none(), line.unknown(text));
        }
        let entries = self.columns.entries(row);
        if entries.is_ok() {
            marks |= self.note_labels(row, listed);
        } else if row.cells.len() <= if self.is_spaced { 3 } else { 1 } {
            // So short a row may be a command, or head a part with another verdict.
            let words = row.cells.iter().take_while(|text| !cell::is_broken_entry(text));
            marks = words.fold(marks, |all, word| all | listed.labels.name(word, row.line));
        }
        if entries.is_ok() || marks != 0 {
            listed.labels.beside_entry(marks);
        }
        match entries {
            Ok(entries) => entries.into_iter().try_for_each(|entry| listed.add(entry)),
            Err(text) => {
                listed.reject(|| format!("line {}: {}", row.line, cell::why_unreadable(&text)))
            }
        }
    }

    fn note_labels(&mut self, row: &Row, listed: &mut Listed) -> Marks {
        let mut is_label = vec![true; row.cells.len()];
        let mut marks = 0;
        let own = self.columns.addresses.iter().filter(|it| cell::entry(row.cell(it.0)).is_some());
        for &(column, length) in own {
            is_label[column] = false;
            length
                .into_iter()
                .filter(|it| *it < row.cells.len())
                .for_each(|it| is_label[it] = false);
            marks |= self.header.map_or(0, |it| listed.labels.name(it.cell(column), row.line));
        }
        // Words before an address shift those behind it.
        let address = is_label.iter().position(|is| !is).filter(|_| self.is_spaced).unwrap_or(0);
        let leftmost = self.columns.addresses.iter().map(|it| it.0).min().unwrap_or(0);
        for (place, text) in row.cells.iter().enumerate().filter(|(place, _)| is_label[*place]) {
            let text = cell::without_comment(text);
            if text.is_empty() {
                continue;
            }
            if place < address {
                marks |= listed.labels.name(text, row.line);
            }
            if cell::holds_address(text) && !self.columns.keys.contains(&place) {
                listed.warn_of_stray(text);
            }
            let column =
                if place > address { place - address.saturating_sub(leftmost) } else { place };
            self.labels.resize(self.labels.len().max(column + 1), None);
            let label =
                self.labels[column].unwrap_or_else(|| listed.labels.column(&self.name(column)));
            self.labels[column] = Some(label);
            marks |= listed.labels.value(label, text, row.line);
        }
        marks
    }
}
