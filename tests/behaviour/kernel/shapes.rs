use limiter_tests::{
    frame::{ACK, Frame, SYN, address},
    kernel::{Kernel, SECOND, one_rule},
};

fn shapes(source: &str) -> Vec<Frame> {
    let plain = || Frame::from(source);
    vec![
        plain(),
        plain().tcp(SYN),
        plain().tcp(ACK),
        plain().icmp(3),
        Frame { vlan_tags: 1, ..plain() },
        Frame { vlan_tags: 2, ..plain() },
        Frame { options: 1, ..plain() },
        Frame { options: 8, vlan_tags: 2, ..plain() },
        Frame { fragment: Some(0), ..plain() },
        Frame { fragment: Some(185), ..plain() },
        Frame { protocol: 47, ..plain() },
        Frame { protocol: 132, ..plain() },
        Frame { protocol: 253, ..plain() },
        plain().with_len(1500),
        // Longer than a page, so the kernel splits them over buffers.
        plain().with_len(9000),
        Frame { options: 8, vlan_tags: 2, ..plain().tcp(SYN) }.with_len(9000),
    ]
}

#[test]
fn no_shape_gets_around_a_limit_or_the_denylist() {
    let kernel = Kernel::new(&format!(
        "deny = ['203.0.113.0/24', '2001:db8:bad::/48']\n{}",
        one_rule("per-source = { rate = '1/min' }")
    ));
    for (limited, denied) in [("198.51.100.7", "203.0.113.9"), ("2001:db8:1::5", "2001:db8:bad::5")]
    {
        assert!(kernel.passes(&Frame::from(limited)));
        for (source, reason) in [(limited, "per_source"), (denied, "denylist")] {
            shapes(source)
                .iter()
                .for_each(|frame| assert_eq!(kernel.reason(frame), reason, "{frame:?}"));
        }
    }
}

#[test]
fn a_source_is_a_whole_64_unless_configured_otherwise() {
    let rule = one_rule("per-source = { rate = '1/min' }");
    let passed = |config: &str| {
        let kernel = Kernel::new(config);
        ["2001:db8::5", "2001:db8::ffff:0:0:6", "2001:db8:0:1::5", "198.51.100.7", "198.51.100.8"]
            .map(|source| kernel.passes(&Frame::from(source)))
    };
    assert_eq!(passed(&rule), [true, false, true, true, true]);
    assert_eq!(
        passed(&format!("source-prefix = {{ v4 = 24, v6 = 128 }}\n{rule}")),
        [true, true, true, true, false]
    );
}

#[test]
fn a_frame_in_several_buffers_costs_its_whole_length() {
    let kernel = Kernel::new(&one_rule("per-source = { bandwidth = '18kB/s' }"));
    assert_eq!(kernel.passed_of(5, &Frame::from("198.51.100.7").with_len(9000)), 2);
    assert_eq!(kernel.counts()[&("all".into(), "pass", "within_limit")].bytes, 18_000);
    let mut padded = Frame::from("198.51.100.8").bytes();
    padded.resize(9000, 0);
    assert_eq!([(); 3].map(|()| kernel.passes_bytes(&padded)), [true, true, false]);
}

#[test]
fn headers_are_found_beyond_the_first_buffer() {
    let kernel = Kernel::new(&one_rule("ports = [53]\nper-source = { rate = '0/s' }"));
    for (port, reason) in [(53, "per_source"), (54, "no_rule")] {
        let plain = Frame::from("2001:db8::5").to_port(port).bytes();
        let (front, udp) = plain.split_at(54);
        // Two destination options of the greatest length put the ports past the first page.
        let options = |next: u8| [&[next, 255][..], &[0; 2046]].concat();
        let mut bytes = [front, &options(60), &options(17), udp].concat();
        bytes[18..20].copy_from_slice(&(4096 + udp.len() as u16).to_be_bytes());
        bytes[20] = 60;
        assert_eq!(kernel.reason_of_bytes(&bytes), reason);
        bytes.pop();
        assert_eq!(kernel.reason_of_bytes(&bytes), "malformed");
    }
}

#[test]
fn the_first_step_that_settles_a_packet_gives_its_reason() {
    let kernel = Kernel::new(&format!(
        "allow = ['203.0.113.1', '2001:db8:bad::1']\ndeny = ['203.0.113.0/24', '2001:db8:bad::/48']\n{}",
        one_rule("protocol = 'udp'\nper-source = { rate = '0/s' }")
    ));
    let (v4, v6) = (|| Frame::from("198.51.100.7"), || Frame::from("2001:db8::5"));
    let solicitation = Frame { hop_limit: 255, ..Frame::from("2001:db8:bad::5").icmp(135) };
    let cut_short = |frame| Frame { fragment: Some(0), cut: Some(2), ..frame };
    for (frame, reason) in [
        (Frame { vlan_tags: 3, ..Frame::from("203.0.113.1") }, "malformed"),
        (cut_short(Frame::from("203.0.113.1")), "allowlist"),
        (Frame { source: address("2001:db8:bad::1"), ..solicitation.clone() }, "allowlist"),
        (solicitation.clone(), "neighbor_discovery"),
        (Frame { hop_limit: 254, ..solicitation.clone() }, "denylist"),
        (Frame { fragment: Some(0), ..solicitation.clone() }, "denylist"),
        (solicitation.icmp(137), "denylist"),
        (cut_short(Frame::from("203.0.113.2")), "denylist"),
        (cut_short(v4()), "malformed"),
        (Frame { fragment: Some(0), cut: Some(8), ..v4().tcp(SYN) }, "malformed"),
        (Frame { options: 9, ..v6() }, "malformed"),
        (Frame::from("::ffff:203.0.113.1"), "malformed"),
        (v4().tcp(SYN), "no_rule"),
        (Frame { fragment: Some(9), ..v6() }, "per_source"),
    ] {
        assert_eq!(kernel.reason(&frame), reason, "{frame:?}");
    }
    // ARP, a wrong version, a header length of 16, and a length beyond the frame.
    for (offset, byte, reason) in [
        (13, 0x06, "not_ip"),
        (14, 0x55, "malformed"),
        (14, 0x44, "malformed"),
        (16, 1, "malformed"),
    ] {
        let mut bytes = Frame::from("203.0.113.1").bytes();
        bytes[offset] = byte;
        assert_eq!(kernel.reason_of_bytes(&bytes), reason);
    }
}

#[test]
fn arbitrary_bytes_never_abort_the_program_and_are_each_counted_once() {
    let (kernel, mut random) = (Kernel::new(""), fastrand::Rng::with_seed(2));
    let seeds = [shapes("198.51.100.7"), shapes("2001:db8::5")].concat();
    for round in 0..20_000 {
        let mut bytes = random.choice(&seeds).unwrap().bytes();
        bytes.truncate(random.usize(14..400));
        for _ in 0..random.usize(1..8) {
            let at = random.usize(12..bytes.len().min(120));
            bytes[at] = random.choice([0, 43, 44, 51, 60, 255, round as u8]).unwrap();
        }
        if round % 10 == 0 {
            random.fill(&mut bytes[14..]);
        }
        kernel.passes_bytes(&bytes);
    }
    assert_eq!(kernel.counts().values().map(|count| count.packets).sum::<u64>(), 20_000);
}

#[test]
fn a_ping_flood_does_not_starve_path_mtu_errors_under_the_builtin_policy() {
    let kernel = Kernel::new("");
    for (router, echo, too_big) in [("198.51.100.7", 8, 3), ("2001:db8::5", 128, 2)] {
        for n in 0..6000 {
            kernel.at(SECOND).passes(&Frame::udp(limiter_tests::frame::scattered(n)).icmp(8));
        }
        assert_eq!(kernel.passed_of(300, &Frame::from(router).icmp(echo)), 0);
        assert!(kernel.passes(&Frame::from(router).icmp(too_big)));
    }
}

#[test]
fn the_builtin_policy_limits_fragments_of_every_protocol_as_fragments() {
    let kernel = Kernel::new("");
    for protocol in [1, 6, 17, 58, 253] {
        kernel.passes(&Frame { protocol, fragment: Some(9), ..Frame::from("198.51.100.7") });
    }
    assert_eq!(kernel.counts()[&("fragments".into(), "pass", "within_limit")].packets, 5);
}

#[test]
fn a_length_of_zero_is_read_as_big_tcp_only_in_a_frame_too_long_for_the_field() {
    let kernel = Kernel::new(&one_rule("protocol = 'tcp'"));
    for (source, length_at) in [("198.51.100.7", 16), ("2001:db8::5", 18)] {
        for (len, reason) in [(66_000, "within_limit"), (9000, "malformed"), (100, "malformed")] {
            let mut bytes = Frame::from(source).tcp(ACK).bytes();
            bytes[length_at..][..2].fill(0);
            bytes.resize(len, 0);
            assert_eq!(kernel.reason_of_bytes(&bytes), reason, "{source} {len}");
        }
    }
}
