//! The costliest packet that an attacker can choose, for each policy that is shipped, in the states that a
//! running daemon gets into.

use crate::{
    contest::{Contest, Cost, Fate, Kind, textbook},
    packet_cost::{SPOOFED, lists},
    series::{heading, is_wanted},
};
use limiter_policy::{config::BUILTIN_POLICY, text::joined};
use limiter_tests::{
    baselines::{Baselines, Spread},
    container::example,
    daemon::Host,
    frame::{ACK, Frame, RST, SYN},
    kernel::with_small_totals,
    pressed::fill_cpus,
    seconds,
    site::{open_to_crowds, scenes},
    traffic::{Sender, be_urgent},
};
use socket2::{Domain, Socket, Type};
use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    thread::{self, sleep},
};

/// What makes a policy refuse packets.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Budgets,
    FullSocket,
    /// A test run has no ring that could fall behind, so this is the one state that the benchmark sets.
    FullCpu,
}

/// Each with the UDP and the TCP port of its service. The examples refuse only in an overload.
const POLICIES: [(&str, State, u16, u16); 7] = [
    ("built-in", State::Budgets, 53, 443),
    ("built-in", State::FullSocket, 53, 443),
    ("built-in", State::FullCpu, 53, 443),
    ("dns", State::FullSocket, 53, 53),
    ("game", State::FullSocket, 27_015, 22),
    ("hypervisor", State::FullCpu, 443, 443),
    ("web", State::FullCpu, 443, 443),
];
const FIRST_SOURCE: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 1);
/// In packets. The first spends all bursts. The second is within the built-in totals.
const LONG_WARM_UP: u32 = 900_000;
const SHORT_WARM_UP: u32 = 300_000;

fn kinds(state: State, udp_port: u16, tcp_port: u16, spread: Spread) -> Vec<Kind> {
    let [v4, v6] = ["16.0.0.1", "2001:db8::5"].map(|source| Frame::from(source).to_port(udp_port));
    let (tcp, kind) = (
        |flags| v4.clone().tcp(flags).to_port(tcp_port),
        |name, frame| Kind { name, frame, spread },
    );
    let mut all = vec![
        kind("UDP", v4.clone().dns_query("www.example").to_port(udp_port)),
        kind("1,400 bytes", v4.clone().with_len(1400)),
        kind("IPv6", v6),
    ];
    if state != State::FullSocket {
        let everywhere = Spread { ports: true, addresses: true, ..spread };
        all.extend([
            Kind { spread: everywhere, ..kind("UDP to all ports of a /24", v4.clone()) },
            kind("tagged", Frame { vlan_tags: 1, ..v4.clone() }),
            kind("options", Frame { options: 1, ..v4.clone() }),
            kind("fragment", Frame { fragment: Some(9), ..v4.clone() }),
            kind("ICMP", v4.clone().icmp(8)),
            kind("SYN", tcp(SYN)),
            Kind { spread: everywhere, ..kind("SYN to all ports of a /24", tcp(SYN)) },
            kind("ACK", tcp(ACK)),
            kind("reset", tcp(RST)),
        ]);
    }
    all.retain(|kind| is_wanted("KIND", kind.name));
    all
}

/// Each challenge is sent, so that its whole cost shows.
fn running(rules: &str) -> Host {
    let host = Host::running(&format!("challenge-rate = '1G/s'\n{}{rules}", lists()));
    open_to_crowds(&host);
    host.wire.enable_ipv6();
    host
}

fn print(name: &str, costs: &[Cost], fate: Fate) {
    let costs = || costs.iter().filter(|it| it.fate == fate);
    let worst = costs().min_by(|a, b| a.times_faster.median().total_cmp(&b.times_faster.median()));
    let Some(Cost { kind, share_refused, nanoseconds, times_faster, .. }) = worst else { return };
    let on_both = costs().map(|it| it.times_faster_on_both.median()).fold(f64::MAX, f64::min);
    let each =
        joined(costs().map(|it| format!("{} {:.0}", it.kind, it.nanoseconds.median())), ", ");
    let percent = 100.0 * share_refused;
    let more = if fate == Fate::Challenged { ", challenged" } else { "" };
    println!(
        "| {name}{more} | {kind} | {percent:.0}% | {nanoseconds:.0} | {times_faster} | {on_both:.1} | {each} |"
    );
}

/// Floods a server that reads 1,000 packets a second, over the wire, until `is_over`. The driver's packets
/// reach no socket, and so could not keep its queue full.
fn press(host: &Host, socket: &UdpSocket, kind: &Kind, is_over: impl Fn() -> bool) {
    let (sender, mut frame) = (Sender::new(&host.wire), kind.frame.clone());
    be_urgent();
    for _ in (0..60_000).take_while(|_| !is_over()) {
        let frames = [0; 9].map(|_| {
            let source = kind.spread.source(fastrand::u32(..));
            frame.source = match frame.source {
                IpAddr::V4(_) => source.into(),
                _ => Ipv6Addr::from_bits(0x2001 << 112 | u128::from(source.to_bits()) << 80 | 5)
                    .into(),
            };
            frame.source_port = fastrand::u16(1024..);
            frame.bytes()
        });
        socket.recv(&mut [0]).ok();
        frames.iter().for_each(|bytes| sender.send(bytes));
        sleep(seconds(0.001));
    }
}

fn refused(name: &str, rules: &str, state: State, kinds: &[Kind], textbook: &Baselines) {
    let (host, is_spoofed) = (running(rules), kinds[0].spread.sources == SPOOFED);
    let mut contest = Contest::new(&host, textbook);
    let socket = host.wire.host.enter(|| UdpSocket::bind(("::", kinds[0].frame.port)).unwrap());
    socket.set_nonblocking(true).unwrap();
    // Only a port that has answered a SYN goes on getting challenges.
    let listen = |kind: &Kind| {
        let listener = host.wire.host.enter(|| TcpListener::bind(("::", kind.frame.port)).unwrap());
        host.wire
            .client
            .enter(|| TcpStream::connect((kind.frame.destination, kind.frame.port)).unwrap());
        listener
    };
    let _listener = kinds.iter().find(|it| it.frame.protocol == 6).map(listen);
    if state == State::Budgets && !is_spoofed {
        // Flooding sources become known, which makes their packets more expensive.
        contest.flood(&kinds[0], 40, seconds(0.5), seconds(3.5));
    }
    // Any real packet shows a CPU that it keeps up.
    let prepare = || {
        if state == State::FullCpu {
            fill_cpus(&host.files);
        }
    };
    let cost = |kind: &Kind| {
        // The daemon looks at a spoofed flood of UDP for a while before it has repeats noted.
        let length = if is_spoofed && kind.frame.protocol == 17 { 2.5 } else { 0.5 };
        thread::scope(|scope| {
            let timing = scope.spawn(|| {
                sleep(seconds(if state == State::FullSocket { 1.0 } else { 0.0 }));
                prepare();
                contest.flood(kind, 100_000, seconds(0.0), seconds(length));
                contest.cost(kind, LONG_WARM_UP, prepare)
            });
            if state == State::FullSocket {
                thread::scope(|scope| {
                    _ = scope.spawn(|| press(&host, &socket, kind, || timing.is_finished()))
                });
            }
            timing.join().unwrap()
        })
    };
    let costs = Vec::from_iter(kinds.iter().map(cost));
    [Fate::Dropped, Fate::Challenged].into_iter().for_each(|fate| print(name, &costs, fate));
}

/// The SYNs of bots that keep a real site busy.
fn refused_by_a_site(name: &str, textbook: &Baselines) {
    let (host, scene) = (running(""), scenes::named(scenes::bots(), "20 bots with 50 connections"));
    scene.play(&host, |wait_until| {
        wait_until(scenes::MEASURED.start);
        let frame = Frame::from("16.0.0.1").tcp(SYN).to_port(80);
        let kind = Kind { name: "SYN", frame, spread: Spread::from([100, 72, 0, 1].into(), 8) };
        let mut contest = Contest::new(&host, textbook);
        contest.flood(&kind, 20_000, seconds(0.0), seconds(0.3));
        print(name, &[contest.cost(&kind, LONG_WARM_UP, || {})], Fate::Dropped);
    });
}

/// Each source is known, and has a real connection that the host has answered.
fn passing(name: &str, rules: &str, udp_port: u16, tcp_port: u16) {
    const SOURCES: u32 = 1000;
    let (host, lenient) = (running(rules), textbook(1));
    let udp = Frame::from("16.0.0.1").to_port(udp_port);
    let listener = host.wire.host.enter(|| TcpListener::bind(("0.0.0.0", tcp_port)).unwrap());
    let spread = Spread { source_ports: false, ..Spread::from(FIRST_SOURCE, SOURCES) };
    let connect = |number: u32| {
        let client = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        client.bind(&SocketAddr::from((spread.source(number), udp.source_port)).into()).unwrap();
        client.connect(&SocketAddr::from((udp.destination, tcp_port)).into()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        (&client).write_all(&[0; 100]).unwrap();
        server.read_exact(&mut [0; 100]).unwrap();
        server.write_all(&[0; 1000]).unwrap();
        (client, server)
    };
    let _connections = host.wire.client.enter(|| Vec::from_iter((0..SOURCES).map(connect)));
    let ack = udp.clone().tcp(ACK).to_port(tcp_port);
    let data = Frame { payload: vec![0; 500], ..ack.clone() };
    let kinds = [("UDP", udp), ("ACK", ack), ("TCP data", data)].map(|(name, frame)| Kind {
        name,
        frame,
        spread,
    });
    let mut contest = Contest::new(&host, &lenient);
    contest.flood(&kinds[0], 10_000, seconds(0.5), seconds(3.5));
    let wanted = kinds.iter().filter(|kind| is_wanted("KIND", kind.name));
    let costs = Vec::from_iter(
        wanted.map(|kind| contest.cost(kind, SHORT_WARM_UP, || sleep(seconds(0.5)))),
    );
    print(name, &costs, Fate::Passed);
}

/// `SCENE` and `KIND` name parts of the names of the rows and the packets to measure.
pub fn run() {
    let (textbook, mut driver) = (textbook(10_000_000), Baselines::default());
    // In a spoofed flood, the textbook's table is full.
    driver.aim(textbook.program("textbook"), &Frame::from("16.0.0.1"), SPOOFED);
    driver.drive(2_000_000);
    heading(
        "The costliest packet, beside the textbook's cost for plain UDP from as many sources",
        &[
            "Policy and state",
            "Packet",
            "Refused",
            "ns",
            "Times faster",
            "…on both CPUs",
            "Each packet, ns",
        ],
    );
    let wanted = |name: String| Some(name).filter(|name| is_wanted("SCENE", name));
    let mut has_passed = Vec::new();
    for (policy, state, udp_port, tcp_port) in POLICIES {
        let rules = if policy == "built-in" { BUILTIN_POLICY.to_owned() } else { example(policy) };
        if !has_passed.contains(&policy)
            && let Some(name) = wanted(format!("{policy}, peace, 1,000 sources"))
        {
            has_passed.push(policy);
            passing(&name, &rules, udp_port, tcp_port);
        }
        let why = ["over budget", "socket full", "CPU full"][state as usize];
        for (traffic, spread) in
            [("8 sources", Spread::from(FIRST_SOURCE, 8)), ("spoofed", Spread::over(SPOOFED))]
        {
            let Some(name) = wanted(format!("{policy}, {why}, {traffic}")) else { continue };
            let is_spent = state == State::Budgets && spread.sources == SPOOFED;
            let rules = if is_spent { with_small_totals(&rules) } else { rules.clone() };
            let kinds = kinds(state, udp_port, tcp_port, spread);
            if !kinds.is_empty() {
                refused(&name, &rules, state, &kinds, &textbook);
            }
        }
    }
    wanted("built-in, site held, 8 sources".to_owned())
        .inspect(|name| refused_by_a_site(name, &textbook));
}
