//! Reads an address list in any of the shapes that operators have: lines, tables and JSON.

mod cell;
mod columns;
mod json;
mod listed;
mod row;
mod table;

pub use listed::Listed;

use crate::policy::feed::Select;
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
    let mut input = BufReader::new(input);
    let mut bytes = Vec::new();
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
