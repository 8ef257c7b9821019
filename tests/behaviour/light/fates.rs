//! `inspect` against a tap, after a flood with too many sources to record.

use limiter_tests::{
    daemon::Host,
    frame::{Frame, PORT, scattered},
    kernel::one_rule,
    seconds,
    traffic::{Sender, mingle},
};
use nix::sys::{
    signal::Signal,
    socket::{setsockopt, sockopt::RcvBufForce},
};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, UdpSocket},
    sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    thread::sleep,
};

const CLIENTS: u64 = 1000;
/// The others first come in the flood.
const KNOWN: u64 = 700;
/// So many of the known ones go beyond their own budget in the flood.
const GREEDY: u64 = 100;
const FORGED: u64 = 1_000_000;

fn client(number: u64) -> IpAddr {
    Ipv4Addr::from_bits(0xc612_0000 + number as u32 * 64).into()
}

#[test]
fn after_a_million_sources_and_a_restart_no_answer_is_wrong_and_known_clients_get_a_definite_one() {
    assert_fates_outlast(Signal::SIGTERM, 0.5);
}

#[test]
fn so_it_is_after_a_crash_some_seconds_later() {
    assert_fates_outlast(Signal::SIGKILL, 5.0);
}

fn assert_fates_outlast(signal: Signal, pause: f64) {
    let mut host = Host::running(&one_rule("per-source.rate = '6/s'\ntotal.rate = '5k/s'"));
    let tap = host.wire.host.enter(|| UdpSocket::bind(("0.0.0.0", PORT)).unwrap());
    setsockopt(&tap, RcvBufForce, &(512 << 20)).unwrap();
    let (wire, lost) =
        (host.wire.clone(), &Vec::from_iter((0..CLIENTS).map(|_| AtomicI64::new(0))));
    let forged = &AtomicU64::new(0);
    let run = |rates, length| {
        mingle(rates, seconds(length), || {
            let sender = Sender::new(&wire);
            move |kind, n, _| {
                let Some(&number) =
                    [n % KNOWN, n % GREEDY, KNOWN + n % (CLIENTS - KNOWN)].get(kind)
                else {
                    return sender
                        .send(&Frame::udp(scattered(forged.fetch_add(1, Relaxed))).bytes());
                };
                lost[number as usize].fetch_add(1, Relaxed);
                sender.send(&Frame::udp(client(number)).marked(1).bytes());
            }
        })
    };
    run([1400.0, 0.0, 0.0, 0.0], 9.0);
    while forged.load(Relaxed) < FORGED {
        run([1400.0, 1000.0, 100.0, 60_000.0], 6.0);
    }
    sleep(seconds(pause));
    host.stop(signal);
    host.start("");

    tap.set_nonblocking(true).unwrap();
    let (numbers, mut mark) = (BTreeMap::from_iter((0..CLIENTS).map(|n| (client(n), n))), [0]);
    while let Ok((_, sender)) = tap.recv_from(&mut mark) {
        if mark == [1] {
            lost[numbers[&sender.ip()] as usize].fetch_sub(1, Relaxed);
        }
    }
    let mut answers = BTreeMap::<_, u64>::new();
    for number in 0..CLIENTS {
        let reply = host.api(&format!("GET /v1/inspect/{}", client(number)), "").2;
        let reply: Value = serde_json::from_str(&reply).unwrap();
        let (has_lost, said) =
            (lost[number as usize].load(Relaxed) > 0, reply["dropped"].as_str().unwrap());
        assert_ne!(said, if has_lost { "no" } else { "yes" }, "{}", reply["answer"]);
        *answers.entry((number < KNOWN, said.to_owned())).or_default() += 1;
    }
    println!("{forged:?} forged; by whether they were known: {answers:?}");
    let count =
        |is_known, said: &str| answers.get(&(is_known, said.to_owned())).copied().unwrap_or(0);
    assert!(count(true, "yes") >= GREEDY && count(true, "no") > 0 && count(false, "maybe") > 0);
    assert!(count(true, "maybe") <= KNOWN / 20);
    let stranger = host.cli("inspect 203.0.113.77");
    assert!(
        stranger.starts_with("Maybe: ") && stranger.contains("a flood on udp/5300"),
        "{stranger}"
    );
}
