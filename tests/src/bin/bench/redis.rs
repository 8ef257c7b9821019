//! What a fleet's hosts cost Redis, by its own count of CPU time.

use crate::series::{Series, heading};
use limiter_tests::{fleet::Fleet, frame::scattered, kernel::one_rule, seconds, traffic::Sender};

pub fn run() {
    let mut fleet = Fleet::running(4, &one_rule("per-source = { rate = '10/s', scope = 'fleet' }"));
    let (host, sender) = (&fleet.hosts[0], Sender::new(&fleet.hosts[0].wire));
    let cpu_microseconds = |fleet: &Fleet| {
        let info = fleet.redis_cli(&["INFO", "cpu"]);
        let used = info.lines().filter_map(|line| {
            line.strip_prefix("used_cpu_sys:").or(line.strip_prefix("used_cpu_user:"))
        });
        used.map(|seconds| seconds.trim().parse::<f64>().unwrap() * 1e6).sum::<f64>()
    };
    let (mut polls, mut reports) = (Series::default(), Series::default());
    for _ in 0..5 {
        let before = cpu_microseconds(&fleet);
        std::thread::sleep(seconds(3.0));
        // Four hosts ask five times a second.
        polls.0.push((cpu_microseconds(&fleet) - before) / 60.0);
        let before = (cpu_microseconds(&fleet), host.metric("limiter_fleet_reports_total", &[]));
        sender.spoof(0, 20_000.0, seconds(3.0), |n| scattered(n % 400));
        std::thread::sleep(seconds(0.5));
        reports.0.push(
            (cpu_microseconds(&fleet) - before.0)
                / (host.metric("limiter_fleet_reports_total", &[]) - before.1) as f64,
        );
    }
    // What Redis spends with no client at all.
    fleet.hosts.clear();
    let before = cpu_microseconds(&fleet);
    std::thread::sleep(seconds(6.0));
    let idle = (cpu_microseconds(&fleet) - before) / 120.0;
    let polls = Series(polls.0.iter().map(|poll| poll - idle).collect());
    heading("Microseconds of Redis's CPU", &["Request", "Result"]);
    println!("| Asking for changes | {polls:.0} |\n| Reporting one source | {reports} |");
}
