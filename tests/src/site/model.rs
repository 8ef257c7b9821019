//! Plays a scene against the program's own deciding code, with clients that repeat what is refused as
//! Linux's TCP does.

use super::{Ask, Crowd, Scene, Served, Server, Visit, servers::CHUNKS_A_SECOND};
use crate::trial::builtin_simulator;
use fastrand::Rng;
use limiter_common::{
    address::Address,
    outcome::Action,
    time::{NANOSECOND, SECOND, Time},
    wire::{
        frame::Bytes,
        packet::{ACK, FIN, Packet, SYN, kind},
    },
};
use limiter_simulate::Simulator;
use std::collections::{BTreeMap, VecDeque};

const START: Time = 36_000 * SECOND;
/// The backlogs of a listening socket and of PHP-FPM, and that of gunicorn.
const BACKLOG: usize = 511;
const LONG_BACKLOG: usize = 2048;
/// The first bytes of a TLS handshake, and of anything else.
const HELLO: u8 = 0x16;
const DATA: u8 = 0x17;

#[derive(Clone, Copy)]
enum Event {
    /// Each try has the pause before the next.
    Syn(f64),
    Ack,
    Hello(f64),
    Request(f64),
    /// The second comes for a request that is not whole yet, with the chunks that are left.
    Chunk(u32),
    Push(u32),
    ServerHello,
    Answer(u32),
    WorkEnds,
    /// The client gets an answer.
    Receipt(bool),
    /// Apache ends a connection that has made no request beyond so many.
    Idle(u32),
    End,
}

#[derive(Default)]
struct Connection {
    crowd: usize,
    client: u32,
    source: Address,
    began: f64,
    has_handshake: bool,
    has_slot: bool,
    has_ended: bool,
    /// Requests that the client has yet to get through, that lie unread, and that were answered.
    unsent: u32,
    unread: u32,
    sent: u32,
    answered: u32,
}

struct Model<'a> {
    scene: &'a Scene,
    simulator: Option<Simulator<'static>>,
    random: Rng,
    now: f64,
    /// By time, and then by the order in which they were planned.
    events: BTreeMap<(u64, u64), (usize, Event)>,
    planned: u64,
    connections: Vec<Connection>,
    slots_used: usize,
    unaccepted: VecDeque<usize>,
    /// When each worker, and the CPU, has done all that it has been given.
    workers: Vec<f64>,
    cpu: f64,
    queued: usize,
    served: Served,
    tap: &'a mut dyn FnMut(Crossing),
}

/// A packet that the filter has seen.
pub struct Crossing {
    pub nanoseconds: u64,
    pub packet: Packet,
    /// Its TCP header, and the first bytes of its data.
    pub bytes: [u8; 24],
    /// None if it leaves.
    pub action: Option<Action>,
}

impl Scene {
    /// With the built-in policy, or with no filter.
    pub fn model(&self, is_filtered: bool, seed: u64) -> Served {
        self.model_with_tap(is_filtered, seed, &mut |_| {})
    }

    pub fn model_with_tap(
        &self,
        is_filtered: bool,
        seed: u64,
        tap: &mut dyn FnMut(Crossing),
    ) -> Served {
        let mut model = Model {
            scene: self,
            simulator: is_filtered.then(builtin_simulator),
            random: Rng::with_seed(seed),
            now: 0.0,
            events: BTreeMap::new(),
            planned: 0,
            connections: Vec::new(),
            slots_used: 0,
            unaccepted: VecDeque::new(),
            workers: vec![0.0; self.site.workers],
            cpu: 0.0,
            queued: 0,
            tap,
            served: Served { visits: vec![Vec::new(); self.crowds.len()], ..Served::default() },
        };
        for (index, crowd) in self.crowds.iter().enumerate() {
            let starts = crowd.starts(seed * 16 + index as u64);
            (0..).zip(starts).for_each(|(client, start)| model.begin_visit(index, client, start));
        }
        let mut restart = self.site.restart;
        while let Some(((time, _), (id, event))) = model.events.pop_first() {
            model.now = f64::from_bits(time);
            if restart.take_if(|time| *time <= model.now).is_some() {
                let open = Vec::from_iter(
                    (0..model.connections.len()).filter(|&it| model.connections[it].has_slot),
                );
                open.into_iter().for_each(|id| model.end(id, true));
            }
            if !model.connections[id].has_ended || matches!(event, Event::WorkEnds) {
                model.handle(id, event);
            }
        }
        model.served
    }
}

impl Model<'_> {
    fn crowd(&self, id: usize) -> &Crowd {
        &self.scene.crowds[self.connections[id].crowd]
    }

    fn plan(&mut self, id: usize, delay: f64, event: Event) {
        self.planned += 1;
        self.events.insert(((self.now + delay).to_bits(), self.planned), (id, event));
    }

    fn begin_visit(&mut self, crowd: usize, client: u32, began: f64) {
        let (id, own) = (self.connections.len(), &self.scene.crowds[crowd]);
        let source = self.scene.source(crowd, client, id as u32).into();
        self.connections.push(Connection { crowd, client, source, began, ..Connection::default() });
        self.plan(id, began - self.now, Event::Syn(1.0));
        self.plan(
            id,
            (began + own.patience).min(self.scene.length).max(began) - self.now,
            Event::End,
        );
    }

    /// A TCP header with the first bytes of its data, and the packet as it comes in.
    fn segment(&self, id: usize, flags: u8, len: u32, first: u8) -> ([u8; 24], Packet) {
        let mut bytes = [0; 24];
        bytes[4..8]
            .copy_from_slice(&(self.planned as u32 * u32::from(flags & SYN == 0)).to_be_bytes());
        (bytes[11], bytes[12], bytes[13], bytes[20]) = (1, 5 << 4, flags, first);
        let packet = Packet {
            source: self.connections[id].source,
            destination: self.scene.destination().into(),
            source_port: 1024 + id as u32 % 64_000,
            destination_port: 443,
            kind: kind::of_tcp(flags),
            tcp_flags: flags.into(),
            frame_len: 54 + len,
            ip_len: 40 + len,
            segments: 1,
            transport_end: 20 + len,
            ..Packet::default()
        };
        (bytes, packet)
    }

    fn clock(&self) -> Time {
        START + (self.now * 250.0) as u64 * (SECOND / 250)
    }

    fn passes(&mut self, id: usize, flags: u8, len: u32, first: u8) -> bool {
        let ((bytes, packet), now) = (self.segment(id, flags, len, first), self.clock());
        let frame = Bytes { bytes: &bytes, has_ethernet: false };
        let action =
            self.simulator.as_mut().map_or(Action::Pass, |it| it.decide(&packet, &frame, now).0);
        (self.tap)(Crossing {
            nanoseconds: (now - START) / NANOSECOND,
            packet,
            bytes,
            action: Some(action),
        });
        self.served.refused += u64::from(action != Action::Pass);
        if action == Action::Reset {
            self.connections[id].has_handshake = false;
            self.end(id, false);
        }
        action == Action::Pass
    }

    fn send(&mut self, id: usize, flags: u8, len: u32, first: u8) {
        let ((bytes, mut packet), now) = (self.segment(id, flags, len, first), self.clock());
        std::mem::swap(&mut packet.source, &mut packet.destination);
        std::mem::swap(&mut packet.source_port, &mut packet.destination_port);
        let frame = Bytes { bytes: &bytes, has_ethernet: false };
        self.simulator.iter_mut().for_each(|it| it.send(&packet, &frame, now));
        (self.tap)(Crossing {
            nanoseconds: (now - START) / NANOSECOND,
            packet,
            bytes,
            action: None,
        });
    }

    fn handle(&mut self, id: usize, event: Event) {
        let (site, asks) = (&self.scene.site, self.crowd(id).asks.clone());
        let first_repeat = 0.2 + site.round_trip;
        match event {
            Event::Syn(_) if self.passes(id, SYN, 0, 0) && self.unaccepted.len() < BACKLOG => {
                self.send(id, SYN | ACK, 0, 0);
                self.plan(id, site.round_trip, Event::Ack);
            }
            Event::Syn(pause) => self.plan(id, pause, Event::Syn(2.0 * pause)),
            Event::Ack => {
                self.connections[id].has_handshake = self.passes(id, ACK, 0, 0);
                self.connections[id].unsent = self.crowd(id).streams;
                self.unaccepted.push_back(id);
                self.accept();
                if !self.connections[id].has_slot && site.server != Server::Apache {
                    return self.end(id, true);
                }
                let first = if site.is_tls { Event::Hello } else { Event::Request };
                self.plan(id, 0.0, first(first_repeat));
            }
            Event::Hello(_) if self.passes(id, ACK, 500, HELLO) => {
                self.cpu = self.cpu.max(self.now) + site.handshake;
                self.plan(id, self.cpu - self.now, Event::ServerHello);
            }
            Event::Hello(pause) => self.plan(id, pause, Event::Hello(2.0 * pause)),
            Event::ServerHello => {
                self.send(id, ACK, 3000, HELLO);
                self.served.work.extend((site.handshake > 0.0).then_some(self.now));
                let next =
                    if asks == Ask::Handshake { Event::End } else { Event::Request(first_repeat) };
                self.plan(id, site.round_trip, next);
            }
            Event::Request(_) if self.passes(id, ACK, 200, DATA) => self.take_request(id, &asks),
            Event::Request(pause) => self.plan(id, pause, Event::Request(2.0 * pause)),
            Event::Chunk(0) => self.plan(id, 0.0, Event::Answer(site.page_bytes)),
            Event::Chunk(left) => {
                let left = left - u32::from(self.passes(id, ACK, 1400, DATA));
                self.feign_end(id);
                let pause =
                    if let Ask::Trickle(pause) = asks { pause } else { 1.0 / CHUNKS_A_SECOND };
                self.plan(id, pause, Event::Chunk(left));
            }
            Event::Push(0) => self.plan(id, site.round_trip, Event::Receipt(true)),
            Event::Push(left) => {
                let (len, pause) = match asks {
                    Ask::Events { every, .. } => (120, every),
                    _ => (1400, 1.0 / CHUNKS_A_SECOND),
                };
                self.send(id, ACK, len, DATA);
                self.passes(
                    id,
                    ACK,
                    50 * u32::from(matches!(asks, Ask::Events { replies: true, .. })),
                    DATA,
                );
                self.plan(id, pause, Event::Push(left - 1));
            }
            Event::WorkEnds => {
                self.queued -= 1;
                self.served.work.extend((site.handshake == 0.0).then_some(self.now));
                self.plan(id, 0.0, Event::Answer(site.page_bytes));
            }
            Event::Answer(len) => {
                self.send(id, ACK, len, DATA);
                self.plan(id, site.round_trip, Event::Receipt(len == site.page_bytes));
                if site.server == Server::Apache {
                    self.plan(id, 5.0, Event::Idle(self.connections[id].sent));
                }
            }
            Event::Receipt(is_right) => {
                self.passes(id, ACK, 0, 0);
                let (wanted, own) = (self.crowd(id).requests, &mut self.connections[id]);
                own.answered += u32::from(is_right);
                if own.answered == wanted || !is_right {
                    return self.end(id, false);
                }
                own.unsent += 1;
                if own.unsent == 1 {
                    self.plan(id, 0.0, Event::Request(first_repeat));
                }
            }
            Event::Idle(sent) if sent == self.connections[id].sent => self.end(id, true),
            Event::Idle(_) => {}
            Event::End => self.end(id, false),
        }
    }

    fn take_request(&mut self, id: usize, asks: &Ask) {
        let own = &mut self.connections[id];
        own.unread += std::mem::take(&mut own.unsent);
        own.sent += 1;
        if own.sent == 1 && self.scene.site.is_tls {
            // The session ticket, and with HTTP/2 the settings, which the client acknowledges.
            self.send(id, ACK, 500, DATA);
            self.passes(id, ACK, 31 * u32::from(self.crowd(id).is_http2), DATA);
        }
        self.feign_end(id);
        match asks {
            Ask::Trickle(pause) => self.plan(id, *pause, Event::Chunk(u32::MAX)),
            _ if self.connections[id].has_slot => self.read_requests(id),
            _ => {}
        }
    }

    fn feign_end(&mut self, id: usize) {
        if let Some(flag) = self.crowd(id).feigns {
            self.passes(id, flag | ACK, 0, 0);
        }
    }

    fn read_requests(&mut self, id: usize) {
        let site = &self.scene.site;
        let backlog = if site.server == Server::NginxAndPhp { BACKLOG } else { LONG_BACKLOG };
        let cpu = (self.cpu - self.now).max(0.0);
        for _ in 0..std::mem::take(&mut self.connections[id].unread) {
            match self.crowd(id).asks.clone() {
                Ask::Page if self.queued >= backlog => self.plan(id, 0.002, Event::Answer(300)),
                Ask::Page => {
                    let worker = self.workers.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
                    let free = worker.max(self.now);
                    let begins = if site.stall.contains(&free) { site.stall.end } else { free };
                    *worker = begins + site.work * (0.75 + self.random.f64() / 2.0);
                    let delay = *worker + cpu - self.now;
                    self.queued += 1;
                    self.plan(id, delay, Event::WorkEnds);
                }
                Ask::Wait(time) => {
                    let wait = time.start + self.random.f64() * (time.end - time.start);
                    self.plan(id, wait, Event::Answer(site.page_bytes));
                }
                Ask::Events { .. } => self.plan(id, cpu, Event::Push(u32::MAX)),
                Ask::Upload(time) => {
                    self.plan(id, 0.0, Event::Chunk((time * CHUNKS_A_SECOND) as u32))
                }
                Ask::Download(time) => {
                    self.plan(id, 0.0, Event::Push((time * CHUNKS_A_SECOND) as u32))
                }
                Ask::Trickle(_) | Ask::Handshake => {}
            }
        }
    }

    fn accept(&mut self) {
        while self.slots_used < self.scene.site.slots
            && let Some(id) = self.unaccepted.pop_front()
        {
            self.slots_used += 1;
            self.connections[id].has_slot = true;
            self.read_requests(id);
        }
    }

    fn end(&mut self, id: usize, is_by_server: bool) {
        if self.connections[id].has_handshake && is_by_server {
            self.send(id, FIN | ACK, 0, 0);
        } else if self.connections[id].has_handshake {
            self.passes(id, FIN | ACK, 0, 0);
            self.send(id, FIN | ACK, 0, 0);
        }
        let (crowd, own) =
            (&self.scene.crowds[self.connections[id].crowd], &mut self.connections[id]);
        own.has_ended = true;
        self.slots_used -= usize::from(std::mem::take(&mut own.has_slot));
        let is_whole = own.answered == crowd.requests || crowd.asks == Ask::Handshake;
        let took = is_whole.then_some(self.now - own.began);
        self.served.visits[own.crowd].push(Visit { began: own.began, took });
        let (index, client) = (own.crowd, own.client);
        if let Some(start) = crowd.next_start(self.now, is_whole) {
            self.begin_visit(index, client, start);
        }
        self.unaccepted.retain(|&other| other != id);
        self.accept();
    }
}
