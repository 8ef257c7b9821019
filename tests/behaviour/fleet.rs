use limiter_tests::{
    assert_has, assert_near,
    daemon::Host,
    fleet::Fleet,
    frame::{Frame, scattered},
    kernel::one_rule,
    seconds,
    traffic::{Receiver, Sender},
    wait_until,
};
use nix::sys::signal::Signal;
use std::{thread, time::Instant};

const SHARED: &str = "per-source = { rate = '500/s', scope = 'fleet' }";

/// Each entry's network and origin.
fn denied(host: &Host) -> Vec<String> {
    let mut entries: Vec<_> = host
        .cli("deny list")
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
        .collect();
    entries.sort();
    entries
}

#[track_caller]
fn assert_all_deny(hosts: &[Host], expected: &[&str]) {
    wait_until("all hosts agree", || hosts.iter().all(|host| denied(host) == expected));
}

#[test]
fn a_source_gets_one_limit_however_many_hosts_it_uses() {
    let local = "[[rule]]\nname = 'local'\nsource-ports = [1]\nper-source.rate = '500/s'\n";
    let bytes = "[[rule]]\nname = 'bytes'\nsource-ports = [2]\nper-source = { bandwidth = '250kB/s', scope = 'fleet' }\n";
    let fleet = Fleet::running(4, &format!("{local}{bytes}{}", one_rule(SHARED)));
    let ends: Vec<_> = fleet
        .hosts
        .iter()
        .map(|host| (Sender::new(&host.wire), Receiver::new(&host.wire)))
        .collect();
    // The source port, how many hosts, and the rate to each.
    let senders = [
        (9, 4, 1500.0),
        (9, 4, 300.0),
        (2, 4, 1500.0),
        (1, 4, 1500.0),
        (9, 1, 1500.0),
        (9, 4, 115.0),
    ];
    let sent: Vec<u64> = thread::scope(|scope| {
        let threads = (0..).zip(senders).map(|(mark, (source_port, hosts, rate))| {
            let frame = Frame {
                source_port,
                ..Frame::udp([198, 51, 100, mark].into()).marked(mark).with_len(500)
            };
            ends[..hosts]
                .iter()
                .map(|(sender, _)| (sender, frame.clone()))
                .map(|(sender, frame)| {
                    scope.spawn(move || sender.paced(&frame, rate, seconds(10.0)))
                })
                .collect::<Vec<_>>()
        });
        threads
            .collect::<Vec<_>>()
            .into_iter()
            .map(|threads| threads.into_iter().map(|thread| thread.join().unwrap()).sum())
            .collect()
    });
    let [sprayed, thin, by_bytes, by_host, single, polite] = [0, 1, 2, 3, 4, 5]
        .map(|mark| ends.iter().map(|(_, receiver)| receiver.take(mark)).sum::<u64>());
    let limit = 500.0 + 500.0 * 10.0;
    println!(
        "times the limit: {:.2?}",
        [sprayed, thin, by_bytes, by_host, single].map(|passed| passed as f64 / limit)
    );
    for passed in [sprayed, thin, by_bytes] {
        assert!((0.9..=1.25).contains(&(passed as f64 / limit)), "{sprayed} {thin} {by_bytes}");
    }
    assert_near(by_host, 4.0 * limit, 0.02);
    assert_near(single, limit, 0.02);
    assert_eq!(polite, sent[5]);
}

#[test]
fn shared_changes_reach_every_host_and_local_ones_still_win() {
    let mut fleet = Fleet::running(4, &one_rule("per-source.rate = '500/s'"));
    let frame = &Frame::from("198.51.100.7");
    fleet.hosts[3].stop(Signal::SIGTERM);
    fleet.hosts[0].cli("deny add 198.51.100.7 --fleet --for 1h --note scanner");
    assert_all_deny(&fleet.hosts[..3], &["198.51.100.7/32 fleet"]);
    fleet.hosts[1].cli("limit set all --rate 0/s --fleet");
    fleet.hosts[3].start("");
    assert_all_deny(&fleet.hosts, &["198.51.100.7/32 fleet"]);
    let [a, b, c, d] = &fleet.hosts[..] else { unreachable!() };
    assert_eq!(a.json("deny list"), d.json("deny list"));
    b.cli("allow add 198.51.100.7");
    assert_eq!(
        [a, b, c, d].map(|host| host.fate(frame)),
        ["drop denylist", "pass allowlist", "drop denylist", "drop denylist"]
    );

    c.attempt("deny remove 198.51.100.7").assert_failed(1, "comes from the fleet");
    c.cli("deny remove 198.51.100.7 --fleet");
    assert_all_deny(&fleet.hosts, &[]);
    c.cli("limit set all --rate 9/s");
    assert_eq!([d, c].map(|host| host.fate(frame)), ["drop per_source", "pass within_limit"]);
    assert_has(&d.cli("limit list"), "0/s    fleet");
    a.cli("limit reset all --fleet");
    wait_until("the limit is back", || d.fate(frame) == "pass within_limit");
    let hosts = a.json("status")["fleet"]["hosts"].take();
    assert_eq!(
        hosts
            .as_array()
            .unwrap()
            .iter()
            .map(|host| host["name"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["host0", "host1", "host2", "host3"]
    );
    assert!(hosts[3]["lag_seconds"].as_f64().unwrap() < 2.0);
}

#[test]
fn outages_lose_no_entry_revive_no_removal_and_lift_no_limit() {
    let mut fleet = Fleet::running(4, &one_rule("per-source = { rate = '50/h', scope = 'fleet' }"));
    let (sender, receiver) =
        (Sender::new(&fleet.hosts[3].wire), Receiver::new(&fleet.hosts[3].wire));
    sender.during(&Frame::from("203.0.113.1"), || {
        fleet.hosts[0].cli("deny add 198.51.100.1 198.51.100.2 --fleet");
        assert_all_deny(&fleet.hosts, &["198.51.100.1/32 fleet", "198.51.100.2/32 fleet"]);
        // Host 3 misses a removal, and still has the entry when the server comes back empty.
        fleet.hub.ip("link set host3 down");
        fleet.hosts[1].cli("deny remove 198.51.100.1 --fleet");
        fleet.hosts[2].cli("deny add 198.51.100.3 --fleet");
        fleet.redis = None;
        fleet.wait_until_connected(0);
        fleet.hosts[0]
            .attempt("deny add 198.51.100.4 --fleet")
            .assert_failed(1, "nothing was changed: the fleet's server");
        fleet.hosts[2].stop(Signal::SIGKILL);
        fleet.hosts[2].start("");
        fleet.hub.ip("link set host3 up");
        fleet.start_redis("");
        assert_all_deny(&fleet.hosts, &["198.51.100.2/32 fleet", "198.51.100.3/32 fleet"]);

        fleet.redis_cli(&["FLUSHALL"]);
        wait_until("the hosts refill it", || {
            fleet.redis_cli(&["ZCARD", "limiter:{edge}:log"]) == "3\n"
        });
        fleet.redis_cli(&["CLIENT", "PAUSE", "3000"]);
        fleet.wait_until_connected(0);
        wait_until("a change gets through", || {
            fleet.hosts[3].attempt("deny remove 198.51.100.2 --fleet").code == Some(0)
        });
        assert_all_deny(&fleet.hosts, &["198.51.100.3/32 fleet"]);
    });
    assert_eq!(receiver.take(0), 50);
}

#[test]
fn records_are_validated_and_guarded_on_each_host() {
    let fleet = Fleet::running(2, "");
    let [a, b] = &fleet.hosts[..] else { unreachable!() };
    b.wire.host.ip("route add 198.18.0.0/15 via 192.0.2.2");
    let planted = [
        ("deny 0.0.0.0/0", "5 {}"),
        ("deny x\x1b[2J", "5 {}"),
        ("deny 198.51.100.9/32", "5 {"),
        ("limit udp total lasting", "5 {\"limit\":{\"rate\":\"soon\"}}"),
    ];
    for (subject, value) in planted {
        let plant = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) redis.call('ZADD', KEYS[2], redis.call('HINCRBY', KEYS[1], '#serial', 1), ARGV[1])";
        fleet.redis_cli(&[
            "EVAL",
            plant,
            "2",
            "limiter:{edge}:records",
            "limiter:{edge}:log",
            subject,
            value,
        ]);
    }
    a.attempt("deny add 10.9.0.0/24 --fleet").assert_failed(1, "the fleet's server");
    a.cli("deny add 192.0.2.0/24 --fleet --force");
    wait_until("all five are refused", || {
        b.metric("limiter_fleet_records_refused_total", &[]) == 5
    });
    assert_eq!((denied(a), denied(b)), (vec!["192.0.2.0/24 fleet".to_owned()], vec![]));
    assert_has(&b.log(), "it covers 192.0.2.2, a gateway");
    assert!(!b.log().contains('\x1b'));
}

#[test]
fn reports_are_bounded_in_a_flood_and_their_keys_expire() {
    let fleet = Fleet::running(1, &one_rule("per-source = { rate = '10/s', scope = 'fleet' }"));
    let (host, sender) = (&fleet.hosts[0], Sender::new(&fleet.hosts[0].wire));
    let reports = || host.metric("limiter_fleet_reports_total", &[]) as f64;
    sender.spoof(0, 50_000.0, seconds(0.5), scattered);
    assert_eq!(reports(), 0.0);
    let start = Instant::now();
    sender.spoof(0, 50_000.0, seconds(2.0), |n| scattered(n / 4));
    assert!(
        (1000.0..=500.0 + 2500.0 * start.elapsed().as_secs_f64()).contains(&reports()),
        "{}",
        reports()
    );
    assert!(fleet.redis_cli(&["KEYS", "limiter:edge:*"]).lines().count() > 100);
    wait_until("only the shared changes and the host's own keys are left", || {
        fleet.redis_cli(&["KEYS", "*"]).lines().all(|key| key.starts_with("limiter:{edge}:"))
    });
}

#[test]
fn tls_passwords_sockets_and_clusters_work_and_no_password_shows() {
    let mut fleet = Fleet::new(1);
    let [key, certificate, socket] =
        ["key", "certificate", "redis"].map(|name| fleet.files.path(name).display().to_string());
    fleet.hub.run(&format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate} -subj /CN=redis \
         -addext subjectAltName=IP:10.9.0.1 -addext basicConstraints=CA:FALSE"
    ));
    fleet.start_redis(&format!(
        "--requirepass s3cret --tls-port 6380 --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no \
         --cluster-enabled yes --cluster-announce-ip 10.9.0.1"
    ));
    fleet.redis_cli(&["-a", "s3cret", "CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    let host = &mut fleet.hosts[0];
    host.files.write("password", "s3cret\r\n");
    for (lines, problem) in [
        (
            format!(
                "url = 'rediss://10.9.0.1:6380'\npassword-file = 'password'\nca-file = '{certificate}'"
            ),
            None,
        ),
        ("url = 'redis://:s3cret@10.9.0.1'\ncluster = true".to_owned(), None),
        (format!("url = 'redis+unix://{socket}?pass=s3cret'"), None),
        ("url = 'rediss://:s3cret@10.9.0.1:6380'".to_owned(), Some("certificate")),
        ("url = 'redis://:s3cret2@10.9.0.1'".to_owned(), Some("WRONGPASS")),
    ] {
        host.configure(&format!("[fleet]\nname = 'edge'\n{lines}"));
        host.start("");
        match problem {
            None => {
                wait_until(&lines, || host.attempt("deny add 198.51.100.7 --fleet").code == Some(0))
            }
            Some(problem) => {
                wait_until("it has tried", || {
                    host.cli("status").contains("out of reach")
                        && !host.cli("status").contains("still connecting")
                });
                assert_has(&host.cli("status"), problem);
            }
        }
        let shown =
            [host.cli("status --json"), host.cli("config show"), host.metrics(), host.log()]
                .concat();
        assert!(!shown.contains("s3cret"), "{shown}");
        host.stop(Signal::SIGTERM);
    }
    host.configure("[fleet]\nname = 'edge'\nuri = 'redis://:s3cret@10.9.0.1'");
    assert!(!host.attempt("check limiter.toml").stderr.contains("s3cret"));
}

#[test]
fn a_fleet_that_is_full_of_denials_can_still_allow() {
    let fleet = Fleet::running(1, &one_rule(""));
    // At serial 0, so that the host does not fetch them.
    let fill = "for n = ARGV[1] + 1, ARGV[1] + 5000 do redis.call('HSET', KEYS[1], n, '') redis.call('ZADD', KEYS[2], 0, n) end";
    // In parts, since a script that takes a second makes the host give the server up.
    for done in (0..100_000).step_by(5000).map(|it: u32| it.to_string()) {
        fleet.redis_cli(&[
            "EVAL",
            fill,
            "2",
            "limiter:{edge}:records",
            "limiter:{edge}:log",
            &done,
        ]);
    }
    let host = &fleet.hosts[0];
    host.attempt("deny add 198.51.100.7 --fleet").assert_failed(1, "at most 100000 records");
    host.cli("allow add 198.51.100.8 --fleet");
    host.cli("limit set all --rate 5/s --fleet");
}

#[test]
fn an_override_past_the_limit_is_refused_aloud() {
    let fleet = Fleet::running(1, &one_rule(""));
    let plant = "for n = 1, 1001 do local subject = 'limit r' .. n .. ' total lasting' \
        redis.call('HSET', KEYS[1], subject, ARGV[1]) \
        redis.call('ZADD', KEYS[2], redis.call('HINCRBY', KEYS[1], '#serial', 1), subject) end";
    let limit = r#"5 {"limit":{"rate":"5/s"}}"#;
    fleet.redis_cli(&["EVAL", plant, "2", "limiter:{edge}:records", "limiter:{edge}:log", limit]);
    let host = &fleet.hosts[0];
    wait_until("status tells of it", || host.cli("status").contains("1000 overrides, the limit"));
    assert_eq!(host.metric("limiter_fleet_records_refused_total", &[]), 1);
}
