//! Upgrades from the last release. What earlier ones have stored is in `tests/stores`.

use crate::{
    flows::{CLOSED, hears_answer, hooked},
    light::{
        shedding,
        standing::{CLIENT, assert_clients_withstand_a_flood, with_known_clients},
    },
};
use limiter_tests::{
    assert_has,
    crowd::{self, Flood},
    daemon::Host,
    frame::Frame,
    kernel::one_rule,
    released,
    traffic::{Receiver, Sender},
};
use nix::sys::signal::Signal;
use std::fs;

pub fn on_last_release() -> Host {
    let mut host = Host::default();
    host.binary = Some(released());
    host
}

pub fn upgrade(host: &mut Host) {
    host.stop(Signal::SIGUSR2);
    host.binary = None;
    host.start("");
}

#[test]
fn under_flood_it_takes_over_from_the_release_and_opens_its_store() {
    let mut host = on_last_release();
    host.files.write("list", "198.51.100.3");
    let ban = "ban = { drops = 1, within = '1s', for = '1h' }";
    let feed = "[[feed]]\nname = 'bad'\naction = 'deny'\npath = 'list'\n";
    host.configure(&format!("{feed}{}", one_rule(&format!("per-source.rate = '9/s'\n{ban}"))));
    host.start("");
    for words in
        ["allow add 198.51.100.1", "deny add 198.51.100.2 --for 1h", "limit set all --rate 0/s"]
    {
        host.cli(words);
    }
    host.fate_of("198.51.100.4");
    fs::remove_file(host.files.path("list")).unwrap();
    let receiver = Receiver::new(&host.wire);
    let sent = Sender::new(&host.wire).during(&Frame::from("198.51.100.7").marked(1), || {
        upgrade(&mut host);
    });
    assert_eq!((receiver.take(1), sent > 200), (0, true));
    assert_eq!(
        [1, 2, 3, 4, 5].map(|last| host.fate_of(&format!("198.51.100.{last}"))),
        ["pass allowlist", "drop denylist", "drop denylist", "drop banned", "drop per_source"]
    );
    assert_eq!(host.pins().len(), 5);
    host.stop(Signal::SIGTERM);
    assert!(!host.wire.has_xdp("wan") && !host.files.pin_dir().exists());
}

#[test]
fn the_outgoing_hook_is_taken_over_and_a_stop_removes_all() {
    let mut host = on_last_release();
    host.configure(&one_rule(CLOSED));
    host.start("");
    assert!(hears_answer(&host, 4000));
    upgrade(&mut host);
    assert!(hears_answer(&host, 4001) && hooked(&host) == 1);
    host.stop(Signal::SIGTERM);
    assert!(hooked(&host) == 0 && !host.wire.has_xdp("wan") && !host.files.pin_dir().exists());
}

mod light {
    use super::*;

    #[test]
    fn clients_of_the_released_build_are_known_after_the_upgrade() {
        let mut host = with_known_clients(on_last_release());
        upgrade(&mut host);
        assert_eq!(host.json(&format!("inspect {CLIENT}"))["known"], true);
        assert_clients_withstand_a_flood(&host);
    }

    #[test]
    fn normal_traffic_and_reports_of_the_released_build_outlast_the_upgrade() {
        let mut host = on_last_release();
        host.configure(&one_rule(shedding::RULE));
        host.start("");
        let receiver = crowd::receiver(&host.wire);
        crowd::send_normal_traffic(&host.wire);
        let served =
            |host: &Host| shedding::trial(&[Flood::CopyOfOne], 4.0).run(&host.wire, &receiver);
        served(&host);
        let signature = |host: &Host| host.json("attack show 1")["signature"].clone();
        let before = signature(&host);
        assert_has(before.as_str().unwrap(), "payload");
        upgrade(&mut host);
        assert_eq!(signature(&host), before);
        // This daemon has seen no calm second of its own.
        assert!(served(&host) >= 0.95);
    }
}
