//! What a packet costs in the shipped program, under `BPF_PROG_TEST_RUN`.

use crate::series::{Series, heading};
use aya::programs::Xdp;
use limiter_common::{
    outcome::RuleId,
    shedding::{Scores, Shedding},
    time::FOREVER,
    wire::shape::BINS,
};
use limiter_datapath::TimeSource;
use limiter_tests::{
    baselines::Baselines,
    frame::{Frame, SYN},
    kernel::{Kernel, one_rule},
    net::Namespace,
    traffic::on_two_cpus,
};
use std::collections::BTreeMap;

pub const ROUNDS: usize = 11;
pub const SPOOFED: u32 = u32::MAX;
pub const PER_SOURCE: &str = "per-source = { rate = '100/s' }";
const PASSING: [&str; 2] =
    ["A packet that passes, one rule", "A packet that passes, under a total"];
/// Long enough for the start of a run not to matter.
const NANOSECONDS_A_RUN: f64 = 1e8;

/// Five networks of each family.
pub fn lists() -> String {
    let networks = |list: &str, from: u8, to: u8| {
        let entries: Vec<_> =
            (from..to).map(|n| format!("'{n}.7.0.0/24', '2001:{n}::/48'")).collect();
        format!("{list} = [{}]\n", entries.join(", "))
    };
    networks("allow", 20, 22) + &networks("deny", 22, 25)
}

pub fn limiter(rules: &str) -> Kernel {
    let kernel = Kernel::with_time(&(lists() + rules), TimeSource::Kernel);
    // As the daemon does once the outgoing hook is on.
    let follows_flows = kernel.datapath.policy().follows_flows.is_set();
    kernel.datapath.maps().control().flows_are_complete.set(follows_flows.into());
    kernel
}

fn with_known_sources(sources: u32) -> Kernel {
    let total = |rate| one_rule(&format!("{PER_SOURCE}\ntotal.rate = '{rate}'"));
    let (mut kernel, mut driver) = (limiter(&total("1G/s")), Baselines::default());
    driver.aim(kernel.xdp(), &Frame::from("16.0.0.1"), sources);
    limiter_tests::wait_until("they are known", || {
        driver.drive(1_000_000);
        kernel.datapath.maps().usage().unwrap().known_sources > u64::from(sources) * 99 / 100
    });
    kernel.configure(&(lists() + &total("10k/s")));
    kernel
}

/// It sheds as the daemon does in a flood, where no forged packet goes first.
fn shedding(rules: &str, by_shape: bool, notes_repeats: bool) -> Kernel {
    let kernel = limiter(rules);
    let shedding = Shedding {
        by_shape: by_shape.into(),
        notes_repeats: notes_repeats.into(),
        scores: Scores { threshold: u64::MAX, points: [1; BINS] },
        ..bytemuck::Zeroable::zeroed()
    };
    kernel.datapath.maps().shedding().unwrap().set(RuleId(0), &shedding, FOREVER);
    kernel
}

fn syn() -> Frame {
    Frame::from("16.0.0.1").tcp(SYN)
}

/// A program under one kind of traffic.
pub struct Case<'a> {
    pub program: &'a Xdp,
    pub frame: &'a Frame,
    pub sources: u32,
}

impl Case<'_> {
    /// Warms caches and tables, and gives the packets that fill a run.
    fn prepare(&self, driver: &mut Baselines) -> u32 {
        driver.aim(self.program, self.frame, self.sources);
        (NANOSECONDS_A_RUN / driver.drive(300_000)) as u32
    }
}

/// Nanoseconds a packet for each case, the driver's own included.
pub fn measure<K: Ord + Copy + Send + Sync>(
    cases: &[(K, Case)],
    rounds: usize,
) -> BTreeMap<K, Series> {
    let (mut driver, mut results) = (Baselines::default(), BTreeMap::<_, Series>::new());
    // Socket lookups happen in the caller's namespace.
    Namespace::default().enter(|| {
        for (_, case) in cases {
            driver.aim(case.program, case.frame, case.sources);
            driver.drive(2_000_000);
        }
        for (key, case) in (0..rounds).flat_map(|_| cases) {
            let packets = case.prepare(&mut driver);
            results.entry(*key).or_default().0.push(driver.drive(packets));
        }
    });
    results
}

pub fn run() {
    let [baselines, lenient] = [10_000_000, 1].map(crate::contest::textbook);
    let (floor, textbook) = (baselines.program("floor"), baselines.program("textbook"));
    let plain = limiter(&one_rule(PER_SOURCE));
    let with_total = one_rule(&format!("{PER_SOURCE}\ntotal = {{ rate = '10k/s' }}"));
    let spent = limiter(&with_total);
    let [by_shape, by_repeats, by_both] = [(true, false), (false, true), (true, true)]
        .map(|(shape, repeats)| shedding(&with_total, shape, repeats));
    let dropping = limiter(&one_rule("payload.hex = '0000'\nttl = [64]\naction = 'drop'"));
    let roomy = limiter(&one_rule("per-source = { rate = '1G/s' }"));
    let roomy_total = limiter(&one_rule("total = { rate = '1G/s' }"));
    let other_ports =
        (1..64).map(|port| format!("[[rule]]\nname = 'r{port}'\nports = [{port}]\n{PER_SOURCE}\n"));
    let many = limiter(&(other_ports.collect::<String>() + &one_rule(PER_SOURCE)));
    let popular = with_known_sources(100_000);
    let (v4, v6) = (&Frame::from("16.0.0.1"), &Frame::from("2001:db8::5"));

    let traffic = [
        ("One flooding source", 1, &plain),
        ("8 sources", 8, &plain),
        ("1,000 sources", 1000, &plain),
        ("10,000 sources", 10_000, &plain),
        ("Spoofed, per-source budget only", SPOOFED, &plain),
        ("Spoofed, total spent", SPOOFED, &spent),
        ("Spoofed, total spent, 100,000 sources known", SPOOFED, &popular),
        ("Spoofed, total spent, shedding by shape", SPOOFED, &by_shape),
        ("Spoofed, total spent, noting repeats", SPOOFED, &by_repeats),
        ("Spoofed, total spent, shapes and repeats", SPOOFED, &by_both),
        (PASSING[0], 1, &roomy),
        (PASSING[1], 1000, &roomy_total),
    ];
    let others = [("Dropped by TTL and payload", &dropping, v4, SPOOFED)];
    let mut cases = vec![(("", "floor"), Case { program: floor, frame: v4, sources: 1 })];
    for (name, sources, kernel) in traffic {
        let textbook = if PASSING.contains(&name) { lenient.program("textbook") } else { textbook };
        cases.push(((name, "textbook"), Case { program: textbook, frame: v4, sources }));
        cases.push(((name, "v4"), Case { program: kernel.xdp(), frame: v4, sources }));
        cases.push(((name, "v6"), Case { program: kernel.xdp(), frame: v6, sources }));
    }
    let syn = &syn();
    let challenging = format!("{PER_SOURCE}\ntotal.rate = '10k/s'\nchallenge = 'tcp-reset'");
    let challenging = Kernel::with_time(
        &format!("challenge-rate = '1G/s'\n{}{}", lists(), one_rule(&challenging)),
        TimeSource::Kernel,
    );
    for (name, program) in
        [("floor", floor), ("textbook", textbook), ("limiter", challenging.xdp())]
    {
        cases.push((("SYN", name), Case { program, frame: syn, sources: SPOOFED }));
    }
    cases.push((("", "64 rules"), Case { program: many.xdp(), frame: v4, sources: 1 }));
    for (name, kernel, frame, sources) in others {
        cases.push(((name, "v4"), Case { program: kernel.xdp(), frame, sources }));
    }
    let gross = measure(&cases, ROUNDS);
    let floor = &gross[&("", "floor")];
    let net = |name, contender| gross[&(name, contender)].minus(floor);

    heading(
        &format!("Nanoseconds a packet above the floor, which is {floor} with the driver"),
        &["Traffic", "Textbook", "limiter", "Times faster", "…floor left in", "IPv6 ÷ IPv4"],
    );
    for (name, ..) in traffic {
        let (theirs, ours) = (net(name, "textbook"), net(name, "v4"));
        let with_floor = gross[&(name, "textbook")].over(&gross[&(name, "v4")]);
        println!(
            "| {name} | {theirs} | {ours} | {} | {with_floor} | {:.2} |",
            theirs.over(&ours),
            net(name, "v6").over(&ours)
        );
    }
    let [theirs, ours] =
        ["textbook", "limiter"].map(|name| gross[&("SYN", name)].minus(&gross[&("SYN", "floor")]));
    let [sent, _, withheld] = challenging.datapath.maps().challenged.read(RuleId(0)).unwrap();
    println!(
        "| Spoofed SYNs, {:.1}% answered with a challenge | {theirs} | {ours} | {} | {} | |",
        sent as f64 * 100.0 / (sent + withheld) as f64,
        theirs.over(&ours),
        gross[&("SYN", "textbook")].over(&gross[&("SYN", "limiter")])
    );
    heading("Other costs of limiter", &["Case", "Result"]);
    println!("| 64 rules ÷ one | {:.2} |", net("", "64 rules").over(&net(traffic[0].0, "v4")));
    for (name, ..) in others {
        println!("| {name} | {} ns |", net(name, "v4"));
    }

    heading("The work of two CPUs ÷ that of one", &["Traffic", "Result"]);
    for (name, sources, kernel) in [0, 3, 4, 5].map(|row| traffic[row]).into_iter().chain([(
        "All passed under one total",
        1,
        &roomy_total,
    )]) {
        println!(
            "| {name} | {:.2} |",
            scaling(&Case { program: kernel.xdp(), frame: v4, sources })
        );
    }
}

fn scaling(case: &Case) -> Series {
    let mut driver = Baselines::default();
    // Long runs, since the kernel starts them some milliseconds apart.
    let packets = 5 * case.prepare(&mut driver);
    let round = |_| {
        let alone = driver.drive(packets);
        on_two_cpus(|_| alone / driver.drive(packets)).iter().sum()
    };
    Series((0..5).map(round).collect())
}
