use crate::kernel::drawn::{as_toml, frame, model};
use limiter_common::state::hash::Seed;
use limiter_datapath::Knowledge;
use limiter_simulate::SEED;
use limiter_tests::{
    assert_has,
    container::container,
    daemon::Host,
    frame::{Frame, PORT},
    kernel::{Kernel, MILLISECOND, one_rule},
    net::{Namespace, Process},
    pcap, seconds,
    traffic::Sender,
    wait_until,
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Lines},
    net::UdpSocket,
    process::{ChildStderr, Stdio},
    thread::sleep,
};

fn simulate(host: &Host, capture: impl AsRef<[u8]>) -> Value {
    host.json(&format!("simulate {} --config limiter.toml", host.files.write("capture", capture)))
}

#[track_caller]
fn assert_same_as_the_kernel(config: &str, random: &mut fastrand::Rng) {
    // A usual rate is rounded by the source's hash, so the two need the same seed.
    let kernel = Kernel::knowing(config, &Knowledge { seed: Seed::new(SEED), memos: Vec::new() });
    let (host, mut now, mut packets) = (Host::default(), 0, Vec::new());
    host.configure(config);
    // Minutes long, so that sources become known.
    for round in 1..=6000 {
        packets.push((now, frame(random).bytes()));
        kernel.at(now).passes_bytes(&packets[round - 1].1);
        now += random.choice([0, 0, 0, 0, 1, 7, 7, 300]).unwrap() * MILLISECOND / 2;
        if round % 1500 != 0 {
            continue;
        }
        let mut expected = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for ((rule, _, reason), count) in kernel.counts() {
            *expected.entry(rule).or_default().entry(reason).or_default() += count.packets;
        }
        let report = simulate(&host, pcap::file(pcap::ETHERNET, 65_535, packets.clone()));
        let rules = report["rules"]
            .as_array()
            .unwrap()
            .iter()
            .map(|rule| (rule["rule"].as_str().unwrap(), &rule["reasons"]));
        let simulated: BTreeMap<_, _> = rules
            .chain([("", &report["without_rule"])])
            .filter(|(_, reasons)| **reasons != json!({}))
            .collect();
        assert_eq!(json!(simulated), json!(expected), "{config}");
    }
}

const TCPDUMP: &str = "tcpdump --immediate-mode -B 32768 -w -";

/// A run of tcpdump or dumpcap that ends by its count.
struct Recording {
    process: Process,
    /// A closed pipe would end it.
    _messages: Lines<BufReader<ChildStderr>>,
}

impl Recording {
    fn start(host: &Host, file: &str, line: &str) -> Self {
        let mut words = line.split(' ');
        let mut command = host.wire.host.command(words.next().unwrap());
        let file = File::create(host.files.path(file)).unwrap();
        let mut process =
            Process(command.args(words).stdout(file).stderr(Stdio::piped()).spawn().unwrap());
        let mut messages = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let is_ready = |line: String| line.contains("listening on") || line.starts_with("File:");
        assert!(messages.any(|line| is_ready(line.unwrap())), "{line}");
        Self { process, _messages: messages }
    }

    fn finish(mut self) {
        wait_until("the capture is done", || self.process.0.try_wait().unwrap().is_some());
    }
}

/// 100 packets on each of two uplinks, 300 on loopback, and 300 from a container.
fn send_inside_and_outside(host: &Host, container: &Namespace) {
    let socket = |side: &Namespace| side.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    let inside = [(socket(&host.wire.host), "127.0.0.1"), (socket(container), "172.17.0.1")];
    let uplinks = ["wan", "wan2"].map(|name| Sender::on(&host.wire.client, name));
    for _ in 0..100 {
        for uplink in &uplinks {
            uplink.repeat(&Frame::from("198.51.100.7").with_len(200), 1);
            sleep(seconds(0.006));
        }
        for (socket, address) in inside.iter().cycle().take(6) {
            socket.send_to(&fastrand::u64(..).to_be_bytes(), (*address, PORT)).unwrap();
        }
    }
}

#[test]
fn the_same_traffic_gives_the_same_result_however_it_was_saved() {
    let host = Host::default();
    host.configure(&one_rule("per-source.rate = '20/s'"));
    host.wire.plug("wan2");
    let container = container(&host);
    let tcpdump = format!("{TCPDUMP} --time-stamp-precision nano");
    let dumpcap = "dumpcap -q -w - -f udp";
    // A container's packet shows on its veth and on the bridge.
    let recordings = [
        ("wan", format!("{tcpdump} -i wan -Q in -c 100 udp")),
        ("wan2", format!("{tcpdump} -i wan2 -Q in -c 100 udp")),
        ("any", format!("{tcpdump} -i any -c 1100 udp")),
        ("any-older", format!("{tcpdump} -i any -y LINUX_SLL -c 1100 udp")),
        ("dumpcap-two", format!("{dumpcap} -i wan -i wan2 -c 200")),
        ("dumpcap-lo", format!("{dumpcap} -i wan -i lo -i wan2 -c 500")),
        ("dumpcap-any", format!("{dumpcap} -i any -c 1100")),
    ]
    .map(|(file, line)| Recording::start(&host, file, &line));
    send_inside_and_outside(&host, &container);
    recordings.into_iter().for_each(Recording::finish);

    host.files.write("wifi", pcap::file(105, 99, [(0, vec![0; 40])]));
    let script = "mergecap -F nsecpcap -w merged wan wan2 && mergecap -a -w mixed wan2 wifi wan \
                  && gzip -k dumpcap-two && bzip2 -k any && xz -k any && zstd -q any";
    let mut shell = host.wire.host.command("sh");
    assert!(
        shell.current_dir(host.files.path("")).args(["-c", script]).status().unwrap().success()
    );

    // With another host's configuration, only the capture itself tells what leads outside.
    let rule = one_rule("per-source.rate = '20/s'");
    host.files.write("other.toml", format!("interfaces = ['eth7']\n{rule}"));
    host.files.write("own.toml", format!("interfaces = ['wan*']\n{rule}"));
    let result = |file: &str, config: &str| {
        let mut report = host.json(&format!("simulate {file} --config {config}"));
        let suggestion = host.json(&format!("suggest {file} --config {config}"));
        let rules = suggestion["configuration"].as_str().unwrap().split_once("[[rule]]");
        (report["warnings"].take().to_string(), (report, rules.unwrap().1.to_owned()))
    };
    let (_, expected) = result("merged", "own.toml");
    let [passed, dropped, seconds] =
        ["passed", "dropped", "seconds"].map(|it| expected.0[it].as_f64().unwrap());
    assert!(
        passed + dropped == 200.0 && (passed - 20.0 - 20.0 * seconds).abs() < 2.0,
        "{expected:?}"
    );
    for (files, warning) in [
        ("dumpcap-two dumpcap-two.gz", "[]"),
        ("dumpcap-lo", "inside the host: lo (300 packets)"),
        ("any any.bz2 any.xz any.zst", "300 packets, such as from 172.17.0.2"),
        ("any-older dumpcap-any", "such as from 172.17.0.2"),
        ("mixed", "1 packet of a link type that cannot be read"),
    ] {
        for (file, config) in files.split(' ').flat_map(|it| [(it, "own.toml"), (it, "other.toml")])
        {
            let (warnings, found) = result(file, config);
            assert_eq!(found, expected, "{file} with {config}: {warnings}");
            assert_has(&warnings, warning);
        }
    }
    let (_, of_one) = result("wan", "own.toml");
    for file in ["any --interface wan", "dumpcap-two --interface wan", "wan --interface eth7"] {
        assert_eq!(result(file, "own.toml").1, of_one, "{file}");
    }
}

#[test]
fn what_tcpdump_writes_is_read_at_its_original_size() {
    let host = Host::default();
    host.configure(&one_rule("per-source = { bandwidth = '1kbit/s', bandwidth-burst = '10kB' }"));
    for options in [
        "-i wan",
        "-i wan -s 64 --time-stamp-precision nano",
        "-i any -y LINUX_SLL -s 96",
        "-i any -y LINUX_SLL2",
    ] {
        let tcpdump = Recording::start(&host, "dump", &format!("{TCPDUMP} {options} -c 50 udp"));
        Sender::new(&host.wire).repeat(&Frame::from("198.51.100.7").with_len(1024), 50);
        tcpdump.finish();
        let report = host.json("simulate dump --config limiter.toml");
        let source = json!({"source": "198.51.100.7/32", "rule": "all", "passed": 10, "dropped": 40, "peak_packets_per_second": 50, "peak_bytes_per_second": 51_200});
        assert_eq!(
            (&report["sources"], &report["warnings"]),
            (&json!([source]), &json!([])),
            "{options}"
        );
    }
}

#[test]
fn a_cut_off_file_gives_the_result_so_far_and_limits_are_said() {
    let host = Host::default();
    host.configure(&one_rule("per-source.rate = '5/s'\nestablished.rate = '9/s'"));
    let packets = || (0..10).map(|n| (n * MILLISECOND, Frame::from("2001:db8::5").ip_packet()));
    let whole = pcap::file(pcap::RAW_IP, 200, packets());
    let report = simulate(&host, &whole[..whole.len() - 9]);
    assert_eq!((&report["passed"], &report["dropped"]), (&json!(5), &json!(4)));
    assert_has(&report["warnings"].to_string(), "cut off");
    assert_has(&report["warnings"].to_string(), "sockets");
    assert_has(
        &simulate(&host, pcap::file(pcap::RAW_IP, 41, packets()))["warnings"].to_string(),
        "10 packets whose headers the snap length cut off",
    );
    host.attempt("simulate limiter.toml").assert_failed(1, "not a pcap or pcapng file");
    host.attempt(&format!("simulate {}", host.files.write("wifi", pcap::file(105, 99, packets()))))
        .assert_failed(1, "link type");
}

#[test]
fn simulate_counts_the_replies_that_rejecting_sends() {
    let host = Host::default();
    host.configure(&one_rule("per-source.rate = '1/h'\nover-limit = 'reject'"));
    let packets = (0..30).map(|_| (0, Frame::from("198.51.100.7").with_len(100).bytes()));
    let report = simulate(&host, pcap::file(pcap::ETHERNET, 128, packets));
    assert_eq!([&report["dropped"], &report["replies"]], [29, 10]);
}

#[test]
fn raw_ip_is_read_under_each_of_its_numbers() {
    let host = Host::default();
    host.configure(&one_rule("per-source.rate = '5/h'"));
    for link in [pcap::RAW_IP, 12, 14] {
        let packets = (0..20).map(|n| (n, Frame::from("198.51.100.7").ip_packet()));
        assert_eq!(simulate(&host, pcap::file(link, 200, packets))["dropped"], 15, "{link}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn simulate_and_the_kernel_give_the_same_verdicts() {
        for (seed, algorithm) in (0..).zip([
            "token-bucket",
            "leaky-bucket",
            "fixed-window",
            "sliding-window",
            "sliding-log",
        ]) {
            let random = &mut fastrand::Rng::with_seed(seed);
            let last = format!(
                "per-source = {{ rate = '3/7s', algorithm = '{algorithm}' }}\nmax-size = 600\nban = {{ drops = 4, within = '5s', for = '9s' }}"
            );
            let mut model = model(random);
            model.rules.retain(|rule| rule.protocol != "any");
            let config = as_toml(&model) + &one_rule(&last);
            assert_same_as_the_kernel(&config, random);
        }
    }
}
