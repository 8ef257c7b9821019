//! How many requests may wait for an overloaded service at once.
//!
//! An answer makes room for the next request, so the service sets the pace. The window's size follows
//! the waits: it grows while they are under the service's *target*, and shrinks when they are over it.
//!
//! Busy sources have half of the window, and no more than visits can bear. Their own waits do not show
//! that, since a connection of HTTP/2 with many requests in the queue is answered all the time.

use crate::{pressure::rank::Rank, word::Word};
use bytemuck::Zeroable;
use limiter_macros::verified_once;

/// A step lasts as long as the target. A request that has waited for so many leaves the window,
/// since it may be a long poll, or need no answer.
pub const STEPS: u64 = 4;
/// The size is counted in sixteenths of a request.
const ONE: u64 = 16;
const LARGEST: u64 = ONE << 20;
/// So many times in a row, a request that came after the last such had its answer was slow too.
const FUTILE: u64 = 3;
/// For so long after a hold begins, those who were in the middle of a page keep the queue long.
const PAGES_END: u64 = 3000;

#[derive(Zeroable)]
#[repr(C)]
pub struct Window {
    size: Word,
    /// The size as it is for busy sources, if that is less.
    ceiling: Word,
    step: Word,
    /// The requests in the window, by the step in which they entered.
    waiting: [Word; STEPS as usize],
    /// Of this step: the requests that have had their real answer in time, the sum of all waits and that
    /// of their squares, and the visits that have ended, with the sum of their waits.
    answered: Word,
    waited: Word,
    squares: Word,
    visits: Word,
    visits_waited: Word,
    has_served_visit: Word,
    /// The step in which a request was last refused.
    refused_in: Word,
    /// The mean wait of late. Long waits weigh more, so quick handshakes and files hide nothing.
    pub wait: Word,
    /// While the window is at its smallest: the slow answers in a row, when the last came and its
    /// wait, and the least wait of a request that has come since.
    slow_in_a_row: Word,
    last_slow: Word,
    last_slow_wait: Word,
    least_wait: Word,
}

impl Window {
    /// An overload begins with a queue that must drain first.
    #[inline(always)]
    pub fn close(&self, now: u64) {
        self.size.set(ONE);
        self.ceiling.set(ONE);
        self.slow_in_a_row.set(0);
        self.last_slow.set(now + PAGES_END);
        self.least_wait.set(0);
    }

    #[inline(always)]
    pub fn halve(&self) {
        self.size.set((self.size.get() / 2).max(ONE));
    }

    /// Gives the step.
    #[inline(always)]
    pub fn enter(&self) -> u8 {
        let step = self.step.get();
        self.waiting[(step % STEPS) as usize].add(1);
        step as u8
    }

    #[inline(always)]
    pub fn leave(&self, entered: u8, is_answered: bool) {
        if u64::from((self.step.get() as u8).wrapping_sub(entered)) < STEPS {
            self.waiting[crate::opaque::opaque(entered.into()) % STEPS as usize].add(u64::MAX);
            self.answered.add(is_answered.into());
        }
    }

    #[inline(always)]
    pub fn note_answer(&self, wait: u64, target: u64, now: u64) {
        if wait <= STEPS * target {
            self.waited.add(wait);
            self.squares.add(wait * wait);
        }
        let is_least = wait <= self.least_wait.get().wrapping_sub(1);
        if wait > target && is_least && now.saturating_sub(wait) >= self.last_slow.get() {
            self.least_wait.set(wait);
        }
    }

    #[inline(always)]
    pub fn note_visit(&self, wait: u64, is_served: bool, target: u64) {
        self.visits.add(1);
        self.visits_waited.add(wait.min(2 * STEPS * target));
        if is_served {
            self.has_served_visit.change(1);
        }
    }

    #[inline(always)]
    pub fn note_refusal(&self, rank: Rank) {
        if rank > Rank::LOUD || self.size.get() <= self.ceiling.get() {
            self.refused_in.change(self.step.get());
        }
    }

    /// A new connection needs more room than a request, since a connection that is refused later
    /// holds one of the server's slots meanwhile.
    #[inline(always)]
    pub fn lowest(&self, is_new_connection: bool) -> Rank {
        // A request may leave just as its step is cleared.
        let waiting = self.waiting.iter().fold(0_i64, |sum, it| sum.wrapping_add(it.get() as i64));
        let eighths_of = |size: u64| waiting.max(0) as u64 * ONE * 8 / size.max(1);
        let size = self.size.get();
        match eighths_of(size) {
            _ if eighths_of(size.min(self.ceiling.get())) + u64::from(is_new_connection) < 4 => {
                Rank::LOUD
            }
            ..6 => Rank::STRANGER,
            6 | 7 if is_new_connection => Rank::LIKELY,
            6 | 7 => Rank::STRANGER,
            8..12 if !is_new_connection => Rank::LIKELY,
            _ => Rank::KNOWN,
        }
    }
}

/// Moves the window on by so many `steps`. Gives zero, or else the wait that no refusal can shorten.
#[verified_once]
pub fn move_window(window: &Window, steps: u64, target: u64, now: u64) -> u64 {
    let (step, mut overdue) = (window.step.get(), 0);
    for next in (1..=STEPS).filter(|&it| it <= steps) {
        overdue += window.waiting[((step + next) % STEPS) as usize].take() as i64;
    }
    window.step.set(step + steps.min(STEPS));
    let is_refusing = step <= window.refused_in.get() + 1;
    resize_window(window, overdue.max(0) as u64, target, is_refusing.into());
    move_ceiling(window, target);

    let least_wait = window.least_wait.take();
    let has_served_visit = window.has_served_visit.take() != 0;
    if window.size.get() > ONE || has_served_visit {
        window.slow_in_a_row.set(0);
        window.last_slow.set(now);
    } else if least_wait != 0 {
        // Waits that still fall are those of a queue that drains.
        let has_fallen = 4 * least_wait < 3 * window.last_slow_wait.get();
        window.slow_in_a_row.set(if has_fallen { 1 } else { window.slow_in_a_row.get() + 1 });
        window.last_slow_wait.set(least_wait);
        window.last_slow.set(now);
    }
    if window.slow_in_a_row.get() < FUTILE {
        return 0;
    }
    window.slow_in_a_row.set(0);
    least_wait
}

/// Midway to the size that would give the target, since the waits lag behind the size.
#[inline(always)]
fn fitted(size: u64, wait: u64, target: u64) -> u64 {
    (size + size * target / wait.max(1)).div_ceil(2).max(size * 5 / 8).min(size * 3 / 2)
}

#[verified_once]
fn resize_window(window: &Window, overdue: u64, target: u64, is_refusing: u64) -> bool {
    let (answered, size) = (window.answered.take(), window.size.get());
    let wait = window.squares.take() / window.waited.take().max(1);
    if answered != 0 {
        window.wait.set((window.wait.get() * 3 + wait) / 4);
    }
    let new = match () {
        () if wait > target => fitted(size, wait, target),
        () if is_refusing == 0 => size,
        () if answered > overdue => fitted(size, wait, target),
        // The queue is short, so those who are overdue do not wait in it.
        () if window.has_served_visit.get() != 0 => size * 3 / 2,
        () => size,
    };
    window.size.set(new.clamp(ONE, LARGEST));
    true
}

#[verified_once]
fn move_ceiling(window: &Window, target: u64) -> bool {
    let old = window.ceiling.get();
    let new = match window.visits_waited.take().checked_div(window.visits.take()) {
        Some(wait) => fitted(old, wait, target * 3 / 2).min(old * 5 / 4 + ONE / 4),
        // Without visitors, the room is wanted by nobody else.
        None => old + u64::from(window.step.get().is_multiple_of(STEPS)),
    };
    window.ceiling.set(new.min(window.size.get() * 3 / 2).max(ONE));
    true
}
