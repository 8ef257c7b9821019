//! What each segment does to its connection, to its service's counts, and to its source.
//!
//! A connection's first real answer *settles* it. That can take several turns, since a server answers
//! the steps of a TLS handshake at once, however long the page will take.

use super::{
    busy::Charge,
    connection::{Connection, ConnectionPlace, is},
    counts::Count,
    service::TcpService,
};
use crate::{state::hash::Hash, wire::packet::RST};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

/// In bytes. Less than the first is a refusal in words, as sshd's. Less than the second may be a
/// protocol's own upkeep, and less than the third an error page or a session ticket.
const ANSWER: u32 = 32;
const MESSAGE: u32 = 64;
const LONG_ANSWER: u32 = 900;
const TLS_HANDSHAKE: u8 = 0x16;
/// No handshake and first request take more turns.
const SETTLING_TURNS: u64 = 6;
/// A connection idles if its request goes on, or it ends without one, after such a pause.
const IDLING: u64 = 2000;
/// An SSH client that gets so far exchanges keys.
const SSH_TURNS: u64 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub source: Hash,
    pub now: u64,
    pub len: u32,
    /// Its first four bytes, as they lie in memory. Only the first segments of a connection need them.
    pub start: u32,
    /// Drawn by its connection and its sequence number.
    pub lot: u32,
    /// For an incoming segment: not zero if its source is known.
    pub is_known: u32,
    /// Its FIN and RST flags.
    pub ending: u32,
    /// One of [`by`].
    pub sender: u32,
}

pub mod by {
    pub const CLIENT: u32 = 0;
    /// The client's segment, which limiter has turned into a reset.
    pub const FILTER: u32 = 1;
    pub const SERVICE: u32 = 2;
}

/// For data or an end, on a connection that is [followed](is::FOLLOWED).
#[inline(always)]
pub fn follow(place: &ConnectionPlace, service: &TcpService, segment: &Segment) -> Charge {
    let mut charge = Charge::NONE;
    if place.get().has(is::LEFT) {
        charge = note_after_leaving(place, service, segment);
        if !place.get().has(is::OPEN) {
            return charge;
        }
    }
    if segment.len != 0 && segment.sender != by::SERVICE {
        charge = charge.and(note_request(place, service, segment));
    } else if segment.len != 0 && place.get().awaits_answer() {
        charge = note_answer(place, service, segment);
    }
    if segment.ending != 0 {
        charge = charge.and(note_end(place, service, segment));
    }
    charge
}

/// For a new connection. `visitor` has [`is::VISIT`] and [`is::FAMILIAR`], and `is_first` tells that
/// its source has never been served.
#[verified_once]
pub fn note_opening(service: &TcpService, visitor: u64, is_first: u64, lot: u32) -> Charge {
    let counts = &service.counts;
    counts.raise(Count::Connections, lot);
    if visitor & is::VISIT != 0 {
        let weight = counts.raise(Count::Visits, lot);
        counts.add(Count::FirstVisits, weight * is_first);
        counts.add(Count::FamiliarVisits, weight * u64::from(visitor & is::FAMILIAR != 0));
    }
    Charge::OPENS
}

#[verified_once]
fn note_request(place: &ConnectionPlace, service: &TcpService, segment: &Segment) -> Charge {
    let (old, now) = (place.get(), segment.now);
    let new = old.at(now).without(is::REFUSED).with_if(segment.is_known != 0, is::FAMILIAR);
    let new = new.marked(segment.lot as u8);
    if old.has(is::WAITING) && old.mark() == new.mark() {
        // TCP repeats a request, ever more slowly, while the listener's queue is full.
        return Charge::NONE;
    }
    if old.has(is::WAITING) {
        // The last bytes may have needed no answer, so one pause after an answer shows nothing.
        let trickles = old.silence(now) >= IDLING;
        let idles = trickles && (old.has(is::TRICKLING) || !old.has(is::ANSWERED));
        place.set(new.with_if(trickles, is::TRICKLING));
        if idles {
            service.carriers.take_back(segment.source);
        }
        return Charge::wait(old.silence(now)).and(Charge::IDLED).only_if(idles);
    }
    let is_hello = old.turns() == 0 && segment.start.to_ne_bytes()[0] == TLS_HANDSHAKE;
    place.set(new.in_next_turn().with(is::WAITING).with_if(is_hello, is::TLS));
    count_request(place, service, segment);
    if !old.has(is::SETTLED) && old.turns() >= SETTLING_TURNS {
        return settle(place, service, segment, 0);
    }
    Charge::ADMITTED.only_if(service.is_watched(now))
}

#[verified_once]
fn count_request(place: &ConnectionPlace, service: &TcpService, segment: &Segment) -> bool {
    let is_familiar = place.get().has(is::FAMILIAR);
    let weight = service.counts.raise(Count::Requests, segment.lot);
    if weight != 0 {
        service.counts.add(Count::FamiliarRequests, weight * u64::from(is_familiar));
        // In a hold, the few busy sources that get through would seem to carry the load.
        if !service.is_holding(segment.now) && (is_familiar || !service.is_troubled()) {
            service.carriers.count(segment.source, weight);
        }
    }
    if service.is_watched(segment.now) {
        place
            .set(out_of_window(place.get(), service, false).in_window_from(service.window.enter()));
    }
    true
}

#[inline(always)]
fn out_of_window(connection: Connection, service: &TcpService, is_answered: bool) -> Connection {
    if connection.has(is::IN_WINDOW) {
        service.window.leave(connection.step(), is_answered);
    }
    connection.without(is::IN_WINDOW)
}

/// For data that leaves on a connection which waits, or is not settled.
#[verified_once]
fn note_answer(place: &ConnectionPlace, service: &TcpService, segment: &Segment) -> Charge {
    let (old, now) = (place.get(), segment.now);
    if old.turns() <= 1 && segment.start.to_ne_bytes() == *b"SSH-" {
        service.terms.is_ssh.change(1);
    }
    let wait = old.silence(now);
    // After a session ticket or a response's head, the real answer comes unasked.
    let is_awaited =
        old.has(is::WAITING) || old.turns() != 0 && segment.len >= MESSAGE && wait != 0;
    let is_handshake = old.has(is::TLS) && old.turns() == 1;
    let is_real = segment.len >= ANSWER && old.turns() != 0;
    let mut new = old.without(is::WAITING | is::TRICKLING).with_if(is_real, is::ANSWERED);
    let mut charge = Charge::NONE;
    if is_awaited {
        new = new.at(now).having_waited(wait);
        new = if old.has(is::WAITING) { new } else { new.in_next_turn() };
        charge = Charge::wait(count_answer(service, segment, wait, old.has(is::FAMILIAR).into()));
    }
    let is_long = segment.len >= LONG_ANSWER;
    place.set(if old.has(is::SETTLED) {
        out_of_window(new, service, service.is_right(is_long))
    } else {
        new
    });

    let is_plain = !old.has(is::TLS) && service.terms.answers_at_length.get() == 0;
    let settles = is_real && !is_handshake && (is_long || is_plain || old.turns() > SETTLING_TURNS);
    if settles && !old.has(is::SETTLED) {
        charge = charge.and(settle(place, service, segment, is_long.into()));
    }
    let least_turns = if service.terms.is_ssh.get() == 0 { 1 } else { SSH_TURNS };
    let works = is_real && !is_handshake && old.turns() >= least_turns;
    charge.and(Charge::ANSWERED.only_if(works && service.is_watched(now)))
}

/// Gives what the source is charged.
#[verified_once]
fn count_answer(service: &TcpService, segment: &Segment, wait: u64, is_familiar: u64) -> u64 {
    let (slow, now) = (&service.slow_answers, segment.now);
    let weight = service.counts.raise(Count::Answers, segment.lot);
    if wait > service.target() {
        service.counts.add(Count::LateAnswers, weight * u64::from(wait > service.patience()));
        slow.least.change(slow.least.get().wrapping_sub(1).min(wait - 1) + 1);
        slow.longest.change(slow.longest.get().max(wait));
        slow.last.set(wait);
        let (asked, latest) = (now.saturating_sub(wait), slow.latest_request.get());
        let is_overtaken = asked + (wait / 4).max(service.patience()) < latest;
        service.counts.add(Count::Overtaken, weight * u64::from(is_overtaken));
        slow.latest_request.change(latest.max(asked));
    }
    if service.is_watched(now) {
        service.window.note_answer(wait, service.target(), now);
    }
    service.cost_of(wait, is_familiar != 0, now)
}

/// `is_long` tells that the answer is.
#[verified_once]
fn settle(
    place: &ConnectionPlace,
    service: &TcpService,
    segment: &Segment,
    is_long: u64,
) -> Charge {
    let TcpService { counts, terms, memory, .. } = service;
    let (old, is_right) = (place.get(), service.is_right(is_long != 0));
    let new = if old.has(is::WAITING) { old } else { out_of_window(old, service, is_right) };
    place.set(new.with(is::SETTLED));
    if !old.has(is::VISIT) {
        return Charge::NONE;
    }
    let weight = counts.raise(Count::TimedVisits, segment.lot);
    // One long poll must not raise the usual wait by much.
    let is_learned = memory.usual.get(Count::TimedVisits) != 0;
    let most = if is_learned { service.patience() } else { u64::MAX };
    counts.add(Count::VisitsWait, weight * old.longest_wait().min(most));
    counts.add(Count::FullVisits, weight * is_long);
    counts.add(Count::AnsweredVisits, weight * u64::from(is_right));
    let is_served = is_right && old.longest_wait() <= most;
    if is_right && service.is_holding(segment.now) {
        service.window.note_visit(old.longest_wait(), is_served, service.target());
    }
    if !is_served {
        return Charge::NONE;
    }
    counts.add(Count::ServedVisits, weight);
    counts.add(Count::ServedFamiliarVisits, weight * u64::from(old.has(is::FAMILIAR)));
    terms.last_quick.change(segment.now);
    Charge::SERVED
}

/// For a FIN or a reset on an open connection.
#[verified_once]
fn note_end(place: &ConnectionPlace, service: &TcpService, segment: &Segment) -> Charge {
    let (old, now) = (place.get(), segment.now);
    if segment.sender == by::CLIENT && old.unused(segment.ending) == 0 {
        return Charge::NONE;
    }
    let (silence, is_own) = (old.silence(now), segment.sender == by::SERVICE);
    let is_given_up = !is_own && old.turns() != 0 && !old.has(is::REFUSED);
    let mut charge = Charge::NONE;
    if old.has(is::SETTLED) {
        let cost = service.cost_of(silence, old.has(is::FAMILIAR), now);
        charge = charge.and(Charge::wait(cost).only_if(is_given_up && old.has(is::WAITING)));
    } else if old.has(is::ANSWERED) && (is_own || silence <= service.patience()) {
        charge = charge.and(settle(place, service, segment, 0));
    } else if is_given_up {
        // The service may still do the work, so the request stays in the window.
        place.set(old.without(is::IN_WINDOW));
        let cost = service.cost_of(silence.max(service.target()), old.has(is::FAMILIAR), now);
        charge = charge.and(Charge::wait(cost));
        if silence > service.patience() {
            service.counts.raise(Count::Abandoned, segment.lot);
            if old.has(is::VISIT) && service.is_holding(now) {
                service.window.note_visit(silence, false, service.target());
            }
        }
    } else if is_own && silence <= service.patience() {
        service.counts.raise(Count::TurnedAway, segment.lot);
    }
    place.set(out_of_window(place.get(), service, false));
    charge = charge.and(end(place, segment));
    let has_idled = silence >= IDLING && old.turns() <= service.terms.is_ssh.get();
    // A browser opens a spare connection, and closes it unused.
    charge.and(Charge::wait(silence).and(Charge::IDLED).only_if(has_idled && is_own))
}

/// After its client's FIN, a connection holds its slot until the service closes it too. The host may
/// reset a stray segment of a connection that it forwards, so no reset is final.
#[inline(always)]
fn end(place: &ConnectionPlace, segment: &Segment) -> Charge {
    let (old, is_reset) = (place.get(), segment.ending & u32::from(RST) != 0);
    let is_own = segment.sender == by::SERVICE;
    let state = if is_own && !is_reset { is::CLOSED } else { is::LEFT };
    let freed = u64::from(is_own || is_reset) * is::HOLDING_A_SLOT;
    let new = old.without(is::FOLLOWED | is::REFUSED | freed).with(state);
    place.set(new.having_used(segment.ending * u32::from(segment.sender == by::CLIENT)));
    Charge::CLOSES.only_if(old.has(freed))
}

/// `place` is the connection's own, or one that it may take.
#[verified_once]
pub fn note_refused(place: &ConnectionPlace, key: u64, now: u64, is_syn: u64) -> Charge {
    let is_followed = place.get().belongs_to(Hash(key)) && place.get().has(is::FOLLOWED);
    let own = if is_followed { place.get() } else { Connection::new(Hash(key), 0, now) };
    place.set(own.at(now).with(is::REFUSED));
    if is_followed && is_syn == 0 { come_back(place) } else { Charge::NONE }
}

/// For more data from a client that may have left.
#[inline(always)]
fn come_back(place: &ConnectionPlace) -> Charge {
    let old = place.get();
    place.set(old.without(is::LEFT).with(is::OPEN | is::HOLDING_A_SLOT));
    Charge::OPENS.only_if(!old.has(is::HOLDING_A_SLOT))
}

#[verified_once]
fn note_after_leaving(place: &ConnectionPlace, service: &TcpService, segment: &Segment) -> Charge {
    let (old, now) = (place.get(), segment.now);
    let is_reset = segment.ending & u32::from(RST) != 0;
    if segment.sender == by::CLIENT && segment.len != 0 && !is_reset {
        return come_back(place);
    }
    let (silence, mut charge) = (old.silence(now), Charge::NONE);
    if segment.sender == by::SERVICE && !is_reset {
        if segment.len != 0 && old.has(is::WAITING) {
            let is_familiar = old.has(is::FAMILIAR).into();
            charge = Charge::wait(count_answer(service, segment, silence, is_familiar));
        }
        // A true reset leaves no socket that could send.
        if !old.has(is::HOLDING_A_SLOT) && silence >= IDLING {
            charge = Charge::wait(silence).and(Charge::IDLED);
        }
        place.set(old.without(is::WAITING).with(is::SETTLED).at(now));
    }
    if segment.ending == 0 { charge } else { charge.and(end(place, segment)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::packet::FIN;

    /// Each segment is its time, its sender, its lot and its ending. One without an ending has data.
    fn idles(segments: &[(u64, u32, u32, u8)]) -> bool {
        let (place, service) = (ConnectionPlace::zeroed(), TcpService::zeroed());
        place.set(Connection::new(Hash(1), 0, 0).with(is::OPEN | is::HOLDING_A_SLOT));
        segments.iter().any(|&(now, sender, lot, ending)| {
            let len = 100 * u32::from(ending == 0);
            let segment =
                Segment { now, sender, lot, len, ending: ending.into(), ..Segment::zeroed() };
            follow(&place, &service, &segment).has(Charge::IDLED)
        })
    }

    #[test]
    fn a_request_that_trickles_idles_and_one_that_is_repeated_does_not() {
        assert!(idles(&[(0, by::CLIENT, 1, 0), (3000, by::CLIENT, 2, 0)]));
        assert!(!idles(&[(0, by::CLIENT, 1, 0), (3000, by::CLIENT, 1, 0)]));
    }

    #[test]
    fn a_connection_that_outlives_its_reset_idles_and_one_that_is_half_closed_does_not() {
        let ended =
            |by| [(0, by::CLIENT, 1, 0), (1, by::CLIENT, 2, by), (9000, by::SERVICE, 3, FIN)];
        assert!(idles(&ended(RST)) && !idles(&ended(FIN)));
    }
}
