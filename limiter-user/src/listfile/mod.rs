//! Reads an address list in any of the shapes that operators have: lines, tables and JSON.

mod cell;
mod columns;
mod json;
mod table;

use crate::policy::{
    feed::Select,
    network_set::{NetworkSet, Stretch},
};
use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

/// After decompression. A million addresses take about 14 MiB.
pub const MAX_BYTES: u64 = 128 << 20;
pub const TOO_LARGE: &str = "it is larger than 128 MiB, the limit for a list";
const MAX_ENTRIES: usize = 4_000_000;
const SHOWN_PROBLEMS: usize = 20;

#[derive(Debug, Default)]
pub struct Listed {
    /// As the file has them, unmerged.
    pub entries: Vec<Stretch>,
    /// One for each of the first unreadable lines.
    pub problems: Vec<String>,
    unreadable: usize,
}

impl Listed {
    pub fn networks(&self) -> NetworkSet {
        self.entries.iter().copied().collect()
    }

    fn add(&mut self, entry: Stretch) -> Result<()> {
        check_room(self.entries.len())?;
        self.entries.push(entry);
        Ok(())
    }

    fn reject(&mut self, problem: impl FnOnce() -> String) {
        self.unreadable += 1;
        if self.problems.len() < SHOWN_PROBLEMS {
            self.problems.push(problem());
        }
    }

    fn judge(mut self) -> Result<Self> {
        let (unreadable, all) = (self.unreadable, self.unreadable + self.entries.len());
        if unreadable > self.problems.len() {
            self.problems
                .push(format!("and {} more unreadable entries", unreadable - self.problems.len()));
        }
        let problems: String =
            self.problems.iter().map(|problem| format!("\n  {problem}")).collect();
        ensure!(!self.entries.is_empty(), "it has no entries{problems}");
        ensure!(
            unreadable * 100 <= all,
            "more than 1% of it is unreadable ({unreadable} of {all} entries){problems}"
        );
        if let Some(whole) =
            self.networks().networks().find(|network| network.net().prefix_len() == 0)
        {
            bail!("it covers {whole}, which is every address");
        }
        Ok(self)
    }
}

fn check_room(entries: usize) -> Result<()> {
    ensure!(entries < MAX_ENTRIES, "it has more than 4 million entries, the limit for a list");
    Ok(())
}

pub fn read_file(path: &Path, select: &Select) -> Result<Listed> {
    File::open(path)
        .map_err(Into::into)
        .and_then(|file| read(file, select))
        .with_context(|| refusal(path))
}

pub fn refusal(path: &Path) -> String {
    format!("cannot use {}", path.display())
}

pub fn read(input: impl Read, select: &Select) -> Result<Listed> {
    let (mut input, mut bytes) = (BufReader::new(input), Vec::new());
    if input.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        MultiGzDecoder::new(input)
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)
            .context("its gzip data is damaged or cut off")?;
    } else {
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    }
    ensure!(bytes.len() as u64 <= MAX_BYTES, TOO_LARGE);
    ensure!(
        !bytes.starts_with(b"PK\x03\x04"),
        "it is a zip archive or a workbook; unpack it, or save it as CSV"
    );
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let mut listed = Listed::default();
    match text.trim_start().chars().next() {
        Some('<') => bail!("it is an HTML or XML page, not a list"),
        Some('{' | '[') => json::read(&text, select, &mut listed)?,
        _ => {
            ensure!(select.is_empty(), "`select` works only on JSON");
            table::read(&text, &mut listed)?;
        }
    }
    listed.judge()
}
