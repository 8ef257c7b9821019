//! The stages by which a stranger's packet can go before those of other strangers.

use super::Case;
use crate::{
    conversations,
    cpu::Local,
    proof::ticket::Ticket,
    shedding::Shedding,
    state::{
        bucket::Demand,
        challenges::Attempt,
        flows, known,
        notes::{self, Repeat},
    },
    tables::Tables,
    wire::{packet::kind, received::Received, server_cookie::ServerCookie, shape::Shape},
};
use core::hint::cold_path;

impl<F: Received, T: Tables> Case<'_, F, T> {
    /// Whether the packet is the repeated SYN of a connection whose challenge was answered.
    #[inline(always)]
    pub(super) fn redeems_ticket(&self, cpu: &mut Local) -> bool {
        self.packet.kind == kind::TCP_SYN
            && self.tables.shared().challenges.tickets.is_due(&cpu.now)
            && Ticket::of(
                cpu.sender.source,
                Attempt::of_syn(self.packet, self.frame),
                self.policy,
                self.tables,
            )
            .is_some_and(|ticket| ticket.is_valid(cpu.now.time))
            && self.take_from_own(&self.policy.tickets_per_source, Demand::ONE_PACKET, cpu)
    }

    /// Whether the packet returns the cookie that a server has sent to its source, which is then proven.
    #[inline(always)]
    pub(super) fn returns_cookie(&self, cpu: &mut Local) -> bool {
        self.packet.kind == kind::UDP
            && self.tables.shared().challenges.server_cookies.is_due(&cpu.now)
            && self.prove_by_cookie(cpu).is_some()
    }

    #[inline(always)]
    fn prove_by_cookie(&self, cpu: &mut Local) -> Option<()> {
        let (set, key) = conversations::find(self.packet, self.policy, self.tables)?;
        cold_path();
        let cookie = ServerCookie(flows::server_cookie(set, &key, cpu.now.second));
        cookie.is_returned_by(self.packet, self.frame).then_some(())?;
        let line = self.tables.known(self.policy, cpu.sender.source)?;
        known::prove(line.set, &cpu.now, cpu.sender.source.0);
        line.hint(cpu.sender.source, &cpu.now);
        cpu.server_cookies_returned += 1;
        Some(())
    }

    /// Whether the daemon sheds a flood, and the packet looks normal or is a repeat.
    #[inline(always)]
    pub(super) fn is_likely(&self, cpu: &mut Local) -> bool {
        let total = self.tables.shared().totals.rules.get(self.rule.id.index());
        let sheds = total.is_some_and(|total| cpu.now.time < total.sheds_until.get());
        let Some(shedding) = sheds.then(|| self.tables.shedding(self.rule.id)).flatten() else {
            return false;
        };
        let is_let_in = self.note(shedding, cpu).unwrap_or(false);
        if shedding.by_shape.is_set()
            && shedding.scores.looks_normal(&Shape::of(self.packet, self.frame))
        {
            return true;
        }
        if is_let_in {
            cold_path();
            // What is beyond a source's part is no repeat, or one loud source could make them common.
            let fits = self.take_from_own(&shedding.repeats_per_source, Demand::ONE_PACKET, cpu);
            cpu.sender.repeat = if fits { cpu.sender.repeat.going_first() } else { Repeat::NONE };
        }
        cpu.sender.repeat.goes_first()
    }

    /// Says whether the packet is let in as a repeat. TCP has challenges instead.
    #[inline(always)]
    fn note(&self, shedding: &Shedding, cpu: &mut Local) -> Option<bool> {
        (shedding.notes_repeats.is_set() && self.packet.kind == kind::UDP).then_some(())?;
        let key = notes::key(cpu.sender.source, self.packet);
        let (repeaters, now) = (&self.tables.shared().repeaters, cpu.now.time);
        if cpu.backlog.puts_off(key, repeaters, now) {
            if cpu.backlog.is_full() {
                self.tables.catch_up(self.policy, &mut cpu.backlog, now);
            }
            return None;
        }
        let notes = self.tables.notes_of(self.policy, key)?;
        cpu.sender.repeat = notes::note_packet(notes, key.0, now, shedding.chance_of_repeats);
        cpu.backlog.learn(key, cpu.sender.repeat, repeaters);
        Some(
            cpu.sender.repeat == Repeat::ENTERS
                || cpu.sender.repeat == Repeat::FOLLOWS && shedding.keeps_session(key),
        )
    }
}
