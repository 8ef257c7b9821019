use limiter_tests::{
    assert_has,
    daemon::Host,
    frame::Frame,
    kernel::one_rule,
    seconds,
    traffic::{Receiver, Sender},
    wait_until,
};
use nix::sys::signal::Signal;
use std::{fs, thread};

#[test]
fn kill_9_in_a_flood_refills_no_bucket_and_loses_no_count_or_change() {
    let mut host = Host::running(&one_rule("per-source.rate = '1000/h'"));
    host.cli("limit set all --rate 100/d");
    host.cli("deny add 203.0.113.0/24 --note scanner");
    let (sender, receiver) = (Sender::new(&host.wire), Receiver::new(&host.wire));
    let sent = sender.during(&Frame::from("198.51.100.7"), || {
        for _ in 0..3 {
            thread::sleep(seconds(0.2));
            host.stop(Signal::SIGKILL);
            thread::sleep(seconds(0.2));
            host.start("");
        }
    });
    assert_eq!(receiver.take(0), 100);
    assert_eq!((host.packets(&["pass"]), host.packets(&["per_source"])), (100, sent - 100));
    assert_has(&host.cli("deny list"), "scanner");
    assert_has(&host.cli("limit list"), "100/d");
}

#[test]
fn pins_of_another_size_or_layout_are_replaced_without_a_gap() {
    let config = |size| format!("max-sources = {size}\n{}", one_rule("per-source.rate = '0/s'"));
    let mut host = Host::running(&config(1000));
    let (sender, receiver) = (Sender::new(&host.wire), Receiver::new(&host.wire));
    sender.during(&Frame::from("198.51.100.7"), || {
        host.stop(Signal::SIGUSR2);
        host.configure(&config(5000));
        host.start("");
        host.stop(Signal::SIGUSR2);
        let maps = host.pins().into_iter().find(|name| name.starts_with("maps")).unwrap();
        fs::rename(host.files.pin_dir().join(maps), host.files.pin_dir().join("maps-0-0")).unwrap();
        host.start("");
    });
    assert_eq!(receiver.take(0), 0);
    assert_eq!(host.metric("limiter_buckets_capacity", &[]), 10_000);
    assert_eq!(
        host.pins(),
        [
            "egress-link-2",
            "link-wan",
            &format!("maps-{}-0", limiter_common::LAYOUT_VERSION),
            "missed-calls",
            "programs-wan"
        ]
    );
}

#[test]
fn timed_entries_lapse_while_the_daemon_is_down() {
    let mut host = Host::running(&one_rule("per-source.rate = '1000/s'"));
    let (sender, receiver) = (Sender::new(&host.wire), Receiver::new(&host.wire));
    host.cli("deny add 203.0.113.0/24");
    host.cli("deny add 198.51.100.7 203.0.113.7 --for 2s");
    host.stop(Signal::SIGKILL);
    let received = |source| {
        sender.repeat(&Frame::from(source), 1);
        receiver.take(0)
    };
    assert_eq!(received("198.51.100.7"), 0);
    thread::sleep(seconds(2.0));
    assert_eq!((received("198.51.100.7"), received("203.0.113.7")), (1, 0));
    host.start("");
    wait_until("they are forgotten", || host.json("status")["lists"]["deny"] == 1);
}

mod slow {
    #[test]
    fn kills_at_random_moments_lose_nothing_and_open_no_gap() {
        assert!(limiter_tests::chaos::kill_repeatedly(30, 8) > 0);
    }
}

#[test]
fn returning_clients_of_format_1_last_through_a_reboot_and_are_erased_on_request() {
    let mut host = Host::default();
    // It is dated in the year 2200, so that it never grows too old. It has one service and one client.
    let whole = std::fs::read(limiter_tests::source("tests/stores/returning-clients-1")).unwrap();
    std::fs::create_dir(host.files.path("state")).unwrap();
    let path = host.files.write("state/returning-clients", &whole);
    for boots in 1..=2 {
        host.start("");
        assert_eq!(host.log().matches("restored the returning clients clients=1").count(), boots);
        host.stop(Signal::SIGTERM);
        let [saved, first] = [std::fs::read(&path).unwrap(), whole.clone()].map(|bytes| {
            let bytes = flate2::read::GzDecoder::new(&bytes[..]);
            std::io::Read::bytes(std::io::BufReader::new(bytes))
                .collect::<Result<Vec<_>, _>>()
                .unwrap()
        });
        // From the key to the client's hash.
        assert_eq!(saved[16..saved.len() - 5], first[16..first.len() - 5]);
    }
    host.files.write("state/returning-clients", &whole[..40]);
    host.configure("remember = '0s'");
    host.start("");
    limiter_tests::assert_has(&host.log(), "starting without returning clients");
    host.stop(Signal::SIGTERM);
    assert!(!std::path::Path::new(&path).exists());
}
