//! What the daemon costs while it runs.

use crate::series::{Series, heading};
use limiter_tests::{daemon::Host, frame::scattered, kernel::one_rule, seconds, traffic::Sender};

fn rounds(mut measure: impl FnMut() -> f64) -> Series {
    Series((0..5).map(|_| measure()).collect())
}

pub fn run() {
    let host = Host::running(&one_rule("per-source.rate = '100/s'\ntotal.rate = '10k/s'"));
    heading("The daemon", &["Case", "Result"]);
    println!("| Idle memory beyond the maps | {:.0} MiB |", host.own_memory());
    let sender = Sender::new(&host.wire);
    let busy = rounds(|| {
        let before = host.cpu_seconds();
        sender.spoof(0, f64::MAX, seconds(3.0), scattered);
        (host.cpu_seconds() - before) / 3.0 * 100.0
    });
    println!("| Share of a core in a spoofed flood | {busy:.2} % |");
}
