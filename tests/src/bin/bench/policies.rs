//! The costliest packet that an attacker can choose, for each policy that is shipped.

use crate::{
    packet_cost::{SPOOFED, limiter},
    series::{Series, heading},
};
use aya::programs::Xdp;
use limiter_common::outcome::RuleId;
use limiter_policy::config::BUILTIN_POLICY;
use limiter_tests::{
    baselines::Baselines,
    container::example,
    frame::{ACK, Frame, RST, SYN},
    kernel::Kernel,
    pressed::{PressedSocket, fill_cpus},
    seconds,
};
use std::{net::Ipv4Addr, thread::sleep};

/// What makes a policy refuse packets.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Budgets,
    ServiceOverload,
    HostOverload,
}

/// Each with the UDP and the TCP port of its service. The examples refuse only in an overload.
const POLICIES: [(&str, Cause, u16, u16); 7] = [
    ("built-in", Cause::Budgets, 53, 443),
    ("built-in", Cause::ServiceOverload, 53, 443),
    ("built-in", Cause::HostOverload, 53, 443),
    ("dns", Cause::ServiceOverload, 53, 53),
    ("game", Cause::ServiceOverload, 27_015, 22),
    ("hypervisor", Cause::HostOverload, 443, 443),
    ("web", Cause::HostOverload, 443, 443),
];
const ROUNDS: usize = 3;

fn packets(udp_port: u16, tcp_port: u16) -> [(&'static str, Frame); 10] {
    let [v4, v6] = ["16.0.0.1", "2001:db8::5"].map(|source| Frame::from(source).to_port(udp_port));
    let tcp = |flags| v4.clone().tcp(flags).to_port(tcp_port);
    [
        ("UDP", v4.clone().dns_query("www.example").to_port(udp_port)),
        ("1,400 bytes", v4.clone().with_len(1400)),
        ("tagged", Frame { vlan_tags: 1, ..v4.clone() }),
        ("IPv6", v6),
        ("options", Frame { options: 1, ..v4.clone() }),
        ("fragment", Frame { fragment: Some(9), ..v4.clone() }),
        ("ICMP", v4.clone().icmp(8)),
        ("SYN", tcp(SYN)),
        ("ACK", tcp(ACK)),
        ("reset", tcp(RST)),
    ]
}

/// One core cannot send enough to spend the largest totals for more than a moment.
fn with_small_totals(rules: &str) -> String {
    let small = |line: &'_ str| {
        if line.starts_with("total") { "total.rate = '1000/s'".to_owned() } else { line.to_owned() }
    };
    Vec::from_iter(rules.lines().map(small)).join("\n")
}

/// Packets so far: all, those refused, and those answered with a challenge.
fn counts(kernel: &Kernel) -> [u64; 3] {
    let counts = kernel.counts();
    let sum = |verdicts: &[&str]| {
        counts.iter().filter(|(key, _)| verdicts.contains(&key.1)).map(|(_, it)| it.packets).sum()
    };
    let sent = (0..8).map(|id| kernel.datapath.maps().challenged.read(RuleId(id)).unwrap()[0]);
    [sum(&["pass", "drop"]), sum(&["drop"]), sent.sum()]
}

struct Cost {
    packet: &'static str,
    nanoseconds: Series,
    times_faster: Series,
    is_challenged: bool,
}

/// Gives nothing for a packet that mostly passes.
fn cost(
    kernel: &Kernel,
    baselines: &Baselines,
    driver: &mut Baselines,
    (packet, frame): &(&'static str, Frame),
    sources: u32,
) -> Option<Cost> {
    let mut run = |program: &Xdp, frame: &Frame, warm_up, packets| {
        driver.aim(program, frame, sources);
        driver.drive(warm_up);
        driver.drive(packets)
    };
    // It spends the largest burst.
    run(kernel.xdp(), frame, 1_000_000, 1);
    let (before, plain) = (counts(kernel), &Frame::from("16.0.0.1"));
    let [mut ours, mut theirs] = <[Series; 2]>::default();
    for _ in 0..ROUNDS {
        let own = run(kernel.xdp(), frame, 200_000, 300_000);
        let floor = run(baselines.program("floor"), plain, 1000, 200_000);
        ours.0.push(own - floor);
        let packets = if sources == SPOOFED { 20_000 } else { 200_000 };
        theirs.0.push(run(baselines.program("textbook"), plain, 5000, packets) - floor);
    }
    let after = counts(kernel);
    let [all, refused, challenged] = [0, 1, 2].map(|n| after[n] - before[n]);
    (2 * refused > all).then(|| Cost {
        packet,
        times_faster: theirs.over(&ours),
        nanoseconds: ours,
        is_challenged: 10 * challenged > all,
    })
}

pub fn run() {
    let (mut baselines, mut driver) = (Baselines::default(), Baselines::default());
    baselines.deny((20..30).map(|n| (Ipv4Addr::new(n, 7, 0, 0), 24)));
    // In a spoofed flood, the textbook's table is full.
    driver.aim(baselines.program("textbook"), &Frame::from("16.0.0.1"), SPOOFED);
    driver.drive(2_000_000);
    heading(
        "The costliest refused packet, beside the textbook's cost for plain UDP from as many sources",
        &["Policy", "Traffic", "Packet", "ns", "Times faster", "Each packet, ns"],
    );
    for (name, cause, udp_port, tcp_port) in POLICIES {
        let rules = if name == "built-in" { BUILTIN_POLICY.to_owned() } else { example(name) };
        let packets = packets(udp_port, tcp_port);
        for (traffic, sources) in [("8 sources", 8), ("spoofed", SPOOFED)] {
            let kernel = limiter(&if sources == SPOOFED && cause == Cause::Budgets {
                with_small_totals(&rules)
            } else {
                rules.clone()
            });
            let why = match cause {
                Cause::Budgets => "",
                Cause::ServiceOverload => ", socket full",
                Cause::HostOverload => ", CPU full",
            };
            let _socket = (cause == Cause::ServiceOverload).then(|| {
                PressedSocket::new(&kernel, &[packets[0].1.clone(), packets[3].1.clone()])
            });
            (cause == Cause::HostOverload).then(|| fill_cpus(&kernel.files));
            // Flooding sources become known, which makes their packets more expensive.
            for _ in (0..3).filter(|_| sources != SPOOFED && cause == Cause::Budgets) {
                for (_, frame) in &packets {
                    driver.aim(kernel.xdp(), frame, sources);
                    driver.drive(40);
                }
                sleep(seconds(1.0));
            }
            let costs =
                packets.iter().filter_map(|it| cost(&kernel, &baselines, &mut driver, it, sources));
            let (challenged, dropped): (Vec<_>, Vec<_>) = costs.partition(|it| it.is_challenged);
            for (costs, more) in [(dropped, ""), (challenged, ", challenged")] {
                let worst = costs
                    .iter()
                    .min_by(|a, b| a.times_faster.median().total_cmp(&b.times_faster.median()));
                let Some(Cost { packet, nanoseconds, times_faster, .. }) = worst else { continue };
                let each =
                    costs.iter().map(|it| format!("{} {:.0}", it.packet, it.nanoseconds.median()));
                let each = Vec::from_iter(each).join(", ");
                println!(
                    "| {name}{why} | {traffic}{more} | {packet} | {nanoseconds:.0} | {times_faster} | {each} |"
                );
            }
        }
    }
}
