//! A BPF array, mapped into this process.

use anyhow::{Context, Result, ensure};
use aya::maps::{Map, MapData, PerCpuArray};
use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use std::{marker::PhantomData, ops::Deref, os::fd::AsFd, path::Path};

/// `T` either consists of `Word`s, or is written by nobody but the holder of this value.
pub struct Mapped<T> {
    memory: MmapRaw,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Zeroable> Mapped<T> {
    pub fn new(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        ensure!(info.value_size() as usize == size_of::<T>(), "a BPF map has another layout");
        let len = info.max_entries() as usize;
        let memory = MmapOptions::new().len(len * size_of::<T>()).map_raw(&map.fd().as_fd());
        Ok(Self { memory: memory.context("cannot map a BPF array")?, len, element: PhantomData })
    }

    pub fn from_pin(path: &Path) -> Result<Self> {
        Self::new(&MapData::from_pin(path)?)
    }
}

impl<T: Pod> Mapped<T> {
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`; `&mut self` rules out other references in this process.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().cast(), self.len) }
    }

    pub fn write(&mut self, start: usize, values: &[T]) {
        self.as_mut_slice()[start..][..values.len()].copy_from_slice(values);
    }
}

impl<T> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned and holds `len` values, which are plain integers.
        // The kernel changes only `Word`s, which are atomic.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.len) }
    }
}

/// Lets aya's typed maps carry a `bytemuck` type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks for.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

pub(crate) fn per_cpu<T: Pod>(pin: &Path) -> Result<PerCpuArray<MapData, Plain<T>>> {
    Ok(Map::PerCpuArray(MapData::from_pin(pin)?).try_into()?)
}
