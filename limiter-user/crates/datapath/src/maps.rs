//! The maps that all interfaces share, for reading while packets use them.

use crate::{
    counters::ChallengeMap,
    known::Knowledge,
    mapped::{Mapped, Plain, per_cpu},
    ring::Ring,
    table::Table,
};
use anyhow::Result;
use aya::maps::{MapData, MapInfo, MapType, PerCpuArray};
use limiter_api::status::TableUsage;
use limiter_common::{
    cpu::Cpu,
    outcome::{RULE_IDS, RuleId},
    policy::Policy,
    pressure::{
        Pressure,
        tcp::connection::{CONNECTION_SETS, ConnectionSet},
    },
    sample::{SAMPLE_RING_BYTES, Sample},
    shedding::Shedding,
    state::{
        account::Account,
        ban::MAX_BANS,
        challenges::Challenges,
        flows::FlowSet,
        hash::{Hash, Seed},
        known::{self, KnownSet},
        notes::Notes,
        returning::{CLIENT_SETS, ClientSet},
        slots::{self, Set},
        total::Total,
        udp_port::UdpPort,
        usage::{USAGE_RING_BYTES, Used},
    },
    tables::{Control, Shared},
    time::{NANOSECOND, SECOND, Time},
    witness::Testimony,
    word::Word,
};
use limiter_compile::Sizes;
use limiter_policy::clock::{kernel_time, since_boot};

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub const BPF_F_MMAPABLE: u32 = 1 << 10;
pub const BPF_F_INNER_MAP: u32 = 1 << 12;

/// What a pinned map must look like. aya would reopen one of any shape.
pub struct Expected {
    pub name: &'static str,
    kind: MapType,
    value_size: usize,
    entries: u32,
}

impl Expected {
    pub const fn of<T>(name: &'static str, kind: MapType, entries: u32) -> Self {
        Self { name, kind, value_size: size_of::<T>(), entries }
    }

    pub fn is_pinned_at(&self, path: &Path) -> bool {
        MapInfo::from_pin(path).is_ok_and(|info| {
            info.map_type().is_ok_and(|kind| kind == self.kind)
                && (info.value_size() as usize, info.max_entries())
                    == (self.value_size, self.entries)
        })
    }
}

pub fn shared(sizes: Sizes) -> Vec<Expected> {
    vec![
        Expected::of::<Shared>("SHARED", MapType::Array, 1),
        Expected::of::<Policy>("POLICIES", MapType::Array, 2),
        Expected::of::<u32>("BULK", MapType::ArrayOfMaps, 3),
        Expected::of::<Set>("BUCKETS", MapType::Array, sizes.bucket_sets),
        Expected::of::<KnownSet>("KNOWN", MapType::Array, sizes.known_sets),
        Expected::of::<Word>("HINTS", MapType::Array, sizes.hint_words()),
        Expected::of::<FlowSet>("FLOWS", MapType::Array, sizes.known_sets),
        Expected::of::<Word>("FLOW_HINTS", MapType::Array, sizes.hint_words()),
        Expected::of::<UdpPort>("UDP_PORTS", MapType::Array, 1 << 16),
        Expected::of::<ConnectionSet>("CONNECTIONS", MapType::Array, CONNECTION_SETS),
        Expected::of::<ClientSet>("CLIENTS", MapType::Array, CLIENT_SETS),
        ChallengeMap::EXPECTED,
        Expected::of::<Shedding>("SHEDDING", MapType::Array, RULE_IDS as u32 + 1),
        Expected::of::<Notes>("NOTES", MapType::Array, sizes.note_words),
        Expected::of::<Time>("BANS", MapType::Hash, MAX_BANS as u32),
        Expected::of::<Cpu>("CPUS", MapType::PerCpuArray, 1),
        Expected::of::<()>("SAMPLES", MapType::RingBuf, SAMPLE_RING_BYTES as u32),
        Expected::of::<()>("USAGE", MapType::RingBuf, USAGE_RING_BYTES as u32),
        Expected::of::<()>("AYA_LOGS", MapType::RingBuf, 1 << 17),
    ]
}

pub struct Maps {
    pub(crate) folder: PathBuf,
    shared: Mapped<Shared>,
    buckets: Mapped<Set>,
    pub known: Table<KnownSet>,
    pub flows: Table<FlowSet>,
    pub(crate) clients: Mapped<ClientSet>,
    pub challenged: ChallengeMap,
    cpus: PerCpuArray<MapData, Plain<Cpu>>,
    missed: PerCpuArray<MapData, Plain<u64>>,
}

impl Maps {
    pub(crate) fn open(folder: &Path, missed: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            shared: Mapped::from_pin(&folder.join("SHARED"))?,
            buckets: Mapped::from_pin(&folder.join("BUCKETS"))?,
            known: Table::open(folder, "KNOWN", "HINTS")?,
            flows: Table::open(folder, "FLOWS", "FLOW_HINTS")?,
            clients: Mapped::from_pin(&folder.join("CLIENTS"))?,
            challenged: ChallengeMap::from_pin(&folder.join("CHALLENGED"))?,
            cpus: per_cpu(&folder.join("CPUS"))?,
            missed: per_cpu(missed)?,
        })
    }

    /// Each ring must have only one reader.
    pub fn samples(&self) -> Result<Ring<Sample>> {
        Ring::from_pin(&self.folder.join("SAMPLES"))
    }

    pub fn used_budgets(&self) -> Result<Ring<Used>> {
        Ring::from_pin(&self.folder.join("USAGE"))
    }

    pub fn control(&self) -> &Control {
        &self.shared[0].control
    }

    /// The program's clock.
    pub fn now(&self) -> Time {
        match self.control().clock.get() {
            0 => kernel_time(since_boot()),
            supplied => supplied * NANOSECOND,
        }
    }

    pub fn total(&self, id: RuleId) -> &Total {
        &self.shared[0].totals.rules[id.index()]
    }

    pub fn challenges(&self) -> &Challenges {
        &self.shared[0].challenges
    }

    pub fn pressure(&self) -> &Pressure {
        &self.shared[0].pressure
    }

    pub fn testimony(&self) -> &Testimony {
        &self.shared[0].testimony
    }

    /// Erases the known sources and the returning clients, and says how many of each there were.
    pub fn forget_clients(&self, remember: Duration) -> [usize; 2] {
        let now = &self.now().into();
        let counts = [known::count(&self.known.sets, now), self.regulars(remember).clients.len()];
        self.known.sets.iter().for_each(KnownSet::clear);
        self.known.sweep_hints(now);
        self.clients.iter().for_each(ClientSet::clear);
        self.testimony().told.clear();
        counts
    }

    pub fn rotate_secrets(&self) -> Result<()> {
        Ok(self.challenges().secrets.rotate(self.now() / SECOND, getrandom::u64)?)
    }

    /// The slots of an address that has been hashed and salted.
    pub fn account(&self, owner: Hash) -> Account<'_> {
        Account { set: &self.buckets[owner.index(self.buckets.len() as u32) as usize], owner }
    }

    /// Also erases the records that have lapsed. `seed` is the policy's.
    pub fn knowledge(&self, seed: Seed) -> Knowledge {
        Knowledge { seed, memos: self.known.sweep(&self.now().into()) }
    }

    /// What `read` finds in each CPU's own state.
    pub fn of_each_cpu<T>(&self, read: impl Fn(&Cpu) -> T) -> Result<Vec<T>> {
        Ok(self.cpus.get(&0, 0)?.iter().map(|cpu| read(&cpu.0)).collect())
    }

    /// One of the counters that each CPU keeps.
    pub fn sum(&self, counter: fn(&Cpu) -> u64) -> Result<u64> {
        Ok(self.of_each_cpu(counter)?.iter().sum())
    }

    pub fn missed_calls(&self) -> Result<u64> {
        Ok(self.missed.get(&0, 0)?.iter().map(|cpu| cpu.0).sum())
    }

    /// Takes a few milliseconds at any size.
    pub fn usage(&self) -> Result<TableUsage> {
        let now = self.now();
        Ok(TableUsage {
            buckets: estimate(&self.buckets, |sets| slots::occupied(sets, now)),
            bucket_capacity: (self.buckets.len() * slots::WAYS) as u64,
            evictions: self.sum(|cpu| cpu.local.evictions.0)?,
            known_sources: estimate(&self.known.sets, |sets| known::count(sets, &now.into())),
            known_capacity: (self.known.sets.len() * known::WAYS) as u64,
        })
    }
}

/// Exact at the default size. The hash fills a larger table evenly, so its start stands for it.
fn estimate<T>(sets: &[T], count: impl Fn(&[T]) -> usize) -> u64 {
    let read = sets.len().min(1 << 19);
    (count(&sets[..read]) * sets.len() / read.max(1)) as u64
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_large_table_is_estimated_from_its_start() {
        let every_other = |sets: &[()]| sets.len().min(1 << 19) / 2;
        assert_eq!(super::estimate(&[(); 1000], every_other), 500);
        assert_eq!(super::estimate(&[(); 25_000_000], every_other), 12_500_000);
    }
}
