//! The rule for the provider, through real BGP daemons to a second speaker.

use crate::attack_reports::learn_normal_traffic;
use limiter_api::attacks::Flowspec;
use limiter_common::{
    outcome::{Outcome, Reason, RuleId},
    wire::{frame::Bytes, packet::Packet},
};
use limiter_policy::config::Config;
use limiter_shapes::{Clients, Normal, Seen, Signature};
use limiter_tests::{
    assert_has,
    daemon::{Host, Output},
    frame::{Frame, SYN, address, scattered},
    kernel::one_rule,
    net::{Namespace, Process},
    seconds, source,
    visitors::during_spoofed_flood,
    wait_until,
};
use std::thread::{self, sleep};

/// The host's end is number 1, and the provider's number 2.
fn gobgpd(host: &Host, side: &Namespace, own: u8) -> Process {
    let (peer, is_passive) = (3 - own, own == 2);
    let families =
        [4, 6].map(|it| format!("{{ config.afi-safi-name = 'ipv{it}-flowspec' }}")).join(", ");
    let config = format!(
        "[global.config]\nas = 6500{own}\nrouter-id = '192.0.2.{own}'\n\
         [[neighbors]]\nafi-safis = [{families}]\n\
         [neighbors.config]\nneighbor-address = '192.0.2.{peer}'\npeer-as = 6500{peer}\n\
         [neighbors.transport.config]\npassive-mode = {is_passive}\n\
         [neighbors.timers.config]\nconnect-retry = 1\n"
    );
    let path = host.files.write(&format!("gobgpd-{own}.toml"), config);
    let daemon =
        side.spawn(&format!("gobgpd --pprof-disable --api-hosts 127.0.0.1:50051 -f {path}"));
    wait_until("gobgpd answers", || {
        Output::of(side.command("gobgp").arg("neighbor")).stdout.contains("192.0.2.")
    });
    daemon
}

/// The rules that the provider has got, sorted. Each must discard.
fn received(host: &Host) -> Vec<String> {
    let listed = [4, 6]
        .map(|it| host.wire.client.run(&format!("gobgp global rib -a ipv{it}-flowspec")))
        .concat();
    let rule = |line: &str| {
        assert_has(line, "discard");
        line[line.find('[').unwrap()..]
            .split("  ")
            .next()
            .unwrap()
            .split(" fictitious")
            .next()
            .unwrap()
            .to_owned()
    };
    let mut rules =
        Vec::from_iter(listed.lines().filter(|line| line.contains("[destination")).map(rule));
    rules.sort();
    rules
}

fn flowspec(flood: impl Fn(u64) -> Frame) -> Option<Flowspec> {
    let seen = |frame: Frame| {
        let (bytes, mut packet) = (&frame.bytes(), Packet::default());
        let frame = Bytes { bytes, has_ethernet: true };
        packet.read(&frame, bytes.len() as u32);
        Seen::new(
            &packet,
            &frame,
            Outcome { rule: RuleId(0), reason: Reason::Total, observed: false },
            0,
            1,
        )
    };
    let mut normal = Normal::default();
    let player =
        |n: u16| Frame { source_port: 40_000 + n, ..Frame::from("198.18.0.1") }.with_len(100);
    normal.first_packets = vec![seen(Frame::from("198.18.0.1").to_port(443).tcp(SYN)).shape; 10];
    (normal.shapes, normal.seconds) = ((0..2000).map(|n| seen(player(n)).shape).collect(), 60);
    let flood = Vec::from_iter((0..1000).map(flood).map(seen));
    let signature =
        Signature::of(&flood, false, &normal, [&normal].into_iter(), Config::default().grouping());
    signature.unwrap().flowspec(&Clients {
        normal: vec![&normal],
        seen: &flood,
        was_known: &|_| false,
    })
}

#[test]
fn each_daemon_takes_every_form_of_rule_and_passes_on_the_same() {
    let forged = |n| Frame::udp(scattered(n));
    let v6 = |n| Frame::from(&format!("2001:{n:x}::1"));
    let rules = [
        flowspec(|n| Frame {
            source_port: [53, 123][n as usize % 2],
            ..forged(n).with_len(900 + n as usize % 500)
        }),
        flowspec(|n| forged(n).to_port(80).tcp(SYN)),
        flowspec(|n| forged(n).icmp(8)),
        flowspec(|n| Frame { fragment: Some(9), ..forged(n) }),
        flowspec(|n| Frame {
            destination: address(&format!("192.0.2.{}", n % 99)),
            ..forged(n % 2).to_port(9)
        }),
        flowspec(|n| Frame { source_port: 11_211, ..v6(n) }),
        flowspec(|n| v6(n).icmp(128)),
    ]
    .map(Option::unwrap);
    let like_players =
        |n| Frame { hop_limit: 250, source_port: 40_000 + n as u16, ..forged(n) }.with_len(100);
    assert!(flowspec(like_players).is_none(), "only the TTL tells it from normal traffic");
    let like_visitors = |n| Frame { hop_limit: 250, ..forged(n).to_port(443).tcp(SYN) };
    assert!(flowspec(like_visitors).is_none(), "and this one from new connections, however rare");

    let lines = |words: fn(&Flowspec) -> &String| {
        Vec::from_iter(rules.iter().flat_map(|it| words(it).lines()))
    };
    let through = |daemon| {
        let host = Host::default();
        let (own, _provider) = (&host.wire.host, gobgpd(&host, &host.wire.client, 2));
        let _speaker = match daemon {
            "gobgp" => {
                let speaker = gobgpd(&host, own, 1);
                own.run(&format!(
                    "sh -e {}",
                    host.files.write("add", lines(|it| &it.gobgp).join("\n"))
                ));
                speaker
            }
            "exabgp" => {
                let announcements =
                    host.files.write("announcements", lines(|it| &it.exabgp).join("\n") + "\n");
                let script =
                    host.files.write("api", format!("cat {announcements}; cat > /dev/null"));
                let config = format!(
                    "process limiter {{\n run /bin/sh {script};\n encoder text;\n}}\n\
                     neighbor 192.0.2.2 {{\n router-id 192.0.2.1;\n local-address 192.0.2.1;\n local-as 65001;\n \
                     peer-as 65002;\n family {{\n ipv4 flow;\n ipv6 flow;\n }}\n api {{\n processes [ limiter ];\n }}\n}}\n"
                );
                let config = host.files.write("exabgp.conf", config);
                own.spawn(&format!(
                    "env exabgp.daemon.user=root exabgp.api.cli=false exabgp {config}"
                ))
            }
            _ => {
                let family = |version: u8| {
                    let flow = format!("flow{version}");
                    let routes = Vec::from_iter(
                        lines(|it| &it.bird).into_iter().filter(|it| it.contains(&flow)),
                    );
                    format!(
                        "{flow} table t{version};\nprotocol static {{ {flow}; {} }}\n",
                        routes.join("\n")
                    )
                };
                let config = format!(
                    "router id 192.0.2.1;\nprotocol device {{}}\n{}{}protocol bgp {{ local 192.0.2.1 as 65001; \
                     neighbor 192.0.2.2 as 65002; connect delay time 1; error wait time 1, 2; \
                     flow4 {{ import none; export all; }}; flow6 {{ import none; export all; }}; }}\n",
                    family(4),
                    family(6)
                );
                let config = host.files.write("bird.conf", config);
                own.run(&format!("bird -p -c {config}"));
                own.spawn(&format!("bird -f -c {config} -s {}", host.files.path("bird").display()))
            }
        };
        wait_until(daemon, || received(&host).len() == lines(|it| &it.bird).len());
        received(&host)
    };
    let through = &through;
    let all = thread::scope(|scope| {
        ["gobgp", "exabgp", "bird"]
            .map(|it| scope.spawn(move || through(it)))
            .map(|it| it.join().unwrap())
    });
    let udp = "[protocol: ==udp][destination-port: ==";
    let from = |source| {
        format!(
            "[destination: 192.0.2.0/25][source: {source}/32]{udp}9][source-port: ==40000][packet-length: ==50]"
        )
    };
    let [v4, v6] = ["192.0.2.1/32", "2001:db8::1/128/0"].map(|it| format!("[destination: {it}]"));
    let expected = [
        from("16.0.0.0"),
        from("18.55.121.177"),
        format!("{v4}[packet-length: ==50][fragment: is-fragment]"),
        format!("{v4}[protocol: ==icmp][icmp-type: ==8][packet-length: ==50]"),
        format!(
            "{v4}[protocol: ==tcp][destination-port: ==80][source-port: ==40000][tcp-flags: !F&=S&!R&!P&!A&!U][packet-length: ==40]"
        ),
        format!("{v4}{udp}5300][source-port: ==53 ==123][packet-length: >=887&<=1384]"),
        format!("{v6}[protocol: ==58][icmp-type: ==128][packet-length: ==70]"),
        format!("{v6}{udp}5300][source-port: ==11211][packet-length: ==70]"),
    ];
    // BIRD encodes two of them otherwise, with the same meaning.
    let of_bird = expected
        .clone()
        .map(|it| it.replace(": is-", ": =is-").replace("!F&=S&!R&!P&!A&!U", "=S&!FRPAU"));
    assert_eq!(all, [expected.clone(), expected, of_bird]);
}

#[test]
fn the_example_hook_is_dry_by_default_and_withdraws_at_the_expiry_or_the_end() {
    let mut host = Host::default();
    let _speakers = [gobgpd(&host, &host.wire.client, 2), gobgpd(&host, &host.wire.host, 1)];
    let hook = |folder: &str, options: &str, on: &str| {
        let folder = host.files.path(folder);
        std::fs::create_dir(&folder).unwrap();
        let program = source("packaging/announce");
        format!(
            "[[notify]]\ncommand = [{program:?}, '--folder', {folder:?}, {options}]\non = [{on}]\n"
        )
    };
    let configs = [
        hook("dry", "'--for', '1'", "'link-full'"),
        hook("short", "'--really', '--for', '4'", "'link-full'"),
        hook("long", "'--really', '--for', '100'", "'attack-began', 'attack-ended'"),
    ]
    .map(|hook| format!("link-speed = '200Mbit/s'\n{hook}{}", one_rule("total.rate = '2000/s'")));
    host.configure(&configs[0]);
    host.start("");
    learn_normal_traffic(&host);
    wait_until("they are peers", || host.wire.host.run("gobgp neighbor").contains("Establ"));

    let flood = |host: &Host, port, work: &dyn Fn()| {
        let answer =
            Frame { source_port: 53, ..Frame::udp(scattered(0)).to_port(port) }.with_len(900);
        during_spoofed_flood(&host.wire, &[answer.bytes()], 30_000.0, work);
    };
    flood(&host, 5300, &|| {
        wait_until("it says what it would do", || {
            host.log().contains("would run: gobgp global rib del")
        });
        assert_has(
            &host.log(),
            &format!("would run: {}", host.cli("attack show 1 --flowspec gobgp").replace('\'', "")),
        );
        assert!(received(&host).is_empty());
    });

    host.configure(&configs[1]);
    host.cli("reload");
    sleep(seconds(23.0));
    flood(&host, 5301, &|| {
        wait_until("it is announced", || received(&host).concat().contains("==5301"));
        wait_until("it has expired", || received(&host).is_empty());
    });

    host.configure(&configs[2]);
    host.cli("reload");
    wait_until("that one has ended", || host.metric("limiter_attack", &[]) == 0);
    flood(&host, 5302, &|| {
        wait_until("it is announced", || received(&host).concat().contains("==5302"))
    });
    wait_until("it is withdrawn", || received(&host).is_empty());
    assert_has(&host.log(), "event=attack-ended");
}
