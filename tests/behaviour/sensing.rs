//! Each loss is laid to the socket that had it.

use limiter_tests::{
    daemon::Host,
    frame::{Frame, PORT, port_offset},
    seconds,
    traffic::{Sender, repeat_during},
    wait_until,
};
use std::net::UdpSocket;

/// The sensors go on one after another, so the first of them sees halves of losses alone.
#[test]
fn a_start_in_the_middle_of_losses_does_not_cross_two_services_on_one_port() {
    let mut host = Host::default();
    let (inside, sender) = (host.wire.host.clone(), &Sender::new(&host.wire));
    inside.ip("address add 192.0.2.9/24 dev wan");
    let [(to_stuck, _stuck), (to_server, server)] = [1, 9].map(|last| {
        let (destination, source_port) = ([192, 0, 2, last].into(), 40_000 + port_offset());
        let frame = Frame { destination, source_port, ..Frame::udp([198, 51, 100, last].into()) };
        (frame.bytes(), inside.enter(|| UdpSocket::bind((destination, PORT)).unwrap()))
    });
    // Attaching resets the link, which loses a few.
    let to_both = || [&to_stuck, &to_server].into_iter().for_each(|frame| sender.offer(frame));
    repeat_during(
        4000.0,
        || to_both,
        || {
            host.start("");
            wait_until("both are refused", || host.packets(&["\"drop\""]) > 4000);
        },
    );

    server.set_read_timeout(Some(seconds(0.2))).unwrap();
    while server.recv(&mut [0]).is_ok() {}
    server.set_read_timeout(Some(seconds(10.0))).unwrap();
    sender.send(&to_server);
    server.recv(&mut [0]).expect("the packet was refused for its neighbour's queue");
}
