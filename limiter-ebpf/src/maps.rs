//! The maps. User space sets the sizes of `BUCKETS`, `KNOWN`, `FLOWS`, their hints and `NOTES` when it loads them.

use crate::kernel;
use aya_ebpf::{
    Global,
    bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray, ProgramArray, RingBuf},
    helpers::{bpf_ktime_get_ns, generated::bpf_jiffies64},
    macros::btf_map,
};
use limiter_common::{
    address::Address,
    callee::Callee,
    cpu::Cpu,
    outcome::{COUNTER_SLOTS, ChallengeCounts, Challenged, Counters, RULE_IDS, RuleId},
    policy::{
        Policy,
        ranges::{Cell, Listing},
    },
    pressure::{
        Pressure,
        kernel::{Fact, Queue},
        tcp::connection::{CONNECTION_SETS, ConnectionSet},
    },
    sample::{SAMPLE_RING_BYTES, Sample},
    shedding::Shedding,
    state::{
        backlog::Backlog,
        ban::{BanKey, MAX_BANS},
        flows::FlowSet,
        known::KnownSet,
        notes::Notes,
        returning::{CLIENT_SETS, ClientSet},
        slots::Set,
        udp_port::UdpPort,
        usage::{USAGE_RING_BYTES, Used},
    },
    tables::{Control, Shared, Tables},
    time::{NANOSECOND, Time},
    word::Word,
};
use limiter_macros::verified_once;

/// Also aligns the values to cache lines.
const MAPPED: usize = BPF_F_MMAPABLE as usize;
/// The daemon polls the rings, which is cheaper than waking it.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
const ANY_SIZE: usize = BPF_F_INNER_MAP as usize;

#[btf_map]
static SHARED: Array<Shared, 1, MAPPED> = Array::new();
#[btf_map]
pub static POLICIES: Array<Policy, 2, MAPPED> = Array::new();
/// One slot for each generation, and one that user space writes only to wait for running packets.
#[btf_map]
static BULK: ArrayOfMaps<Array<Cell, 1, { MAPPED | ANY_SIZE }>, 3> = ArrayOfMaps::new();
#[btf_map]
static BUCKETS: Array<Set, 1, MAPPED> = Array::new();
#[btf_map]
static KNOWN: Array<KnownSet, 1, MAPPED> = Array::new();
#[btf_map]
static HINTS: Array<Word, 1, MAPPED> = Array::new();
#[btf_map]
static FLOWS: Array<FlowSet, 1, MAPPED> = Array::new();
#[btf_map]
static FLOW_HINTS: Array<Word, 1, MAPPED> = Array::new();
#[btf_map]
static UDP_PORTS: Array<UdpPort, { 1 << 16 }> = Array::new();
#[btf_map]
static CONNECTIONS: Array<ConnectionSet, { CONNECTION_SETS as usize }, MAPPED> = Array::new();
#[btf_map]
static CLIENTS: Array<ClientSet, { CLIENT_SETS as usize }, MAPPED> = Array::new();
#[btf_map]
static SHEDDING: Array<Shedding, { RULE_IDS + 1 }, MAPPED> = Array::new();
#[btf_map]
static NOTES: Array<Notes, 1> = Array::new();
#[btf_map]
static BANS: HashMap<BanKey, Time, MAX_BANS> = HashMap::new();
#[btf_map]
pub static CPUS: PerCpuArray<Cpu, 1> = PerCpuArray::new();
#[btf_map]
pub static SAMPLES: RingBuf<Sample, SAMPLE_RING_BYTES> = RingBuf::new();
#[btf_map]
static USAGE: RingBuf<Used, USAGE_RING_BYTES> = RingBuf::new();
#[btf_map]
static CHALLENGED: PerCpuArray<ChallengeCounts, { RULE_IDS + 1 }> = PerCpuArray::new();
/// Tail calls that found no program.
#[btf_map]
pub static MISSED: PerCpuArray<u64, 1> = PerCpuArray::new();
/// By [`Callee`].
#[btf_map]
pub static TAIL_CALLS: ProgramArray<{ Callee::COUNT }> = ProgramArray::new();
/// The counters of each interface that shares this filter.
#[btf_map]
pub static COUNTERS: ArrayOfMaps<PerCpuArray<Counters, { RULE_IDS + 1 }>, COUNTER_SLOTS> =
    ArrayOfMaps::new();
/// Each interface has its own. The entry program outlasts upgrades, so this map and `MISSED` must
/// never change.
#[btf_map]
pub static ENTRY: ProgramArray<1> = ProgramArray::new();

/// The place of `mark`'s interface in `COUNTERS`.
#[unsafe(no_mangle)]
pub static COUNTER_SLOT: Global<u32> = Global::new(0);

/// Makes the program take its time from `Control::clock`, so that tests are exact and need not wait.
#[unsafe(no_mangle)]
static SUPPLIED_CLOCK: Global<u8> = Global::new(0);

#[derive(Clone, Copy)]
pub struct Maps(&'static Shared);

impl Maps {
    #[inline(always)]
    pub fn get() -> Option<Self> {
        SHARED.get(0).map(Self)
    }

    #[inline(always)]
    pub fn control(self) -> &'static Control {
        &self.0.control
    }

    #[inline(always)]
    pub fn pressure(self) -> &'static Pressure {
        &self.0.pressure
    }

    #[inline(always)]
    fn supplied_nanoseconds(self) -> Option<u64> {
        (SUPPLIED_CLOCK.load() != 0).then(|| self.control().clock.get())
    }

    /// A cheap value that changes at least every [`LONGEST_TICK`](limiter_common::time::LONGEST_TICK).
    #[inline(always)]
    pub fn tick(self) -> u64 {
        // SAFETY: the helper has no preconditions.
        self.supplied_nanoseconds().unwrap_or_else(|| unsafe { bpf_jiffies64() })
    }

    /// For the programs that decide nothing, and so need no one policy throughout.
    #[inline(always)]
    pub fn policy_in_force(self) -> Option<&'static Policy> {
        POLICIES.get(self.control().generation.get() as u32 % 2)
    }
}

impl Tables for Maps {
    #[inline(always)]
    fn precise_time(&self) -> Time {
        // SAFETY: the helper has no preconditions.
        NANOSECOND * self.supplied_nanoseconds().unwrap_or_else(|| unsafe { bpf_ktime_get_ns() })
    }

    #[inline(always)]
    fn bucket_set(&self, index: u32) -> Option<&Set> {
        BUCKETS.get(index)
    }

    #[inline(always)]
    fn known_set(&self, index: u32) -> Option<&KnownSet> {
        KNOWN.get(index)
    }

    #[inline(always)]
    fn known_hints(&self, word: u32) -> Option<&Word> {
        HINTS.get(word)
    }

    #[inline(always)]
    fn flow_set(&self, index: u32) -> Option<&FlowSet> {
        FLOWS.get(index)
    }

    #[inline(always)]
    fn flow_hints(&self, word: u32) -> Option<&Word> {
        FLOW_HINTS.get(word)
    }

    #[inline(always)]
    fn udp_port(&self, port: u32) -> Option<&UdpPort> {
        UDP_PORTS.get(port)
    }

    #[inline(always)]
    fn connection_set(&self, index: u32) -> Option<&ConnectionSet> {
        CONNECTIONS.get(index)
    }

    #[inline(always)]
    fn client_set(&self, index: u32) -> Option<&ClientSet> {
        CLIENTS.get(index)
    }

    #[inline(always)]
    fn shared(&self) -> &Shared {
        self.0
    }

    #[inline(always)]
    fn used_bytes(&self, socket: u64) -> u64 {
        kernel::field::<u32>(socket, Fact::SocketBytes)
    }

    #[inline(always)]
    fn read_bytes(&self, socket: u64) -> u64 {
        kernel::field::<u32>(socket, Fact::SocketDeficit)
    }

    #[inline(always)]
    fn sibling(&self, socket: u64, lot: u32) -> u64 {
        kernel::sibling(socket, lot.into())
    }

    #[inline(always)]
    fn read_queue(&self, socket: u64, queue: &mut Queue) {
        kernel::read_queue(socket, queue);
    }

    #[inline(always)]
    fn shedding(&self, rule: RuleId) -> Option<&Shedding> {
        SHEDDING.get(rule.0)
    }

    #[inline(always)]
    fn notes(&self, index: u32) -> Option<&Notes> {
        NOTES.get(index)
    }

    #[inline(always)]
    fn count_challenge(&self, rule: RuleId, result: Challenged) {
        if let Some(counts) = CHALLENGED.get_ptr_mut(rule.0) {
            // SAFETY: the value belongs to this CPU, and nothing else holds it during a decision.
            unsafe { (*counts)[result as usize] += 1 };
        }
    }

    #[inline(always)]
    fn bulk_cell(&self, policy: &Policy, index: u32) -> Option<&Cell> {
        bulk_cell(policy, index)
    }

    #[inline(always)]
    fn listing(&self, policy: &Policy, address: &Address) -> Listing {
        let mut listing = Listing::default();
        look_up_in_lists(policy, address, &mut listing);
        listing
    }

    #[inline(always)]
    fn catch_up(&self, policy: &Policy, backlog: &mut Backlog, now: Time) {
        catch_up_on_notes(policy, backlog, now);
    }

    #[inline(always)]
    fn banned_until(&self, key: &BanKey) -> Time {
        // SAFETY: the map is preallocated, so the memory stays valid even if the ban is lifted.
        BANS.get_ptr(key).map_or(0, |until| unsafe { *until })
    }

    #[inline(always)]
    fn ban(&self, key: &BanKey, until: Time) -> bool {
        BANS.insert(key, until, 0).is_ok()
    }

    #[inline(always)]
    fn report(&self, used: Used) {
        USAGE.output(used, QUIETLY).ok();
    }
}

#[inline(always)]
fn bulk_cell(policy: &Policy, index: u32) -> Option<&'static Cell> {
    BULK.get_value(policy.bulk_slot, &index)
}

#[verified_once]
fn look_up_in_lists(policy: &Policy, address: &Address, listing: &mut Listing) -> bool {
    *listing = policy.listing(*address, |index| bulk_cell(policy, index));
    true
}

#[verified_once]
fn catch_up_on_notes(policy: &Policy, backlog: &mut Backlog, now: Time) -> bool {
    let Some(maps) = Maps::get() else { return false };
    backlog.catch_up(|key| maps.notes_of(policy, key), &maps.0.repeaters, now);
    true
}
