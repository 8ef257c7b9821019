//! Files beside the database, for what the daemon has learned. They are gzipped for the checksum,
//! and losing one costs only the knowledge.

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    path::Path,
};

const MAX_BYTES: u64 = 32 << 20;

/// The old copy stays until the new one is whole.
pub fn write(path: &Path, parts: &[&[u8]], compression: Compression) -> Result<()> {
    let draft = path.with_extension("new");
    let write_draft = || {
        let mut file = GzEncoder::new(File::create(&draft)?, compression);
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.finish()?.sync_all()?;
        fs::rename(&draft, path)
    };
    // Half a copy would take the room that the store needs.
    let result = write_draft().inspect_err(|_| _ = fs::remove_file(&draft));
    result.with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file or a folder, with any draft that a crash has left. It need not exist.
pub fn erase(path: &Path) -> Result<()> {
    fs::remove_file(path.with_extension("new")).ok();
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot erase {}", path.display())),
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    read_up_to(path, MAX_BYTES)
}

pub fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| GzDecoder::new(file).take(limit).read_to_end(&mut bytes));
    let len = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!((len as u64) < limit, "{} is too large", path.display());
    Ok(bytes)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &[&serde_json::to_vec(value)?], Compression::fast())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&read(path)?).with_context(|| format!("cannot read {}", path.display()))
}
