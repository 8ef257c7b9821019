//! A feed of a million entries: loading it, and living with it.

use crate::{
    packet_cost::{Case, PER_SOURCE, ROUNDS, SPOOFED, limiter, measure},
    series::{Series, heading, timed},
};
use limiter_tests::{baselines::Baselines, daemon::Host, frame::Frame, kernel::one_rule};
use limiter_user::{
    clock::Timestamp,
    compile::lists::EntryLayers,
    policy::{
        entry::{Entry, List, Origin},
        network::Network,
        overrides::Overrides,
    },
    store::Store,
};
use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

fn addresses(count: usize, seed: u64) -> impl Iterator<Item = Ipv4Addr> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || Ipv4Addr::from_bits(random.u32(1 << 24..224 << 24))).take(count)
}

/// Seconds until a new version is in force, peak MiB, and milliseconds for one `deny add`.
fn load(count: usize) -> [Series; 3] {
    let (mut host, mut series) = (Host::default(), <[Series; 3]>::default());
    let _disk = state_on_disk(&host);
    host.files.write("list", "198.51.100.7");
    host.configure("[[feed]]\nname = 'big'\naction = 'deny'\npath = 'list'\nrefresh = '1d'");
    host.start("");
    for round in 0..5 {
        host.files.write(
            "list",
            addresses(count, round).map(|address| format!("{address}\n")).collect::<String>(),
        );
        series[0].0.push(timed(|| host.cli("feed refresh")));
        series[1].0.push(host.memory("VmHWM"));
        series[2].0.extend(
            (0..5).map(|n| 1000.0 * timed(|| host.cli(&format!("deny add 203.0.{round}.{n}")))),
        );
    }
    series
}

/// Milliseconds to add again, and to remove, one of 100,000 entries that each have their own expiry.
fn edit_timed_entries() -> [Series; 2] {
    const COUNT: usize = 100_000;
    let mut host = Host::default();
    let disk = state_on_disk(&host);
    let store = Store::open(disk.path()).unwrap();
    let transaction = store.begin().unwrap();
    for (n, address) in (3600..).zip(addresses(COUNT, 0)) {
        let expires = Some(Timestamp::now().plus(Duration::from_secs(n)));
        let entry = Entry {
            network: IpAddr::V4(address).into(),
            origin: Origin::Command,
            expires,
            note: None,
        };
        store.add_entry(List::Deny, &entry).unwrap();
    }
    transaction.commit().unwrap();
    drop(store);
    host.start("");
    let mut targets = addresses(COUNT, 0).step_by(COUNT / 100);
    ["add --for 2h", "remove"].map(|words| {
        let command = |address| 1000.0 * timed(|| host.cli(&format!("deny {words} {address}")));
        Series(targets.by_ref().take(50).map(command).collect())
    })
}

/// Storing is part of the cost.
fn state_on_disk(host: &Host) -> tempfile::TempDir {
    let disk = tempfile::tempdir_in(limiter_tests::built("limiter").with_file_name("")).unwrap();
    std::os::unix::fs::symlink(disk.path(), host.files.path("state")).unwrap();
    disk
}

pub fn run() {
    let [add, remove] = edit_timed_entries();
    heading("One of 100,000 timed entries", &["Adding it again, ms", "Removing it, ms"]);
    println!("| {add} | {remove} |");
    heading(
        "Replacing a feed",
        &["Entries", "In force after, s", "Peak daemon memory, MiB", "Then one deny add, ms"],
    );
    for count in [100_000, 1_000_000] {
        let [seconds, memory, add] = load(count);
        println!("| {count} | {seconds:.2} | {:.0} | {add} |", memory.0[4]);
    }
    let (mut baselines, mut kernel, mut layers) =
        (Baselines::default(), limiter(&one_rule(PER_SOURCE)), EntryLayers::default());
    baselines.deny(addresses(1_000_000, 0).map(|address| (address, 32)));
    addresses(1_000_000, 0)
        .for_each(|address| layers.add(List::Deny, Network::from(IpAddr::V4(address)), None));
    kernel.push(&Overrides::default(), Vec::new(), &layers.build(limiter_tests::kernel::CLOCK));
    let frame = &Frame::from("16.0.0.1");
    let programs = [baselines.program("floor"), baselines.program("textbook"), kernel.xdp()];
    let traffic = [("Spoofed", SPOOFED), ("10,000 sources", 10_000), ("One flooding source", 1)];
    let cases: Vec<_> = traffic
        .iter()
        .flat_map(|&(name, sources)| {
            (0..3).map(move |index| {
                ((name, index), Case { program: programs[index], frame, sources })
            })
        })
        .collect();
    let gross = measure(&cases, ROUNDS);
    heading(
        "Nanoseconds a packet above the floor, with a million entries listed",
        &["Traffic", "Textbook", "limiter", "Times faster"],
    );
    for (name, _) in traffic {
        let [theirs, ours] = [1, 2].map(|index| gross[&(name, index)].minus(&gross[&(name, 0)]));
        println!("| {name} | {theirs} | {ours} | {} |", theirs.over(&ours));
    }
}
