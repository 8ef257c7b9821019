//! The shipped program under `BPF_PROG_TEST_RUN`, attached to nothing.

use crate::{frame::Frame, sandbox::Sandbox};
use aya::programs::{TestRun, TestRunOptions, Xdp};
use limiter_common::outcome::{Count, RuleId};
use limiter_compile::{
    Desired, Sizes, compile, id_of,
    lists::{self, Layer},
    ranges,
};
use limiter_datapath::{Datapath, Knowledge, Pins, Program, TimeSource, Variant};
use limiter_host::system;
use limiter_policy::{
    clock::{Clock, Timestamp},
    config::Config,
    file,
    overrides::Overrides,
};
use std::{collections::BTreeMap, path::Path};

pub const XDP_DROP: u32 = 1;
pub const XDP_PASS: u32 = 2;
pub const XDP_TX: u32 = 3;
pub const SECOND: u64 = 1_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;
/// The uptime, in nanoseconds, at which the supplied clock reads zero.
const START: u64 = 36_000 * SECOND;
/// Makes a timestamp the milliseconds on the supplied clock.
pub const CLOCK: Clock = Clock { booted: Timestamp(-((START / MILLISECOND) as i64)) };

/// Counts by rule, verdict and reason.
pub type Counts = BTreeMap<(String, &'static str, &'static str), Count>;

pub fn parse(text: &str) -> Config {
    file::parse(text, Path::new("test.toml")).unwrap().with_builtin_rules()
}

/// A configuration of one rule, `all`, with these lines.
pub fn one_rule(lines: &str) -> String {
    format!("[[rule]]\nname = 'all'\n{lines}\n")
}

/// Two CPUs cannot send so much more than the largest totals that nearly all of it is refused.
pub fn with_small_totals(rules: &str) -> String {
    let small = |line: &'_ str| {
        if line.starts_with("total") { "total.rate = '1000/s'".to_owned() } else { line.to_owned() }
    };
    Vec::from_iter(rules.lines().map(small)).join("\n")
}

pub fn test_run(program: &Xdp, bytes: &[u8], repeat: u32) -> u32 {
    let options = TestRunOptions { data_in: Some(bytes), repeat, ..TestRunOptions::default() };
    program.test_run(options).unwrap().return_value
}

pub struct Kernel {
    pub datapath: Datapath,
    pub program: Program,
    pub config: Config,
    pub files: Sandbox,
}

impl Kernel {
    /// With the supplied clock, at zero.
    pub fn new(config: &str) -> Self {
        let kernel = Self::with_time(config, TimeSource::Supplied);
        kernel.at(0);
        kernel
    }

    /// As [`Self::new`], with the sources that another knew.
    pub fn knowing(config: &str, knowledge: &Knowledge) -> Self {
        let mut kernel = Self::without_policy(config, TimeSource::Supplied);
        kernel.at(0);
        kernel.datapath.restore(knowledge);
        kernel.configure(config);
        kernel
    }

    pub fn knowledge(&self) -> Knowledge {
        self.datapath.maps().knowledge(self.datapath.policy().seed)
    }

    pub fn with_time(text: &str, time: TimeSource) -> Self {
        let mut kernel = Self::without_policy(text, time);
        kernel.configure(text);
        kernel
    }

    fn without_policy(text: &str, time: TimeSource) -> Self {
        let (files, config) = (Sandbox::default(), parse(text));
        let pins = Pins::lock(&files.pin_dir()).unwrap();
        let mut datapath =
            Datapath::open(pins, Sizes::for_sources(config.max_sources), time).unwrap();
        let program =
            datapath.load_program(&"test".parse().unwrap(), Variant::NATIVE, None, None).unwrap();
        Self { datapath, program, config, files }
    }

    pub fn configure(&mut self, text: &str) {
        self.configure_with_added(text, 0);
    }

    /// The first so many rules are as `rule add` makes them.
    pub fn configure_with_added(&mut self, text: &str, added: usize) {
        self.config = parse(text);
        self.config.rules[..added].iter_mut().for_each(|rule| rule.only_takes_away = true);
        self.push(&Overrides::default(), Vec::new(), &[]);
    }

    /// Adds overrides, and layers in the small and the bulk table, to the configuration.
    pub fn push(&mut self, overrides: &Overrides, mut small: Vec<Layer>, bulk: &[Layer]) {
        small.extend(lists::configured(&self.config, &Default::default(), |_| None));
        let desired = Desired {
            config: &self.config,
            overrides,
            lists: &small,
            unanswered: &Default::default(),
            clock: CLOCK,
            now: Timestamp(0),
            cpus: system::possible_cpus(),
        };
        let policy = compile(&desired, self.datapath.policy()).unwrap();
        self.datapath.stage(policy, Some(ranges::build(bulk).unwrap())).unwrap().put_in_force();
    }

    pub fn at(&self, nanoseconds: u64) -> &Self {
        self.datapath.maps().control().clock.set(START + nanoseconds);
        self
    }

    pub fn xdp(&self) -> &Xdp {
        self.program.xdp().unwrap()
    }

    pub fn passes_bytes(&self, bytes: &[u8]) -> bool {
        match test_run(self.xdp(), bytes, 1) {
            XDP_PASS => true,
            XDP_DROP => false,
            other => panic!("the program returned {other} for {bytes:02x?}"),
        }
    }

    pub fn passes(&self, frame: &Frame) -> bool {
        self.passes_bytes(&frame.bytes())
    }

    /// Shows a frame to the program on the outgoing hook.
    pub fn send(&mut self, frame: &Frame) {
        self.send_bytes(&frame.bytes());
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let options = TestRunOptions { data_in: Some(bytes), ..TestRunOptions::default() };
        self.datapath.flow_program(true).unwrap().test_run(options).unwrap();
    }

    /// The frame that the program sends back, if it does.
    pub fn reply(&self, request: &[u8]) -> Option<Vec<u8>> {
        self.run(request).1
    }

    /// The verdict, and the reply.
    pub fn run(&self, request: &[u8]) -> (u32, Option<Vec<u8>>) {
        let (verdict, frame) = self.run_and_read(request);
        (verdict, (verdict == XDP_TX).then_some(frame))
    }

    /// The verdict, and the frame as the program has left it.
    pub fn run_and_read(&self, request: &[u8]) -> (u32, Vec<u8>) {
        let mut reply = vec![0; request.len() + 100];
        let options = TestRunOptions {
            data_in: Some(request),
            data_out: Some(&mut reply),
            repeat: 1,
            ..TestRunOptions::default()
        };
        let result = self.xdp().test_run(options).unwrap();
        reply.truncate(result.data_size_out as usize);
        (result.return_value, reply)
    }

    /// How many of `count` copies pass, all at the same instant.
    pub fn passed_of(&self, count: u64, frame: &Frame) -> u64 {
        let bytes = frame.bytes();
        (0..count).filter(|_| self.passes_bytes(&bytes)).count() as u64
    }

    /// The counters that are not zero.
    pub fn counts(&self) -> Counts {
        let id = |name| (name, id_of(self.datapath.policy(), name).unwrap());
        let mut counts = Counts::new();
        for (name, id) in
            self.config.rules.iter().map(|rule| id(&*rule.name)).chain([("", RuleId::NONE)])
        {
            for (outcome, count) in self.program.counters.read(id).unwrap() {
                counts.insert(
                    (name.to_owned(), outcome.verdict().name(), outcome.reason.name()),
                    count,
                );
            }
        }
        counts.retain(|_, count| count.packets > 0);
        counts
    }

    /// Sends a frame, and gives the reason under which it was counted.
    pub fn reason_of_bytes(&self, bytes: &[u8]) -> &'static str {
        let before = self.counts();
        test_run(self.xdp(), bytes, 1);
        self.counts().iter().find(|(key, count)| before.get(key) != Some(count)).unwrap().0.2
    }

    pub fn reason(&self, frame: &Frame) -> &'static str {
        self.reason_of_bytes(&frame.bytes())
    }
}
