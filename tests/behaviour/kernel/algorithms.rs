use limiter_tests::{
    frame::Frame,
    kernel::{Kernel, MILLISECOND, SECOND, XDP_PASS, one_rule, test_run},
    traffic::on_two_cpus,
};

const ALGORITHMS: [&str; 4] = ["leaky-bucket", "fixed-window", "sliding-window", "sliding-log"];

fn limit(rate: &str, algorithm: &str) -> String {
    one_rule(&format!("per-source = {{ rate = '{rate}', algorithm = '{algorithm}' }}"))
}

/// Each algorithm by its definition, from the times of all packets admitted so far.
fn model_admits(algorithm: &str, count: u64, period: u64, admitted: &[u64], now: u64) -> bool {
    let in_window =
        |index| admitted.iter().filter(|&&time| time / period + 1 == index).count() as u64;
    let (current, previous) = (in_window(now / period + 1), in_window(now / period));
    match algorithm {
        "leaky-bucket" => admitted.last().is_none_or(|last| (now - last) * count >= period),
        "fixed-window" => current < count,
        "sliding-window" => current * period + previous * (period - now % period) < count * period,
        _ => (admitted.iter().filter(|&&time| now - time < period).count() as u64) < count,
    }
}

#[test]
fn each_algorithm_agrees_with_a_plain_model() {
    let (mut kernel, mut now, mut random) = (Kernel::new(""), 0, fastrand::Rng::with_seed(6));
    let frames = ["198.51.100.7", "198.51.100.8", "2001:db8::5"].map(Frame::from);
    for (algorithm, (count, seconds)) in
        [(1, 1), (6, 30), (16, 2)].into_iter().flat_map(|rate| ALGORITHMS.map(|name| (name, rate)))
    {
        // No waiting in between: the state of the algorithm before must not be read.
        kernel.configure(&limit(&format!("{count}/{seconds}s"), algorithm));
        let (period, mut admitted) = (seconds * SECOND, [const { Vec::new() }; 3]);
        for _ in 0..1200 {
            let steps = if random.u8(..100) == 0 { 6000 } else { 300 / count };
            now += random.u64(..=steps) * period / 2500;
            let source = random.usize(..3);
            let expected = model_admits(algorithm, count, period, &admitted[source], now);
            assert_eq!(
                kernel.at(now).passes(&frames[source]),
                expected,
                "{algorithm} {count}/{seconds}s at {now}"
            );
            admitted[source].extend(expected.then_some(now));
        }
        assert!(
            (50..1150).contains(&admitted.concat().len()),
            "{algorithm} {count}/{seconds}s: {}",
            admitted.concat().len()
        );
    }
}

#[test]
fn a_source_that_keeps_exactly_to_its_rate_loses_nothing() {
    let (mut kernel, frame) = (Kernel::new(""), Frame::from("198.51.100.7"));
    for (hour, (algorithm, count)) in
        (0..).zip([1, 2, 6].into_iter().flat_map(|n| ALGORITHMS.map(|name| (name, n))))
    {
        kernel.configure(&limit(&format!("{count}/min"), algorithm));
        for packet in 0..30 {
            let now = (hour * 3600 + 1 + packet * 60 / count) * SECOND;
            assert!(kernel.at(now).passes(&frame), "{algorithm} {count}/min: packet {packet}");
        }
    }
}

#[test]
fn each_algorithm_holds_its_bound_on_two_cpus_at_once() {
    let (mut kernel, bytes) = (Kernel::new(""), Frame::from("198.51.100.7").bytes());
    for (algorithm, (rate, bound)) in
        ALGORITHMS.into_iter().zip([("200/s", 1), ("200/s", 200), ("200/s", 200), ("16/s", 16)])
    {
        kernel.configure(&limit(rate, algorithm));
        for round in 0..20 {
            let program = kernel.at(round * 3 * SECOND).xdp();
            let passed = on_two_cpus(|_| {
                (0..300).filter(|_| test_run(program, &bytes, 1) == XDP_PASS).count()
            });
            assert_eq!(passed[0] + passed[1], bound, "{algorithm}");
        }
    }
}

#[test]
fn across_an_edge_the_fixed_window_admits_twice_its_count_and_the_sliding_one_does_not() {
    for (algorithm, expected) in [("fixed-window", 200), ("sliding-window", 101)] {
        let kernel = Kernel::new(&limit("100/min", algorithm));
        let passed = [59_900, 60_100].map(|millisecond| {
            kernel.at(millisecond * MILLISECOND).passed_of(100, &Frame::from("198.51.100.7"))
        });
        assert_eq!(passed[0] + passed[1], expected);
    }
}

#[test]
fn tiers_multiply_windows_and_logs() {
    for algorithm in &ALGORITHMS[1..] {
        let kernel = Kernel::new(&format!(
            "[[tier]]\nname = 'nat'\nnetworks = '198.51.100.0/24'\nmultiplier = 20\n{}",
            limit("6/30s", algorithm)
        ));
        assert_eq!(kernel.passed_of(200, &Frame::from("198.51.100.7")), 120, "{algorithm}");
    }
}

#[test]
fn an_oversize_packet_spends_nothing() {
    let kernel = Kernel::new(&one_rule("max-size = 1000\nper-source.rate = '1/s'"));
    for source in ["198.51.100.7", "2001:db8::5"] {
        let reasons =
            [1015, 1014, 1014, 1015].map(|len| kernel.reason(&Frame::from(source).with_len(len)));
        assert_eq!(reasons, ["oversize", "within_limit", "per_source", "oversize"]);
    }
}

#[test]
fn a_spoofed_flood_does_not_evict_a_log() {
    let kernel = Kernel::new(&format!("max-sources = 500\n{}", limit("6/30s", "sliding-log")));
    let (source, mut passed) = (Frame::from("198.51.100.7"), 0);
    for round in 0..100 {
        passed += kernel.at(round * 250 * MILLISECOND).passed_of(8, &source);
        (0..100).for_each(|n| {
            _ = kernel.passes(&Frame::udp(limiter_tests::frame::scattered(round * 100 + n)))
        });
    }
    assert_eq!(passed, 6);
}
