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
            service::{Asking, BUSY_AS_USUAL, TcpService},
        },
    },
    requests::{Client, look_if_due},
    state::{flows::Conversation, standing::Standing},
    tables::Tables,
    time::MILLISECOND,
    wire::{
        packet::{FIN, RST, kind},
        received::Received,
    },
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
            kind::TCP => packet.tcp_payload_start(self.frame) < packet.transport_end,
            kind::UDP => packet.begins_quic(self.frame).then_some(true)?,
            _ => return None,
        };
        let index = pressure.tcp.index_of(ServiceId::of(packet, self.policy))?;
        let service = pressure.tcp.at(index);
        service.is_watched(cpu.now.time / MILLISECOND).then_some(())?;
        cpu.sender.note_shortage(service.note_shortage(&cpu.now));
        cpu.sender.tcp_service = u64::from(may_be_refused) * (index + 1);
        Some(())
    }

    /// Gives what to do with a packet that the service has no room for.
    #[inline(always)]
    pub fn refusal_by_tcp_service(&self, cpu: &mut Local) -> Option<Action> {
        let services = &self.tables.pressure()?.tcp;
        let (service, now) = (services.at(cpu.sender.tcp_service - 1), cpu.now.time / MILLISECOND);
        look_if_due(services, service, now);
        let key = conversations::key_of(self.packet, self.policy).accepted;
        let set = self.tables.connections(key)?;
        let connection = set.find(key).map(ConnectionPlace::get).unwrap_or_default();
        let is_new = self.packet.kind != kind::TCP;
        let is_known = cpu.sender.visitor.is_well_known();
        let (address, source) = (&self.packet.source, cpu.sender.source);
        let client = Client {
            address,
            source,
            service,
            policy: self.policy,
            tables: self.tables,
            now: &cpu.now,
        };
        let is_asked = match self.packet.kind {
            kind::TCP => connection.has(is::OPEN),
            kind::UDP => {
                conversations::of(self.packet, self.frame, self.policy, self.tables, &cpu.now)
                    == Conversation::None
            }
            _ => true,
        };
        is_asked.then_some(())?;
        let is_familiar = is_known || client.occasions()?.is_returning();
        if connection.has(is::REFUSED) {
            let pause = connection.silence(now);
            let cost = if is_familiar { service.cost_of(pause, true, now) } else { pause };
            client.charge(Charge::wait(cost).and(Charge::REFUSED));
        }
        cpu.rank_at_service = self.rank_at(service, &client, is_familiar, is_new, cpu).number();
        black_box(());

        let rank = Rank::from_number(cpu.rank_at_service);
        let ends = self.packet.tcp_flags as u8 & (FIN | RST) != 0;
        if !is_new
            && !ends
            && rank <= Rank::LOUD
            && service.takes_slots_from(client.busyness(), now)
        {
            return Some(Action::Reset);
        }
        (is_new || connection.would_ask_anew()).then_some(())?;
        // What a source asks over QUIC cannot be seen, so a busy one has to come by TCP.
        let is_hidden =
            self.packet.kind == kind::UDP && rank <= Rank::LOUD && service.is_holding(now);
        let asking = match connection.turns() {
            _ if is_new => Asking::Connection,
            0 if !connection.has(is::REFUSED) => Asking::FirstRequest,
            _ => Asking::Request,
        };
        (is_hidden || !service.admits(rank, asking, now, cpu.lot().into())).then_some(())?;

        // A SYN may be forged, so only a source that is busy already pays for one.
        if self.packet.kind == kind::TCP || self.packet.kind == kind::TCP_SYN && rank <= Rank::LOUD
        {
            if !connection.has(is::REFUSED) {
                let pause = if is_new { SYN_REPEATS } else { DATA_REPEATS };
                let cost = if is_familiar { service.cost_of(pause, true, now) } else { pause };
                client.charge(Charge::wait(cost).and(Charge::REFUSED).and(Charge::SUMMED));
            }
            let own =
                if connection.has(is::OPEN) { connection } else { Connection::new(key, 0, now) };
            set.place_for(key, now).inspect(|place| place.set(own.at(now).with(is::REFUSED)));
        }
        Some(Action::Drop)
    }

    #[inline(always)]
    fn rank_at(
        &self,
        service: &TcpService,
        client: &Client<T>,
        is_familiar: bool,
        is_new: bool,
        cpu: &Local,
    ) -> Rank {
        let (busyness, time) = (client.busyness(), cpu.now.time);
        let is_within_usual_rate = cpu.sender.visitor.is_well_known()
            && cpu.sender.visitor.standing() >= Standing::Regular;
        match busyness.is_busy(time) {
            false if is_familiar => Rank::REGULAR,
            true if is_familiar && service.is_carried_by(client.source) => Rank::REGULAR,
            true if is_within_usual_rate => BUSY_AS_USUAL,
            true => service.rank_of_busy(busyness, is_new),
            false if busyness.is_in_a_page(time) => Rank::KNOWN,
            false if client.has_busy_subnet() => Rank::STRANGER,
            false => Rank::LIKELY,
        }
    }

    #[inline(always)]
    pub fn note_refusal_by_tcp_service(&self, only_reports: bool, cpu: &Local) -> Option<()> {
        let service = self.tables.pressure()?.tcp.at(cpu.sender.tcp_service - 1);
        service.note_refusal(only_reports, cpu.now.time / MILLISECOND);
        Some(())
    }
}
