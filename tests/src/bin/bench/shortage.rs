//! Who is served while a total runs short. The supplied clock makes one round exact.

use crate::series::heading;
use limiter_tests::campaign::{Campaign, neighbors, pool, pulses, ramp};

pub fn run() {
    heading(
        "Packets served in a minute of flood at 30 times the total, %",
        &["Flood", "Known clients", "Newcomers"],
    );
    let sudden = Campaign::default;
    for (name, campaign) in [
        ("Fresh addresses", sudden()),
        ("A pool of 10,000", Campaign { source: pool, ..sudden() }),
        ("The pool, in pulses", Campaign { source: pool, strength: pulses, ..sudden() }),
        ("The pool, ramping up", Campaign { source: pool, strength: ramp, ..sudden() }),
        (
            "A pool in the clients' subnets",
            Campaign { source: neighbors, budgets: "per-subnet.rate = '20/s'", ..sudden() },
        ),
        (
            "A pool that behaved for three minutes",
            Campaign { source: pool, groomed: true, ..sudden() },
        ),
    ] {
        let result = campaign.run();
        println!("| {name} | {:.1} | {:.1} |", result.clients * 100.0, result.newcomer * 100.0);
    }
}
