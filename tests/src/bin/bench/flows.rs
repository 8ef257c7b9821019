//! What learning from outgoing packets costs, and what it gives a container.

use crate::{
    packet_cost::{ROUNDS, limiter},
    series::{Series, heading},
};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions, XdpMode};
use limiter_tests::{
    baselines::Baselines,
    container::{container, example, transfer},
    daemon::Host,
    frame::{ACK, Frame},
    kernel::one_rule,
    traffic::thread_time,
};

const PACKETS: u32 = 1_000_000;

/// Above that of a program which does nothing.
fn outgoing_cost(frame: &Frame) -> Series {
    let mut kernel = limiter("");
    let program = kernel.datapath.flow_program(true).unwrap();
    let (bytes, mut baselines) = (frame.bytes(), Baselines::default());
    let floor = baselines.outgoing_floor();
    let time = |program: &SchedClassifier| {
        let start = thread_time();
        let options =
            TestRunOptions { data_in: Some(&bytes), repeat: PACKETS, ..TestRunOptions::default() };
        program.test_run(options).unwrap();
        (thread_time() - start).as_nanos() as f64 / f64::from(PACKETS)
    };
    Series((0..ROUNDS).map(|_| time(program) - time(floor)).collect())
}

/// The speed under the second configuration, as a part of that under the first.
fn speed_ratio(configs: [&str; 2], options: &str) -> Series {
    let host = Host::running(configs[0]);
    let round = |_| {
        let [first, second] = configs.map(|config| {
            host.configure(config);
            host.cli("reload");
            transfer(&host, &host.wire.host, &format!("--time 1 {options}"))
        });
        second / first
    };
    Series((0..ROUNDS).map(round).collect())
}

/// A container's download under the web example, as a part of that under another XDP program or none.
fn download_ratio(has_bare_program: bool, merges: bool) -> Series {
    let filtered = Host::running(&example("web"));
    let bare = Host::default();
    let mut baselines = Baselines::default();
    if has_bare_program {
        let attach = || baselines.program_mut("pass").attach("wan", XdpMode::Driver);
        bare.wire.host.enter(attach).unwrap();
    }
    // Left alone, a veth without XDP carries 64 KiB at once. A real wire carries single packets.
    for host in [&filtered, &bare].into_iter().filter(|_| !merges) {
        host.wire.client.run("ethtool -K wan tso off");
        host.wire.host.run("ethtool -K wan gro on");
    }
    let hosts = [filtered, bare].map(|host| (container(&host), host));
    let round = |_| {
        let [ours, theirs] =
            hosts.each_ref().map(|(near, host)| transfer(host, near, "--time 1 --reverse"));
        ours / theirs
    };
    Series((0..ROUNDS).map(round).collect())
}

pub fn run() {
    heading("Learning from outgoing packets", &["Case", "Result"]);
    let udp = Frame::from("198.51.100.7").turned();
    let tcp = Frame { payload: vec![0; 1000], ..udp.clone().tcp(ACK) };
    for (name, frame) in [("UDP", udp), ("TCP", tcp)] {
        println!("| An outgoing {name} packet | {} ns |", outgoing_cost(&frame));
    }
    let roomy = "per-source.rate = '1G/s'";
    let configs = [format!("overload = 'off'\n{}", one_rule(roomy)), one_rule(roomy)];
    for (name, options) in [("TCP", ""), ("small UDP packets", "--udp --bitrate 0 --length 64")] {
        let ratio = speed_ratio([&configs[0], &configs[1]], options);
        println!("| Sending {name} over a veth, with the hook ÷ without | {ratio:.2} |");
    }
    for (name, has_bare_program, merges) in [
        ("an XDP program that passes all", true, false),
        ("no XDP program", false, false),
        ("no XDP program, on a veth that merges packets", false, true),
    ] {
        println!(
            "| A container's download, web example ÷ {name} | {:.2} |",
            download_ratio(has_bare_program, merges)
        );
    }
}
