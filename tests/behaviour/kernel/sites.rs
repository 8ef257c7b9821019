//! Gives the program the packets of scenes that the model has played. No daemon runs.

use limiter_common::{outcome::Action, pressure::tcp::busy::Busyness, state::hash::Seed};
use limiter_datapath::Knowledge;
use limiter_simulate::SEED;
use limiter_tests::{
    frame::{ACK, Frame, RST, SYN},
    kernel::{Kernel, SECOND, XDP_DROP, XDP_PASS},
    site::{
        Crossing, Scene,
        scenes::{self, PEACE, named},
    },
    traffic::pin_to_cpu,
};

const FLAGS: usize = 13;

/// The frame, and where its TCP header starts.
fn frame(Crossing { packet, bytes, .. }: &Crossing) -> (Vec<u8>, usize) {
    let len = packet.transport_end as usize;
    let frame = Frame {
        destination: packet.destination.into(),
        source_port: packet.source_port as u16,
        port: packet.destination_port as u16,
        payload: vec![bytes[20]; len - 20],
        ..Frame::udp(packet.source.into()).tcp(bytes[FLAGS])
    };
    let mut frame = frame.bytes();
    let start = frame.len() - len;
    frame[start + 4..start + 12].copy_from_slice(&bytes[4..12]);
    (frame, start)
}

/// The first seconds of the trouble. `check` gets the model's action and the program's for each packet.
fn replay(mut scene: Scene, config: &str, mut check: impl FnMut(&Crossing, Action)) -> Kernel {
    // A test run takes no frame beyond a page.
    scene.site.page_bytes = 2000;
    let end = (PEACE as u64 + 12) * SECOND;
    // The lots depend on how many packets a CPU has seen.
    pin_to_cpu(0);
    let mut kernel =
        Kernel::knowing(config, &Knowledge { seed: Seed::new(SEED), memos: Vec::new() });
    kernel.datapath.maps().control().flows_are_complete.set(1);
    scene.model_with_tap(true, 1, &mut |crossing| {
        if crossing.nanoseconds >= end {
            return;
        }
        let (bytes, start) = frame(&crossing);
        kernel.at(crossing.nanoseconds);
        if crossing.action.is_none() {
            return kernel.send_bytes(&bytes);
        }
        let action = match kernel.run_and_read(&bytes) {
            (XDP_PASS, after) if after[start + FLAGS] & RST != 0 => Action::Reset,
            (XDP_PASS, _) => Action::Pass,
            (XDP_DROP, _) => Action::Drop,
            (other, _) => panic!("the program returned {other}"),
        };
        check(&crossing, action);
    });
    kernel
}

fn agrees(scene: Scene, wanted: Action) -> Kernel {
    let mut count = 0;
    let kernel = replay(scene, "", |crossing, action| {
        assert_eq!(Some(action), crossing.action, "at {} ns", crossing.nanoseconds);
        count += usize::from(action == wanted);
    });
    assert!(count > 100, "{count}");
    kernel
}

#[test]
fn the_program_takes_back_slots_as_the_model_does() {
    agrees(named(scenes::bots(), "slow connections on nginx"), Action::Reset);
}

#[test]
fn the_program_holds_a_swarm_over_ipv6_as_the_model_does() {
    agrees(named(scenes::cunning(), "a new address of one subnet for each request"), Action::Drop);
}

#[test]
fn the_program_holds_bots_as_the_model_does_and_gives_them_no_new_quic_connection() {
    let scene = named(scenes::bots(), "300 bots that reconnect");
    let [bot, visitor] = [scene.source(2, 0, 0), [203, 0, 113, 1].into()];
    let kernel = agrees(scene, Action::Drop);
    let quic =
        |source, first| Frame { payload: vec![first; 1200], ..Frame::udp(source).to_port(443) };
    assert_eq!(kernel.reason(&quic(bot, 0xc0)), "overload");
    assert!(kernel.passes(&quic(visitor, 0xc0)) && kernel.passes(&quic(bot, 0x40)));
}

#[test]
fn a_connection_that_comes_back_after_a_feigned_reset_counts_again_though_it_is_refused() {
    let scene = named(scenes::bots(), "300 bots that reconnect");
    let bot = scene.source(2, 0, 0);
    let mut kernel = agrees(scene, Action::Drop);
    let connections = |kernel: &Kernel| {
        let (maps, source) =
            (kernel.datapath.maps(), kernel.datapath.policy().hash_source(bot.into()));
        let service = maps.pressure().tcp.sights(maps.now()).next().unwrap();
        let busyness = Busyness::of(maps.account(source.salted(service.salt)), maps.now());
        (service, busyness.connections())
    };
    let (service, before) = connections(&kernel);
    // Each request that is admitted takes room, until one finds none.
    let is_refused = |number: u16| {
        let segment = |flags| Frame {
            destination: service.address.into(),
            source_port: number,
            payload: Vec::new(),
            ..Frame::udp(bot).tcp(flags).to_port(service.port)
        };
        kernel.send(&Frame { sequence: 0, ..segment(SYN | ACK).turned() });
        assert!(kernel.passes(&segment(ACK)) && kernel.passes(&segment(RST)));
        assert_eq!(connections(&kernel).1, before + u64::from(number) - 1);
        let is_syn_refused = !kernel.passes(&segment(SYN));
        let is_data_refused = !kernel.passes(&Frame { payload: vec![1; 100], ..segment(ACK) });
        assert_eq!(connections(&kernel).1, before + u64::from(number));
        is_syn_refused && is_data_refused
    };
    assert!((1..200).any(is_refused));
}

#[test]
fn report_only_counts_and_off_does_nothing() {
    for (overload, counts) in [("report", true), ("off", false)] {
        let scene = named(scenes::bots(), "300 bots that reconnect");
        let config = format!("overload = '{overload}'");
        let kernel = replay(scene, &config, |_, action| assert_eq!(action, Action::Pass));
        let is_counted =
            kernel.counts().keys().any(|it| (it.1, it.2) == ("would_drop", "overload"));
        assert_eq!(is_counted, counts);
    }
}
