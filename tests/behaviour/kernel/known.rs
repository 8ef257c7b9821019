use limiter_tests::{
    campaign::{ATTACK, Campaign, TOTAL, neighbors, pool, pulses, ramp},
    frame::{Frame, scattered},
    kernel::{Kernel, SECOND, one_rule},
};

#[track_caller]
fn assert_clients_are_served(campaign: Campaign) {
    let result = campaign.run();
    assert!(result.clients >= 0.99, "{result:?}");
    assert!(result.admitted <= TOTAL + TOTAL * ATTACK / 1000 + TOTAL / 100, "{result:?}");
}

#[test]
fn clients_are_served_through_millions_of_packets_in_pulses() {
    assert_clients_are_served(Campaign { strength: pulses, ..Campaign::default() });
    assert_clients_are_served(Campaign { strength: pulses, source: pool, ..Campaign::default() });
}

#[test]
fn clients_are_served_through_millions_of_packets_on_a_slow_ramp() {
    assert_clients_are_served(Campaign { strength: ramp, ..Campaign::default() });
    assert_clients_are_served(Campaign { strength: ramp, source: pool, ..Campaign::default() });
}

#[test]
fn clients_are_served_through_millions_of_packets_from_their_own_subnets() {
    for budgets in ["per-subnet.rate = '20/s'", "per-subnet.rate = '4/s'\nper-subnet.burst = 20"] {
        assert_clients_are_served(Campaign { source: neighbors, budgets, ..Campaign::default() });
    }
}

/// Spends the strangers' share of the total, and says whether `frame` passes all the same.
fn comes_first(kernel: &Kernel, second: u64, frame: &Frame) -> bool {
    (0..)
        .take_while(|n| {
            kernel.at(second * SECOND).passes(&Frame::udp(scattered(second * 1000 + n)))
        })
        .count();
    kernel.passes(frame)
}

#[test]
fn three_different_seconds_make_a_source_known_for_ten_minutes() {
    let kernel = Kernel::new(&one_rule("total.rate = '100/s'"));
    let [thrice, twice, later] = ["198.51.100.1", "198.51.100.2", "2001:db8::5"].map(Frame::from);
    for second in [0, 1, 5] {
        kernel.at(second * SECOND).passes(&thrice);
        kernel.passes(&later);
        kernel.passed_of(if second > 0 { 9 } else { 0 }, &twice);
    }
    assert_eq!(kernel.datapath.maps().usage().unwrap().known_sources, 2);
    assert!(!comes_first(&kernel, 6, &twice));
    assert!(comes_first(&kernel, 605, &thrice));
    assert!(!comes_first(&kernel, 607, &later));
}

#[test]
fn nobody_becomes_known_in_a_shortage_but_other_subnets_go_on_learning() {
    let kernel = Kernel::new(&one_rule("per-subnet.rate = '10/s'"));
    for second in 0..9 {
        kernel.at(second * SECOND).passes(&Frame::from("203.0.113.1"));
        assert_eq!(kernel.passed_of(20, &Frame::from("198.51.100.7")), 5);
    }
    assert_eq!(kernel.datapath.maps().usage().unwrap().known_sources, 1);
}

#[test]
fn at_capacity_newcomers_wait_and_the_known_stay() {
    let kernel = Kernel::new(&format!("max-sources = 256\n{}", one_rule("total.rate = '1000/s'")));
    let client = Frame::from("198.51.100.1");
    for second in 0..120 {
        kernel.at(second * SECOND).passes(&client);
        (0..8).for_each(|n| _ = kernel.passes(&Frame::udp(scattered(second / 3 * 8 + n))));
    }
    let usage = kernel.datapath.maps().usage().unwrap();
    assert!(
        (110..=usage.known_capacity).contains(&usage.known_sources) && usage.known_capacity == 128,
        "{usage:?}"
    );
    assert!(comes_first(&kernel, 120, &client));
}

#[test]
fn clients_from_before_a_total_was_added_are_known() {
    let mut kernel = Kernel::new(&one_rule("per-source.rate = '100/s'"));
    let client = Frame::from("198.51.100.1");
    (0..40).for_each(|tenth| assert!(kernel.at(tenth * SECOND / 10).passes(&client)));
    kernel.configure(&one_rule("per-source.rate = '100/s'\ntotal.rate = '100/s'"));
    assert!(comes_first(&kernel, 5, &client));
}
