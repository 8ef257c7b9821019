//! A UDP socket that has lost packets, and how full its queue may be for each rank. Each packet is
//! admitted by the queue as it is at that moment. [`look`](super::look) moves the limits.

use super::{
    count::weight,
    kernel::{Fill, Socket},
    rank::{Rank, SHARE, WIDE_SHARES},
    services::WatchLink,
};
use crate::{
    address::Address,
    state::{hash::Hash, shortage::Shortage},
    time::{LONGEST_TICK, MILLISECOND, SECOND, Time},
    word::{Word, clear_words},
};
use bytemuck::Zeroable;
use limiter_macros::verified_once;

const BETWEEN_LOOKS: Time = 15 * MILLISECOND;
/// How long a watch outlasts the last packet that was turned away.
pub(super) const LINGERS: Time = 10 * SECOND;
pub(super) const UNLIMITED: u64 = u64::MAX;
/// Fractions are counted in 256ths.
pub(super) const ALL: u64 = 256;

pub(super) type ByRank = [Word; Rank::COUNT];

/// Packets write little but `counts`, so the rest stays in every CPU's cache between looks.
#[derive(Zeroable)]
#[repr(C)]
pub struct Watch {
    link: Word,
    pub(super) until: Word,
    next_look: Word,
    /// The sockets' `SO_REUSEPORT` group, or else the one socket.
    owner: Word,
    pub(super) loser: Loser,
    pub(super) terms: Terms,
    pub(super) memory: Memory,
    pub(super) counts: Counts,
}

/// The socket that lost a packet last.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct Loser {
    address: Word,
    pub name: Word,
    pub group_size: Word,
    /// Not zero if the kernel can be asked which socket of the group a packet goes to.
    can_look_up: Word,
    /// The source of that packet.
    source: Word,
    /// The source that has lost the last two packets, or zero.
    filler: Word,
    /// Of the group's sockets that packets have drawn since the last look, the one with the most room.
    pub roomiest: Word,
}

/// What the last look has settled.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct Terms {
    /// The bytes in the queue from which a packet is refused.
    pub limits: ByRank,
    /// While the strangers' limit is cut to keep the delay short, what it would be otherwise. Else zero.
    pub uncut_limit: Word,
    /// The sockets whose delay is cut: those that were short of room in both of the last two spans.
    pub cut_at: Word,
    /// The bytes from which the kernel loses a packet, and those that one packet takes.
    pub full: Word,
    pub packet_size: Word,
    /// Not zero once it is seen that the service has no other socket with room.
    pub speaks_for_service: Word,
    pub strangers_shares: Word,
    /// The packets a second that the service takes.
    pub taken: Word,
    /// The part of the load that passes, as so many of [`ALL`].
    pub passing: Word,
    pub shortage: Word,
}

/// What one look leaves for the next, and for the daemon.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct Memory {
    /// The bytes that the ranks below must leave free.
    pub reserves: ByRank,
    /// The packets that have passed since the queue was last empty, and whether any was refused.
    pub cycle: ByRank,
    pub has_refused: Word,
    /// In packets a second: the load before the shortage, the load now, and what passes of that.
    pub usual: Word,
    pub offered: Word,
    pub passed: Word,
    /// In thousandths of a packet: how far the load has grown, less how far the service has slowed.
    pub excess: Word,
    /// In milliseconds: how long the shortage has lasted, and for how long the queue has not moved.
    pub strain: Word,
    pub unmoved: Word,
    /// In microseconds: the further work that a cut queue holds for a service that reads in spurts.
    pub longer_wait: Word,
    /// The bytes that strangers may queue without causing delay, or [`UNLIMITED`].
    pub short_queue: Word,
    /// The number of this span of time, and the sockets that were short of room in it and in the last.
    pub span: Word,
    pub short_at: [Word; 2],
    pub unread_bytes: Word,
    pub unread_packets: Word,
    pub last_short: Word,
    pub last_read: Word,
    pub last_refusal: Word,
    /// Not zero if the last refusal was only counted.
    only_reports: Word,
    /// The service's address on the wire, or all ones if it has several, and its port.
    address: [Word; 2],
    port: Word,
}

/// Packets since the last look.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct Counts {
    pub passed: ByRank,
    /// The packets that found their rank's limit near.
    pub cramped: ByRank,
    pub passed_while_full: Word,
    pub passed_while_empty: Word,
    /// The sockets that have refused a packet and had work ever since, and whether one has run out of work.
    pub refused_at: Word,
    pub has_starved: Word,
    pub refused: Word,
    pub lost: Word,
}

/// What the daemon tells of a watch.
pub struct Sight {
    pub address: Option<Address>,
    pub port: u16,
    pub has_grown: bool,
    pub cuts_delay: bool,
    pub only_reports: bool,
    pub taken_per_second: u64,
    pub last_short: Time,
    pub last_read: Time,
    pub last_refusal: Time,
}

/// Beginning a watch, and keeping it on.
impl Watch {
    #[inline(always)]
    pub fn link(&self) -> WatchLink {
        WatchLink(self.link.get())
    }

    #[inline(always)]
    pub fn is_on(&self, now: Time) -> bool {
        now < self.until.get()
    }

    #[inline(always)]
    pub(super) fn owner(&self) -> u64 {
        self.owner.get()
    }

    /// A socket that nobody reads is worth nothing, and gives up its watch to any other.
    #[inline(always)]
    pub(super) fn worth(&self, now: Time) -> u64 {
        if self.is_on(now) { self.memory.last_read.get() / MILLISECOND } else { 0 }
    }

    #[inline(always)]
    pub(super) fn begin(&self, owner: u64, index: u64, now: Time) {
        let link = self.link().next(index);
        clear_watch(self);
        self.owner.set(owner);
        // The very next packet takes a look, though its clock may lag.
        self.next_look.set(now.saturating_sub(LONGEST_TICK));
        self.memory.last_short.set(now);
        self.link.set(link.0);
    }

    #[inline(always)]
    pub(super) fn add_usual_load(&self, packets_per_second: u64) {
        self.memory.usual.add(packets_per_second);
        self.terms.taken.add(packets_per_second);
    }

    #[inline(always)]
    pub(super) fn follow(&self, socket: &Socket, can_look_up: bool, source: Hash) {
        self.loser.name.change(socket.name);
        self.loser.address.change(socket.address);
        self.loser.group_size.change(socket.group_size.max(1));
        self.loser.can_look_up.change(can_look_up.into());
        self.loser.filler.change(if self.loser.source.get() == source.0 { source.0 } else { 0 });
        self.loser.source.change(source.0);
    }

    #[inline(always)]
    pub fn prolong(&self, watched_until: &Word, now: Time) {
        if !self.is_on(now + LINGERS - SECOND) {
            self.until.set(now + LINGERS);
            watched_until.set(now + LINGERS);
        }
    }

    #[inline(always)]
    pub(super) fn lift_limits(&self) {
        self.terms.limits.iter().for_each(|limit| limit.change(UNLIMITED));
        self.terms.uncut_limit.change(0);
    }

    /// Gives the time since the last look, to the one CPU that is to take the next.
    #[inline(always)]
    pub fn claim_look(&self, now: Time) -> Option<Time> {
        let due = self.next_look.get();
        (due <= now && self.next_look.replace(due, now + BETWEEN_LOOKS))
            .then(|| now + BETWEEN_LOOKS - due)
    }

    #[inline(always)]
    pub fn note_destination(&self, address: Address, port: u32) {
        let [high, low] = &self.memory.address;
        let is_same = low.get() == 0 || (high.get(), low.get()) == (address.high, address.low);
        high.change(if is_same { address.high } else { u64::MAX });
        low.change(if is_same { address.low } else { u64::MAX });
        self.memory.port.change(port.into());
    }

    pub fn sight(&self, now: Time) -> Option<Sight> {
        let Memory { address, port, only_reports, last_short, last_read, last_refusal, .. } =
            &self.memory;
        let [high, low] = address.each_ref().map(Word::get);
        (self.is_on(now) && self.terms.full.get() != 0).then(|| Sight {
            address: (high & low != u64::MAX).then_some(Address { high, low }),
            port: port.get() as u16,
            has_grown: self.load_has_grown(),
            cuts_delay: self.delay_cut() != 0,
            only_reports: only_reports.get() != 0,
            taken_per_second: self.terms.taken.get(),
            last_short: last_short.get(),
            last_read: last_read.get(),
            last_refusal: last_refusal.get(),
        })
    }
}

#[verified_once]
fn clear_watch(watch: &Watch) -> bool {
    // SAFETY: a watch consists of words alone, and has no padding.
    unsafe { clear_words(watch) };
    watch.lift_limits();
    true
}

/// What each packet asks and counts.
impl Watch {
    #[inline(always)]
    pub fn socket(&self) -> u64 {
        self.loser.address.get()
    }

    #[inline(always)]
    pub fn roomiest(&self) -> &Word {
        &self.loser.roomiest
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.loser.group_size.get() > 1
    }

    #[inline(always)]
    pub fn can_look_up(&self) -> bool {
        self.loser.can_look_up.get() != 0
    }

    #[inline(always)]
    pub fn is_filled_by(&self, source: Hash) -> bool {
        self.loser.filler.get() == source.0
    }

    /// Whether a packet from `source` is taken to go to this queue.
    #[inline(always)]
    pub fn receives_from(&self, source: Hash) -> bool {
        self.terms.speaks_for_service.get() != 0 || self.is_filled_by(source)
    }

    #[inline(always)]
    pub fn shortage(&self) -> Shortage {
        Shortage(self.terms.shortage.get())
    }

    #[inline(always)]
    fn limit(&self, rank: Rank) -> u64 {
        self.terms.limits[rank.index()].get()
    }

    /// Whether the shortage comes from more load. If not, nothing is refused.
    #[inline(always)]
    pub fn load_has_grown(&self) -> bool {
        self.limit(Rank::KNOWN) != UNLIMITED
    }

    /// Whether any room is kept free. Until then, only packets that would be lost are refused.
    #[inline(always)]
    pub fn keeps_room(&self) -> bool {
        self.limit(Rank::LOUD) <= self.terms.full.get().saturating_sub(self.terms.packet_size.get())
    }

    /// The bytes by which the strangers' limit is lower, to keep the queue's delay short.
    #[inline(always)]
    pub fn delay_cut(&self) -> u64 {
        self.terms.uncut_limit.get().saturating_sub(self.limit(Rank::STRANGER))
    }

    #[inline(always)]
    pub fn cuts_delay_at(&self, fill: Fill) -> bool {
        self.terms.cut_at.get() & fill.socket_bit() != 0
    }

    /// The bytes in the queue that count against this rank's limit.
    #[inline(always)]
    fn bytes_for(&self, rank: Rank, fill: Fill) -> u64 {
        let excused = if rank <= Rank::STRANGER { fill.excused.min(self.delay_cut()) } else { 0 };
        fill.used.saturating_sub(excused)
    }

    /// The lowest rank that the queue admits.
    #[inline(always)]
    pub fn lowest(&self, fill: Fill, minds_delay: bool, lot: u32) -> Rank {
        let fits = |rank| self.bytes_for(rank, fill) < self.limit(rank);
        match () {
            () if fits(Rank::LOUD) => Rank::ANY,
            // A source that minds no delay still leaves an eighth for those who stand higher.
            () if !minds_delay && fill.used < self.terms.uncut_limit.get() / 8 * 7 => Rank::ANY,
            () if fits(Rank::STRANGER) => Rank::STRANGER,
            () if fits(Rank::LIKELY) => Rank::LIKELY,
            () if fits(Rank::KNOWN) => Rank::KNOWN,
            // A young source keeps at least the chance that it would have without the filter.
            () if fits(Rank::YOUNG) || u64::from(lot) % ALL < self.terms.passing.get() => {
                Rank::YOUNG
            }
            () => Rank::REGULAR,
        }
    }

    /// What a packet adds to its rank's need of room. Most of a flood's packets add nothing.
    #[inline(always)]
    pub fn need(&self, rank: Rank, fill: Fill, lot: u32) -> u64 {
        let is_cramped =
            self.bytes_for(rank, fill) + self.terms.packet_size.get() >= self.limit(rank);
        if is_cramped { weight::<32>(self.counts.cramped[rank.index()].get(), lot) } else { 0 }
    }

    #[inline(always)]
    pub fn count_need(&self, rank: Rank, need: u64) {
        self.counts.cramped[rank.index()].add(need);
    }

    /// How many fair shares a source of this rank has. Above strangers, it has a 32nd of the service.
    #[inline(always)]
    pub fn shares(&self, rank: Rank) -> u64 {
        let of_strangers = self.terms.strangers_shares.get();
        let wide = (self.terms.taken.get() / (32 * SHARE)).max(WIDE_SHARES);
        if rank == Rank::STRANGER { of_strangers } else { wide.max(of_strangers) }
    }

    #[inline(always)]
    pub fn count_refused(&self, lot: u32) {
        let weight = weight::<32>(self.counts.refused.get(), lot);
        if weight != 0 {
            self.counts.refused.add(weight);
        }
    }

    #[inline(always)]
    pub fn note_refusal(&self, only_reports: bool, fill: Fill) {
        self.memory.only_reports.change(only_reports.into());
        self.counts.refused_at.change(self.counts.refused_at.get() | fill.socket_bit());
    }

    #[inline(always)]
    pub fn count_passed(&self, rank: Rank, packets: u32, fill: Fill) {
        self.counts.passed[rank.index()].add(packets.into());
        if fill.used >= self.terms.full.get() {
            self.counts.passed_while_full.add(packets.into());
        } else if fill.used == 0 {
            self.counts.passed_while_empty.change(1);
            let refused_at = self.counts.refused_at.get();
            if refused_at & fill.socket_bit() != 0 {
                self.counts.refused_at.set(refused_at & !fill.socket_bit());
                self.counts.has_starved.set(1);
            }
        }
    }
}
