#![no_main]
//! Plays the input as a series of packets, pauses, losses and polls, under a policy with added rules,
//! challenges and repeats.

use limiter_common::{
    outcome::{Action, Reason, RuleId, Verdict},
    policy::Policy,
    pressure::{
        kernel::{Queue, Socket},
        losses::Loss,
    },
    shedding::Shedding,
    state::notes::CERTAIN,
    time::{FOREVER, MILLISECOND, SECOND, Time},
    wire::{
        frame::Bytes,
        packet::{Packet, RST, kind},
    },
};
use limiter_compile::{Sizes, measured_budget};
use limiter_policy::file;
use limiter_simulate::{Simulator, compile_offline};
use std::{num::NonZeroU64, sync::LazyLock};

const POLICY: &str = "max-sources = 1000
    allow = ['10.0.0.0/8']
    rule = [
        { name = 'observing', mode = 'observe', ttl = ['0-127'], total.rate = '8/s' },
        { name = 'exempt', ports = ['0-255'], overload = 'off' },
        { name = 'drop', length = ['60-63'], action = 'drop' },
        { name = 'syn', protocol = 'tcp-syn', total.rate = '4/s', challenge = 'tcp-reset' },
        { name = 'udp', protocol = 'udp', per-source.rate = '99/s', challenge = 'dns-truncate' },
    ]";
const ADDED_RULES: usize = 2;

static COMPILED: LazyLock<Box<Policy>> = LazyLock::new(|| {
    let mut config = file::parse(POLICY, "fuzz.toml".as_ref()).unwrap();
    config.rules[..ADDED_RULES].iter_mut().for_each(|rule| rule.only_takes_away = true);
    compile_offline(&config, NonZeroU64::MIN).unwrap().0
});

/// Answers as a client's stack does, which earns the next copy of the SYN a ticket.
fn reset_challenge(syn: &Packet, bytes: &[u8], simulator: &mut Simulator, now: Time) {
    let (challenge, start) = (&simulator.reply().packet, syn.transport_start as usize);
    let mut reset = bytes.to_vec();
    reset[start + 4..][..4].copy_from_slice(&challenge.bytes[challenge.ip_header_len() + 8..][..4]);
    reset[start + 13] = RST;
    let (frame, mut packet) = (Bytes { bytes: &reset, has_ethernet: false }, Packet::default());
    packet.read(&frame, reset.len() as u32);
    assert_eq!(simulator.decide(&packet, &frame, now).1.reason, Reason::Proof);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut simulator = Simulator::new(&COMPILED, &[], Sizes::for_sources(1000));
    for rule in 0..5 {
        let mut shedding: Box<Shedding> = bytemuck::zeroed_box();
        (shedding.notes_repeats, shedding.chance_of_repeats) = (true.into(), CERTAIN);
        shedding.repeats_per_source = measured_budget(50.0, [100.0; _], "repeats");
        simulator.shed(RuleId(rule), shedding, FOREVER);
    }
    let (mut rest, mut now, mut has_been_short) = (input, 1000 * SECOND, false);
    while let Some((&[pause, copies, fill, events, len], after)) = rest.split_first_chunk() {
        let Some((bytes, after)) = after.split_at_checked(len.into()) else { break };
        let (frame, mut packet) = (Bytes { bytes, has_ethernet: false }, Packet::default());
        packet.read(&frame, len.into());
        let socket = Socket {
            address: 1 + u64::from(events >> 6),
            group: u64::from(events & 32),
            group_size: 4,
            ..Socket::default()
        };
        let used = u64::from(fill) * 1000;
        let queue =
            Queue { name: 0, buffer: 200_000, unread_bytes: used, unread_packets: fill.into() };
        simulator.set_socket(socket, used, queue);
        for _ in 0..=copies {
            now += u64::from(pause).pow(2) * MILLISECOND / 16;
            let (action, outcome) = simulator.decide(&packet, &frame, now);
            assert_eq!(action == Action::Pass, outcome.verdict() != Verdict::Drop);
            assert!(action != Action::GoOn && (action != Action::Spoil || packet.is_fragment()));
            assert!(action != Action::Reset || packet.kind == kind::TCP);
            assert!(
                outcome.reason != Reason::Overload
                    || has_been_short && packet.destination_port > 255
            );
            has_been_short |= events & 3 != 0;
            if events & 1 != 0 {
                simulator.lose(&Loss { packet, namespace: u64::from(events & 16), socket }, now);
            }
            simulator.end_poll(1, 1, events & 2 != 0);
            if action == Action::Challenge && packet.kind == kind::TCP_SYN && events & 4 != 0 {
                reset_challenge(&packet, bytes, &mut simulator, now);
            }
        }
        rest = after;
    }
});
