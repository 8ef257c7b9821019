//! A rise of real traffic pages nobody, and a flood does even if it passes.

use limiter_tests::{
    crowd::send_normal_traffic,
    daemon::Host,
    frame::{Frame, scattered},
    hook::Hook,
    real_clients::Service,
    seconds, servers,
    traffic::Receiver,
    visitors::during_spoofed_flood,
    wait_until,
};
use std::thread::sleep;

/// With the built-in policy, and once it knows what is normal.
fn watched_host(hooks: &str) -> (Host, Hook, Receiver) {
    let host = Host::running(&(Hook::table("all", "") + hooks));
    let (hook, receiver) = (Hook::start(&host.wire.host), Receiver::new(&host.wire));
    send_normal_traffic(&host.wire);
    (host, hook, receiver)
}

#[track_caller]
fn assert_is_a_surge(work: impl FnOnce(&Host)) {
    let (host, hook, _receiver) = watched_host("");
    work(&host);
    sleep(seconds(3.0));
    let (listed, told) = (host.json("attack list"), hook.heard("all"));
    let listed = listed["attacks"].as_array().unwrap();
    assert!(told.is_empty(), "{}\n{}", told[0].body["text"], host.cli("attack show 1"));
    assert!(!listed.is_empty(), "it was too small to be noticed");
    for report in listed {
        assert!(report["kind"] == "surge" && report["command"].is_null(), "{report}");
    }
    assert_eq!(host.metric("limiter_attack", &[]), 0);
}

mod light {
    use super::*;

    #[test]
    fn a_meeting_is_a_surge() {
        assert_is_a_surge(servers::meet);
    }

    #[test]
    fn a_busy_resolver_is_a_surge() {
        assert_is_a_surge(|host| {
            let _server = servers::name_server(host);
            servers::resolve(host, 8000, 6);
        });
    }

    #[test]
    fn a_run_of_pings_is_a_surge() {
        assert_is_a_surge(|host| _ = host.wire.client.run("ping -q -l 320 -c 320 -W 1 192.0.2.1"));
    }

    #[test]
    fn a_spoofed_flood_that_passes_is_told_to_the_hooks_for_which_it_is_large_enough() {
        let hooks =
            Hook::table("small", "least = '2k/s'") + &Hook::table("large", "least = '1M/s'");
        let (host, hook, _receiver) = watched_host(&hooks);
        during_spoofed_flood(&host.wire, &[Frame::udp(scattered(0)).bytes()], 10_000.0, || {
            wait_until("it is told", || {
                ["all", "small"].iter().all(|it| hook.taken(it).len() == 1)
            });
            sleep(seconds(1.5));
        });
        let attack = &hook.taken("all")[0]["attack"];
        assert!(attack["kind"] == "flood" && attack["dropped"] == 0, "{attack}");
        assert!(attack["timeline"].as_array().unwrap().len() <= 4, "{attack}");
        assert!(hook.heard("large").is_empty());
    }
}

/// These take all the CPU that they get.
mod timed {
    use super::*;

    #[test]
    fn a_backup_is_a_surge() {
        assert_is_a_surge(|host| _ = servers::upload(host, "192.0.2.1", "--time 6"));
    }

    #[test]
    fn an_upload_through_wireguard_is_a_surge() {
        assert_is_a_surge(|host| {
            let server = Service::WireGuard.start(host);
            let _user = server.wireguard_user();
            servers::upload(host, "10.8.0.1", "--time 6");
        });
    }
}
