//! The stage that asks whether a TCP service has room for a new connection or a request.

use super::Case;
use crate::{
    conversations,
    cpu::Local,
    outcome::Action,
    pressure::{
        Pressure,
        rank::Rank,
        services::ServiceId,
        tcp::{
            busy::Charge,
            connection::{Connection, ConnectionPlace, is},
            events,
            service::{Asker, Asking},
        },
    },
    requests::{Client, look_if_due},
    state::{flows::Conversation, standing::Standing},
    tables::Tables,
    wire::{packet::kind, received::Received},
};
use core::hint::black_box;

/// In milliseconds: how soon TCP first repeats a SYN, and data. A client is charged that much when it
/// is refused, and the rest of its pause when it tries again.
const SYN_REPEATS: u64 = 1000;
const DATA_REPEATS: u64 = 200;

impl<F: Received, T: Tables> Case<'_, F, T> {
    /// Notes the packet's TCP service, if that is watched and may refuse the packet.
    #[inline(always)]
    pub(super) fn find_tcp_service(&self, pressure: &Pressure, cpu: &mut Local) -> Option<()> {
        let packet = self.packet;
        let may_be_refused = match packet.kind {
            kind::TCP_SYN => true,
            kind::TCP => packet.tcp_payload_len(self.frame) != 0,
            kind::UDP => packet.begins_quic(self.frame).then_some(true)?,
            _ => return None,
        };
        let index = pressure.tcp.index_of(ServiceId::of(packet, self.policy))?;
        let service = pressure.tcp.at(index);
        service.is_watched(cpu.now.millisecond).then_some(())?;
        cpu.sender.note_shortage(service.note_shortage(&cpu.now));
        cpu.sender.tcp_service = u32::from(may_be_refused) * (index as u32 + 1);
        Some(())
    }

    /// Gives what to do with a packet that the service has no room for.
    #[inline(always)]
    pub fn refusal_by_tcp_service(&self, cpu: &mut Local) -> Option<Action> {
        let services = &self.tables.shared().pressure.tcp;
        let (service, now) =
            (services.at(u64::from(cpu.sender.tcp_service) - 1), cpu.now.millisecond);
        look_if_due(services, service, now);
        let key = conversations::key_of(self.packet, self.policy).accepted;
        let set = self.tables.connections(key)?;
        let connection = set.find(key).map(ConnectionPlace::get).unwrap_or_default();
        let asking = self.asking(connection, cpu)?;
        let may_reset = self.packet.kind == kind::TCP
            && self.packet.tcp_ending() == 0
            && service.frees_slots(now);
        (asking != Asking::Nothing || may_reset).then_some(())?;

        let (address, source) = (&self.packet.source, cpu.sender.source);
        let (policy, tables) = (self.policy, self.tables);
        let client = Client { address, source, service, policy, tables, now: &cpu.now };
        let is_familiar = cpu.sender.visitor.is_well_known() || client.occasions()?.is_returning();
        if connection.has(is::REFUSED) {
            client.charge_refusal(connection.silence(now), is_familiar, Charge::NONE);
        }
        cpu.asker = self.asker(&client, is_familiar, cpu);
        black_box(());

        let rank = cpu.asker.rank;
        if may_reset && rank <= Rank::LOUD && service.takes_slot_from(client.busyness()) {
            return Some(Action::Reset);
        }
        (asking != Asking::Nothing).then_some(())?;
        // What a source asks over QUIC cannot be seen, so a busy one has to come by TCP.
        let is_hidden =
            self.packet.kind == kind::UDP && rank <= Rank::LOUD && service.is_holding(now);
        (is_hidden || !service.admits(&cpu.asker, asking, now, cpu.lot())).then_some(())?;

        // A SYN may be forged, so only a source that is busy already pays for one.
        let is_syn = self.packet.kind == kind::TCP_SYN;
        if self.packet.kind == kind::TCP || is_syn && rank <= Rank::LOUD {
            let opening = set.place_for(key, now).map_or(Charge::NONE, |place| {
                events::note_refused(place, key.0, now, is_syn.into())
            });
            let is_first = !connection.has(is::REFUSED);
            let pause = u64::from(is_first) * if is_syn { SYN_REPEATS } else { DATA_REPEATS };
            if is_first || opening != Charge::NONE {
                client.charge_refusal(pause, is_familiar, Charge::SUMMED.and(opening));
            }
        }
        Some(Action::Drop)
    }

    /// Gives `None` for a packet that the service will not take as a part of any connection.
    #[inline(always)]
    fn asking(&self, connection: Connection, cpu: &Local) -> Option<Asking> {
        let is_data = self.packet.kind == kind::TCP;
        if self.packet.kind != kind::TCP_SYN && !connection.has(is::FOLLOWED) {
            // A client may send its first request with the end of its handshake.
            let expected = if is_data { Conversation::Established } else { Conversation::None };
            let found =
                conversations::of(self.packet, self.frame, self.policy, self.tables, &cpu.now);
            (found == expected && !connection.has(is::CLOSED)).then_some(())?;
        }
        Some(match connection.turns() {
            _ if !is_data => Asking::Connection,
            _ if !connection.would_ask_anew() => Asking::Nothing,
            0 if !connection.has(is::REFUSED) => Asking::FirstRequest,
            _ => Asking::Request,
        })
    }

    #[inline(always)]
    fn asker(&self, client: &Client<T>, is_familiar: bool, cpu: &Local) -> Asker {
        let (service, busyness, time) = (client.service, client.busyness(), cpu.now.time);
        let is_within_usual_rate = cpu.sender.visitor.is_well_known()
            && cpu.sender.visitor.standing() >= Standing::Regular;
        let is_busy =
            busyness.is_busy(time) && !(is_familiar && service.is_carried_by(client.source));
        let rank = match is_busy {
            false if is_familiar => Rank::REGULAR,
            true if is_within_usual_rate && !busyness.idles() => Rank::STRANGER,
            true => service.rank_of_busy(busyness, self.packet.kind != kind::TCP),
            false if busyness.is_in_a_page(time) => Rank::KNOWN,
            false if client.has_busy_subnet() => Rank::STRANGER,
            false => Rank::LIKELY,
        };
        Asker { rank, is_busy: is_busy.into() }
    }

    #[inline(always)]
    pub fn note_refusal_by_tcp_service(&self, only_reports: bool, cpu: &Local) {
        let service = self.tables.shared().pressure.tcp.at(u64::from(cpu.sender.tcp_service) - 1);
        service.note_refusal(only_reports, cpu.now.millisecond);
    }
}
