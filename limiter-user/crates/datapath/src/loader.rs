//! Makes the maps of the embedded BPF object, or opens their pins.

use crate::maps;
use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Map, ProgramArray},
    programs::{ProgramFd, Xdp},
};
use limiter_common::outcome::COUNTER_SLOTS;
use limiter_compile::Sizes;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex, PoisonError},
};

pub const OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/filter"));

/// Where the program takes its time from.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeSource {
    Kernel,
    /// `Control::clock`, for tests.
    Supplied,
}

/// What the program is told of its interface when it is loaded.
#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    pub has_ethernet: bool,
    pub is_generic: bool,
    /// Whether the program takes frames in several buffers. It must agree with every program that it calls.
    pub has_frags: bool,
}

impl Variant {
    pub const NATIVE: Self = Self { has_ethernet: true, is_generic: false, has_frags: true };
}

#[derive(Clone)]
pub(crate) struct Loader {
    pub folder: PathBuf,
    pub missed_calls: PathBuf,
    pub sizes: Sizes,
    pub time: TimeSource,
    pub may_read_kernel: bool,
}

impl Loader {
    /// Opens the pinned maps, and creates those that are missing.
    pub fn load(&self, variant: Variant) -> Result<Ebpf> {
        self.load_for_interface(&[], 0, variant)
    }

    /// As [`Self::load`], with the pins of the interface's own maps.
    pub fn load_for_interface(
        &self,
        own: &[(&'static str, &Path)],
        counter_slot: u32,
        variant: Variant,
    ) -> Result<Ebpf> {
        // Making one of aya's loaders reads the kernel's whole BTF, which takes longer than all else here.
        // It can take other pins, but forgets none, so there is one for each set of them.
        static LOADERS: Mutex<BTreeMap<Vec<&str>, EbpfLoader>> = Mutex::new(BTreeMap::new());
        static SLOTS: LazyLock<Vec<u32>> = LazyLock::new(|| (0..COUNTER_SLOTS as u32).collect());
        let counter_slot =
            SLOTS.get(counter_slot as usize).context("there are too many interfaces")?;
        let [supplied, ethernet, generic, may_read] = [
            self.time == TimeSource::Supplied,
            variant.has_ethernet,
            variant.is_generic,
            self.may_read_kernel,
        ]
        .map(|is_set| if is_set { &1_u8 } else { &0 });
        let mut loaders = LOADERS.lock().unwrap_or_else(PoisonError::into_inner);
        let loader = loaders.entry(own.iter().map(|it| it.0).collect()).or_default();
        loader
            .btf(None)
            // The full log of a refusal takes minutes to make, and says no more to an operator.
            .verifier_log_level(VerifierLogLevel::STATS)
            .map_max_entries("BUCKETS", self.sizes.bucket_sets)
            .map_max_entries("KNOWN", self.sizes.known_sets)
            .map_max_entries("HINTS", self.sizes.hint_words())
            .map_max_entries("FLOWS", self.sizes.known_sets)
            .map_max_entries("FLOW_HINTS", self.sizes.hint_words())
            .map_max_entries("NOTES", self.sizes.note_words)
            .override_global("SUPPLIED_CLOCK", supplied, true)
            .override_global("MAY_READ_KERNEL", may_read, true)
            .override_global("COUNTER_SLOT", counter_slot, true)
            .override_global("IS_GENERIC", generic, true)
            .override_global("HAS_ETHERNET", ethernet, true);
        for map in maps::shared(self.sizes) {
            loader.map_pin_path(map.name, self.folder.join(map.name));
        }
        for &(name, path) in own.iter().chain([&("MISSED", &*self.missed_calls)]) {
            loader.map_pin_path(name, path.to_owned());
        }
        load_object(loader, variant.has_frags)
    }
}

/// Loads the programs with maps of their own, for a trial.
pub(crate) fn load_unpinned(has_frags: bool) -> Result<Ebpf> {
    load_object(EbpfLoader::new().btf(None), has_frags)
}

fn load_object(loader: &mut EbpfLoader, has_frags: bool) -> Result<Ebpf> {
    let loaded = match has_frags {
        true => loader.load(OBJECT),
        false => loader.load(bytemuck::cast_slice(&without_frags())),
    };
    loaded.context("cannot create the BPF maps")
}

/// aya takes the flag from the name of a program's section, so this ends that name early. The words
/// keep the object aligned.
fn without_frags() -> Vec<u64> {
    let mut words = bytemuck::pod_collect_to_vec(OBJECT);
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    for start in memchr::memmem::find_iter(OBJECT, b"xdp.frags\0") {
        bytes[start + "xdp".len()] = 0;
    }
    words
}

pub(crate) fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name).with_context(|| format!("the map {name} is missing"))
}

pub(crate) fn map_mut<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Map> {
    ebpf.map_mut(name).with_context(|| format!("the map {name} is missing"))
}

/// Puts `program` into the program array with this name.
pub(crate) fn set_callee(
    ebpf: &mut Ebpf,
    array: &str,
    index: u32,
    program: &ProgramFd,
) -> Result<()> {
    Ok(ProgramArray::try_from(map_mut(ebpf, array)?)?.set(index, program, 0)?)
}

pub(crate) fn xdp_mut<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Xdp> {
    Ok(ebpf.program_mut(name).context("the program is missing")?.try_into()?)
}

pub(crate) fn load_xdp<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a Xdp> {
    let program = xdp_mut(ebpf, name)?;
    program.load().with_context(|| format!("the kernel refused the XDP program `{name}`"))?;
    Ok(program)
}
