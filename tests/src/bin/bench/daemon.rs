//! What the daemon and `simulate` cost.

use crate::series::{Series, heading, timed};
use limiter_tests::{
    daemon::Host,
    frame::{Frame, forge, scattered},
    kernel::one_rule,
    pcap, seconds,
    traffic::Sender,
};
use nix::sys::signal::Signal;

const PACKETS: u64 = 2_000_000;

fn rounds(mut measure: impl FnMut() -> f64) -> Series {
    Series((0..5).map(|_| measure()).collect())
}

pub fn run() {
    let mut host = Host::running(&one_rule("per-source.rate = '100/s'\ntotal.rate = '10k/s'"));
    heading("The daemon", &["Case", "Result"]);
    let start = rounds(|| {
        host.stop(Signal::SIGTERM);
        timed(|| host.start(""))
    });
    println!("| From start to filtering | {start:.2} s |");
    println!("| Idle memory beyond the maps | {:.0} MiB |", host.own_memory());
    let sender = Sender::new(&host.wire);
    let busy = rounds(|| {
        let before = host.cpu_seconds();
        sender.spoof(0, f64::MAX, seconds(3.0), scattered);
        (host.cpu_seconds() - before) / 3.0 * 100.0
    });
    println!("| Share of a core in a spoofed flood | {busy:.2} % |");

    for (name, sources) in [("10,000 sources", 10_000), ("spoofed", u64::MAX)] {
        let mut bytes = Frame::from("16.0.0.1").bytes();
        let packet = |n| {
            forge(&mut bytes, scattered(n % sources));
            (n * 1000, bytes.clone())
        };
        host.files.write("capture", pcap::file(pcap::ETHERNET, 128, (0..PACKETS).map(packet)));
        let rate = rounds(|| PACKETS as f64 / 1e6 / timed(|| host.cli("simulate capture")));
        println!("| simulate, {name} | {rate} million packets a second |");
    }
}
