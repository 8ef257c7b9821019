//! Reads from a TCP service's counts whether it is overloaded, four times a second.
//!
//! Long waits alone show nothing, since a slow page and a long poll have them too. Anything is refused
//! only if visits fail that are served in peace, and the load has grown, and requests stand in a queue.

use super::{
    counts::{Count, Span},
    service::{CROWD_LINGERS, HOLD_LINGERS, Memory, PARTS, SLOTS_LINGER, TcpService},
    window::move_window,
};
use crate::{time::MILLISECOND, word::Word};
use limiter_macros::verified_once;

const ROUND: u64 = 250;
/// Peace is learned in spans of this length, and an older one fades within about a minute.
const SPAN: u64 = 2000;
const HABIT: u64 = 60_000;
/// The fewest visits that are judged together.
const WITNESSES: u64 = 3;
/// Trouble outlasts a refusal by so much. If it lasts for `ACCEPTED` without one, it is the new peace.
const AFTERMATH: u64 = 5000;
const ACCEPTED: u64 = 600_000;
/// Slots are taken back for so long, since a connection can only be ended when it sends.
const FREEING: u64 = 15_000;
/// For so long, sources that were served before are no crowd. They may reconnect after a restart.
const RECONNECTING: u64 = 15_000;

/// `elapsed` is the time since the last look.
#[verified_once]
pub fn look_at_service(
    service: &TcpService,
    troubled_until: &Word,
    elapsed: u64,
    now: u64,
) -> bool {
    let TcpService { terms, memory, window, .. } = service;
    let own_wait = move_window(window, elapsed / service.target().max(1), service.target(), now);
    service.door.adjust(service.target());
    if own_wait != 0 && service.is_holding(now) && terms.only_reports.get() == 0 {
        terms.usual_wait.set(own_wait);
        if 2 * own_wait > memory.wait_before_hold.get() {
            // Refusing has not helped.
            terms.holds_until.set(0);
            terms.holds_crowd_until.set(0);
            accept_trouble(service);
        }
    }
    if now >= memory.round_began.get() + ROUND {
        end_round(service, now);
        weigh_trouble(service, now);
    }
    if service.is_watched(now) {
        let until = service.measures_end().max(now + HOLD_LINGERS) * MILLISECOND;
        troubled_until.set(troubled_until.get().max(until));
    }
    true
}

#[verified_once]
fn end_round(service: &TcpService, now: u64) -> bool {
    let Memory { round, round_began, unjudged, recent, answers_per_second, .. } = &service.memory;
    let length = now.saturating_sub(round_began.get()).max(1);
    round_began.set(now);
    round.length.set(length);
    round.counts.0.iter().zip(&service.counts.0).for_each(|(it, live)| it.set(live.take()));
    unjudged.extend(round);
    recent.extend(round);
    answers_per_second.set(answers_per_second.get().midpoint(round.scaled(Count::Answers, 1000)));
    true
}

#[verified_once]
fn weigh_trouble(service: &TcpService, now: u64) -> bool {
    let TcpService { terms, memory, .. } = service;
    if terms.is_ssh.get() != 0 && memory.round.get(Count::TurnedAway) != 0 {
        terms.saves_slots_until.set(now + SLOTS_LINGER);
    }
    if memory.usual.get(Count::TimedVisits) == 0 {
        forget_visits(memory);
        return learn_peace(service);
    }
    if has_grown(memory, Count::Connections) || has_grown(memory, Count::Requests) {
        memory.has_grown.set(1);
    }
    judge_visits(service, now);
    let has_grown = memory.has_grown.get() != 0;
    if are_busy_sources_the_load(memory)
        && memory.failing.get() == 2
        && has_grown
        && has_queue(service)
    {
        begin_hold(service, now);
    }

    if has_grown && 4 * memory.round.get(Count::LateAnswers) > memory.round.get(Count::Answers) {
        memory.strained_until.set(now + SPAN + service.patience());
    }
    let is_strained = now < memory.strained_until.get();
    let (began, last_refusal) = (terms.trouble_began.get(), terms.last_refusal.get());
    if memory.failing.get() == 0 && !is_strained && now >= last_refusal + AFTERMATH {
        return if began == 0 { learn_peace(service) } else { end_trouble(service) };
    }
    if began == 0 {
        terms.trouble_began.set(now);
        // Whoever causes the trouble has just made his own first visits.
        forget_visits(memory);
    } else if now > began.max(last_refusal) + ACCEPTED {
        accept_trouble(service);
    }
    false
}

#[verified_once]
fn are_busy_sources_the_load(memory: &Memory) -> bool {
    let halvings = u64::from(memory.ranked.get() >= 16);
    let follow = |word: &Word, count| word.set((word.get() >> halvings) + memory.round.get(count));
    follow(&memory.ranked, Count::Ranked);
    follow(&memory.ranked_busy, Count::RankedBusy);
    memory.ranked_busy.get() >= (memory.ranked.get() / 2).max(WITNESSES)
}

#[inline(always)]
fn expected(memory: &Memory, count: Count, span: &Span) -> u64 {
    memory.usual.scaled(count, span.length.get())
}

#[inline(always)]
fn has_grown(memory: &Memory, count: Count) -> bool {
    let Memory { recent, earlier, .. } = memory;
    let usual = expected(memory, count, recent) + expected(memory, count, earlier);
    recent.get(count) + earlier.get(count) > 2 * usual + 16
}

/// A queue shows in waits that have climbed, or in clients that give up. A slow page has one wait.
#[inline(always)]
fn has_queue(service: &TcpService) -> bool {
    let (slow, recent) = (&service.slow_answers, &service.memory.recent);
    let abandoned = recent.get(Count::Abandoned);
    let seems_so = slow.longest.get() > (2 * slow.least.get()).max(service.patience())
        || abandoned >= WITNESSES && 8 * abandoned >= recent.get(Count::Visits);
    seems_so && (keeps_order(recent) || service.memory.is_sure.get() != 0)
}

/// Long polls and slow pages are answered out of order. Then only the usual visitors can show that there
/// is a queue, and on a quiet site it takes a while until enough have come.
#[inline(always)]
fn keeps_order(span: &Span) -> bool {
    8 * span.get(Count::Overtaken) <= span.get(Count::LateAnswers)
}

/// The connections that were turned away, and the handshakes that were not taken.
#[inline(always)]
fn without_slot(span: &Span) -> u64 {
    let untaken = span.get(Count::Syns).saturating_sub(span.get(Count::SynAcks) * 5 / 4);
    span.get(Count::TurnedAway) + untaken
}

/// Judges the latest visits, once there are enough of them.
#[verified_once]
fn judge_visits(service: &TcpService, now: u64) -> bool {
    let TcpService { terms, memory, .. } = service;
    let (Memory { unjudged, usual, .. }, length) = (memory, memory.unjudged.length.get());
    let visits = unjudged.get(Count::Visits) + without_slot(unjudged);
    let usually_served = expected(memory, Count::ServedVisits, unjudged);
    if visits >= WITNESSES && memory.enough_after.get() == 0 {
        memory.enough_after.set(length);
    }
    // Visits need time to be served, and it takes more before it is no chance that few are.
    let (is_sure, may_hurry) = (usually_served >= 8, keeps_order(&memory.recent));
    let is_long_enough = length >= memory.enough_after.get() + service.patience()
        && (is_sure || may_hurry && length >= 2000);
    // But each moment of a swarm leaves work in the queue for many moments.
    let is_sudden = may_hurry
        && visits >= 32 + 16 * usually_served
        && length >= service.patience() / 2
        && unjudged.get(Count::ServedVisits) == 0;
    if visits < WITNESSES || !is_long_enough && !is_sudden {
        return false;
    }
    // Those who ask for a slow page fail too, but then the others are served as often as ever.
    let all_fail = 4 * unjudged.get(Count::ServedVisits) <= visits.min(usually_served)
        && 4 * usual.get(Count::ServedVisits) >= usual.get(Count::Visits);
    let familiar = unjudged.get(Count::FamiliarVisits);
    let familiar_fail = familiar >= 2 * WITNESSES
        && 4 * unjudged.get(Count::ServedFamiliarVisits) <= familiar
        && 2 * usual.get(Count::ServedFamiliarVisits) > usual.get(Count::FamiliarVisits);
    let failing = u64::from(all_fail || familiar_fail) * (1 + u64::from(service.is_troubled()));
    memory.failing.set(failing);
    memory.is_sure.set(is_sure.into());
    if failing == 2 {
        take_measures(service, now);
    }
    if familiar_fail && now < terms.holds_until.get() {
        service.window.halve();
    }
    forget_visits(memory);
    true
}

#[inline(always)]
fn forget_visits(memory: &Memory) {
    memory.unjudged.clear();
    memory.enough_after.set(0);
}

/// For visits that have failed.
#[verified_once]
fn take_measures(service: &TcpService, now: u64) -> bool {
    let TcpService { terms, memory, .. } = service;
    let unjudged = &memory.unjudged;
    // The visits of scanners and health checks fail too, but leave no request waiting.
    let is_unanswered = unjudged.get(Count::Requests) >= unjudged.get(Count::Answers) + WITNESSES;
    if is_unanswered || unjudged.get(Count::LateAnswers) >= WITNESSES {
        memory.last_failure.set(now);
    }
    let stands_still = is_unanswered && unjudged.get(Count::LateAnswers) == 0;
    if stands_still || without_slot(unjudged) >= WITNESSES {
        terms.saves_slots_until.set(now + SLOTS_LINGER);
        terms.frees_slots_until.set(now + FREEING);
    }
    let is_long = now > terms.trouble_began.get() + RECONNECTING;
    // A few visits more than usual may be chance, unless the whole trouble has had them.
    let outnumber = |count| {
        let exceeds = |span: &Span, halves| {
            2 * span.get(count) > halves * (expected(memory, count, span) + 3)
        };
        exceeds(unjudged, 3) && exceeds(&memory.recent, 3) || exceeds(unjudged, 8)
    };
    let is_crowd = outnumber(Count::FirstVisits) || is_long && outnumber(Count::Visits);
    let falls_behind = 3 * unjudged.get(Count::AnsweredVisits) <= 2 * unjudged.get(Count::Visits);
    if is_crowd && falls_behind && has_queue(service) && terms.is_ssh.get() == 0 {
        memory.has_grown.set(1);
        begin_hold(service, now);
        terms.holds_crowd_until.set(now + CROWD_LINGERS);
    }
    true
}

#[inline(always)]
fn begin_hold(service: &TcpService, now: u64) {
    let TcpService { terms, memory, .. } = service;
    // A window that refuses nothing may be of any size.
    if now >= terms.last_refusal.get() + AFTERMATH || !service.is_holding(now) {
        service.window.close(now);
        service.door.close(service.target());
        let trouble = now.saturating_sub(terms.trouble_began.get());
        memory.wait_before_hold.set(service.slow_answers.longest.get().max(trouble));
    }
    terms.holds_until.set(now + HOLD_LINGERS);
}

#[verified_once]
fn learn_peace(service: &TcpService) -> bool {
    let Memory { recent, earlier, usual, round, has_grown, .. } = &service.memory;
    if round.get(Count::LateAnswers) == 0 {
        service.slow_answers.longest.set(0);
        service.slow_answers.least.set(0);
    }
    if recent.length.get() < SPAN {
        return false;
    }
    let learned = if usual.get(Count::TimedVisits) == 0 { recent } else { earlier };
    let length = learned.length.get();
    // One burst of quick visits must not make all the usual ones look late.
    let most = 4 * usual.scaled(Count::TimedVisits, length) + 8;
    if usual.get(Count::TimedVisits) != 0 && learned.get(Count::TimedVisits) > most {
        learned.fade(learned.get(Count::TimedVisits) - most, learned.get(Count::TimedVisits));
        learned.length.set(length);
    }
    // A quiet service is known by its last few dozen visits, however long they took.
    let has_enough = usual.get(Count::Visits) > 32 * PARTS;
    usual.fade(if has_enough { length.min(HABIT / 4) } else { 0 }, HABIT);
    usual.words().iter().zip(learned.words()).for_each(|(it, new)| it.add(new.get() * PARTS));
    learned.clear();
    earlier.extend(recent);
    recent.clear();
    has_grown.set(0);
    service.carriers.fade();
    service.follow_habit();
    true
}

#[verified_once]
fn end_trouble(service: &TcpService) -> bool {
    let Memory { recent, earlier, has_grown, failing, .. } = &service.memory;
    service.terms.trouble_began.set(0);
    recent.clear();
    earlier.clear();
    has_grown.set(0);
    failing.set(0);
    service.memory.strained_until.set(0);
    service.memory.ranked_busy.set(0);
    true
}

/// Learns the service anew.
#[inline(always)]
fn accept_trouble(service: &TcpService) {
    service.memory.usual.clear();
    service.terms.last_refusal.set(0);
    end_trouble(service);
}
