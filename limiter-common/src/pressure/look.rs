//! Moves a watch's limits, sixty times a second, by what packets have counted since the last look.
//!
//! A rank that has found too little room gets a *reserve*, which the ranks below it must leave free. A
//! reserve that goes unused shrinks again. There are no limits at all unless the load has grown.

use super::{
    kernel::Queue,
    rank::{Rank, SHARE},
    watch::{ALL, ByRank, LINGERS, UNLIMITED, Watch},
};
use crate::{
    state::shortage::Shortage,
    time::{MILLISECOND, Now, SECOND, Time},
    word::Word,
};
use limiter_macros::verified_once;

/// Times here are in milliseconds. The load has grown once its surplus adds up to the usual load of
/// this long, which leaves room for senders that send a second's packets at once.
const GROWTH: u64 = 1250;
/// The time in which a reserve shrinks by two thirds, if nobody needs it.
const FADING: u64 = 4000;
/// A shortage that has lasted so long is no burst. Its queue is only delay, and is cut to `SHORT_WAIT`.
const SUSTAINED: u64 = 300;
const SHORT_WAIT: u64 = 64;
/// What the wait grows by whenever the service runs out of work for the cut.
const LONGER_WAIT: u64 = 8;
/// A queue that has not moved for so long has a reader that pauses, or none.
const PAUSED: u64 = 128;
const STUCK: u64 = 500;

/// The time between two looks, and its packets.
#[repr(C)]
struct Period {
    milliseconds: u64,
    passed: u64,
    refused: u64,
    lost: u64,
    taken: u64,
}

#[inline(always)]
fn sum(counts: &ByRank) -> u64 {
    counts.iter().map(Word::get).sum()
}

/// Moves an average of packets a second, which follows within `SPAN` milliseconds.
#[inline(always)]
fn follow<const SPAN: u64>(average: &Word, packets: u64, milliseconds: u64) {
    let span = SPAN.max(milliseconds);
    average.set((average.get() * (span - milliseconds) + packets * 1000 + span / 2) / span);
}

#[verified_once]
pub fn look(watch: &Watch, queue: &Queue, now: &Now, elapsed: Time, watched_until: &Word) -> bool {
    let Watch { counts, memory, .. } = watch;
    if queue.name != watch.loser.name.get() {
        // The socket is closed, and its memory may hold anything.
        watch.until.set(0);
        watch.lift_limits();
        return false;
    }
    // The socket that had the most room may have been closed.
    watch.roomiest().set(watch.socket());
    let (passed, lost) = (sum(&counts.passed), counts.lost.take());
    let period = &Period {
        milliseconds: (elapsed / MILLISECOND).clamp(1, LINGERS / MILLISECOND),
        passed,
        refused: counts.refused.take(),
        lost,
        taken: (passed + memory.unread_packets.get()).saturating_sub(lost + queue.unread_packets),
    };
    measure_queue(watch, queue, period, now);
    let has_grown = weigh_load(watch, period, now);
    if period.refused != 0 {
        memory.last_refusal.set(now.time);
    }
    if period.refused + period.lost != 0 {
        memory.last_short.set(now.time);
        if has_grown {
            Shortage::note(&watch.terms.shortage, now);
            watch.prolong(watched_until, now.time);
        }
    }
    if has_grown {
        set_short_queue(watch, period);
        choose_sockets_to_cut(watch, now);
        set_limits(watch, period);
        set_shares(watch);
    } else {
        watch.lift_limits();
    }
    counts.passed.iter().for_each(|count| count.set(0));
    true
}

#[verified_once]
fn measure_queue(watch: &Watch, queue: &Queue, period: &Period, now: &Now) -> bool {
    let Watch { counts, memory, terms, .. } = watch;
    if let Some(size) = queue.unread_bytes.checked_div(queue.unread_packets) {
        terms.packet_size.set(size);
    }
    terms.full.set(queue.buffer.saturating_sub(terms.packet_size.get()) + 1);
    let is_unmoved = queue.unread_bytes == memory.unread_bytes.get() && queue.unread_packets != 0;
    if period.taken == 0 || is_unmoved {
        memory.unmoved.set(memory.unmoved.get() + period.milliseconds);
    } else {
        memory.unmoved.set(0);
        memory.last_read.set(now.time);
    }
    memory.unread_bytes.set(queue.unread_bytes);
    memory.unread_packets.set(queue.unread_packets);

    let passed_while_full = counts.passed_while_full.take();
    let speaks_for_service = match () {
        () if watch.can_look_up() => true,
        () if memory.unmoved.get() > STUCK => false,
        () if terms.speaks_for_service.get() != 0 => true,
        // If a full queue has lost little of what passed, the rest went to other sockets.
        () => passed_while_full != 0 && 3 * period.lost >= 2 * passed_while_full,
    };
    terms.speaks_for_service.change(speaks_for_service.into());
    true
}

/// Says whether the shortage comes from more load, and not from a slower service.
#[verified_once]
fn weigh_load(watch: &Watch, period: &Period, now: &Now) -> bool {
    let (memory, &Period { milliseconds, passed, refused, lost, taken }) = (&watch.memory, period);
    let expected = memory.usual.get() * milliseconds;
    let is_short = refused + lost != 0;
    let slowdown = if is_short { expected.saturating_sub(taken * 1000) } else { 0 };
    let excess =
        (memory.excess.get() + (passed + refused) * 1000).saturating_sub(expected + slowdown);
    let tolerance = memory.usual.get() * GROWTH + 32_000;
    memory.excess.set(excess.min(tolerance / 4 * 5));

    // After a pause, the service goes on as fast as it was.
    if memory.unmoved.get() < PAUSED {
        follow::<256>(&watch.terms.taken, taken, milliseconds);
        follow::<256>(&memory.offered, passed + refused, milliseconds);
        follow::<256>(&memory.passed, passed, milliseconds);
        watch.terms.passing.set(memory.passed.get() * ALL / memory.offered.get().max(1));
    }
    let gain = if is_short { milliseconds.min(SUSTAINED / 8) } else { 0 };
    let strain = memory.strain.get().saturating_sub(milliseconds.div_ceil(4)) + gain;
    memory.strain.set(strain.min(SUSTAINED * 3 / 2));
    if !is_short && now.time > memory.last_short.get() + SECOND {
        follow::<2000>(&memory.usual, passed, milliseconds);
    }
    excess > tolerance
}

/// The bytes that so many packets of a group take in each of its sockets, which have the same limits.
#[inline(always)]
fn bytes(watch: &Watch, packets: u64) -> u64 {
    packets * watch.terms.packet_size.get() / watch.loser.group_size.get().max(1)
}

#[verified_once]
fn set_short_queue(watch: &Watch, period: &Period) -> bool {
    let Watch { counts, memory, terms, .. } = watch;
    // A service that reads in spurts needs a whole spurt's packets in its queue.
    let has_starved = counts.has_starved.take() != 0 && watch.delay_cut() != 0;
    let longer = memory.longer_wait.get();
    let faded = longer - longer * period.milliseconds.min(FADING) / FADING;
    memory.longer_wait.set(faded + u64::from(has_starved) * LONGER_WAIT * 1000);

    let wait = SHORT_WAIT + memory.longer_wait.get() / 1000;
    let short = bytes(watch, terms.taken.get() * wait / 1000).max(32 * terms.packet_size.get());
    let someone_waits = terms.uncut_limit.get() != 0
        || counts.passed[Rank::LIKELY.number() as usize..].iter().any(|count| count.get() != 0);
    let cuts_delay = memory.strain.get() >= SUSTAINED && someone_waits;
    memory.short_queue.set(if cuts_delay { short } else { UNLIMITED });
    true
}

/// A worker that keeps up has its whole buffer for bursts, however long its siblings' queues are.
#[verified_once]
fn choose_sockets_to_cut(watch: &Watch, now: &Now) -> bool {
    let Watch { counts, memory, terms, .. } = watch;
    let ([latest, earlier], span) = (&memory.short_at, now.time / (SUSTAINED * MILLISECOND));
    if span > memory.span.get() {
        let ended = if span == memory.span.get() + 1 { latest.get() } else { 0 };
        terms.cut_at.set(ended & earlier.get());
        earlier.set(ended);
        latest.set(0);
        memory.span.set(span);
    }
    latest.set(latest.get() | counts.refused_at.get());
    true
}

/// How fast reserves shrink in this look. `served` is a fraction of [`ALL`], and the next two of its square.
struct Shrinking {
    /// The less the service takes of its load, the less a place matters that stays unused.
    served: u64,
    by_age: u64,
    by_age_or_waste: u64,
    /// The service has run out of work after a refusal, so a reserve may have cost it a packet.
    has_wasted: bool,
}

/// From the top rank down, each rank's limit is the one above it less that one's reserve.
#[verified_once]
fn set_limits(watch: &Watch, period: &Period) -> bool {
    let Watch { counts, memory, terms, .. } = watch;
    let served = (terms.taken.get() * ALL / memory.offered.get().max(1)).min(ALL);
    let was_empty = counts.passed_while_empty.take() != 0;
    let has_wasted = was_empty && memory.has_refused.take() != 0;
    let by_age = period.milliseconds.min(FADING) * ALL * ALL / FADING;
    let by_age_or_waste = by_age.max(u64::from(has_wasted) * served * served / 2);
    let shrinking = &Shrinking { served, by_age, by_age_or_waste, has_wasted };
    if period.refused != 0 {
        memory.has_refused.set(1);
        // What is lost beside refusals is a regular's, or came from the allowlist or the LAN.
        watch.count_need(Rank::YOUNG, period.lost);
    }

    let (mut limit, mut passed_below) = (terms.full.get(), period.passed + sum(&memory.cycle));
    for rank in (Rank::LOUD.number() as usize..Rank::COUNT).rev() {
        if rank == Rank::STRANGER.number() as usize {
            let short = memory.short_queue.get();
            terms.uncut_limit.set(if short == UNLIMITED { 0 } else { limit });
            limit = limit.min(short);
        }
        terms.limits[rank].set(limit);
        let cycle = memory.cycle[rank].get() + counts.passed[rank].get();
        memory.cycle[rank].set(if was_empty { 0 } else { cycle });
        passed_below = passed_below.saturating_sub(cycle);

        let mut reserve = shrunk_reserve(watch, rank, limit, cycle, shrinking);
        if memory.unmoved.get() == 0 {
            // Keeping more than the lower ranks have put in would gain nothing.
            let need = counts.cramped[rank].take().min(passed_below);
            reserve += (bytes(watch, need) * (2 * ALL - served) / ALL).min(limit / 8);
        }
        reserve = reserve_for_length(watch, rank, reserve, served).min(limit - limit.div_ceil(8));
        memory.reserves[rank].set(reserve);
        limit -= reserve;
    }
    true
}

/// What is left of a rank's last reserve. `cycle` is its packets since the queue was last empty.
#[inline(always)]
fn shrunk_reserve(watch: &Watch, rank: usize, limit: u64, cycle: u64, by: &Shrinking) -> u64 {
    let last = watch.memory.reserves[rank].get();
    let less = |part: u64| last - (last * part).div_ceil(ALL * ALL);
    let mut reserve = less(by.by_age_or_waste);
    if by.has_wasted {
        // A rank has no use for more room than it took while the queue filled.
        let useful = bytes(watch, cycle) * (ALL * 5 / 4 - by.served / 2) / ALL;
        reserve = reserve.min(reserve.midpoint(useful));
    }
    // A reader that runs in spurts always wastes a little, and a regular's few places are worth it.
    let cheap = if rank >= Rank::YOUNG.number() as usize { limit / 64 } else { 0 };
    reserve.max(less(by.by_age).min(cheap))
}

/// Fits a reserve to how long the shortage has lasted.
#[inline(always)]
fn reserve_for_length(watch: &Watch, rank: usize, reserve: u64, served: u64) -> u64 {
    let rank = Rank::from_number(rank as u64);
    match watch.memory.strain.get() >= SUSTAINED {
        // Room that is kept in a burst stays partly unused, which only known sources are worth.
        false if rank < Rank::KNOWN => 0,
        // A heavy flood takes each free place at once, so even a rare packet needs a reserve.
        true if served < ALL / 5 && (rank == Rank::LIKELY || rank == Rank::REGULAR) => {
            reserve.max(watch.terms.packet_size.get())
        }
        _ => reserve,
    }
}

/// Sources that push get about half of the strangers' room as their shares, and the rest by chance.
#[inline(always)]
fn set_shares(watch: &Watch) {
    let [loud, within] =
        [Rank::LOUD, Rank::STRANGER].map(|it| watch.counts.passed[it.index()].get());
    let shares = watch.terms.strangers_shares.get();
    let shares = match within.cmp(&loud) {
        core::cmp::Ordering::Greater => shares - shares.div_ceil(8),
        core::cmp::Ordering::Less => shares + shares / 8 + 1,
        core::cmp::Ordering::Equal => shares,
    };
    watch.terms.strangers_shares.set(shares.min(watch.terms.taken.get() / (16 * SHARE)).max(1));
}
