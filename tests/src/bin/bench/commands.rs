//! How long the start, each command and a scrape take, on a small host and on a large one.

use crate::{
    lists::{addresses, state_on_disk},
    series::{Series, heading, is_wanted, timed},
};
use limiter_policy::text::joined;
use limiter_tests::{
    daemon::Host,
    frame::{Frame, forge, scattered},
    pcap, seconds,
    traffic::Sender,
};
use nix::sys::signal::Signal;

const ROUNDS: usize = 5;
/// In this order, since some undo the one before.
const COMMANDS: [&str; 26] = [
    "status",
    "top --once",
    "inspect 16.0.0.1",
    "rule list",
    "limit list",
    "config show",
    "ban list",
    "feed list",
    "attack list",
    "doctor --interface wan --pin-dir bpf/limiter",
    "check limiter.toml",
    "deny list",
    "deny add 203.0.113.7",
    "deny remove 203.0.113.7",
    "limit set port-1 --rate 7/s",
    "limit reset port-1",
    "mode observe",
    "mode reset",
    "rule add extra --ports 9 --rate 5/s",
    "rule remove extra",
    "reload --dry-run",
    "reload",
    "feed refresh",
    "feed parse feed",
    "simulate capture --config limiter.toml",
    "suggest capture",
];

struct Size {
    interfaces: usize,
    rules: usize,
    feed: usize,
    denied: usize,
    banned: u64,
    captured: u64,
}

fn lines(count: usize, seed: u64) -> String {
    addresses(count, seed).map(|address| format!("{address}\n")).collect()
}

fn set_up(host: &Host, size: &Size) {
    let names = Vec::from_iter((1..size.interfaces).map(|number| format!("wan{number}")));
    names.iter().for_each(|name| host.wire.plug(name));
    let rule = |port| {
        format!(
            "[[rule]]\nname = 'port-{port}'\nports = [{port}]\nper-source.rate = '100/s'\ntotal.rate = '5k/s'\n"
        )
    };
    host.configure(&format!(
        "interfaces = ['wan', {}]\n[[feed]]\nname = 'big'\naction = 'deny'\npath = 'feed'\n{}\
         [[rule]]\nname = 'rest'\nper-source.rate = '1/m'\nban = {{ drops = 1, within = '1m', for = '1h' }}",
        joined(names.iter().map(|name| format!("'{name}'")), ", "),
        (1..size.rules).map(rule).collect::<String>(),
    ));
    host.files.write("feed", lines(size.feed, 1));
    host.files.write("denied", lines(size.denied, 2));
    let mut bytes = Frame::from("16.0.0.1").to_port(1).bytes();
    let packet = |number: u64| {
        forge(
            &mut bytes,
            scattered(if number.is_multiple_of(2) { number } else { number % 10_000 }),
        );
        (number * 10_000, bytes.clone())
    };
    host.files.write("capture", pcap::file(pcap::ETHERNET, 128, (0..size.captured).map(packet)));
}

/// In milliseconds.
fn measure(size: &Size) -> Vec<(&'static str, Series)> {
    let mut host = Host::default();
    let _disk = state_on_disk(&host);
    set_up(&host, size);
    let first_start = Series(vec![1000.0 * timed(|| host.start(""))]);
    host.cli("deny import denied --force");
    Sender::new(&host.wire).spoof(0, f64::MAX, seconds(3.0), |n| scattered(n / 3 % size.banned));
    let wanted = COMMANDS.into_iter().filter(|words| is_wanted("SCENE", words));
    let mut rows = Vec::from_iter(wanted.map(|words| (words, Series::default())));
    let [mut scrape, mut stop, mut start] = <[Series; 3]>::default();
    for _ in 0..ROUNDS {
        for (words, series) in &mut rows {
            series.0.push(1000.0 * timed(|| host.cli(words)));
        }
        scrape.0.push(1000.0 * timed(|| host.metrics()));
    }
    for _ in 0..ROUNDS {
        stop.0.push(1000.0 * timed(|| host.stop(Signal::SIGTERM)));
        start.0.push(1000.0 * timed(|| host.start("")));
    }
    rows.extend([("A scrape", scrape), ("The first start", first_start)]);
    rows.extend([("A stop", stop), ("A later start", start)]);
    rows
}

pub fn run() {
    let [small, large] = [
        Size { interfaces: 1, rules: 3, feed: 100, denied: 10, banned: 10, captured: 10_000 },
        Size {
            interfaces: 16,
            rules: 60,
            feed: 1_000_000,
            denied: 100_000,
            banned: 15_000,
            captured: 1_000_000,
        },
    ]
    .map(|size| measure(&size));
    heading("Milliseconds for each command", &["Command", "A small host", "A large host"]);
    for ((name, small), (_, large)) in small.iter().zip(&large) {
        println!("| {name} | {small:.0} | {large:.0} |");
    }
}
