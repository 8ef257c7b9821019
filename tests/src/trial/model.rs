//! Plays a trial against the program's own deciding code, and sockets that behave as Linux's do.

use super::{Arrival, Form, Heard, Place, Server, Trial};
use crate::{
    frame::{Frame, PORT},
    kernel::parse,
};
use limiter_common::{
    outcome::Action,
    policy::Policy,
    pressure::{
        kernel::{Queue, Socket},
        losses::Loss,
    },
    time::{SECOND, Time},
    wire::{
        frame::{self, Bytes},
        header::Header,
        packet::Packet,
        received::Received,
    },
};
use limiter_compile::Sizes;
use limiter_simulate::{Simulator, compile_offline};
use std::{collections::VecDeque, num::NonZeroU64, ops::Deref, sync::LazyLock};

const START: Time = 36_000 * SECOND;
const MAX_SOURCES: u32 = 1 << 17;
/// Packets are on their way from the filter to their socket for at most so long.
const FLIGHT: f64 = 0.0001;

static BUILTIN: LazyLock<Box<Policy>> = LazyLock::new(|| {
    compile_offline(&parse(&format!("max-sources = {MAX_SOURCES}")), NonZeroU64::MIN).unwrap().0
});

pub fn builtin_simulator() -> Simulator<'static> {
    Simulator::new(&BUILTIN, &[], Sizes::for_sources(MAX_SOURCES))
}

/// One socket, and the worker that reads it.
struct Worker<'a> {
    server: &'a Server,
    number: usize,
    socket: Socket,
    /// Each with the bytes that it takes.
    queue: VecDeque<(Arrival, u64)>,
    /// The reader takes the whole queue at once, and gives its bytes back when it is through with
    /// that, or with a quarter of the buffer.
    taken: usize,
    used: u64,
    deficit: u64,
    ticks: u64,
    credit: f64,
}

impl Worker<'_> {
    fn read_until(&mut self, time: f64, mut read: impl FnMut(Arrival, f64)) {
        let due = (time / self.server.tick) as u64;
        while self.ticks < due && !self.queue.is_empty() && !self.socket.is_connected() {
            self.ticks += 1;
            let now = self.ticks as f64 * self.server.tick;
            self.credit =
                self.credit.min(1.0) + self.server.pace(self.number, now) * self.server.tick;
            while self.credit >= 1.0
                && let Some((arrival, size)) = self.queue.pop_front()
            {
                self.taken = self.taken.checked_sub(1).unwrap_or(self.queue.len());
                (self.credit, self.deficit) = (self.credit - 1.0, self.deficit + size);
                if self.taken == 0 || self.deficit >= self.server.buffer / 4 {
                    self.used -= std::mem::take(&mut self.deficit);
                    self.taken = self.queue.len();
                }
                read(arrival, now);
            }
        }
        self.ticks = due;
    }

    fn show(&self, simulator: &mut Simulator) {
        let queue = Queue {
            name: self.socket.name,
            buffer: self.server.buffer,
            unread_bytes: self.used - self.deficit,
            unread_packets: self.queue.len() as u64,
        };
        simulator.set_socket(self.socket, self.used, queue);
    }
}

/// A frame, and what a lookup of its socket finds.
struct Bound<'a>(Bytes<'a>, u64);

impl frame::Frame for Bound<'_> {
    fn has_ethernet(&self) -> bool {
        true
    }

    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        self.0.header(offset)
    }

    fn copy<const N: usize>(&self, offset: u32, buffer: &mut [u8; N]) -> bool {
        self.0.copy(offset, buffer)
    }
}

impl Received for Bound<'_> {
    fn udp_socket(&self, _: &Packet) -> u64 {
        self.1
    }
}

fn clock(seconds: f64) -> Time {
    // The program reads its clock once in each of the kernel's ticks.
    START + (seconds * 250.0) as u64 * (SECOND / 250)
}

struct Model<'a> {
    trial: &'a Trial,
    /// By server.
    workers: Vec<Vec<Worker<'a>>>,
    simulator: Option<Simulator<'static>>,
    bytes: Vec<u8>,
    plain: Packet,
    heard: Heard,
}

impl Trial {
    /// With the built-in policy, or with no filter.
    pub fn model(&self, is_filtered: bool) -> Heard {
        let arrivals = self.arrivals();
        let bytes = Frame::udp(self.source(0)).bytes();
        let mut plain = Packet::default();
        plain.read(&Bytes { bytes: &bytes, has_ethernet: true }, bytes.len() as u32);
        let mut model = Model {
            trial: self,
            workers: self.servers.iter().enumerate().map(workers).collect(),
            simulator: is_filtered.then(builtin_simulator),
            bytes,
            plain,
            heard: Heard::expecting(self, &arrivals),
        };
        if let Some(simulator) = &mut model.simulator {
            model.workers.iter().flatten().for_each(|worker| worker.show(simulator));
        }
        let (mut flying, mut merged) =
            (Vec::<Arrival>::new(), vec![Vec::new(); self.senders.len()]);
        for arrival in arrivals {
            if flying
                .first()
                .is_some_and(|it| flying.len() >= self.in_flight || arrival.time > it.time + FLIGHT)
            {
                flying.drain(..).for_each(|it| model.deliver(it));
            }
            let frame = &mut merged[arrival.senders];
            frame.push(arrival);
            let own = &self.senders[arrival.senders];
            if frame.len() >= if own.form == Form::Merged { 4 } else { 1 } {
                model.read_until(arrival.time);
                let passes = model.passes(arrival, frame.len() as u32);
                let of_frame = frame.drain(..).map(|it| Arrival { source: arrival.source, ..it });
                flying.extend(of_frame.filter(|_| passes));
            }
        }
        flying.drain(..).for_each(|it| model.deliver(it));
        model.read_until(self.length + 600.0);
        model.heard
    }
}

fn workers((index, server): (usize, &Server)) -> Vec<Worker<'_>> {
    let worker = |number| {
        let first = 1 + 16 * index as u64;
        let peer_port = u64::from(number == server.workers);
        Worker {
            server,
            number,
            socket: Socket {
                address: first + number as u64,
                name: u64::from(PORT) << 48 | peer_port << 32 | index as u64,
                group: if server.workers > 1 && peer_port == 0 { 1000 + first } else { 0 },
                group_size: server.workers as u64,
                is_steered: 0,
            },
            queue: VecDeque::new(),
            taken: 0,
            used: 0,
            deficit: 0,
            ticks: 0,
            credit: 0.0,
        }
    };
    (0..server.workers + usize::from(server.stuck_for.is_some())).map(worker).collect()
}

impl Model<'_> {
    fn packet(&self, arrival: Arrival) -> Packet {
        let own = &self.trial.senders[arrival.senders];
        let mut packet = self.plain;
        packet.source = self.trial.source(arrival.source).into();
        packet.destination = self.trial.destination(own.server).into();
        packet.wrapping.is_fragment =
            matches!(own.form, Form::Fragments | Form::FragmentsInReverse).into();
        packet
    }

    /// The indexes of its server and its worker.
    fn bound_for(&self, arrival: Arrival) -> (usize, usize) {
        let index = self.trial.senders[arrival.senders].server;
        let server = &self.trial.servers[index];
        let is_stuck =
            server.stuck_for.is_some_and(|senders| arrival.source == (senders as u64 + 1) << 22);
        let hash = (arrival.source.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40).pow(2) >> 20;
        (index, if is_stuck { server.workers } else { hash as usize % server.workers })
    }

    fn read_until(&mut self, time: f64) {
        let mut answered = Vec::new();
        for worker in self.workers.iter_mut().flatten() {
            let (answers, before) = (worker.server.answers, worker.queue.len());
            worker.read_until(time, |arrival, now| {
                self.heard.read[arrival.senders].push([arrival.time, now]);
                answered.extend(answers.then_some(arrival));
            });
            if let Some(simulator) =
                self.simulator.as_mut().filter(|_| worker.queue.len() != before)
            {
                worker.show(simulator);
            }
        }
        for arrival in answered {
            let asked = self.packet(arrival);
            let answer = Packet {
                source: asked.destination,
                destination: asked.source,
                source_port: asked.destination_port,
                destination_port: asked.source_port,
                ..self.plain
            };
            let frame = Bytes { bytes: &self.bytes, has_ethernet: true };
            self.simulator.iter_mut().for_each(|it| it.send(&answer, &frame, clock(time)));
        }
    }

    fn passes(&mut self, arrival: Arrival, segments: u32) -> bool {
        let (packet, (server, worker)) =
            (Packet { segments, ..self.packet(arrival) }, self.bound_for(arrival));
        let Some(simulator) = &mut self.simulator else { return true };
        let frame = Bound(
            Bytes { bytes: &self.bytes, has_ethernet: true },
            self.workers[server][worker].socket.address,
        );
        let now = clock(arrival.time);
        if self.trial.goes_whole_way {
            simulator.refusals().latest = 0;
        }
        let action = simulator.decide(&packet, &frame, now).0;
        self.heard.is_known[arrival.senders]
            .push((arrival.time, simulator.sender().visitor.is_known()));
        if action == Action::Pass {
            return true;
        }
        let sight = simulator.pressure().watch(simulator.sender().watch).sight(now);
        self.heard.has_cut_delay |= sight.is_some_and(|it| it.cuts_delay);
        self.heard.repeats += u64::from(simulator.refusals().place().repeats != 0);
        self.heard.refused += u64::from(segments);
        false
    }

    fn deliver(&mut self, arrival: Arrival) {
        let (packet, (server, worker)) = (self.packet(arrival), self.bound_for(arrival));
        let size = self.trial.packet_size * (1 + u64::from(packet.wrapping.is_fragment));
        let worker = &mut self.workers[server][worker];
        let needed = if self.trial.is_old_kernel || worker.used == 0 { 0 } else { size };
        let has_room = worker.used + needed <= worker.server.buffer;
        if has_room {
            worker.queue.push_back((arrival, size));
            worker.used += size;
        }
        let Some(simulator) = &mut self.simulator else { return };
        worker.show(simulator);
        if !has_room {
            // The simulator's own namespace is zero.
            let namespace = u64::from(worker.server.place != Place::Host);
            simulator.lose(&Loss { packet, namespace, socket: worker.socket }, clock(arrival.time));
        }
    }
}
