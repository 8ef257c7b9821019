//! What a fleet's hosts cost Redis, by its own count of CPU time.

use crate::series::{Series, heading};
use limiter_tests::{fleet::Fleet, frame::scattered, kernel::one_rule, seconds, traffic::Sender};

pub fn run() {
    let fleet = Fleet::running(4, &one_rule("per-source = { rate = '10/s', scope = 'fleet' }"));
    let (host, sender) = (&fleet.hosts[0], Sender::new(&fleet.hosts[0].wire));
    let cpu_microseconds = || {
        let info = fleet.redis_cli(&["INFO", "cpu"]);
        let used = info.lines().filter_map(|line| {
            line.strip_prefix("used_cpu_sys:").or(line.strip_prefix("used_cpu_user:"))
        });
        used.map(|seconds| seconds.trim().parse::<f64>().unwrap() * 1e6).sum::<f64>()
    };
    let (mut polls, mut reports) = (Series::default(), Series::default());
    for _ in 0..5 {
        let before = cpu_microseconds();
        std::thread::sleep(seconds(3.0));
        // Four hosts ask five times a second.
        polls.0.push((cpu_microseconds() - before) / 60.0);
        let before = (cpu_microseconds(), host.metric("limiter_fleet_reports_total", &[]));
        sender.spoof(0, 20_000.0, seconds(3.0), |n| scattered(n % 400));
        std::thread::sleep(seconds(0.5));
        reports.0.push(
            (cpu_microseconds() - before.0)
                / (host.metric("limiter_fleet_reports_total", &[]) - before.1) as f64,
        );
    }
    heading("Microseconds of Redis's CPU, its own housekeeping included", &["Request", "Result"]);
    println!("| Asking for changes | {polls:.0} |\n| Reporting one source | {reports} |");
}
