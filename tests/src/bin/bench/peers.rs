//! limiter beside nftables and hashlimit, over a veth, all with the same two limits.

use crate::series::{Series, heading};
use limiter_tests::{
    baselines::Baselines,
    daemon::Host,
    frame::{Frame, scattered},
    kernel::one_rule,
    seconds,
    traffic::{Receiver, Sender, Siege, thread_time},
};

const ROUNDS: usize = 3;

/// Sets a filter up on the host. What it returns must stay alive.
type Install = fn(&mut Host) -> Option<Baselines>;

fn floor(host: &mut Host) -> Option<Baselines> {
    let mut baselines = Baselines::default();
    host.wire.host.enter(|| {
        baselines.program_mut("floor").attach("wan", aya::programs::XdpMode::Driver).unwrap()
    });
    Some(baselines)
}

fn limiter(host: &mut Host) -> Option<Baselines> {
    host.configure(&one_rule("per-source = { rate = '100/s' }\ntotal = { rate = '10k/s' }"));
    host.start("");
    None
}

fn nftables(host: &mut Host) -> Option<Baselines> {
    let rules = "table ip flood {
        set sources { type ipv4_addr; size 1000000; flags dynamic, timeout; timeout 10s; }
        chain raw {
            type filter hook prerouting priority raw;
            update @sources { ip saddr limit rate over 100/second burst 100 packets } drop
            limit rate over 10000/second burst 10000 packets drop
        }
    }\n";
    host.wire.host.run(&format!("nft -f {}", host.files.write("rules.nft", rules)));
    None
}

fn hashlimit(host: &mut Host) -> Option<Baselines> {
    let append = "iptables-legacy -t raw -A PREROUTING -j DROP -m hashlimit";
    host.wire.host.run(&format!(
        "{append} --hashlimit-name sources --hashlimit-mode srcip --hashlimit-above 100/sec --hashlimit-burst 100 \
         --hashlimit-htable-size 1048576 --hashlimit-htable-max 1000000 --hashlimit-htable-expire 10000"
    ));
    host.wire.host.run(&format!(
        "{append} --hashlimit-name total --hashlimit-above 10000/sec --hashlimit-burst 10000"
    ));
    None
}

/// Nanoseconds a packet for one source and for spoofed ones, and the percentage of clients served.
fn measure(install: Install) -> [f64; 3] {
    let mut host = Host::default();
    let _installed = install(&mut host);
    let served = Siege::run(&host.wire, 300_000.0, seconds(3.0), scattered).client_share * 100.0;
    // The siege's socket closes a moment after it ends.
    std::thread::sleep(seconds(0.3));
    let (sender, _receiver) = (Sender::new(&host.wire), Receiver::new(&host.wire));
    let cost = |send: &dyn Fn() -> u64| {
        let start = thread_time();
        let sent = send();
        (thread_time() - start).as_nanos() as f64 / sent as f64
    };
    let spoofed = cost(&|| sender.spoof(0, f64::MAX, seconds(1.0), |n| scattered(n + 10_000_000)));
    [cost(&|| sender.flood(&Frame::from("198.51.100.7"), seconds(1.0))), spoofed, served]
}

pub fn run() {
    let contenders: [(&str, Install); 4] = [
        ("Bare XDP_DROP", floor),
        ("limiter", limiter),
        ("nftables meter", nftables),
        ("iptables hashlimit", hashlimit),
    ];
    let mut results: [[Series; 3]; 4] = Default::default();
    for _ in 0..ROUNDS {
        for ((_, install), series) in contenders.iter().zip(&mut results) {
            series
                .iter_mut()
                .zip(measure(*install))
                .for_each(|(series, value)| series.0.push(value));
        }
    }
    heading(
        "Over a veth: nanoseconds a packet, sending included, and real clients served in a spoofed flood",
        &["Filter", "One source", "Spoofed", "Clients served, %"],
    );
    for ((name, _), [one, spoofed, served]) in contenders.iter().zip(&results) {
        println!("| {name} | {one:.0} | {spoofed:.0} | {served} |");
    }
}
