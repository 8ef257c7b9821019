//! The saved copy of the known sources: a header and then the memos.

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use flate2::Compression;
use limiter_common::state::hash::Seed;
use limiter_datapath::Knowledge;
use limiter_policy::clock::Timestamp;
use limiter_store::sealed;
use std::path::Path;

/// The last byte is the format.
const MAGIC: [u8; 8] = *b"limknow1";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    saved: i64,
    seed: [u64; 2],
}

pub fn write(path: &Path, knowledge: &Knowledge, now: Timestamp) -> Result<()> {
    let header = Header { magic: MAGIC, saved: now.0, seed: knowledge.seed.words() };
    let parts = [bytemuck::bytes_of(&header), bytemuck::cast_slice(&knowledge.memos)];
    // Hashes do not compress.
    sealed::write(path, &parts, Compression::none())
}

/// Also gives when the file was saved.
pub fn read(path: &Path) -> Result<(Knowledge, Timestamp)> {
    let bytes = sealed::read(path)?;
    let (header, memos) = bytes.split_at_checked(size_of::<Header>()).context("it is cut short")?;
    let header: Header = bytemuck::pod_read_unaligned(header);
    ensure!(header.magic == MAGIC, "it has a format that this limiter does not know");
    let memos = bytemuck::try_cast_slice(memos).ok().context("it has the wrong length")?;
    Ok((Knowledge { seed: Seed::new(header.seed), memos: memos.to_vec() }, Timestamp(header.saved)))
}
