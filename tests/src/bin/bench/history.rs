//! How much room a week of history takes, and how soon it answers.

use crate::{
    lists::state_on_disk,
    series::{Series, heading, timed},
};
use limiter_tests::{
    daemon::Host,
    week::{CUSTOMER, Week},
};

pub fn run() {
    let columns = ["Host", "MiB", "history, ms", "For the week, ms", "inspect, ms", "Sees back to"];
    heading("A week with a spoofed flood in each hour", &columns);
    for week in [
        Week { rules: 7, dropped: 5, known: 1000 },
        Week { rules: 64, dropped: 100, known: 100_000 },
    ] {
        let mut host = Host::default();
        let _disk = state_on_disk(&host);
        let size = week.write(&host);
        host.configure("");
        host.start("");
        let [day, all, inspect] = ["history", "history --since 7d", &format!("inspect {CUSTOMER}")]
            .map(|words| {
                Series(Vec::from_iter((0..9).map(|_| 1000.0 * timed(|| host.cli(words)))))
            });
        let (Week { rules, dropped, known }, since) =
            (week, &host.json("inspect 203.0.113.7")["since"]);
        println!(
            "| {rules} rules, {dropped} new sources dropped a minute, {known} known | {size:.1} | {day:.0} | {all:.0} | {inspect:.0} | {since} |"
        );
    }
}
