//! Challenges and their answers, on the supplied clock.

use limiter_tests::{
    baselines::Baselines,
    frame::{ACK, Frame, RST, SYN, address, forge, scattered},
    kernel::{Kernel, MILLISECOND, SECOND, XDP_PASS, XDP_TX, one_rule, test_run},
};

fn challenging(challenge: &str, total: &str) -> String {
    one_rule(&format!("total = {total}\nchallenge = '{challenge}'"))
}

fn always(challenge: &str) -> Kernel {
    Kernel::new(&challenging(challenge, "{ rate = '0/s' }"))
}

/// What a real stack sends back, if `syn` is challenged.
fn answer(kernel: &Kernel, syn: &Frame) -> Option<Frame> {
    let challenge = kernel.reply(&syn.bytes())?;
    let number = challenge[challenge.len() - 12..][..4].try_into().unwrap();
    Some(Frame { sequence: u32::from_be_bytes(number), ..syn.clone().tcp(RST) })
}

fn is_proof(kernel: &Kernel, frame: &Frame) -> bool {
    kernel.reason(frame) == "proof"
}

#[test]
fn only_the_right_reset_in_time_is_taken() {
    let kernel = always("tcp-reset");
    for (source, other) in [("198.51.100.7", "198.51.100.8"), ("2001:db8::5", "2001:db8::6")] {
        let syn = Frame { vlan_tags: 1, ..Frame::from(source).tcp(SYN) };
        let right = answer(kernel.at(3 * SECOND), &syn).unwrap();
        for wrong in [
            Frame { sequence: right.sequence ^ 1, ..right.clone() },
            Frame { sequence: right.sequence ^ 1 << 31, ..right.clone() },
            Frame { source: address(other), ..right.clone() },
            Frame { destination: address(other), ..right.clone() },
            Frame { source_port: 1, ..right.clone() },
            Frame { port: 1, ..right.clone() },
            right.clone().tcp(ACK),
        ] {
            assert!(!is_proof(&kernel, &wrong), "{wrong:?}");
        }
        // As each daemon does, and each second.
        kernel.at(7 * SECOND).datapath.maps().rotate_secrets().unwrap();
        assert!(is_proof(&kernel, &right));
        assert!(!is_proof(kernel.at(8 * SECOND), &right));
    }
}

#[test]
fn a_secret_is_replaced_before_it_comes_round_again() {
    let kernel = always("tcp-reset");
    let syn = Frame::from("198.51.100.7").tcp(SYN);
    let first = answer(&kernel, &syn).unwrap().sequence;
    assert_eq!(answer(&kernel, &syn).unwrap().sequence, first);
    kernel.at(8 * SECOND).datapath.maps().rotate_secrets().unwrap();
    assert_ne!(answer(kernel.at(0), &syn).unwrap().sequence, first);
}

/// Strangers have spent their half of the total, which leaves three for those just above them.
fn spent_for_strangers(per_source: &str) -> Kernel {
    let kernel = Kernel::new(&format!(
        "{}per-source.rate = '{per_source}'",
        challenging("tcp-reset", "{ rate = '1/d', burst = 24 }")
    ));
    (0..12).for_each(|n| assert!(kernel.passes(&Frame::udp(scattered(n)).tcp(SYN))));
    kernel
}

fn lets_in(kernel: &Kernel, syn: &Frame) -> bool {
    test_run(kernel.xdp(), &syn.bytes(), 1) == XDP_PASS
}

#[test]
fn a_reset_admits_only_the_repeated_syn_and_only_for_some_seconds() {
    let kernel = spent_for_strangers("9/s");
    let syn = Frame::from("198.51.100.7").tcp(SYN);
    assert!(is_proof(&kernel, &answer(&kernel, &syn).unwrap()));
    assert_eq!(kernel.datapath.maps().usage().unwrap().known_sources, 0);
    for other in [
        Frame { sequence: 2, ..syn.clone() },
        Frame { source: address("198.51.100.8"), ..syn.clone() },
        syn.clone().tcp(ACK),
    ] {
        assert!(!lets_in(&kernel, &other), "{other:?}");
    }
    assert!(lets_in(&kernel, &syn));
    assert!(lets_in(kernel.at(3 * SECOND), &Frame { source_port: 1, ..syn.clone() }), "a NAT's");
    assert!(!lets_in(kernel.at(4 * SECOND), &syn));
}

#[test]
fn a_ticket_leaves_the_own_budget_and_the_regulars_share_alone() {
    let syn = Frame::from("198.51.100.7").tcp(SYN);
    for (per_source, admitted) in [("2/d", 2), ("9/s", 3)] {
        let kernel = spent_for_strangers(per_source);
        assert!(is_proof(&kernel, &answer(&kernel, &syn).unwrap()));
        assert_eq!((0..6).filter(|_| lets_in(&kernel, &syn)).count(), admitted);
    }
}

#[test]
fn a_forger_who_repeats_his_syns_gets_few_tickets_out_of_a_live_address() {
    let kernel = Kernel::new(&challenging("tcp-reset", "{ rate = '1000/s' }"));
    let mut admitted = 0;
    for step in 0..30 * 20 {
        kernel.at(step * SECOND / 20);
        while lets_in(&kernel, &Frame::udp(scattered(fastrand::u64(..))).tcp(SYN)) {}
        let syn = Frame { sequence: fastrand::u32(..), ..Frame::from("198.51.100.7").tcp(SYN) };
        admitted += u64::from(
            answer(&kernel, &syn)
                .is_none_or(|reset| !kernel.passes(&reset) && lets_in(&kernel, &syn)),
        );
    }
    assert_eq!(admitted, 6 + 3);
}

#[test]
fn a_query_over_its_sources_budget_is_sent_to_tcp_at_that_rate_again() {
    let kernel = Kernel::new(&one_rule("per-source.rate = '500/s'\nchallenge = 'dns-truncate'"));
    let query = Frame::from("198.51.100.7").dns_query("www.example").bytes();
    let fates = |start: u64, rate: u64| {
        let fate = |n| test_run(kernel.at(start + n * SECOND / rate).xdp(), &query, 1);
        let fates: Vec<_> = (0..5 * rate).map(fate).skip(4 * rate as usize).collect();
        [XDP_PASS, XDP_TX].map(|wanted| fates.iter().filter(|&&fate| fate == wanted).count())
    };
    assert_eq!(fates(0, 1000), [500, 500]);
    let [answered, truncated] = fates(9 * SECOND, 10_000);
    assert!(answered == 500 && (500..=600).contains(&truncated), "{answered} {truncated}");
}

#[test]
fn challenges_stay_within_their_rates() {
    let kernel = Kernel::new(&format!(
        "challenge-rate = '1000/s'\n{}",
        challenging("tcp-reset", "{ rate = '0/s' }")
    ));
    let replies = |start: u64, source: fn(u64) -> std::net::IpAddr| {
        let is_answered = |&n: &u64| {
            kernel
                .at(start + n * MILLISECOND / 5)
                .reply(&Frame::udp(source(n)).tcp(SYN).bytes())
                .is_some()
        };
        (0..=5000).filter(is_answered).count()
    };
    assert!((99..=100).contains(&replies(0, |_| address("198.51.100.7"))));
    assert_eq!(replies(5 * SECOND, scattered), 40 + 1000);
}

#[test]
fn some_are_never_challenged() {
    let rule = challenging("tcp-reset", "{ rate = '0/s' }");
    let ban = "per-source.rate = '0/s'\nban = { drops = 1, within = '1s', for = '1h' }";
    let syn = |source| Frame::from(source).tcp(SYN);
    let mut kernel = Kernel::new(&format!("deny = ['203.0.113.0/24']\n{rule}"));
    for frame in [
        syn("203.0.113.1"),
        syn("224.0.0.1"),
        syn("255.255.255.255"),
        syn("ff02::1"),
        Frame { destination: address("224.0.0.251"), ..syn("198.51.100.7") },
        Frame { fragment: Some(0), ..syn("198.51.100.7") },
        Frame { cut: Some(14), ..syn("198.51.100.7") },
        syn("198.51.100.7").tcp(SYN | ACK),
        syn("198.51.100.7").tcp(SYN | RST),
        Frame::from("198.51.100.7"),
    ] {
        assert_eq!(kernel.reply(&frame.bytes()), None, "{frame:?}");
    }
    assert!(kernel.reply(&syn("198.51.100.7").bytes()).is_some());
    for (minute, config) in (1..).zip([
        format!("mode = 'observe'\n{rule}"),
        format!("{rule}mode = 'observe'"),
        format!("{rule}{ban}"),
    ]) {
        kernel.configure(&config);
        kernel.at(minute * 60 * SECOND);
        assert!((0..3).all(|_| kernel.reply(&syn("198.51.100.7").bytes()).is_none()), "{config}");
    }
}

#[test]
fn a_query_comes_back_truncated_and_nothing_else_does() {
    let kernel = always("dns-truncate");
    let longest = [&"a".repeat(63)[..]; 4].join(".")[2..].to_owned();
    for (second, source) in (0..).zip(["198.51.100.7", "2001:db8::5"]) {
        kernel.at(second * SECOND);
        for name in ["", "www.example", "odd.example1", &longest, &["a"; 127].join(".")] {
            let query = Frame { vlan_tags: 2, ..Frame::from(source).dns_query(name) };
            let mut expected = query.clone().turned();
            expected.payload[2] |= 0x86;
            let reply = kernel.reply(&query.bytes()).unwrap();
            assert_eq!(
                reply[reply.len() - 8 - query.payload.len()..],
                expected.transport(),
                "{name}"
            );
        }
        let query = Frame::from(source).dns_query("www.example");
        let changed = |at: usize, byte| {
            let mut frame = query.clone();
            frame.payload[at] = byte;
            frame
        };
        for frame in [
            changed(2, 0x81),
            changed(2, 0x28),
            changed(5, 0),
            changed(5, 2),
            changed(7, 1),
            changed(11, 2),
            changed(12, 0xc0),
            changed(16, 60),
            Frame { source_port: 0, ..query.clone() },
            Frame { cut: Some(30), ..query.clone() },
            Frame::from(source).dns_query(&format!("a{longest}")),
        ] {
            assert_eq!(kernel.reply(&frame.bytes()), None, "{frame:?}");
        }
    }
}

#[test]
fn no_request_draws_more_bytes_than_it_has() {
    let (mut requests, mut replies) = (0, 0);
    for challenge in ["tcp-reset", "syn-cookie", "dns-truncate"] {
        let kernel = always(challenge);
        for source in ["198.51.100.7", "2001:db8::5"] {
            let frame = Frame::from(source);
            let frame = if challenge == "dns-truncate" {
                frame.dns_query("a.example")
            } else {
                frame.tcp(SYN)
            };
            let whole = frame.bytes();
            let cut = (14..whole.len()).map(|len| whole[..len].to_vec());
            let shortened = (0..60).map(|len| Frame { cut: Some(len), ..frame.clone() }.bytes());
            let changed = (0..whole.len()).flat_map(|at| {
                [0, 1, 0x3f, 0x46, 0x60, 0xff]
                    .map(|byte| [&whole[..at], &[byte], &whole[at + 1..]].concat())
            });
            for request in cut.chain(shortened).chain(changed) {
                requests += 1;
                if let Some(reply) = kernel.at(requests * SECOND).reply(&request) {
                    assert!(reply.len() <= request.len(), "{challenge} {request:02x?}");
                    replies += 1;
                }
            }
        }
    }
    assert!((requests / 3..requests).contains(&replies), "{replies} of {requests}");
}

mod slow {
    use super::*;

    #[test]
    fn newcomers_get_through_millions_of_syns_at_a_thousand_times_the_total() {
        let kernel = Kernel::new(&challenging("tcp-reset", "{ rate = '200/s' }"));
        let mut forged = Frame::udp(scattered(0)).tcp(SYN).bytes();
        let (mut served, mut admitted) = (0, 0);
        for n in 0..2_000_000 {
            kernel.at(n * SECOND / 200_000);
            forge(&mut forged, scattered(n));
            admitted += u64::from(test_run(kernel.xdp(), &forged, 1) == XDP_PASS);
            if n % 2000 == 1999 {
                let syn = Frame::udp([198, 18, (n / 200_000) as u8, (n / 2000 % 100) as u8].into())
                    .tcp(SYN);
                let is_served = answer(&kernel, &syn)
                    .is_none_or(|reset| !kernel.passes(&reset) && kernel.passes(&syn));
                served += u64::from(is_served);
            }
        }
        assert_eq!(
            kernel.counts()[&("all".into(), "pass", "within_limit")].packets,
            admitted + served
        );
        assert!(served >= 999 && admitted + served <= 200 + 2000, "{served} {admitted}");
    }

    #[test]
    fn ten_millions_of_blind_answers_prove_nobody() {
        let kernel = always("tcp-reset");
        let overheard = answer(&kernel, &Frame::from("198.51.100.7").tcp(SYN)).unwrap();
        let mut driver = Baselines::default();
        driver.aim(kernel.xdp(), &overheard, u32::MAX);
        driver.drive(10_000_000);
        assert_eq!(kernel.datapath.maps().usage().unwrap().known_sources, 0);
        let counts = kernel.counts();
        // One in 2^19 earns a ticket, which makes 19.
        let tickets = counts.get(&("all".into(), "drop", "proof")).map_or(0, |count| count.packets);
        assert!(tickets < 60, "{tickets}");
        assert!(counts[&("all".into(), "drop", "total")].packets >= 10_000_000 - tickets);
    }
}
