//! The rig that the tests, the demo and the benchmark share. Its failures are panics.
//!
//! Everything lives in unnamed namespaces: networks without a route out, and a private `/run`
//! for sockets, stores and pins. The kernel removes it all when the process ends, however it ends.

pub mod baselines;
pub mod campaign;
pub mod chaos;
pub mod container;
pub mod crowd;
pub mod daemon;
pub mod fleet;
pub mod forger;
pub mod frame;
pub mod full_cpu;
pub mod game;
pub mod hook;
pub mod interpreter;
pub mod joining;
pub mod kernel;
pub mod mmdb;
pub mod net;
pub mod pcap;
pub mod pressed;
pub mod prometheus;
pub mod real_clients;
pub mod sandbox;
pub mod servers;
pub mod simulated;
pub mod site;
pub mod traffic;
pub mod trial;
pub mod tunnel;
pub mod visitors;
pub mod week;

use flate2::{Compression, write::GzEncoder};
use std::{
    io::Write,
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant},
};

/// A file that cargo built with the same profile as the running program.
pub fn built(name: &str) -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let mut candidates = program.ancestors().skip(1).take(3).map(|folder| folder.join(name));
    candidates
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not built; use cargo xtask"))
}

/// The binary of the last release.
pub fn released() -> PathBuf {
    built("released/limiter")
}

/// A file of the repository.
pub fn source(path: &str) -> String {
    format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Ubuntu's `bpftool` is a script that refuses most kernels, so a real one goes first.
pub fn bpftool() -> String {
    let kernels = std::fs::read_dir("/usr/lib/linux-tools").into_iter().flatten().flatten();
    let real = kernels.map(|kernel| kernel.path().join("bpftool")).find(|path| path.exists());
    real.map_or("bpftool".into(), |path| path.display().to_string())
}

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Polls until `holds`. The deadline only turns a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < seconds(60.0), "timed out waiting until {what}");
        sleep(seconds(0.01));
    }
}

#[track_caller]
pub fn assert_near(measured: u64, expected: f64, tolerance: f64) {
    let error = (measured as f64 - expected).abs();
    assert!(error <= expected * tolerance, "{measured} is not within {tolerance} of {expected}");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is missing from:\n{text}");
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
