//! The maps. User space sets the sizes of `BUCKETS`, `KNOWN` and `HINTS` when it loads them.

use aya_ebpf::{
    Global,
    bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray, RingBuf},
    helpers::{bpf_ktime_get_ns, generated::bpf_jiffies64},
    macros::btf_map,
};
use limiter_common::{
    ban::{BanKey, MAX_BANS},
    cpu::Cpu,
    known::KnownSet,
    outcome::Counters,
    packet::{Connection, MAX_BOUND_CONNECTIONS},
    policy::{Policy, SEATS},
    ranges::Cell,
    sample::{CAPTURE_RING_BYTES, Captured, SAMPLE_RING_BYTES, Sample},
    step::Step,
    table::Set,
    tables::{Control, Tables},
    time::Time,
    total::Total,
    usage::{USAGE_RING_BYTES, Used},
    word::Word,
};

/// Also aligns the values to cache lines.
const MAPPED: usize = BPF_F_MMAPABLE as usize;
/// The daemon polls the rings, which is cheaper than waking it.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
const ANY_SIZE: usize = BPF_F_INNER_MAP as usize;

#[btf_map]
static CONTROL: Array<Control, 1, MAPPED> = Array::new();
#[btf_map]
static POLICIES: Array<Policy, 2, MAPPED> = Array::new();
/// One slot for each generation, and one that user space writes only to wait for running packets.
#[btf_map]
static BULK: ArrayOfMaps<Array<Cell, 1, { MAPPED | ANY_SIZE }>, 3> = ArrayOfMaps::new();
#[btf_map]
static BUCKETS: Array<Set, 1, MAPPED> = Array::new();
#[btf_map]
static KNOWN: Array<KnownSet, 1, MAPPED> = Array::new();
#[btf_map]
static HINTS: Array<Word, 1, MAPPED> = Array::new();
/// The one after the seats is for replies.
#[btf_map]
static TOTALS: Array<Total, { SEATS + 1 }, MAPPED> = Array::new();
#[btf_map]
static BANS: HashMap<BanKey, Time, MAX_BANS> = HashMap::new();
/// The connections of sockets that are bound to a device.
#[btf_map]
pub static BOUND: HashMap<Connection, u8, MAX_BOUND_CONNECTIONS, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();
#[btf_map]
static CPUS: PerCpuArray<Cpu, 1> = PerCpuArray::new();
#[btf_map]
pub static SAMPLES: RingBuf<Sample, SAMPLE_RING_BYTES> = RingBuf::new();
#[btf_map]
pub static CAPTURES: RingBuf<Captured, CAPTURE_RING_BYTES> = RingBuf::new();
#[btf_map]
static USAGE: RingBuf<Used, USAGE_RING_BYTES> = RingBuf::new();
/// The only map that interfaces do not share.
#[btf_map]
static COUNTERS: PerCpuArray<Counters, { SEATS + 1 }> = PerCpuArray::new();

/// Makes the program take its time from `CONTROL`, so that tests are exact and need not wait.
#[unsafe(no_mangle)]
static SUPPLIED_CLOCK: Global<u8> = Global::new(0);

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

#[inline(always)]
pub fn policy(control: &Control) -> Option<&'static Policy> {
    POLICIES.get(control.generation.get() as u32 % 2)
}

#[inline(always)]
pub fn cpu() -> Option<&'static mut Cpu> {
    // SAFETY: the value belongs to this CPU, XDP is not preempted, and each run asks once.
    CPUS.get_ptr_mut(0).map(|cpu| unsafe { &mut *cpu })
}

#[inline(always)]
pub fn counters(seat: u32) -> Option<&'static mut Counters> {
    // SAFETY: as in `cpu`.
    COUNTERS.get_ptr_mut(seat).map(|counters| unsafe { &mut *counters })
}

#[inline(always)]
fn supplied_time() -> Option<u64> {
    if SUPPLIED_CLOCK.load() == 0 {
        return None;
    }
    Some(control()?.clock.get())
}

pub struct Maps;

impl Tables for Maps {
    #[inline(always)]
    fn nanoseconds(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        supplied_time().unwrap_or_else(|| unsafe { bpf_ktime_get_ns() })
    }

    #[inline(always)]
    fn tick(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        supplied_time().unwrap_or_else(|| unsafe { bpf_jiffies64() })
    }

    #[inline(always)]
    fn buckets(&self, index: u32) -> Option<&Set> {
        BUCKETS.get(index)
    }

    #[inline(always)]
    fn known(&self, index: u32) -> Option<&KnownSet> {
        KNOWN.get(index)
    }

    #[inline(always)]
    fn hints(&self, index: u32) -> Option<&Word> {
        HINTS.get(index)
    }

    #[inline(always)]
    fn total(&self, seat: u32) -> Option<&Total> {
        TOTALS.get(seat)
    }

    #[inline(always)]
    fn bulk(&self, slot: u32, index: u32) -> Option<&Cell> {
        BULK.get_value(slot, &index)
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

    #[inline(always)]
    fn run(&self, step: Step, policy: &Policy, cpu: &mut Cpu) -> bool {
        // SAFETY: both pointers come from references.
        unsafe { run_step(step, policy, cpu) != 0 }
    }
}

/// Exported, which makes the kernel verify it once instead of at every call. The kernel then
/// takes any pointer to be nullable.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn run_step(step: Step, policy: *const Policy, cpu: *mut Cpu) -> u32 {
    // SAFETY: the caller passes references.
    let (Some(policy), Some(cpu)) = (unsafe { (policy.as_ref(), cpu.as_mut()) }) else { return 1 };
    step.run(policy, &Maps, cpu).into()
}
