//! Interfaces by pattern, and many of them.

use limiter_tests::{
    daemon::{Host, http_get},
    frame::Frame,
    traffic::Sender,
    wait_until,
};
use nix::sys::signal::Signal;
use std::{collections::BTreeSet, fs, process::Stdio, time::Instant};

const MANY: usize = 101;

fn filtered(host: &Host) -> Vec<String> {
    let status = host.attempt("status --json").stdout;
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    let interfaces = status["interfaces"].as_array().unwrap().iter();
    let filtered = interfaces.filter(|interface| interface["filtered"] == true);
    filtered.map(|interface| interface["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_pattern_follows_the_interfaces_that_come_and_go_and_leaves_no_pins_behind() {
    let mut host = Host::default();
    host.attempt(&host.run_words("-i en*")).assert_failed(1, "there is no interface named en*");
    host.wire.plug("eno1");
    host.wire.host.ip("link add eno2 type veth peer name spare");
    host.configure("interfaces = ['en*', 'eth[0-9]']");
    host.start("");
    let health = || http_get(&host.wire.host, 9480, "/healthz").unwrap().0;
    assert_eq!((filtered(&host), health()), (vec!["eno1".to_owned()], 200));
    host.wire.plug("eth0");
    wait_until("the new one is filtered", || filtered(&host) == ["eno1", "eth0"]);

    host.wire.host.ip("link set eno1 name lan");
    wait_until("the renamed one is let go", || !host.wire.has_xdp("lan"));
    let maps = host.pins().into_iter().find(|name| name.starts_with("maps-")).unwrap();
    let counters = host.files.pin_dir().join(maps).join("COUNTERS-eno1");
    wait_until("its counters are gone", || !fs::exists(&counters).unwrap());
    assert!(host.pins().iter().all(|name| !name.contains("eno1")) && !host.wire.has_xdp("wan"));

    ["eth0", "eno2"].iter().for_each(|name| _ = host.wire.host.ip(&format!("link delete {name}")));
    let unfiltered = "limiter_interface_filtered{interface=\"en*\"} 0";
    wait_until("the host shows as unfiltered", || host.metrics().contains(unfiltered));
    assert_eq!(health(), 503);
}

#[test]
fn a_restart_during_a_trial_leaves_the_earlier_interfaces_filtered() {
    let mut host = Host::running("");
    host.wire.plug("lan");
    host.configure("interfaces = ['l*']");
    host.cli("reload --revert-after 1h");
    assert_eq!(["wan", "lan"].map(|name| host.wire.has_xdp(name)), [false, true]);
    host.stop(Signal::SIGUSR2);
    assert_eq!(["wan", "lan"].map(|name| host.wire.has_xdp(name)), [true, false]);
}

mod slow {
    use super::*;

    #[test]
    fn many_interfaces_share_one_filter_and_each_counts_its_own_packets() {
        let mut host = Host::default();
        (0..MANY).for_each(|number| host.wire.plug(&format!("en{number}")));
        host.configure("interfaces = ['e*']");
        let start = Instant::now();
        host.start("");
        wait_until("all are filtered", || filtered(&host).len() == MANY);
        println!("starting took {:?}", start.elapsed());
        // The next to come takes the place of this one's counters.
        host.wire.host.ip("link delete en1");
        wait_until("it is forgotten", || !host.pins().contains(&"programs-en1".to_owned()));
        host.wire.plug("eth0");
        wait_until("the new one is filtered", || filtered(&host).len() == MANY);

        let names = filtered(&host);
        let pins_of = |name| fs::read_dir(host.files.pin_dir().join(format!("programs-{name}")));
        let pins = names.iter().flat_map(|name| pins_of(name).unwrap());
        let pins = pins.map(|pin| pin.unwrap().file_name().into_string().unwrap());
        assert_eq!(BTreeSet::from_iter(pins.filter(|pin| pin.starts_with("TAIL_CALLS"))).len(), 1);
        for (count, name) in (1..).zip(&names) {
            Sender::on(&host.wire.client, name).repeat(&Frame::from("198.51.100.1"), count);
        }
        for (count, name) in (1..).zip(&names).step_by(10) {
            let label = format!("interface=\"{name}\"");
            wait_until("they are counted", || host.packets(&[&label]) == count);
        }
    }

    #[test]
    fn the_way_out_does_not_wait_for_many_interfaces_at_a_reload_or_a_start() {
        let mut host = Host::running("");
        (0..MANY).for_each(|number| host.wire.plug(&format!("en{number}")));
        let attached = |host: &Host| host.wire.host.ip("link show").matches("prog/xdp").count();
        let assert_way_out_is_open = |host: &Host| {
            wait_until("it has begun", || attached(host) >= 2);
            let start = Instant::now();
            host.cli("mode observe");
            println!("mode observe took {:?}", start.elapsed());
            assert!(attached(host) < MANY / 2, "{}", attached(host));
        };
        host.configure("interfaces = ['en*']");
        let mut reload = host.command("reload").stdout(Stdio::null()).spawn().unwrap();
        assert_way_out_is_open(&host);
        assert!(reload.wait().unwrap().success());
        assert_eq!(filtered(&host).len(), MANY);

        host.stop(Signal::SIGTERM);
        host.spawn("");
        assert_way_out_is_open(&host);
    }
}
