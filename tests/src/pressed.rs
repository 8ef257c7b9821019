//! Brings the program under `BPF_PROG_TEST_RUN` into an overload, and keeps it there.

use crate::{
    frame::{Frame, scattered},
    kernel::Kernel,
    net::Wire,
    sandbox::Sandbox,
    seconds,
    traffic::Sender,
    wait_until,
};
use aya::maps::{Map, MapData, PerCpuArray, PerCpuValues};
use bytemuck::Zeroable;
use limiter_common::{
    cpu::Cpu,
    pressure::{rank::Rank, ring::Ring},
    time::{FOREVER, MILLISECOND},
};
use std::{net::UdpSocket, thread::sleep};

/// A real socket behind the program, whose load has grown. It is either full or empty.
pub struct PressedSocket {
    socket: UdpSocket,
    sender: Sender,
    filler: Frame,
    _wire: Wire,
}

impl PressedSocket {
    /// Its watch takes no more looks, so it stays as it is however long the test takes. The flood
    /// that it takes to get there is counted, and moves a supplied clock on by less than a second.
    pub fn new(kernel: &Kernel, to: &[Frame]) -> Self {
        let (wire, maps) = (Wire::default(), kernel.datapath.maps());
        wire.enable_ipv6();
        let socket = wire.host.enter(|| UdpSocket::bind(("::", to[0].port)).unwrap());
        socket.set_nonblocking(true).unwrap();
        let own = Self { socket, sender: Sender::new(&wire), filler: to[0].clone(), _wire: wire };
        let mut sensors = kernel.datapath.sensors();
        sensors.attach(maps).unwrap();
        own.fill();
        let (clock, mut number) = (&maps.control().clock, 0);
        let watch = || maps.pressure().watches.iter().find(|it| it.sight(maps.now()).is_some());
        wait_until("every frame is refused", || {
            sensors.attach_to_every_packet_if_needed(maps).unwrap();
            clock.set(clock.get() + u64::from(clock.get() != 0) * 16_000_000);
            let mut is_refused = |frame: &Frame| {
                number += 1;
                let source = match frame.source.is_ipv4() {
                    true => scattered(number),
                    false => [0x2001, 0xdb8, 0xffff, number as u16, 0, 0, 0, 1].into(),
                };
                // Other tests lose packets too, which the sensors must not take for these.
                let frame = Frame { source, source_port: fastrand::u16(1024..), ..frame.clone() };
                let passes = kernel.run(&frame.bytes()).0 == crate::kernel::XDP_PASS;
                passes.then(|| own.sender.repeat(&frame, 1)).is_none()
            };
            to.iter().cycle().take(40 * to.len()).filter(|it| !is_refused(it)).count() == 0
                && watch().is_some()
        });
        sensors.detach().unwrap();
        let watch = watch().unwrap();
        watch.claim_look(FOREVER / 2).unwrap();
        watch.prolong(&maps.pressure().watched_until, FOREVER / 2);
        own
    }

    pub fn fill(&self) {
        self.sender.repeat(&self.filler, 400);
        // The veth may still be delivering them.
        sleep(seconds(0.01));
    }

    pub fn empty(&self) {
        while self.socket.recv(&mut [0]).is_ok() {}
    }
}

/// Gives each CPU a ring that has been behind for so long that it refuses nearly all but regulars.
pub fn fill_cpus(files: &Sandbox) {
    let mut ring = Ring::zeroed();
    for period in 1..40_u64 {
        for lot in 0..1000 * period as u32 {
            let is_refused = Rank::KNOWN < ring.lowest(lot.wrapping_mul(40_503));
            ring.seen += 1;
            ring.count_offered(Rank::KNOWN, is_refused);
            (!is_refused).then(|| ring.count_passed(Rank::KNOWN));
        }
        ring.note_poll(1, 64, true, &(period * 4 * MILLISECOND).into());
    }
    ring.ranks_until = FOREVER;
    let pin = files.pin_dir().join(format!("maps-{}-0/CPUS", limiter_common::LAYOUT_VERSION));
    let map = Map::PerCpuArray(MapData::from_pin(pin).unwrap());
    let mut cpus = PerCpuArray::<_, [u8; size_of::<Cpu>()]>::try_from(map).unwrap();
    let with_ring = |bytes: &[u8; _]| {
        let mut cpu: Cpu = bytemuck::pod_read_unaligned(bytes);
        // A CPU's refusals are timed by its ring's count of packets.
        (cpu.local.ring, cpu.local.refusals) = (ring, Zeroable::zeroed());
        bytemuck::cast(cpu)
    };
    let values = Vec::from_iter(cpus.get(&0, 0).unwrap().iter().map(with_ring));
    cpus.set(0, PerCpuValues::try_from(values).unwrap(), 0).unwrap();
}
