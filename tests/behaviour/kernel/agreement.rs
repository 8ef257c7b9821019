//! Gives the program and the model the same seeded policies and packets.

use super::{
    drawn::{as_toml, budget, frame, model, pick, sometimes},
    model::{Budget, Fate, Model, Rule},
};
use fastrand::Rng;
use limiter_common::{
    shedding::Shedding,
    state::{hash::Seed, notes::CERTAIN},
    time::FOREVER,
};
use limiter_compile::{id_of, measured_budget};
use limiter_datapath::Knowledge;
use limiter_simulate::SEED;
use limiter_tests::{
    frame::{Frame, RST, SYN},
    kernel::{Kernel, SECOND, XDP_PASS, one_rule},
    net::Namespace,
    pressed::PressedSocket,
    tunnel::{KINDS, Wrapper},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::{SocketAddr, UdpSocket},
    ops::Range,
};

/// An emulated guest is thirty times slower, and has only to show that its kernel runs the program alike.
fn seeds() -> Range<u64> {
    0..if std::env::var_os("LIMITER_GUEST").is_some() { 2 } else { 12 }
}

#[track_caller]
fn assert_all_came_up(reasons: &BTreeSet<&str>, all: usize) {
    let expected = if seeds().count() == 12 { all..=all } else { all / 2..=all };
    assert!(expected.contains(&reasons.len()), "{reasons:?}");
}

/// The program and the model, which get the same frames.
struct Pair {
    seed: u64,
    kernel: Kernel,
    model: Model,
    now: i64,
    expected: BTreeMap<(String, &'static str, &'static str), (u64, u64)>,
}

impl Pair {
    /// `prepare` may send frames, which no rule of the model's counts.
    fn new<T>(seed: u64, model: Model, prepare: impl FnOnce(&Kernel) -> T) -> (Self, T) {
        // Under some keys of the hash, five buckets meet in one set of four, which the model never minds.
        let knowledge = Knowledge { seed: Seed::new(SEED), memos: Vec::new() };
        let mut kernel =
            Kernel::knowing(&format!("max-sources = 10_000\n{}", one_rule("")), &knowledge);
        let prepared = prepare(&kernel);
        let added = model.rules.iter().filter(|rule| rule.is_added).count();
        kernel.configure_with_added(&as_toml(&model), added);
        (
            Self { seed, kernel, model, now: 1000 * SECOND as i64, expected: BTreeMap::new() },
            prepared,
        )
    }

    /// After a pause in nanoseconds. Gives the reply, if there is one.
    #[track_caller]
    fn send(&mut self, pause: i64, frame: &Frame) -> Option<Vec<u8>> {
        self.now += pause;
        let (now, kernel) = (self.now, self.kernel.at(self.now as u64));
        // By chance, a source is within its usual rate or beyond it, and a young one wins its lot or not.
        let mut ways = Vec::from_iter([(true, true), (false, true), (true, false)].map(
            |(is_usual, wins_lot)| {
                let mut model = Model { wins_lot, ..self.model.clone() };
                (model.decide(frame, now, is_usual), model)
            },
        ));
        let differs_unseen = |(fate, model): &(Fate, Model)| {
            ways.iter().any(|other| other.0 == *fate && other.1.buckets != model.buckets)
        };
        if ways.iter().any(differs_unseen) {
            // The counters would not show which has happened.
            return None;
        }
        let before = ways.iter().any(|way| way.0 != ways[0].0).then(|| kernel.counts());
        let (verdict, reply) = kernel.run(&frame.bytes());
        let counted = before.map(|before| (before, kernel.counts())).and_then(|(before, after)| {
            ways.iter().position(|way| before.get(&key(way.0)) != after.get(&key(way.0)))
        });
        let fate;
        (fate, self.model) = ways.swap_remove(counted.unwrap_or(0));
        let is_spoiled = fate.2 == "overload" && frame.fragment.is_some();
        assert!(
            (verdict == XDP_PASS) == (fate.1 != "drop" || is_spoiled),
            "seed {}: {fate:?} at {now}: {frame:?}\n{}",
            self.seed,
            as_toml(&self.model)
        );
        self.expect(fate, frame);
        reply
    }

    fn expect(&mut self, fate: Fate, frame: &Frame) {
        let count = self.expected.entry(key(fate)).or_default();
        *count = (count.0 + 1, count.1 + frame.bytes().len() as u64);
    }

    /// Gives the reasons that came up.
    #[track_caller]
    fn assert_same_counts(self) -> BTreeSet<&'static str> {
        let counted = self
            .kernel
            .counts()
            .into_iter()
            .map(|(key, count)| (key, (count.packets, count.bytes)));
        assert_eq!(
            counted.collect::<BTreeMap<_, _>>(),
            self.expected,
            "seed {}\n{}",
            self.seed,
            as_toml(&self.model)
        );
        self.expected.into_keys().map(|(.., reason)| reason).collect()
    }
}

fn key((position, verdict, reason): Fate) -> (String, &'static str, &'static str) {
    (position.map_or(String::new(), |it| it.to_string()), verdict, reason)
}

/// Sends `count` frames, each after its pause, and gives the reasons that came up.
#[track_caller]
fn assert_agreement(
    seed: u64,
    model: Model,
    count: usize,
    mut next: impl FnMut() -> (i64, Frame),
) -> BTreeSet<&'static str> {
    let (mut pair, ()) = Pair::new(seed, model, |_| ());
    for _ in 0..count {
        let (pause, frame) = next();
        pair.send(pause, &frame);
    }
    pair.assert_same_counts()
}

#[test]
fn verdicts_and_counters_agree_with_a_plain_model() {
    let mut reasons_seen = BTreeSet::new();
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let model = model(random);
        // Under two seconds in all, so that nobody becomes known.
        let next = || (pick(random, &[0, 0, 1, 999, 2_000_003, 4_000_000]), frame(random));
        reasons_seen.extend(assert_agreement(seed, model, 1500, next));
    }
    assert_all_came_up(&reasons_seen, 11);
}

#[test]
fn a_wrapped_packet_agrees_with_the_model_whether_its_peer_is_named_or_a_stranger() {
    let wrappers = Vec::from_iter(Wrapper::all());
    let mut reasons_seen = BTreeSet::new();
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let peers = ["10.0.0.0/23", "10.0.0.0/22", "2001:db8::/47", "2001:db8::/46"];
        let tunnels = KINDS.map(|kind| (kind, pick(random, &peers).parse().unwrap())).into();
        let model = Model { tunnels, ..model(random) };
        let next = || {
            let (outer, inner) = (Frame { cut: None, ..frame(random) }, frame(random));
            let wrapped = pick(random, &wrappers).inside(outer, &inner);
            (
                pick(random, &[0, 1, 999, 2_000_003]),
                if random.u8(..5) == 0 { inner } else { wrapped },
            )
        };
        reasons_seen.extend(assert_agreement(seed, model, 1500, next));
    }
    // `kernel::tunnels` is sure to meet a keepalive.
    reasons_seen.remove("keepalive");
    assert_all_came_up(&reasons_seen, 11);
}

#[test]
fn known_sources_bans_tiers_and_sockets_agree_with_the_model_over_many_minutes() {
    let host = Namespace::default();
    host.ip("address add 192.0.2.1/32 dev lo");
    host.ip("route add 10.0.0.0/8 dev lo");
    let connected = Frame { port: 1, source_port: 2, ..Frame::from("10.0.1.1") };
    let ends = (
        (connected.source, connected.source_port).into(),
        (connected.destination, connected.port).into(),
    );
    // The program looks for sockets in the namespace of whoever runs it.
    let reasons_seen = host.enter(|| {
        let socket = UdpSocket::bind::<SocketAddr>(ends.1).unwrap();
        socket.connect::<SocketAddr>(ends.0).unwrap();
        let run = |seed| {
            let random = &mut Rng::with_seed(seed);
            let mut model =
                Model { tier: "10.0.0.0/31".parse().ok(), sockets: vec![ends], ..model(random) };
            model.rules[0].drops = false;
            for rule in model.rules.iter_mut().filter(|rule| !rule.drops) {
                rule.established = sometimes(random, 2, budget);
                rule.ban = sometimes(random, 3, |random| random.i64(1..5));
            }
            // With a shared budget anywhere, every admitted packet counts towards being known.
            model.rules[0].budgets[2] = Some(budget(random));
            let next = || {
                // Whole tenths of a second keep clear of the edges that the program rounds.
                let pause = if random.u8(..25) == 0 {
                    pick(random, &[300, 300, 2700, 9000]) * 1_000_000
                } else {
                    0
                };
                (pause, if random.u8(..4) == 0 { connected.clone() } else { frame(random) })
            };
            assert_agreement(seed, model, 5000, next)
        };
        seeds().flat_map(run).collect::<BTreeSet<_>>()
    });
    assert_all_came_up(&reasons_seen, 13);
}

#[test]
fn added_rules_and_a_full_socket_agree_with_the_model() {
    let to = ["10.0.0.1", "2001:db8:5::1"].map(|source| Frame::from(source).to_port(1));
    let mut reasons_seen = BTreeSet::new();
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let pressed = to.iter().map(|it| (it.destination, it.port).into()).collect();
        let mut model = Model { pressed, is_full: true, ..model(random) };
        let added = random.usize(..=model.rules.len());
        for (position, rule) in model.rules.iter_mut().enumerate() {
            rule.is_added = position < added;
            rule.overload = sometimes(random, 3, |it| pick(it, &["off", "report", "protect"]))
                .filter(|_| !rule.drops);
        }
        // With a shared budget anywhere, every admitted packet counts towards being known.
        (model.rules[0].drops, model.rules[0].budgets[2]) = (false, Some(budget(random)));
        let (mut pair, socket) = Pair::new(seed, model, |kernel| PressedSocket::new(kernel, &to));
        for _ in 0..3000 {
            if random.u8(..100) == 0 {
                pair.model.is_full = !pair.model.is_full;
                if pair.model.is_full { socket.fill() } else { socket.empty() }
            }
            let mut frame = frame(random);
            if random.bool() {
                (frame.destination, frame.port) =
                    (to[usize::from(frame.source.is_ipv6())].destination, 1);
            }
            let pause = sometimes(random, 25, |it| pick(it, &[300, 300, 2700]) * 1_000_000);
            pair.send(pause.unwrap_or(0), &frame);
        }
        reasons_seen.extend(pair.assert_same_counts());
    }
    assert!(reasons_seen.contains("overload"), "{reasons_seen:?}");
    assert_all_came_up(&reasons_seen, 12);
}

#[test]
fn tickets_and_repeats_agree_with_the_model() {
    let (mut tickets, mut repeats) = (0, 0);
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let total = Budget { packets: Some((20, 16 * random.i64(1..4))), bytes: None };
        let rule = Rule { budgets: [None, None, Some(total), None], challenges: true, ..Rule::ANY };
        let model =
            Model { rules: vec![rule], notes: Some(Default::default()), ..Model::default() };
        let (mut pair, ()) = Pair::new(seed, model, |_| ());
        let id = id_of(pair.kernel.datapath.policy(), "0").unwrap();
        let shedding = Shedding {
            notes_repeats: true.into(),
            chance_of_repeats: CERTAIN,
            chance_of_sessions: CERTAIN,
            repeats_per_source: measured_budget(1e6, [1e6; _], "repeats"),
            ..*bytemuck::zeroed_box()
        };
        pair.kernel.datapath.maps().shedding().unwrap().set(id, &shedding, FOREVER);
        // Under the 32 seconds in which a note's time wraps.
        for _ in 0..2000 {
            let plain = Frame {
                source_port: random.u16(1..9),
                ..Frame::udp([16, 0, random.u8(..8), 1].into())
            };
            let pause = pick(random, &[0, 0, 0, 0, 0, 50]) * 1_000_000;
            if random.bool() {
                pair.send(pause, &plain);
                continue;
            }
            let syn = Frame { sequence: random.u32(1..4), ..plain.tcp(SYN) };
            if let Some(challenge) = pair.send(pause, &syn).filter(|_| random.u8(..8) == 0) {
                let sequence = u32::from_be_bytes(*challenge[42..].first_chunk().unwrap());
                let reset = Frame { sequence, ..syn.clone().tcp(RST) };
                assert!(!pair.kernel.passes(&reset));
                pair.expect((Some(0), "drop", "proof"), &reset);
                pair.model.grant_ticket(&syn, pair.now);
            }
        }
        tickets += pair.model.tickets.len();
        repeats += pair.model.notes.iter().flatten().filter(|(_, note)| note.1).count();
        pair.assert_same_counts();
    }
    assert!(tickets.min(repeats) > 100 * seeds().count() / 12, "{tickets} {repeats}");
}
