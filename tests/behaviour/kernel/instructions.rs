//! Holds the instructions and calls that each common packet takes to what they are now.

use limiter_common::{shedding::Shedding, state::hash::Seed, time::FOREVER};
use limiter_compile::id_of;
use limiter_datapath::Knowledge;
use limiter_policy::config::BUILTIN_POLICY;
use limiter_simulate::SEED;
use limiter_tests::{
    frame::{ACK, Frame, RST, SYN, scattered},
    interpreter::{Interpreter, Work},
    kernel::{
        Kernel, MILLISECOND, SECOND, XDP_DROP, XDP_PASS, XDP_TX, one_rule, test_run,
        with_small_totals,
    },
    pressed::{PressedSocket, fill_cpus},
    traffic::pin_to_cpu,
};

const HANDED_ON: u32 = u32::MAX;

/// As a daemon runs it.
fn kernel(rules: &str) -> Kernel {
    pin_to_cpu(0);
    let kernel = Kernel::knowing(rules, &Knowledge { seed: Seed::new(SEED), memos: Vec::new() });
    kernel.datapath.maps().control().flows_are_complete.set(1);
    // Each sample halves the chance of the next.
    kernel.datapath.maps().control().sample_quota.set(0);
    kernel
}

fn client() -> Frame {
    Frame::from("198.51.100.7")
}

fn send_for_ten_seconds(kernel: &Kernel, frame: &Frame) {
    (0..100).for_each(|tenth| _ = kernel.at(tenth * 100 * MILLISECOND).run(&frame.bytes()));
    kernel.at(10 * SECOND);
}

/// As a daemon has it in a flood of UDP.
fn note_repeats(kernel: &Kernel) {
    let shedding = Shedding { notes_repeats: true.into(), ..*bytemuck::zeroed_box() };
    let udp = id_of(kernel.datapath.policy(), "udp").unwrap();
    kernel.datapath.maps().shedding().unwrap().set(udp, &shedding, FOREVER);
}

/// After so many sources that come only once, the program stops looking for refusals to repeat.
fn rest_from_repeating(kernel: &Kernel) {
    (1000..4000).for_each(|n| _ = kernel.run(&Frame::udp(scattered(100_000 + n)).bytes()));
}

/// A name, the frame by its number, the program's result, and its instructions and calls.
type Row<'a> = (&'a str, &'a dyn Fn(u64) -> Frame, u32, [u64; 2]);

/// Sixteen packets may share their work, so their mean counts. Of some such batches it is the median,
/// since a few packets are sampled or the first of their tick.
#[track_caller]
fn assert_work(kernel: &Kernel, rows: &[Row]) {
    let mut changed = Vec::new();
    for &(name, frame, result, [instructions, calls]) in rows {
        let program = if result == HANDED_ON { "limiter_flows" } else { "filter" };
        let mut interpreter = Interpreter::of(kernel);
        let mut batch = |first: u64| {
            let each = (first..first + 16).map(|n| interpreter.run(program, &frame(n).bytes()));
            let each = Vec::from_iter(each.inspect(|it| assert_eq!(it.result, result, "{name}")));
            let mean = |count: fn(&Work) -> u64| (each.iter().map(count).sum::<u64>() + 8) / 16;
            Work { instructions: mean(|it| it.instructions), calls: mean(|it| it.calls), result }
        };
        let mut all = Vec::from_iter((0..5).map(|n| batch(16 * n)));
        all.sort();
        let work = all[all.len() / 2];
        println!("{name}: {} instructions, {} calls", work.instructions, work.calls);
        if 10 * work.instructions.abs_diff(instructions) > instructions || work.calls != calls {
            changed.push(name);
        }
    }
    assert!(
        changed.is_empty(),
        "{changed:?}: note a figure that has fallen, and mend one that has grown"
    );
}

#[test]
fn in_peace() {
    let mut kernel = kernel("");
    let (ack, data) = (client().tcp(ACK), Frame { payload: vec![0; 1000], ..client().tcp(ACK) });
    let offer = Frame { sequence: 0, ..client().tcp(SYN | ACK).turned() };
    send_for_ten_seconds(&kernel, &client());
    kernel.send(&offer);
    assert!(kernel.passes(&ack) && kernel.passes(&data) && kernel.passes(&client()));
    [data.clone(), client()].into_iter().for_each(|frame| kernel.send(&frame.turned()));
    assert_work(
        &kernel,
        &[
            ("UDP passes", &|_| client(), XDP_PASS, [953, 1]),
            ("an ACK passes", &|_| ack.clone(), XDP_PASS, [1120, 2]),
            (
                "an upload passes",
                &|n| Frame { sequence: 1000 * n as u32, ..data.clone() },
                XDP_PASS,
                [1333, 4],
            ),
            ("UDP leaves", &|_| client().turned(), HANDED_ON, [304, 0]),
            ("an ACK leaves", &|_| ack.clone().turned(), HANDED_ON, [269, 0]),
            ("a download leaves", &|_| data.clone().turned(), HANDED_ON, [288, 0]),
        ],
    );
}

#[test]
fn one_plain_rule() {
    let kernel = kernel(&one_rule("per-source.rate = '100/s'"));
    test_run(kernel.xdp(), &client().bytes(), 1000);
    assert_work(&kernel, &[("one rule refuses again", &|_| client(), XDP_DROP, [431, 0])]);
    let bot = |n| Frame::udp(scattered(n));
    (0..100).for_each(|n| _ = test_run(kernel.xdp(), &bot(n).bytes(), 101));
    rest_from_repeating(&kernel);
    assert_work(
        &kernel,
        &[
            ("one rule refuses", &bot, XDP_DROP, [558, 0]),
            ("one rule passes", &|_| Frame::from("198.51.100.8"), XDP_PASS, [660, 0]),
        ],
    );
}

#[test]
fn a_known_source_over_its_budgets() {
    let kernel = kernel("");
    send_for_ten_seconds(&kernel, &client());
    let frames = [client(), client().icmp(8), client().tcp(SYN), client().tcp(ACK)];
    frames.iter().for_each(|frame| _ = test_run(kernel.xdp(), &frame.bytes(), 110_000));
    assert_work(
        &kernel,
        &[
            ("its UDP", &|_| frames[0].clone(), XDP_DROP, [431, 0]),
            ("its ping", &|_| frames[1].clone(), XDP_DROP, [349, 0]),
            ("its SYN", &|_| frames[2].clone(), XDP_DROP, [348, 0]),
            ("its ACK", &|_| frames[3].clone(), XDP_DROP, [418, 0]),
        ],
    );
}

#[test]
fn spoofed_under_spent_totals() {
    let kernel = kernel(&with_small_totals(BUILTIN_POLICY));
    let spoofed = |n| Frame::udp(scattered(n));
    for frame in [spoofed(100), spoofed(100).tcp(SYN), spoofed(100).tcp(ACK)] {
        test_run(kernel.xdp(), &frame.bytes(), 2000);
    }
    rest_from_repeating(&kernel);
    note_repeats(&kernel);
    assert_work(
        &kernel,
        &[
            ("spoofed UDP is noted", &spoofed, XDP_DROP, [792, 1]),
            ("a spoofed ACK", &|n| spoofed(n).tcp(ACK), XDP_DROP, [789, 0]),
            ("a spoofed reset", &|n| spoofed(n).tcp(RST), XDP_DROP, [939, 1]),
            ("a spoofed SYN is challenged", &|n| spoofed(n).tcp(SYN), XDP_TX, [1347, 2]),
        ],
    );
    test_run(kernel.xdp(), &spoofed(100).bytes(), 70_000);
    assert_work(&kernel, &[("its note is put off", &spoofed, XDP_DROP, [817, 0])]);
}

#[test]
fn at_a_full_socket() {
    let spoofed = |n| Frame::udp(scattered(1000 + n));
    let pressed = kernel("");
    let _socket = PressedSocket::new(&pressed, &[client()]);
    test_run(pressed.xdp(), &client().bytes(), 20_000);
    note_repeats(&pressed);
    assert_work(&pressed, &[("a loud source at a full socket", &|_| client(), XDP_DROP, [471, 0])]);
    rest_from_repeating(&pressed);
    assert_work(&pressed, &[("spoofed UDP at a full socket", &spoofed, XDP_DROP, [1346, 4])]);
}

#[test]
fn on_a_full_cpu() {
    let kernel = kernel("");
    fill_cpus(&kernel.files);
    test_run(kernel.xdp(), &client().bytes(), 10_000);
    assert_work(&kernel, &[("a loud source on a full CPU", &|_| client(), XDP_DROP, [472, 0])]);
    rest_from_repeating(&kernel);
    let spoofed = |n| Frame::udp(scattered(n));
    assert_work(&kernel, &[("spoofed UDP on a full CPU", &spoofed, XDP_DROP, [974, 2])]);
}
