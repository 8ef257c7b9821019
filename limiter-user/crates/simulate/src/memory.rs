//! The program's tables, in plain memory.

use bytemuck::{zeroed_box, zeroed_vec};
use limiter_common::{
    address::Address,
    conversations,
    cpu::{Local, Sender},
    decide::{decide, take_step},
    outcome::{Action, Outcome, RuleId},
    policy::{
        Policy,
        ranges::{Cell, Listing},
    },
    pressure::{
        Pressure,
        kernel::{Queue, Socket},
        losses::{Loss, note_loss},
        tcp::connection::{CONNECTION_SETS, ConnectionSet},
    },
    proof::challenge,
    refusals::Refusals,
    reject, requests,
    shedding::Shedding,
    state::{
        backlog::Backlog,
        ban::{BanKey, MAX_BANS},
        flows::FlowSet,
        hint::SETS_PER_HINT_WORD,
        known::KnownSet,
        notes::Notes,
        record::{Memo, Record},
        returning::{CLIENT_SETS, ClientSet},
        slots::Set,
        udp_port::UdpPort,
    },
    tables::{Shared, Tables},
    time::{SECOND, Time},
    wire::{
        packet::{Packet, kind},
        received::Received,
        reply::Reply,
    },
    word::Word,
};
use limiter_compile::Sizes;
use std::{cell::RefCell, collections::HashMap};

/// One CPU's worth of the kernel, on a clock that the caller supplies.
pub struct Simulator<'a> {
    policy: &'a Policy,
    memory: Memory<'a>,
    cpu: Box<Local>,
}

struct Memory<'a> {
    time: Time,
    buckets: Vec<Set>,
    known: Vec<KnownSet>,
    hints: Vec<Word>,
    shared: Box<Shared>,
    flows: Vec<FlowSet>,
    flow_hints: Vec<Word>,
    udp_ports: Vec<UdpPort>,
    connections: Vec<ConnectionSet>,
    clients: Vec<ClientSet>,
    /// Each with the bytes of its buffer that it uses.
    sockets: Vec<(Socket, u64, Queue)>,
    shedding: HashMap<RuleId, Box<Shedding>>,
    notes: Vec<Notes>,
    bulk: &'a [Cell],
    bans: RefCell<HashMap<BanKey, Time>>,
}

impl<'a> Simulator<'a> {
    /// Tables smaller than the policy's own will do for a few packets.
    pub fn new(policy: &'a Policy, bulk: &'a [Cell], sizes: Sizes) -> Self {
        // An index wraps in a smaller table, and a set must keep its hint when it does.
        let hinted_sets = (sizes.hint_words() * SETS_PER_HINT_WORD) as usize;
        let memory = Memory {
            time: 0,
            buckets: zeroed_vec(sizes.bucket_sets as usize),
            known: zeroed_vec(hinted_sets),
            hints: zeroed_vec(sizes.hint_words() as usize),
            shared: zeroed_box(),
            flows: zeroed_vec(hinted_sets),
            flow_hints: zeroed_vec(sizes.hint_words() as usize),
            udp_ports: zeroed_vec(1 << 16),
            connections: zeroed_vec(CONNECTION_SETS as usize),
            clients: zeroed_vec(CLIENT_SETS as usize),
            sockets: Vec::new(),
            shedding: HashMap::new(),
            notes: zeroed_vec(sizes.note_words as usize),
            bulk,
            bans: RefCell::default(),
        };
        Self { policy, memory, cpu: zeroed_box() }
    }

    pub fn shed(&mut self, rule: RuleId, shedding: Box<Shedding>, until: Time) {
        self.memory.shedding.insert(rule, shedding);
        self.memory.shared.totals.rules[rule.index()].sheds_until.set(until);
    }

    pub fn pressure(&self) -> &Pressure {
        &self.memory.shared.pressure
    }

    /// Sets what the deciding code reads of a socket, in place of the kernel.
    pub fn set_socket(&mut self, socket: Socket, used_bytes: u64, queue: Queue) {
        let sockets = &mut self.memory.sockets;
        match sockets.iter_mut().find(|it| it.0.address == socket.address) {
            Some(known) => *known = (socket, used_bytes, queue),
            None => sockets.push((socket, used_bytes, queue)),
        }
    }

    /// As the programs on the kernel's tracepoints do.
    pub fn lose(&mut self, loss: &Loss, time: Time) {
        note_loss(loss, &self.memory.shared.pressure, self.policy, time);
    }

    pub fn end_poll(&mut self, ring: u64, work: u64, is_full: bool) {
        self.cpu.ring.note_poll(ring, work, is_full, &self.cpu.now);
    }

    /// As the program on the outgoing hook does.
    pub fn send(&mut self, packet: &Packet, frame: &impl Received, time: Time) {
        conversations::learn(packet, frame, false, self.policy, &self.memory, &time.into());
        if packet.kind == kind::TCP {
            requests::note_outgoing(packet, frame, self.policy, &self.memory, &time.into());
        }
    }

    pub fn record(&self, address: Address) -> Record {
        let source = self.policy.hash_source(address);
        let line = self.memory.known(self.policy, source);
        line.map(|line| line.set.peek(source, &self.cpu.now)).unwrap_or_default()
    }

    /// Of the packet that was decided last.
    pub fn sender(&self) -> &Sender {
        &self.cpu.sender
    }

    pub fn refusals(&mut self) -> &mut Refusals {
        &mut self.cpu.refusals
    }

    /// The latest challenge or rejection.
    pub fn reply(&self) -> &Reply {
        &self.cpu.reply
    }

    /// The sources that are known or proven, as the daemon saves them.
    pub fn known_sources(&self) -> Vec<Memo> {
        self.memory.known.iter().flat_map(|set| set.sweep(&self.cpu.now)).collect()
    }

    pub fn restore(&mut self, memo: Memo, time: Time) {
        if let Some(line) = self.memory.known(self.policy, memo.source) {
            line.set.restore(memo, &time.into());
            line.hint(memo.source, &time.into());
        }
    }

    pub fn decide(
        &mut self,
        packet: &Packet,
        frame: &impl Received,
        time: Time,
    ) -> (Action, Outcome) {
        if self.cpu.now.second != time / SECOND {
            // As the daemon does.
            self.memory.bans.get_mut().retain(|_, until| time < *until);
        }
        if self.memory.time != time {
            self.cpu.socket_checks = 0;
        }
        self.memory.time = time;
        self.cpu.now = time.into();
        let (policy, memory, cpu) = (self.policy, &self.memory, &mut *self.cpu);
        let action = decide(cpu, |step, cpu| take_step(step, packet, frame, policy, memory, cpu));
        let outcome =
            cpu.sender.outcome.unpack().expect("a decision gives only outcomes that exist");
        if matches!(action, Action::Pass | Action::Reset)
            && requests::is_followed(packet, policy, cpu)
        {
            requests::note_incoming(packet, frame, policy, memory, cpu);
        }
        let is_withheld = match action {
            Action::Challenge => !challenge::prepare(packet, frame, policy, memory, cpu),
            Action::Reject => !reject::prepare(packet, frame, policy, memory, cpu),
            _ => false,
        };
        (if is_withheld { Action::Drop } else { action }, outcome)
    }
}

fn element<T>(table: &[T], index: u32) -> Option<&T> {
    table.get((index as usize).checked_rem(table.len())?)
}

impl Memory<'_> {
    fn socket(&self, address: u64) -> (Socket, u64, Queue) {
        self.sockets.iter().find(|it| it.0.address == address).copied().unwrap_or_default()
    }
}

impl Tables for Memory<'_> {
    fn precise_time(&self) -> Time {
        self.time
    }

    fn bucket_set(&self, index: u32) -> Option<&Set> {
        element(&self.buckets, index)
    }

    fn known_set(&self, index: u32) -> Option<&KnownSet> {
        element(&self.known, index)
    }

    fn known_hints(&self, word: u32) -> Option<&Word> {
        element(&self.hints, word)
    }

    fn shared(&self) -> &Shared {
        &self.shared
    }

    fn flow_set(&self, index: u32) -> Option<&FlowSet> {
        element(&self.flows, index)
    }

    fn flow_hints(&self, word: u32) -> Option<&Word> {
        element(&self.flow_hints, word)
    }

    fn udp_port(&self, port: u32) -> Option<&UdpPort> {
        self.udp_ports.get(port as usize)
    }

    fn connection_set(&self, index: u32) -> Option<&ConnectionSet> {
        self.connections.get(index as usize)
    }

    fn client_set(&self, index: u32) -> Option<&ClientSet> {
        self.clients.get(index as usize)
    }

    fn read_bytes(&self, socket: u64) -> u64 {
        let (_, used, queue) = self.socket(socket);
        used - queue.unread_bytes
    }

    fn used_bytes(&self, socket: u64) -> u64 {
        self.socket(socket).1
    }

    fn sibling(&self, socket: u64, lot: u32) -> u64 {
        let group = self.socket(socket).0.group;
        let others = self.sockets.iter().filter(|it| it.0.group == group && it.0.address != socket);
        let index = lot as usize % others.clone().count().max(1);
        others.map(|it| it.0.address).nth(index).unwrap_or(socket)
    }

    fn read_queue(&self, socket: u64, queue: &mut Queue) {
        *queue = self.socket(socket).2;
    }

    fn shedding(&self, rule: RuleId) -> Option<&Shedding> {
        self.shedding.get(&rule).map(|shedding| &**shedding)
    }

    fn notes(&self, index: u32) -> Option<&Notes> {
        element(&self.notes, index)
    }

    fn bulk_cell(&self, _: &Policy, index: u32) -> Option<&Cell> {
        self.bulk.get(index as usize)
    }

    fn listing(&self, policy: &Policy, address: &Address) -> Listing {
        policy.listing(*address, |index| self.bulk_cell(policy, index))
    }

    fn catch_up(&self, policy: &Policy, backlog: &mut Backlog, now: Time) {
        backlog.catch_up(|key| self.notes_of(policy, key), &self.shared.repeaters, now);
    }

    fn banned_until(&self, key: &BanKey) -> Time {
        self.bans.borrow().get(key).copied().unwrap_or(0)
    }

    fn ban(&self, key: &BanKey, until: Time) -> bool {
        let mut bans = self.bans.borrow_mut();
        let has_room = bans.len() < MAX_BANS || bans.contains_key(key);
        if has_room {
            bans.insert(*key, until);
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compile_offline;
    use limiter_common::{
        outcome::Reason,
        time::MILLISECOND,
        wire::{frame::Bytes, packet::SYN},
    };
    use std::{net::IpAddr, num::NonZeroU64, path::Path};

    #[test]
    fn repeating_a_refusal_changes_no_verdict_and_no_record() {
        let rule = "max-sources = 1000\nsource-prefix = { v4 = 31, v6 = 64 }\n\
                    [[tier]]\nname = 'big'\nnetworks = ['0.0.0.3']\nmultiplier = 2\n\
                    [[rule]]\nname = 'all'\nper-source.rate = '200/s'\n\
                    total.rate = '1500/s'\nestablished.rate = '100/s'";
        let config = limiter_policy::file::parse(rule, Path::new("test.toml")).unwrap();
        let (policy, bulk, _) = compile_offline(&config, NonZeroU64::MIN).unwrap();
        let [mut with, mut without] =
            [(); 2].map(|()| Simulator::new(&policy, &bulk, Sizes::for_sources(1000)));
        let (frame, mut repeated) = (Bytes { bytes: &[0; 20], has_ethernet: false }, 0);
        for number in 0..400_000_u64 {
            let (now, lot) = (
                1000 * SECOND + number / 40 * 4 * MILLISECOND,
                limiter_common::cpu::lot(number * number),
            );
            // Two sources flood, and one of them also from an address in a tier. In every other five seconds, strangers spend the total.
            let is_stranger = now / SECOND / 5 % 2 == 1 && lot % 4 == 0;
            let source =
                IpAddr::from((if is_stranger { lot } else { lot / 4 % 3 + 1 }).to_be_bytes())
                    .into();
            let kind = [kind::UDP, kind::TCP_SYN][lot as usize / 16 % 2];
            let packet = Packet {
                source,
                kind,
                tcp_flags: SYN.into(),
                segments: 1,
                source_port: lot / 32 % 50,
                ..Packet::default()
            };
            without.refusals().latest = 0;
            let [ours, plain] = [&mut with, &mut without].map(|it| {
                if number % 5000 == 0 {
                    let answer = Packet {
                        destination: source,
                        destination_port: packet.source_port,
                        ..packet
                    };
                    it.send(
                        &Packet { source: packet.destination, source_port: 0, ..answer },
                        &frame,
                        now,
                    );
                }
                let (action, outcome) = it.decide(&packet, &frame, now);
                (action, outcome.reason == Reason::PerSource, it.record(source).0)
            });
            assert_eq!((ours.0, ours.2), (plain.0, plain.2), "packet {number}");
            repeated += u64::from(ours.1 && with.refusals().place().streak > 1);
        }
        assert!(repeated > 100_000, "{repeated}");
    }
}
