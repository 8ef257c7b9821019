//! An attack on a fleet of twenty, of which one runs the last release.

use limiter_tests::{
    assert_has,
    fleet::Fleet,
    frame::{Frame, forge, scattered},
    kernel::one_rule,
    released,
    traffic::{Sender, repeat_during},
    wait_until,
};
use serde_json::Value;
use std::{collections::BTreeSet, time::Instant};

#[test]
fn one_command_shows_every_attack_and_one_blocks_them_all() {
    let mut fleet = Fleet::new(20);
    fleet.hosts[18].binary = Some(released());
    fleet.start(&format!("max-sources = 10_000\n{}", one_rule("total.rate = '100/s'")));
    let ([first, ..], [new @ .., _]) = (&fleet.hosts[..], &fleet.hosts[..]) else { panic!() };

    // Releases before 0.3.0 differ by not telling their version.
    let id = |it: &Value| (it["name"] == "host19").then(|| it["id"].as_str().unwrap().to_owned());
    wait_until("it has told its version", || {
        let id = first.json("status")["fleet"]["hosts"].as_array().unwrap().iter().find_map(id);
        id.is_some_and(|id| {
            fleet.redis_cli(&["DEL", &format!("limiter:{{edge}}:state:{id}")]) == "1\n"
        })
    });
    let senders = Vec::from_iter(new.iter().map(|host| Sender::new(&host.wire)));
    let answer = Frame { source_port: 123, ..Frame::udp(scattered(0)) };
    let flood = || {
        let (mut bytes, senders) = (answer.bytes(), &senders);
        move || {
            forge(&mut bytes, scattered(fastrand::u64(..)));
            senders.iter().for_each(|sender| sender.send(&bytes));
        }
    };
    let attacked = || {
        let listed = first.json("attack list --fleet");
        Vec::from_iter(
            listed["attacks"].as_array().unwrap().iter().map(|it| it["host"].to_string()),
        )
    };
    repeat_during(600.0, flood, || {
        wait_until("all attacks show", || BTreeSet::from_iter(attacked()).len() == new.len());
        let start = Instant::now();
        let added =
            first.attempt("rule add ntp --protocol udp --source-ports 123 --action drop --fleet");
        let mut waiting = Vec::from_iter(new);
        wait_until("all have it", || {
            waiting.retain(|host| !host.api("GET /v1/rules", "").2.contains("\"ntp\""));
            waiting.is_empty()
        });
        println!("blocked on all after {:?}", start.elapsed());
        assert_has(&added.stderr, "the release on host19 is older, and takes no rules or modes");
        wait_until("each report says so", || {
            first.cli("attack show --fleet").matches("rule ntp drops it").count() == new.len()
        });
    });
    assert!(new.iter().all(|host| host.fate(&answer) == "drop rule"));
    assert_eq!(attacked().len(), new.len());
    assert_has(
        &first.attempt("attack list --fleet").stderr,
        "host19 is older, and shares no attacks",
    );
    assert_has(
        &first.cli("attack show 1 --fleet --host host7"),
        "host7: attack 1 on udp/5300, under rule all",
    );
    assert_has(&first.cli("status"), "host19 has not taken `rule ntp`: its release is too old");

    let released = &new[18];
    first.cli("deny add 198.51.100.1 --fleet");
    released.cli("deny add 198.51.100.2 --fleet");
    wait_until("each has the other's", || {
        released.cli("deny list").contains("198.51.100.1")
            && first.cli("deny list").contains("198.51.100.2")
    });
}
