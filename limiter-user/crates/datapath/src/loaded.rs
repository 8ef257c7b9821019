//! The program's maps, as one daemon holds them, and the policies that it pushes into them.

use crate::{
    counters::{self, CounterMap},
    known::Knowledge,
    loader::{Loader, TimeSource, Variant, take_map},
    map_pins,
    mapped::Mapped,
    maps::{BPF_F_INNER_MAP, BPF_F_MMAPABLE, Maps},
    pins::Pins,
    probe,
    shared::SharedPrograms,
};
use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, MapData};
use aya_log::EbpfLogger;
use limiter_common::{
    outcome::{ChallengeCounts, Counters, RuleId},
    policy::{Policy, ranges::Cell},
    sample::SAMPLE_QUOTA,
};
use limiter_compile::{Sizes, name_of, ranges::Table};
use limiter_policy::name::InterfaceName;
use std::sync::Arc;

pub struct Datapath {
    pub(crate) pins: Pins,
    pub(crate) loader: Loader,
    pub(crate) shared: SharedPrograms,
    maps: Arc<Maps>,
    policies: Mapped<Policy>,
    bulk: ArrayOfMaps<MapData, Array<MapData, Cell>>,
    empty_bulk: Array<MapData, Cell>,
    /// The bulk table in force, once this daemon has built one.
    bulk_cells: Option<Mapped<Cell>>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Datapath {
    /// Takes over the pinned maps if they fit, or else makes new ones beside them.
    pub fn open(pins: Pins, sizes: Sizes, time: TimeSource) -> Result<Self> {
        let loader = Loader {
            folder: pins.choose_maps(sizes)?,
            missed_calls: pins.missed_calls(),
            sizes,
            time,
            may_read_kernel: probe::may_read_kernel(),
        };
        let mut ebpf = loader.load(Variant::NATIVE)?;
        let mut datapath = Self {
            maps: Arc::new(Maps::open(&loader.folder, &loader.missed_calls)?),
            policies: Mapped::from_pin(&loader.folder.join("POLICIES"))?,
            bulk_cells: None,
            bulk: take_map(&mut ebpf, "BULK")?.try_into()?,
            empty_bulk: Array::create(1, BPF_F_MMAPABLE | BPF_F_INNER_MAP)?,
            logger: EbpfLogger::init(&mut ebpf)?,
            shared: SharedPrograms::default(),
            pins,
            loader,
        };
        let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len()) as u64;
        datapath.maps.control().sample_quota.set((SAMPLE_QUOTA / cpus.max(1)).max(8));
        datapath.maps.rotate_secrets()?;
        // The last daemon may have died just after a commit.
        datapath.wait_for_packets()?;
        Ok(datapath)
    }

    pub fn maps(&self) -> &Arc<Maps> {
        &self.maps
    }

    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    pub fn counters(&self, interface: &InterfaceName) -> Result<Arc<CounterMap>> {
        CounterMap::from_pin(&map_pins::counters(&self.loader.folder, interface)).map(Arc::new)
    }

    /// The cells of the bulk table in force.
    pub fn bulk_cells(&self) -> &[Cell] {
        self.bulk_cells.as_deref().unwrap_or_default()
    }

    fn generation(&self) -> usize {
        self.maps.control().generation.get() as usize % 2
    }

    /// The policy that packets read. All zeroes, which passes everything, before the first commit.
    pub fn policy(&self) -> &Policy {
        &self.policies[self.generation()]
    }

    /// Must be called before the first commit. Every later generation keeps the seed.
    pub fn restore(&mut self, knowledge: &Knowledge) {
        let now = self.maps.now().into();
        knowledge.memos.iter().for_each(|&memo| self.maps.known.restore(memo, &now));
        let generation = self.generation();
        self.policies.as_mut_slice()[generation].seed = knowledge.seed;
    }

    /// Puts the next generation in place, unseen by packets. Without `bulk` it keeps the old table.
    pub fn stage(&mut self, mut policy: Box<Policy>, bulk: Option<Table>) -> Result<Staged<'_>> {
        let mut bulk_cells = None;
        if let Some(table) = bulk {
            policy.bulk = table.dimensions;
            policy.bulk_slot = 1 - self.policy().bulk_slot % 2;
            let len = table.cells.len().max(1) as u32;
            let map = Array::create(len, BPF_F_MMAPABLE | BPF_F_INNER_MAP)
                .context("cannot get kernel memory for the lists")?;
            bulk_cells
                .insert(Mapped::new(aya::maps::IterableMap::map(&map))?)
                .write(0, &table.cells);
            self.bulk.set(policy.bulk_slot, &map, 0)?;
        }
        let is_new =
            |&id: &RuleId| name_of(&policy, id).is_some() && name_of(self.policy(), id).is_none();
        let new_ids: Vec<_> = RuleId::all().filter(is_new).collect();
        if !new_ids.is_empty() {
            for path in map_pins::all_counters(&self.loader.folder)? {
                counters::clear::<Counters>(&path, &new_ids)?;
            }
            counters::clear::<ChallengeCounts>(&self.loader.folder.join("CHALLENGED"), &new_ids)?;
            new_ids.iter().for_each(|&id| self.maps.total(id).clear());
        }
        let spare = 1 - self.generation();
        self.policies.write(spare, std::slice::from_ref(&*policy));
        Ok(Staged {
            datapath: self,
            has_new_table: bulk_cells.is_some(),
            is_in_force: false,
            bulk_cells,
        })
    }

    /// The kernel returns from writing a map of maps only after every running program has ended.
    pub fn wait_for_packets(&mut self) -> Result<()> {
        const UNREAD_SLOT: u32 = 2;
        Ok(self.bulk.set(UNREAD_SLOT, &self.empty_bulk, 0)?)
    }

    /// Removes the counters of all but `interfaces`.
    pub fn prune_counters(&self, interfaces: &[InterfaceName]) -> Result<()> {
        let own = |path: &_| {
            interfaces.iter().any(|it| map_pins::counters(&self.loader.folder, it) == *path)
        };
        let mut others =
            map_pins::all_counters(&self.loader.folder)?.into_iter().filter(|path| !own(path));
        Ok(others.try_for_each(std::fs::remove_file)?)
    }

    /// Removes the maps of other layouts and sizes. Call it once all interfaces run the new program.
    pub fn prune_maps(&self) -> Result<()> {
        self.pins.remove_maps_but(&self.loader.folder)
    }

    pub fn forward_kernel_log(&mut self) {
        self.logger.flush();
    }
}

/// A generation that is ready. Dropping it changes nothing for packets.
#[must_use]
pub struct Staged<'a> {
    datapath: &'a mut Datapath,
    has_new_table: bool,
    is_in_force: bool,
    bulk_cells: Option<Mapped<Cell>>,
}

impl Staged<'_> {
    pub fn policy(&self) -> &Policy {
        &self.datapath.policies[1 - self.datapath.generation()]
    }

    pub fn bulk_cells(&self) -> &[Cell] {
        self.bulk_cells.as_deref().unwrap_or(self.datapath.bulk_cells())
    }

    /// Switches every interface with one write, so no packet sees half a change. Dropping `self` then
    /// waits for the packets that still read the old generation.
    pub fn put_in_force(mut self) {
        self.datapath.maps.control().generation.set(1 - self.datapath.generation() as u64);
        self.is_in_force = true;
        if self.bulk_cells.is_some() {
            std::mem::swap(&mut self.bulk_cells, &mut self.datapath.bulk_cells);
        }
    }
}

/// Frees the bulk table that is not in force: the old one after a switch, and otherwise the new one.
impl Drop for Staged<'_> {
    fn drop(&mut self) {
        let datapath = &mut *self.datapath;
        let spare_slot = 1 - datapath.policy().bulk_slot % 2;
        let mut free = || {
            if self.is_in_force {
                datapath.wait_for_packets()?;
            }
            if self.has_new_table {
                datapath.bulk.set(spare_slot, &datapath.empty_bulk, 0)?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = free() {
            tracing::warn!(
                cause = format!("{error:#}"),
                "cannot clear away the policy that is not in force"
            );
        }
    }
}
