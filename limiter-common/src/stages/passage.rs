//! What is noted of each packet that passes, for the day when room is short.

use super::Case;
use crate::{
    conversations,
    cpu::Local,
    outcome::Reason,
    policy::{Policy, rule::Overload},
    pressure::{Pressure, arrivals, services::ServiceId},
    tables::Tables,
    wire::{
        packet::{Packet, kind},
        received::Received,
    },
};
use core::hint::cold_path;
use limiter_macros::verified_once;

impl<F: Received, T: Tables> Case<'_, F, T> {
    #[inline(always)]
    pub fn note_passage(&self, cpu: &mut Local) {
        cpu.refusals.passed += 1;
        let (&Self { packet, policy, .. }, pressure) = (self, &self.tables.shared().pressure);
        if cpu.now.time < cpu.ring.ranks_until {
            cold_path();
            cpu.ring.count_passed(cpu.sender.rank);
        }
        if !policy.follows_flows.is_set() {
            return;
        }
        let service = || ServiceId::of(packet, policy);
        if packet.kind == kind::TCP_SYN {
            pressure.services.note_syn(service(), cpu.now.second);
        } else if packet.kind == kind::UDP {
            conversations::note_arrival(packet, policy, self.tables, &cpu.now);
            // The allowlist's load is no reason to refuse anyone else.
            let service = (!cpu.sender.outcome.is(Reason::Allowlist)).then(service);
            if let Some(service) = service {
                pressure.services.count_udp(service, packet.segments, cpu.now.second, cpu.lot());
            }
            if cpu.now.time < pressure.losing_until.get() || cpu.sender.watch != 0 {
                cold_path();
                note_for_watch(pressure, packet, policy, cpu, service.map_or(0, |id| id.0));
            }
        }
    }
}

/// `service` is zero for the allowlist.
#[verified_once]
fn note_for_watch(
    pressure: &Pressure,
    packet: &Packet,
    policy: &Policy,
    cpu: &Local,
    service: u64,
) -> bool {
    let is_protected = service != 0 && policy.overload(cpu.rules()) != Overload::Off;
    let sender = arrivals::sender(policy.hash(packet.source), packet.source_port);
    pressure.arrivals.note(sender, is_protected.then_some(ServiceId(service)), cpu.now.time);
    if cpu.sender.watch != 0 {
        let watch = pressure.watch(cpu.sender.watch);
        watch.count_passed(cpu.sender.rank, packet.segments, cpu.sender.fill);
    }
    true
}
