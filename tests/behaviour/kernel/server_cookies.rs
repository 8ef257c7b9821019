//! Cookies that a server sends of its own accord.

use aya::programs::{TestRun, TestRunOptions};
use limiter_tests::{
    frame::Frame,
    kernel::{Kernel, SECOND, one_rule},
};

/// Steam's A2S: a query, the server's challenge to it, and the query that returns a number.
fn query(source: &str) -> Frame {
    Frame { payload: b"\xff\xff\xff\xffTSource Engine Query\0".into(), ..Frame::from(source) }
}

fn challenge(query: &Frame, cookie: u32) -> Frame {
    Frame { payload: [&b"\xff\xff\xff\xffA"[..], &cookie.to_le_bytes()].concat(), ..query.clone() }
        .turned()
}

fn returning(query: &Frame, cookie: u32) -> Frame {
    Frame { payload: [&query.payload[..], &cookie.to_le_bytes()].concat(), ..query.clone() }
}

/// A host that has got `query`, and has sent these frames.
fn having_sent(query: &Frame, frames: &[Frame]) -> Kernel {
    let mut kernel = Kernel::new(&one_rule("total = { rate = '1/min', burst = 100 }"));
    kernel.datapath.maps().control().flows_are_complete.set(1);
    assert!(kernel.passes(query));
    let outgoing = kernel.datapath.flow_program(true).unwrap();
    for bytes in frames.iter().map(Frame::bytes) {
        let options =
            TestRunOptions { data_in: Some(&bytes), repeat: 1, ..TestRunOptions::default() };
        outgoing.test_run(options).unwrap();
    }
    assert!(kernel.passed_of(100, &Frame::from("203.0.113.1")) < 100);
    kernel
}

fn proven(kernel: &Kernel) -> u64 {
    kernel.datapath.maps().usage().unwrap().known_sources
}

#[test]
fn only_the_latest_cookie_from_the_same_address_and_port_proves_a_source() {
    for (source, other) in [("198.51.100.7", "198.51.100.8"), ("2001:db8:1::5", "2001:db8:2::5")] {
        let (own, data) = (query(source), Frame::from(source).turned());
        let kernel =
            having_sent(&own, &[data.clone(), challenge(&own, 6), challenge(&own, 7), data]);
        let other_port = Frame { source_port: 40_001, ..own.clone() };
        for wrong in [
            own.clone(),
            returning(&own, 6),
            returning(&query(other), 7),
            returning(&other_port, 7),
        ] {
            assert!(!kernel.passes(&wrong) && proven(&kernel) == 0, "{wrong:?}");
        }
        assert!(kernel.at(2 * SECOND).passes(&returning(&own, 7)) && proven(&kernel) == 1);
        assert!(kernel.at(60 * SECOND).passes(&other_port));
    }
}

mod slow {
    use super::*;

    /// A guess is right with a chance of one in 2^32, so all of them are wrong with one of 99.8%.
    #[test]
    fn ten_millions_of_guessed_cookies_prove_nobody() {
        let (own, mut random) = (query("198.51.100.7"), fastrand::Rng::with_seed(1));
        let cookie = random.u32(..);
        let kernel = having_sent(&own, &[challenge(&own, cookie)]);
        let mut guess = returning(&own, 0).bytes();
        for _ in 0..10_000_000 {
            *guess.last_chunk_mut().unwrap() = random.u32(..).to_le_bytes();
            assert!(!kernel.passes_bytes(&guess));
        }
        assert_eq!(proven(&kernel), 0);
        assert!(kernel.passes(&returning(&own, cookie)) && proven(&kernel) == 1);
    }
}
