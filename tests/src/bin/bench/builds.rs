//! What a packet costs in this build, against another build of `limiter`.

use crate::{
    packet_cost::{Case, PER_SOURCE, SPOOFED, lists, measure},
    series::{Series, heading, is_wanted},
};
use aya::programs::Xdp;
use limiter_tests::{baselines::Baselines, built, daemon::Host, frame::Frame, kernel::one_rule};
use std::path::{Path, PathBuf};

/// Where the kernel puts a program and its maps moves the cost too, so each is loaded many times.
const LOADS: usize = 12;

fn start(binary: &Path, rules: &str) -> (Host, Xdp) {
    let mut host = Host::default();
    host.binary = Some(binary.to_owned());
    host.configure(&(lists() + rules));
    host.start("");
    let program = host.program();
    (host, program)
}

pub fn compare(other: PathBuf) {
    let (baselines, frame) = (Baselines::default(), &Frame::from("16.0.0.1"));
    let builds = [other, built("limiter")];
    heading(
        "Nanoseconds a packet above the floor",
        &["Traffic", "The other build", "This build", "This ÷ the other"],
    );
    let plain = &one_rule(PER_SOURCE)[..];
    for (name, sources, rules) in [
        ("One flooding source", 1, plain),
        ("10,000 sources", 10_000, plain),
        ("Spoofed", SPOOFED, plain),
        (
            "Spoofed, total spent",
            SPOOFED,
            &one_rule(&format!("{PER_SOURCE}\ntotal.rate = '10k/s'")),
        ),
        ("Built-in policy, 8 sources", 8, ""),
        ("Passed", 1, &one_rule("per-source.rate = '1G/s'")),
    ] {
        if !is_wanted("SCENE", name) {
            continue;
        }
        let [mut theirs, mut ours] = <[Series; 2]>::default();
        for load in 0..LOADS {
            // Each build is loaded first in half of the turns.
            let running = [load % 2, 1 - load % 2].map(|n| (n, start(&builds[n], rules)));
            let mut cases =
                vec![(None, Case { program: baselines.program("floor"), frame, sources })];
            cases.extend(
                running
                    .iter()
                    .map(|(n, (_, program))| (Some(*n), Case { program, frame, sources })),
            );
            let gross = measure(&cases, 5);
            theirs.0.extend(gross[&Some(0)].minus(&gross[&None]).0);
            ours.0.extend(gross[&Some(1)].minus(&gross[&None]).0);
        }
        println!("| {name} | {theirs} | {ours} | {:.2} |", ours.over(&theirs));
    }
}
