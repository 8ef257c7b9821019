//! A feed of a million entries: loading it, and living with it. And the worst files to read.

use crate::{
    packet_cost::{Case, PER_SOURCE, ROUNDS, SPOOFED, limiter, measure},
    series::{Series, heading, timed},
};
use limiter_compile::lists::EntryLayers;
use limiter_policy::{
    clock::Timestamp,
    entry::{Entry, List, Origin},
    network::Network,
    overrides::Overrides,
};
use limiter_store::Store;
use limiter_tests::{baselines::Baselines, daemon::Host, frame::Frame, kernel::one_rule};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use std::{
    net::{IpAddr, Ipv4Addr},
    process::Stdio,
    time::Duration,
};

pub fn addresses(count: usize, seed: u64) -> impl Iterator<Item = Ipv4Addr> {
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
pub fn state_on_disk(host: &Host) -> tempfile::TempDir {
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

/// Repeats `piece` as often as the limits on size and on values allow. It counts as `values`.
fn filled(start: &str, piece: &str, values: usize, end: &str) -> Vec<u8> {
    let count = (((127 << 20) - start.len()) / piece.len()).min(31_900_000 / values);
    [start, &piece.repeat(count), end].concat().into()
}

/// A piece for each of `count` addresses, which replace its `@`.
fn listing(start: &str, piece: &str, count: usize, end: &str) -> Vec<u8> {
    let pieces = addresses(count, 0).map(|address| piece.replace('@', &address.to_string()));
    [start, &pieces.collect::<String>(), end].concat().into()
}

/// Each runs under the promised caps, and must end with a result or a refusal.
pub fn run_hostile() {
    const MOST: usize = 3_990_000;
    const NFT: &str = r#"{"nftables":[{"set":{"name":"a","elem":["#;
    const BAN: &str = r#"{"type":"ban","scope":"ip","value":"::","duration":"","scenario":1}"#;
    const CSCLI: &str =
        "id,source,ip,reason,action,country,as,events_count,expiration,simulated,alert_id\n";
    let row = |cell: &str| format!("1.2.3.4{}\n", cell.repeat(999));
    let nest = format!("{}{},", "[".repeat(100), "]".repeat(100));
    let described = format!(r#"{}"::"{},"#, r#"{"elem":{"val":"#.repeat(55), "}}".repeat(55));
    let path = format!(r#"{{"{}":"#, "a".repeat(100)).repeat(120);
    let gzip_header = b"\x1f\x8b\x08\0\0\0\0\0\0\x03";
    let files: [(&str, &dyn Fn() -> Vec<u8>); _] = [
        ("gzip: empty blocks", &|| {
            [&gzip_header[..], &b"\x02\x08\x20\x80\0".repeat(25 << 20)].concat()
        }),
        ("UTF-16: wide letters", &|| b"\xff\xfe".repeat(63 << 20)),
        ("table: short junk", &|| filled("", "a\n", 2, "")),
        ("table: most entries", &|| listing("", "@\ta b c d e f g\n", MOST, "")),
        ("table: most cells", &|| filled("", &row(",:::"), 1000, "")),
        ("table: too many cells", &|| filled("", &row(",a"), 1, "")),
        ("table: most words", &|| filled("", &format!("1.2.3.4 {}\n", "no:".repeat(999)), 2, "")),
        ("json: most entries", &|| listing("", "{\"ip\":\"@\",\"len\":32}\n", MOST, "")),
        ("json: most keys", &|| filled("{", r#""ipab":1,"#, 2, r#""a":1}"#)),
        ("json: longest path", &|| {
            filled(&format!("{path}["), r#""a","#, 1, &format!("1]{}", "}".repeat(120)))
        }),
        ("json: most values", &|| filled(r#"{"level":["#, "999,", 1, "1]}")),
        ("nft-json: nested arrays", &|| filled(&format!("{NFT}["), &nest, 100, "1]]}}]}")),
        ("nft-json: nested elements", &|| filled(NFT, &described, 221, r#""::"]}}]}"#)),
        ("crowdsec: most alerts", &|| {
            filled("[", &format!(r#"{{"decisions":[{BAN}]}},"#), 14, "{}]")
        }),
        ("crowdsec-csv", &|| listing(CSCLI, ",,ip:@,,ban,,,,,false,\n", 2_900_000, "")),
        ("nft", &|| listing("define a = {", "@ timeout 1d,", MOST, "}")),
        ("ipset", &|| listing("", "add a @ timeout 1\n", MOST, "")),
        ("ipset: too many with nomatch", &|| listing("add a ::1 nomatch\n", "add a @\n", MOST, "")),
        ("ipset-list", &|| listing("Name: a\nMembers:\n", "@ timeout 1\n", MOST, "")),
        ("iptables", &|| listing("", "-A a -s @ -j DROP\n", MOST, "")),
        ("nginx", &|| listing("", "deny @;\n", MOST, "")),
        ("apache", &|| listing("", "deny from @\n", MOST, "")),
        ("hosts-deny", &|| listing("", "sshd: @ : deny\n", MOST, "")),
        ("routeros", &|| listing("", "add address=@ list=a\n", 3_800_000, "")),
        ("emule", &|| listing("", "@-@,000,\n", 3_800_000, "")),
        ("p2p", &|| listing("", "a:@-@\n", MOST, "")),
        ("tor-exits", &|| listing("", "ExitAddress @\n", MOST, "")),
        ("delegated", &|| listing("", "arin||ipv4|@|3||assigned\n", 3_400_000, "")),
    ];
    let cpu_seconds = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0
    };
    let host = Host::default();
    heading("`feed parse` within 512 MiB and 20 s", &["File", "End", "CPU, s"]);
    for (name, bytes) in files {
        let mut command = host.wire.host.command("prlimit");
        command.args(["--data=536870912", "--cpu=20", "--core=0"]).arg(host.binary());
        command.args(["feed", "parse"]).arg(host.files.write("list", bytes()));
        let before = cpu_seconds();
        let end = match command.stdout(Stdio::null()).output().unwrap().status.code() {
            Some(0) => "read",
            Some(1) => "refused",
            other => panic!("{name}: it ended with {other:?}"),
        };
        println!("| {name} | {end} | {:.1} |", cpu_seconds() - before);
    }
}
