//! TCP services under real clients, with no configuration.

use limiter_tests::{
    assert_has,
    daemon::Host,
    seconds,
    site::{
        open_to_crowds,
        scenes::{self, MEASURED, NEWCOMERS, RETURNING, named},
    },
    visitors::connect_within,
    wait_until,
};
use std::{
    fs,
    io::Read,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
};

fn serves_visitors(name: &str, meanwhile: impl FnOnce(&Host)) {
    let host = Host::running("");
    let served = named(scenes::bots(), name).play(&host, |wait_until| {
        wait_until(MEASURED.start);
        meanwhile(&host);
    });
    let [returning, new] = [RETURNING, NEWCOMERS].map(|crowd| served.share(crowd, MEASURED));
    assert!(returning >= 0.99 && new >= 0.95, "{returning} {new}\n{}", host.log());
}

#[test]
fn a_site_in_a_container_stays_up_under_bots_and_that_is_told() {
    serves_visitors("the same in a container", |host| {
        let overload = &host.json("status")["overloads"][0];
        assert_eq!([&overload["service"], &overload["cause"]], ["tcp/80", "wait"]);
        assert!(
            (0.015..0.2).contains(&overload["usual_wait_seconds"].as_f64().unwrap()),
            "{overload}"
        );
        assert_has(&host.log(), "overload: tcp/80 on 192.0.2.1 is held to");
        assert_eq!(host.metric("limiter_overload", &["tcp/80"]), 1);
        assert_has(&host.metrics(), "limiter_service_wait_seconds{service=\"tcp/80\"}");
        let attacks = host.json("attack list");
        let attacks = attacks["attacks"].as_array().unwrap();
        assert!(matches!(&attacks[..], [it] if it["spoofed"] == false), "{attacks:?}");
        assert_eq!(attacks[0]["service"], "tcp/80");
        for told in [overload, &host.json("top")["overloads"][0], &attacks[0]] {
            let [source, subnet] = ["busiest_sources", "busiest_subnets"].map(|it| &told[it][0]);
            // The bots are the third crowd.
            assert!(
                [source, subnet]
                    .iter()
                    .all(|it| it["source"].as_str().unwrap().starts_with("100.72.")),
                "{told}"
            );
            assert!(source["connections"].as_u64().unwrap() >= 2, "{told}");
        }
        assert_has(&host.cli("status"), "BUSIEST SOURCE");
        assert_has(&host.cli("inspect 100.72.0.1"), "it keeps tcp/80 busy");
    });
}

#[test]
fn slow_connections_lose_their_slots() {
    serves_visitors("slow connections on Apache", |host| {
        assert_has(&host.log(), "has no slots left")
    });
}

#[test]
fn a_database_that_stalls_is_told_as_slow_and_nothing_is_refused() {
    let host = Host::running("");
    assert_eq!(named(scenes::honest(), "a database that stalls").play(&host, |_| {}).refused, 0);
    assert_has(
        &host.log(),
        "slow: tcp/80 on 192.0.2.1 fails its visitors although its load has not grown",
    );
}

/// Of five logins, while 30 sources keep taking the ten slots of an sshd whose grace time is 4 s.
fn logins_among_idlers(host: &Host) -> usize {
    let (wire, key) = (&host.wire, host.files.path("key").display().to_string());
    open_to_crowds(host);
    wire.host
        .command("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-f", &key])
        .status()
        .unwrap();
    fs::create_dir_all("/run/sshd").unwrap();
    let _server = wire.host.spawn(&format!(
        "unshare --pid --fork --kill-child /usr/sbin/sshd -D -f /dev/null -h {key} -o AuthorizedKeysFile={key}.pub \
         -o StrictModes=no -o PidFile=none -o MaxStartups=10 -o LoginGraceTime=4"
    ));
    wait_until("sshd listens", || wire.host.run("ss -ltn").contains(":22 "));
    let words = format!(
        "-F /dev/null -i {key} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ConnectTimeout=2 -q 192.0.2.1 true"
    );
    let logs_in = || wire.client.command("ssh").args(words.split(' ')).status().unwrap().success();
    assert!(logs_in());
    let is_over = &AtomicBool::new(false);
    let idle = move |number: u8| {
        while !is_over.load(Relaxed) {
            let stream = connect_within(
                [100, 64, number, 1].into(),
                ([192, 0, 2, 1], 22).into(),
                seconds(1.0),
            );
            stream.into_iter().for_each(|mut it| _ = it.read_to_end(&mut Vec::new()));
            sleep(seconds(0.02));
        }
    };
    thread::scope(|scope| {
        (0..30).for_each(|number| _ = scope.spawn(move || wire.client.enter(|| idle(number))));
        // Each ten of them get their turn at the slots.
        sleep(seconds(14.0));
        let logins = (0..5).filter(|_| logs_in()).count();
        is_over.store(true, Relaxed);
        logins
    })
}

#[test]
fn an_admin_gets_into_an_sshd_whose_slots_are_held() {
    assert!(logins_among_idlers(&Host::default()) <= 1);
    assert_eq!(logins_among_idlers(&Host::running("")), 5);
}
