//! How far the repeated refusal of a flooding source reaches.

use limiter_tests::{
    frame::{ACK, Frame, PORT, SYN},
    kernel::{Kernel, MILLISECOND, XDP_DROP, test_run},
    pressed::{PressedSocket, fill_cpus},
    traffic::pin_to_cpu,
};

fn flooder() -> Frame {
    Frame::from("198.51.100.7")
}

fn flood(kernel: &Kernel, frame: &Frame) {
    pin_to_cpu(0);
    assert_eq!(test_run(kernel.xdp(), &frame.bytes(), 20_000), XDP_DROP);
}

#[test]
fn a_queue_that_has_drained_is_asked_again_within_64_packets_or_at_the_next_tick() {
    let kernel = Kernel::new("");
    let socket = PressedSocket::new(&kernel, &[flooder()]);
    flood(&kernel, &flooder());
    socket.empty();
    let passed = kernel.passed_of(100, &flooder());
    assert!((37..100).contains(&passed), "{passed}");
    socket.fill();
    flood(&kernel, &flooder());
    socket.empty();
    kernel.datapath.maps().control().clock.add(MILLISECOND);
    assert_eq!(kernel.passed_of(100, &flooder()), 100);
}

#[test]
fn a_full_sockets_refusal_spares_other_services_and_ends_with_the_policy() {
    let mut kernel = Kernel::new("");
    let _socket = PressedSocket::new(&kernel, &[flooder()]);
    let elsewhere = Frame { destination: [192, 0, 2, 9].into(), ..flooder() };
    for other in [elsewhere, flooder().to_port(PORT + 1), flooder().tcp(SYN)] {
        flood(&kernel, &flooder());
        assert!(kernel.passes(&other), "{other:?}");
    }
    flood(&kernel, &flooder());
    kernel.configure("allow = ['198.51.100.7']");
    assert!(kernel.passes(&flooder()));
}

#[test]
fn a_flood_in_a_clients_name_spares_its_connection_and_its_exempt_port() {
    let mut kernel = Kernel::new("[[rule]]\nname = 'logs'\nports = [514]\noverload = 'off'");
    let own = flooder().tcp(ACK);
    kernel.send(&Frame { sequence: 0, ..flooder().tcp(SYN | ACK).turned() });
    fill_cpus(&kernel.files);
    for (forged, real) in
        [(Frame { source_port: 9, ..own.clone() }, own), (flooder(), flooder().to_port(514))]
    {
        flood(&kernel, &forged);
        assert!(kernel.passes(&real), "{real:?}");
    }
}
