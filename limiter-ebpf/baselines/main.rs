//! Programs for the benchmark and the tests. None of them ships.
#![no_std]
#![no_main]

use aya_ebpf::{
    Global,
    bindings::{
        TC_ACT_UNSPEC,
        xdp_action::{XDP_ABORTED, XDP_DROP, XDP_PASS},
    },
    btf_maps::{Array, LpmTrie, LruHashMap, PerCpuArray, ProgramArray, lpm_trie::Key},
    helpers::bpf_ktime_get_ns,
    macros::{btf_map, classifier, xdp},
    programs::{TcContext, XdpContext},
};

#[inline(always)]
fn at<T>(ctx: &XdpContext, offset: usize) -> Option<*mut T> {
    let start = ctx.data() + offset;
    (start + size_of::<T>() <= ctx.data_end()).then_some(start as *mut T)
}

#[inline(always)]
fn is_v4(ctx: &XdpContext) -> Option<bool> {
    // SAFETY: `at` checked the bounds.
    Some(unsafe { at::<u16>(ctx, 12)?.read_unaligned() } == 0x0800_u16.to_be())
}

/// The least that any XDP filter can cost.
#[xdp(frags)]
pub fn floor(_: XdpContext) -> u32 {
    XDP_DROP
}

/// The same for the outgoing hook.
#[classifier]
pub fn outgoing_floor(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

#[xdp(frags)]
pub fn pass(_: XdpContext) -> u32 {
    XDP_PASS
}

/// For the client's end of a wire: only its own addresses are more than forged ones.
#[xdp(frags)]
pub fn drops_replies_to_forged(ctx: XdpContext) -> u32 {
    // SAFETY: `at` checked the bounds.
    let destination = at::<[u8; 4]>(&ctx, 30).map(|at| unsafe { at.read() });
    let is_own = matches!(destination, Some([192, 0, 2, _] | [198, 18, ..]));
    if is_v4(&ctx) == Some(true) && !is_own { XDP_DROP } else { XDP_PASS }
}

/// Stands for an operator's own program, and goes by the first byte of plain UDP's payload.
#[xdp(frags)]
pub fn drops_7(ctx: XdpContext) -> u32 {
    if mark(&ctx) == Some(7) { XDP_DROP } else { XDP_PASS }
}

/// The successor of `drops_7`, which is not built for frags.
#[xdp]
pub fn drops_7_and_9(ctx: XdpContext) -> u32 {
    if matches!(mark(&ctx), Some(7 | 9)) { XDP_DROP } else { XDP_PASS }
}

#[inline(always)]
fn mark(ctx: &XdpContext) -> Option<u8> {
    // SAFETY: `at` checked the bounds.
    Some(unsafe { at::<[u8; 2]>(ctx, 42)?.read() }[0])
}

#[btf_map]
static TARGET: ProgramArray<1> = ProgramArray::new();
/// What the driver sends.
#[repr(C)]
struct Traffic {
    /// The last four bytes of each source's address, or those around the end of an IPv6 /32.
    sources: u32,
    first: u32,
    stride: u32,
    source_at: u32,
    /// The ports, and the end of the destination's address.
    fields: [Field; 2],
    /// The start of the frame, as far as a reply changes it.
    headers: [u8; 54],
}

/// Four bytes of the frame. The others are masks of their bits.
#[repr(C)]
struct Field {
    at: u32,
    fixed: u32,
    varied: u32,
}

#[btf_map]
static TRAFFIC: Array<Traffic, 1> = Array::new();
#[btf_map]
static RANDOM: PerCpuArray<u64, 1> = PerCpuArray::new();

/// Gives the frame a random source, varies its other fields, and hands it to the program under test.
#[xdp(frags)]
pub fn driver(ctx: XdpContext) -> u32 {
    drive(&ctx);
    XDP_ABORTED
}

#[inline(always)]
fn drive(ctx: &XdpContext) -> Option<()> {
    let (traffic, random) = (TRAFFIC.get(0)?, RANDOM.get_ptr_mut(0)?);
    let word = |offset: u32| at::<u32>(ctx, offset as usize % 128);
    // SAFETY: `at` checked the bounds, and the generator's state belongs to this CPU.
    unsafe {
        // Under repeats, each run gets the frame as the last one left it.
        *at(ctx, 0)? = traffic.headers;
        let draw = || {
            *random = (*random).wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            *random >> 32
        };
        let number = ((draw() * u64::from(traffic.sources)) >> 32) as u32;
        let source = number.wrapping_mul(traffic.stride).wrapping_add(traffic.first).to_be();
        word(traffic.source_at)?.write_unaligned(source);
        for field in &traffic.fields {
            word(field.at)?.write_unaligned(field.fixed | draw() as u32 & field.varied);
        }
        TARGET.tail_call(ctx, 0);
    }
    None
}

#[repr(C)]
struct Bucket {
    /// In nanoseconds of credit, which saves a division.
    tokens: u64,
    refilled: u64,
}

/// The nanoseconds that a packet takes to earn. The burst is a second's worth.
#[unsafe(no_mangle)]
static PACKET_COST: Global<u64> = Global::new(0);
const CAPACITY: u64 = 1_000_000_000;

#[btf_map]
static DENIED: LpmTrie<u32, u8, 2_000_000> = LpmTrie::new();
#[btf_map]
static BUCKETS: LruHashMap<u32, Bucket, { 1 << 20 }> = LruHashMap::new();
#[btf_map]
static VERDICTS: PerCpuArray<u64, 3> = PerCpuArray::new();

/// The usual design: an LPM list, the precise clock, and an LRU hash of buckets. It reads only
/// IPv4 and takes no lock, both of which are in its favour.
#[xdp(frags)]
pub fn textbook(ctx: XdpContext) -> u32 {
    let verdict = limit(&ctx).unwrap_or(XDP_PASS);
    if let Some(count) = VERDICTS.get_ptr_mut(verdict) {
        // SAFETY: the counter belongs to this CPU.
        unsafe { *count += 1 };
    }
    verdict
}

#[inline(always)]
fn limit(ctx: &XdpContext) -> Option<u32> {
    is_v4(ctx)?.then_some(())?;
    // SAFETY: `at` checked the bounds.
    let source = unsafe { at::<u32>(ctx, 26)?.read_unaligned() };
    if DENIED.get(&Key::new(32, source)).is_some() {
        return Some(XDP_DROP);
    }
    // SAFETY: the helper has no preconditions.
    let now = unsafe { bpf_ktime_get_ns() };
    let Some(bucket) = BUCKETS.get_ptr_mut(source) else {
        BUCKETS
            .insert(source, Bucket { tokens: CAPACITY - PACKET_COST.load(), refilled: now }, 0)
            .ok();
        return None;
    };
    // SAFETY: the value stays valid while the program runs; a race only miscounts.
    let bucket = unsafe { &mut *bucket };
    let tokens = CAPACITY.min(bucket.tokens + now.saturating_sub(bucket.refilled));
    let left = tokens.checked_sub(PACKET_COST.load());
    *bucket = Bucket { tokens: left.unwrap_or(tokens), refilled: now };
    left.is_none().then_some(XDP_DROP)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
