//! One address and port that takes TCP connections: what is usual for it, and whom it admits now.

use super::{
    busy::Busyness,
    carriers::Carriers,
    counts::{Count, Counts, Span},
    door::Door,
    window::Window,
};
use crate::{
    address::Address,
    flag::Flag,
    pressure::{rank::Rank, services::ServiceId},
    state::{
        hash::{Hash, Salt},
        shortage::Shortage,
    },
    time::{MILLISECOND, Now, Time},
    word::{Word, clear_words},
};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

/// The least queue that an overloaded service is left, so that it never runs out of work.
const LEAST_QUEUE: u64 = 130;
/// How long each measure outlasts the last refusal that it has made. That for the slots outlasts the two
/// minutes for which sshd lets a connection idle.
pub(super) const HOLD_LINGERS: u64 = 30_000;
pub(super) const CROWD_LINGERS: u64 = 10_000;
pub(super) const SLOTS_LINGER: u64 = 180_000;
/// The usual counts are kept in such parts of one, so that a rare visit does not round away.
pub(super) const PARTS: u64 = 256;

#[derive(Zeroable)]
#[repr(C)]
pub struct TcpService {
    id: Word,
    last_look: Word,
    pub(super) terms: Terms,
    pub(super) window: Window,
    pub(super) door: Door,
    /// Since the last round.
    pub(super) counts: Counts,
    pub(super) slow_answers: SlowAnswers,
    pub(super) carriers: Carriers,
    pub(super) memory: Memory,
    address: [Word; 2],
    port: Word,
}

/// What packets are decided by.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct Terms {
    /// Of a visit in peace.
    pub usual_wait: Word,
    /// Not zero if most visits get a long answer in peace, so that a short one is an error page.
    pub answers_at_length: Word,
    /// Not zero if nearly all requests in peace are by familiar sources, as behind a CDN.
    pub has_only_regulars: Word,
    pub is_ssh: Word,
    /// Since when something is amiss, or zero.
    pub trouble_began: Word,
    /// Until when the window holds back busy sources, and newcomers too.
    pub holds_until: Word,
    pub holds_crowd_until: Word,
    /// Until when those who hold slots get no more, and until when theirs are taken back.
    pub saves_slots_until: Word,
    pub frees_slots_until: Word,
    pub last_refusal: Word,
    /// Not zero if that refusal was only counted.
    pub only_reports: Word,
    /// When the queue was last seen to be short.
    pub last_quick: Word,
    shortage: Word,
}

/// The least and the longest wait beyond the target, since there was last none.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct SlowAnswers {
    pub least: Word,
    pub longest: Word,
    pub last: Word,
    /// When the latest request was made that has had such an answer.
    pub latest_request: Word,
}

/// What one round leaves for the next.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct Memory {
    pub round_began: Word,
    pub round: Span,
    /// The rounds whose visits are not judged yet.
    pub unjudged: Span,
    /// Its length when it first had enough visits, or zero.
    pub enough_after: Word,
    /// Peace is learned late, in case it was the beginning of trouble. In trouble, `recent` covers all of it.
    pub recent: Span,
    pub earlier: Span,
    /// In [`PARTS`].
    pub usual: Span,
    /// Not zero once the load has grown in this trouble.
    pub has_grown: Word,
    /// Until when many answers have lately been late.
    pub strained_until: Word,
    /// The latest requests that were ranked, and those of them by busy sources.
    pub ranked: Word,
    pub ranked_busy: Word,
    /// Zero if the last visits were served. Else one, or two if the trouble is older than they are.
    pub failing: Word,
    /// Not zero if they were judged over a time in which several are usually served.
    pub is_sure: Word,
    pub last_failure: Word,
    /// The longest wait when the hold began.
    pub wait_before_hold: Word,
    pub answers_per_second: Word,
}

/// What is usual for a service. It is also the stored form, so it must not change.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Habit {
    pub service: u64,
    /// In the order of [`Habit::COUNTS`], in [`PARTS`] for each minute.
    counts: [u64; Habit::COUNTS.len()],
}

impl Habit {
    const COUNTS: [Count; 11] = [
        Count::Connections,
        Count::Requests,
        Count::FamiliarRequests,
        Count::Visits,
        Count::FirstVisits,
        Count::ServedVisits,
        Count::FullVisits,
        Count::TimedVisits,
        Count::VisitsWait,
        Count::FamiliarVisits,
        Count::ServedFamiliarVisits,
    ];
    const MINUTE: u64 = 60_000 * PARTS;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    Connection,
    /// Its first try.
    FirstRequest,
    Request,
    /// A turn of a handshake, or the rest of a request.
    Nothing,
}

/// How a packet's source stands with the service.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Asker {
    pub rank: Rank,
    pub is_busy: Flag,
}

/// What the daemon tells of a service. Its times are [`Time`]s.
pub struct TcpSight {
    pub address: Address,
    pub port: u16,
    /// Of its sources' [`Busyness`].
    pub salt: Salt,
    pub wait: Time,
    pub usual_wait: Time,
    pub answers_per_second: u64,
    pub is_failing: bool,
    /// Whether familiar sources have made most of its requests in this trouble.
    pub is_carried: bool,
    pub has_grown: bool,
    pub lacks_slots: bool,
    pub only_reports: bool,
    pub last_failure: Time,
    pub last_refusal: Time,
}

impl TcpService {
    #[inline(always)]
    pub fn id(&self) -> ServiceId {
        ServiceId(self.id.get())
    }

    #[inline(always)]
    pub fn salt(&self) -> Salt {
        Salt(self.id.get())
    }

    #[inline(always)]
    pub(super) fn last_look(&self) -> u64 {
        self.last_look.get()
    }

    #[inline(always)]
    pub(super) fn begin(&self, id: ServiceId, now: u64) {
        clear_tcp_service(self);
        self.last_look.set(now);
        self.memory.round_began.set(now);
        self.id.set(id.0);
    }

    #[inline(always)]
    pub fn note_destination(&self, address: Address, port: u32) {
        self.address[0].change(address.high);
        self.address[1].change(address.low);
        self.port.change(port.into());
    }

    /// Gives the time since the last look, to the one CPU that is to take the next.
    #[inline(always)]
    pub fn claim_look(&self, now: u64) -> Option<u64> {
        let last = self.last_look();
        (last + self.target() <= now && self.last_look.replace(last, now)).then(|| now - last)
    }

    /// The wait that an overloaded service is held to.
    #[inline(always)]
    pub(super) fn target(&self) -> u64 {
        let usual = self.terms.usual_wait.get();
        usual + (usual / 4).max(LEAST_QUEUE)
    }

    /// A longer wait is late.
    #[inline(always)]
    pub(super) fn patience(&self) -> u64 {
        (2 * self.target()).max(3 * self.terms.usual_wait.get())
    }

    /// Whether an answer is no error page.
    #[inline(always)]
    pub(super) fn is_right(&self, is_long: bool) -> bool {
        is_long || self.terms.answers_at_length.get() == 0
    }

    #[inline(always)]
    pub fn is_troubled(&self) -> bool {
        self.terms.trouble_began.get() != 0
    }

    /// Whether its packets are ranked.
    #[inline(always)]
    pub fn is_watched(&self, now: u64) -> bool {
        self.is_troubled() || now < self.measures_end()
    }

    #[inline(always)]
    pub(super) fn measures_end(&self) -> u64 {
        self.terms.holds_until.get().max(self.terms.saves_slots_until.get())
    }

    /// For a service that is watched. Nobody earns standing meanwhile, or bots would in each lull.
    #[inline(always)]
    pub fn note_shortage(&self, now: &Now) -> Shortage {
        Shortage::note(&self.terms.shortage, now);
        Shortage(self.terms.shortage.get())
    }

    /// Whether a familiar source is never refused, since it may stand for many people.
    #[inline(always)]
    pub fn is_carried_by(&self, source: Hash) -> bool {
        self.terms.has_only_regulars.get() | self.terms.is_ssh.get() != 0
            || self.carriers.include(source)
    }

    /// What a source is charged for a wait. Only the time in the queue counts, so that a long poll is
    /// cheap, and a familiar source does not pay for a queue that others have made.
    #[inline(always)]
    pub fn cost_of(&self, wait: u64, is_familiar: bool, now: u64) -> u64 {
        let queue = now.saturating_sub(self.terms.last_quick.get()).max(self.patience());
        if is_familiar { wait.min(self.patience()) / 2 } else { wait.min(queue) }
    }

    #[inline(always)]
    pub fn count_syn(&self, is_answer: bool, lot: u32) {
        match is_answer {
            true => self.counts.raise(Count::SynAcks, lot),
            false => self.counts.raise(Count::Syns, lot),
        };
    }

    /// The rank of a busy source. In SSH only one that idles is below others, or the operator could be.
    #[inline(always)]
    pub fn rank_of_busy(&self, source: Busyness, is_new_connection: bool) -> Rank {
        match () {
            () if is_new_connection && source.idles() => Rank::UNWANTED,
            () if self.terms.is_ssh.get() != 0 => Rank::KNOWN,
            () if is_new_connection && source.has_its_share() => Rank::UNWANTED,
            () => Rank::LOUD,
        }
    }

    /// Whether connections may be ended.
    #[inline(always)]
    pub fn frees_slots(&self, now: u64) -> bool {
        now < self.terms.frees_slots_until.get() && self.terms.is_ssh.get() == 0
    }

    /// For a busy source, while the service [frees slots](Self::frees_slots). Slots can be taken so slowly
    /// that the load never seems to grow, but only by one who idles.
    #[inline(always)]
    pub fn takes_slot_from(&self, source: Busyness) -> bool {
        source.is_beyond_its_share() && (source.idles() || self.memory.has_grown.get() != 0)
    }

    #[inline(always)]
    pub fn admits(&self, asker: &Asker, asking: Asking, now: u64, lot: u32) -> bool {
        tcp_service_admits(self, asker, asking as u64, now, lot)
    }

    #[inline(always)]
    pub fn is_holding(&self, now: u64) -> bool {
        now < self.terms.holds_until.get()
    }

    #[inline(always)]
    pub fn note_refusal(&self, only_reports: bool, now: u64) {
        self.terms.last_refusal.change(now);
        self.terms.only_reports.change(only_reports.into());
    }

    pub fn sight(&self, now: Time) -> Option<TcpSight> {
        let (terms, now) = (&self.terms, now / MILLISECOND);
        let [high, low] = self.address.each_ref().map(Word::get);
        let queue = now.saturating_sub(terms.last_quick.get()).min(self.slow_answers.last.get());
        (self.port.get() != 0 && self.is_watched(now)).then(|| TcpSight {
            address: Address { high, low },
            port: self.port.get() as u16,
            salt: self.salt(),
            wait: queue.max(self.window.wait.get()) * MILLISECOND,
            usual_wait: terms.usual_wait.get() * MILLISECOND,
            answers_per_second: self.memory.answers_per_second.get(),
            is_failing: self.memory.failing.get() != 0,
            is_carried: 2 * self.memory.recent.get(Count::FamiliarRequests)
                > self.memory.recent.get(Count::Requests),
            has_grown: self.memory.has_grown.get() != 0,
            lacks_slots: now < terms.saves_slots_until.get() && !self.is_holding(now),
            only_reports: terms.only_reports.get() != 0,
            last_failure: self.memory.last_failure.get() * MILLISECOND,
            last_refusal: terms.last_refusal.get() * MILLISECOND,
        })
    }

    pub fn habit(&self) -> Option<Habit> {
        let usual = &self.memory.usual;
        let counts = Habit::COUNTS.map(|it| usual.scaled(it, Habit::MINUTE));
        (usual.length.get() != 0).then_some(Habit { service: self.id.get(), counts })
    }

    pub fn restore(&self, habit: &Habit) {
        let usual = &self.memory.usual;
        usual.length.set(Habit::MINUTE);
        Habit::COUNTS
            .into_iter()
            .zip(habit.counts)
            .for_each(|(it, value)| usual.counts.set(it, value));
        self.follow_habit();
    }

    /// Sets the terms that follow from the usual counts.
    #[inline(always)]
    pub(super) fn follow_habit(&self) {
        let (terms, usual) = (&self.terms, |count| self.memory.usual.get(count));
        if let Some(wait) = usual(Count::VisitsWait).checked_div(usual(Count::TimedVisits)) {
            terms.usual_wait.set(wait);
        }
        terms.answers_at_length.set((2 * usual(Count::FullVisits) > usual(Count::Visits)).into());
        let has_only_regulars = 8 * usual(Count::FamiliarRequests) > 7 * usual(Count::Requests);
        terms.has_only_regulars.set(has_only_regulars.into());
    }
}

/// A refusal prolongs the measure that has made it.
#[verified_once]
fn tcp_service_admits(
    service: &TcpService,
    asker: &Asker,
    asking: u64,
    now: u64,
    lot: u32,
) -> bool {
    let (terms, rank, is_busy) = (&service.terms, asker.rank, asker.is_busy.is_set());
    let weight = service.counts.raise(Count::Ranked, lot);
    service.counts.add(Count::RankedBusy, weight * u64::from(is_busy));
    let prolong = |until: &Word, by: u64| until.change((now + by) & !1023);
    if rank == Rank::UNWANTED && now < terms.saves_slots_until.get() {
        prolong(&terms.saves_slots_until, SLOTS_LINGER);
        return false;
    }
    let is_held = if is_busy { &terms.holds_until } else { &terms.holds_crowd_until };
    if now >= is_held.get() || rank >= Rank::KNOWN {
        return true;
    }
    let is_new = asking == Asking::Connection as u64;
    let has_room = rank.max(Rank::LOUD) >= service.window.lowest(is_new);
    if !is_busy && asking == Asking::FirstRequest as u64 {
        service.door.note_request(has_room);
    }
    if !has_room {
        service.window.note_refusal(rank);
    } else if !is_new || is_busy || service.door.admits(rank == Rank::LIKELY, now) {
        return true;
    }
    prolong(&terms.holds_until, HOLD_LINGERS);
    if !is_busy {
        prolong(&terms.holds_crowd_until, CROWD_LINGERS);
    }
    false
}

#[verified_once]
fn clear_tcp_service(service: &TcpService) -> bool {
    // SAFETY: a service consists of words alone, and has no padding.
    unsafe { clear_words(service) };
    true
}
