//! The saved copies of the known sources and of the returning clients: a header, and then plain records.

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, pod_read_unaligned};
use flate2::Compression;
use limiter_common::{pressure::tcp::service::Habit, state::hash::Seed};
use limiter_datapath::{Knowledge, Regulars};
use limiter_policy::clock::Timestamp;
use limiter_store::sealed;
use std::path::Path;

/// The last byte is the format.
const KNOWN: [u8; 8] = *b"limknow1";
const RETURNING: [u8; 8] = *b"limback1";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    saved: i64,
    seed: [u64; 2],
}

fn write(path: &Path, magic: [u8; 8], seed: Seed, parts: &[&[u8]]) -> Result<()> {
    let header = Header { magic, saved: Timestamp::now().0, seed: seed.words() };
    // Hashes do not compress.
    sealed::write(path, &[&[bytes_of(&header)], parts].concat(), Compression::none())
}

fn read(path: &Path, magic: [u8; 8]) -> Result<(Header, Vec<u8>)> {
    let bytes = sealed::read(path)?;
    let (header, rest) = bytes.split_at_checked(size_of::<Header>()).context("it is cut short")?;
    let header: Header = pod_read_unaligned(header);
    ensure!(header.magic == magic, "it has a format that this limiter does not know");
    Ok((header, rest.to_vec()))
}

fn records<T: Pod>(bytes: &[u8]) -> Result<Vec<T>> {
    ensure!(bytes.len().is_multiple_of(size_of::<T>()), "it has the wrong length");
    Ok(bytes.chunks(size_of::<T>()).map(pod_read_unaligned).collect())
}

pub fn write_known(path: &Path, knowledge: &Knowledge) -> Result<()> {
    write(path, KNOWN, knowledge.seed, &[cast_slice(&knowledge.memos)])
}

/// Also gives when the file was saved.
pub fn read_known(path: &Path) -> Result<(Knowledge, Timestamp)> {
    let (header, memos) = read(path, KNOWN)?;
    Ok((
        Knowledge { seed: Seed::new(header.seed), memos: records(&memos)? },
        Timestamp(header.saved),
    ))
}

/// The number of habits comes first, then they, and then the clients.
pub fn write_returning(
    path: &Path,
    Regulars { habits, clients }: &Regulars,
    seed: Seed,
) -> Result<()> {
    let count = (habits.len() as u16).to_le_bytes();
    write(path, RETURNING, seed, &[&count, cast_slice(habits), cast_slice(clients)])
}

pub fn read_returning(path: &Path) -> Result<(Regulars, Seed, Timestamp)> {
    let (header, bytes) = read(path, RETURNING)?;
    let parts = bytes.split_first_chunk().and_then(|(&count, rest)| {
        rest.split_at_checked(usize::from(u16::from_le_bytes(count)) * size_of::<Habit>())
    });
    let (habits, clients) = parts.context("it is cut short")?;
    let regulars = Regulars { habits: records(habits)?, clients: records(clients)? };
    Ok((regulars, Seed::new(header.seed), Timestamp(header.saved)))
}
