//! Follows the requests that clients make over TCP, and the answers that leave.

use crate::{
    address::Address,
    conversations,
    cpu::{Local, lot},
    outcome::Reason,
    policy::{Policy, rule::Overload},
    pressure::{
        services::ServiceId,
        tcp::{
            TcpServices,
            busy::{Busyness, Charge},
            connection::{Connection, ConnectionPlace, is},
            events::{self, Segment, by},
            service::TcpService,
            signs::look_at_service,
        },
    },
    state::{
        account::Account,
        flows::{self, Conversation},
        hash::{Hash, Salt},
        returning::{Occasions, Recall},
    },
    tables::Tables,
    time::Now,
    wire::{
        frame::Frame,
        packet::{ACK, Packet, RST, SYN, kind},
    },
};
use bytemuck::Zeroable;
use core::hint::cold_path;

/// A subnet is charged this part of what its strangers wait.
const SUBNETS_PART: u64 = 8;
/// Tells a subnet's slot from that of a source with the same address.
const OF_SUBNET: u64 = 1 << 63;

/// One source, at one service.
pub struct Client<'a, T> {
    pub address: &'a Address,
    pub source: Hash,
    pub service: &'a TcpService,
    pub policy: &'a Policy,
    pub tables: &'a T,
    pub now: &'a Now,
}

impl<T: Tables> Client<'_, T> {
    #[inline(always)]
    fn account(&self) -> Option<Account<'_>> {
        self.tables.account(self.policy, self.source, self.service.salt())
    }

    #[inline(always)]
    fn subnet_account(&self) -> Option<Account<'_>> {
        let subnet = self.policy.hash(self.policy.subnet_of(*self.address));
        self.tables.account(self.policy, subnet, Salt(self.service.salt().0 | OF_SUBNET))
    }

    #[inline(always)]
    pub fn busyness(&self) -> Busyness {
        self.account().map_or(Busyness::default(), |it| Busyness::of(it, self.now.time))
    }

    #[inline(always)]
    pub fn has_busy_subnet(&self) -> bool {
        let time = self.now.time;
        self.subnet_account().is_some_and(|it| Busyness::of(it, time).is_busy(time))
    }

    #[inline(always)]
    fn recall(&self) -> Recall {
        Recall { second: self.now.second, remember: self.policy.remember_seconds }
    }

    #[inline(always)]
    pub fn occasions(&self) -> Option<Occasions> {
        Some(self.tables.clients(self.source)?.occasions(self.source, &self.recall()))
    }

    #[inline(always)]
    pub fn charge(&self, charge: Charge) -> Option<()> {
        if charge.has(Charge::SERVED) && self.policy.remember_seconds != 0 {
            let is_calm = !self.service.is_troubled();
            self.tables.clients(self.source)?.note_visit(self.source, &self.recall(), is_calm);
        }
        Busyness::charge(self.account().filter(|_| charge != Charge::NONE)?, charge, self.now.time);
        Some(())
    }

    /// For a `pause` between two tries that were refused, or the first pause to come. A familiar source pays
    /// nothing, or one refusal would keep it busy for good.
    #[inline(always)]
    pub fn charge_refusal(&self, pause: u64, is_familiar: bool, bits: Charge) {
        self.charge(Charge::wait(pause).only_if(!is_familiar).and(Charge::REFUSED).and(bits));
    }

    #[inline(always)]
    fn charge_subnet(&self, charge: Charge) -> Option<()> {
        let part = Some(charge.waited() / SUBNETS_PART).filter(|&part| part != 0)?;
        let account = self.service.is_troubled().then(|| self.subnet_account())??;
        Busyness::charge(account, Charge::wait(part).and(Charge::SUMMED), self.now.time);
        Some(())
    }
}

/// Must be called before a service is asked or counted for, or its window would stand still.
#[inline(always)]
pub fn look_if_due(services: &TcpServices, service: &TcpService, now: u64) {
    if let Some(elapsed) = service.claim_look(now) {
        cold_path();
        look_at_service(service, &services.troubled_until, elapsed, now);
    }
}

#[inline(always)]
fn segment(packet: &Packet, frame: &impl Frame, key: Hash, now: &Now) -> Segment {
    Segment {
        now: now.millisecond,
        len: packet.tcp_payload_len(frame),
        lot: lot(key.0 ^ u64::from(packet.sequence(frame))),
        ending: packet.tcp_ending().into(),
        ..Segment::zeroed()
    }
}

#[inline(always)]
fn follow(
    place: &ConnectionPlace,
    segment: &mut Segment,
    (packet, frame): (&Packet, &impl Frame),
    service: &TcpService,
) -> Charge {
    if segment.len >= 4 && place.get().turns() <= 1 {
        segment.start = frame.word(packet.tcp_payload_start(frame));
    }
    events::follow(place, service, segment)
}

/// Whether a packet that reaches the host is for [`note_incoming`]. The allowlist's load is no reason
/// to refuse anyone else.
#[inline(always)]
pub fn is_followed(packet: &Packet, policy: &Policy, cpu: &Local) -> bool {
    matches!(packet.kind, kind::TCP | kind::TCP_SYN)
        && !cpu.sender.outcome.is(Reason::Allowlist)
        && policy.overload(cpu.rules()) != Overload::Off
}

#[inline(always)]
pub fn note_incoming(
    packet: &Packet,
    frame: &impl Frame,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Option<()> {
    let services = &tables.shared().pressure.tcp;
    if packet.kind == kind::TCP_SYN {
        let service = services.at(services.index_of(ServiceId::of(packet, policy))?);
        look_if_due(services, service, cpu.now.millisecond);
        service.count_syn(false, cpu.lot());
        return None;
    }
    let (flows, key) = conversations::find(packet, policy, tables)?;
    let set = tables.connections(key.accepted)?;
    let place = set.find(key.accepted).filter(|it| it.get().has(is::FOLLOWED | is::CLOSED));
    let has_data = packet.tcp_payload_len(frame) != 0;
    (place.is_none() || has_data || packet.tcp_ending() != 0).then_some(())?;
    cpu.segment = Segment {
        source: cpu.sender.source,
        is_known: cpu.sender.visitor.is_well_known().into(),
        ..segment(packet, frame, key.accepted, &cpu.now)
    };
    if cpu.sender.is_reset.is_set() {
        (cpu.segment.ending, cpu.segment.sender) = (RST.into(), by::FILTER);
    }
    let place = match place {
        Some(place) => place,
        None => {
            cold_path();
            // A forger cannot end a handshake.
            let conversation =
                flows::conversation(flows, &key, packet.acknowledged(frame), cpu.now.second);
            let opens = packet.tcp_flags as u8 & (ACK | RST | SYN) == ACK
                && (has_data || packet.tcp_ending() == 0);
            (conversation == Conversation::Established && opens).then_some(())?;
            let place = set.place_for(key.accepted, cpu.segment.now)?;
            open(place, key.accepted, packet, policy, tables, cpu)?;
            place
        }
    };
    (cpu.segment.len | cpu.segment.ending != 0 && place.get().has(is::FOLLOWED)).then_some(())?;
    let service = services.at(place.get().service());
    look_if_due(services, service, cpu.segment.now);
    let charge = follow(place, &mut cpu.segment, (packet, frame), service);
    let (address, source) = (&packet.source, cpu.sender.source);
    Client { address, source, service, policy, tables, now: &cpu.now }.charge(charge)
}

#[inline(always)]
fn open(
    place: &ConnectionPlace,
    key: Hash,
    packet: &Packet,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &Local,
) -> Option<()> {
    let (services, segment) = (&tables.shared().pressure.tcp, &cpu.segment);
    let index = services.claim(ServiceId::of(packet, policy), segment.now)?;
    let (address, source, service) = (&packet.source, segment.source, services.at(index));
    service.note_destination(packet.destination, packet.destination_port);
    let client = Client { address, source, service, policy, tables, now: &cpu.now };
    let (busyness, occasions) = (client.busyness(), client.occasions()?);
    let is_visit = busyness.connections() == 0 && busyness.owes_nothing(cpu.now.time);
    let is_familiar = segment.is_known != 0 || occasions.is_returning();
    let visitor = (u64::from(is_visit) * is::VISIT) | (u64::from(is_familiar) * is::FAMILIAR);
    place.set(
        Connection::new(key, index, segment.now).with(is::OPEN | is::HOLDING_A_SLOT | visitor),
    );
    let is_first = !is_familiar && occasions.is_none();
    let charge = events::note_opening(service, visitor, is_first.into(), segment.lot);
    // A source that does not wait for its answers would be charged only once they come.
    let goes_on = busyness.connections() != 0 && service.is_troubled();
    let cost = service.cost_of(busyness.since_last_charge(cpu.now.time), is_familiar, segment.now);
    Busyness::charge(
        client.account()?,
        charge.and(Charge::wait(cost).only_if(goes_on)),
        cpu.now.time,
    );
    Some(())
}

/// Must be called for each TCP packet that leaves.
#[inline(always)]
pub fn note_outgoing(
    packet: &Packet,
    frame: &impl Frame,
    policy: &Policy,
    tables: &impl Tables,
    now: &Now,
) -> Option<()> {
    let (services, key) =
        (&tables.shared().pressure.tcp, conversations::key_of_sent(packet, policy));
    let place = tables.connections(key.accepted)?.find(key.accepted);
    let segment = &mut Segment { sender: by::SERVICE, ..segment(packet, frame, key.accepted, now) };
    if packet.tcp_flags as u8 & SYN != 0 {
        // The ports may have been those of an earlier connection.
        place
            .filter(|it| !it.get().has(is::HOLDING_A_SLOT))
            .inspect(|it| it.set(Connection::default()));
        let id = ServiceId::new(policy.hash(packet.source), packet.source_port);
        services.at(services.index_of(id)?).count_syn(true, segment.lot);
        return None;
    }
    let place =
        place.filter(|it| it.get().has(is::FOLLOWED) && segment.len | segment.ending != 0)?;
    let service = services.at(place.get().service());
    let charge = follow(place, segment, (packet, frame), service);
    (charge != Charge::NONE).then_some(())?;
    let (address, source) = (&packet.destination, policy.hash_source(packet.destination));
    let client = Client { address, source, service, policy, tables, now };
    client.charge(charge);
    (!place.get().has(is::FAMILIAR)).then(|| client.charge_subnet(charge))?
}
