//! A CPU that receiving fills.

use crate::light::honest::assert_as_well;
use limiter_tests::{
    assert_has,
    daemon::Host,
    frame::scattered,
    full_cpu::{BOTS, Junk, receive_on_first_cpu, receive_on_first_cpu_from},
    kernel::one_rule,
    seconds,
    traffic::{Receiver, Sender},
    trial::{Senders, Server, Stage, Trial},
    visitors::{VISITORS, WebServer, fetch_page, visit},
};

#[test]
fn bots_that_have_become_regulars_cannot_fill_a_cpu() {
    let host = Host::running(&one_rule("ports = [1]"));
    let _far_end = receive_on_first_cpu(&host);
    let (_server, _receiver) = (WebServer::start(&host.wire.host), Receiver::new(&host.wire));
    Sender::new(&host.wire).spoof(0, 2000.0, seconds(15.0), |number| scattered(number % BOTS));
    let served = Junk::Bots.during(&host, || visit(&host.wire, fetch_page)).len();
    println!("{served} served");
    assert_has(&host.log(), "because receiving fills a CPU");
    assert!(served >= VISITORS * 3 / 4, "{served}");
}

#[test]
fn visitors_get_through_floods_that_fill_the_receiving_cpu() {
    for junk in [Junk::Syns, Junk::ClosedPorts] {
        let host = Host::running(&one_rule("ports = [1]"));
        let _far_end = receive_on_first_cpu(&host);
        let _server = WebServer::start(&host.wire.host);
        let served = junk.during(&host, || visit(&host.wire, fetch_page)).len();
        println!("{junk:?}: {served} served");
        assert_has(&host.log(), "host is held to ");
        assert_has(&host.log(), "because receiving fills a CPU");
        assert!(served >= VISITORS * 3 / 4, "{junk:?}: {served}");
    }
}

#[test]
fn one_time_clients_lose_nothing_while_another_device_fills_a_cpu() {
    let server = Server { capacity: 100_000.0, buffer: 32 << 20, ..Server::default() };
    let trial = Trial::new(4.0, server, [Senders::steady(0, 30_000.0, 0.0..4.0)]);
    let heard = [None, Some("")].map(|config| {
        let stage = Stage::new(config);
        stage.host.wire.plug("lan");
        let _far_end = receive_on_first_cpu_from(&stage.host, "lan");
        Junk::ClosedPorts.during_on(&stage.host, "lan", || stage.play(&trial))
    });
    assert_as_well(&heard, 1, 0.0);
}
