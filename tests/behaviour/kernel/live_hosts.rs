//! SYN floods that are forged from hosts which answer. Over a veth, a visitor's timer would fire
//! with the tick that brings new tokens, and flatter him; the supplied clock has no ticks.

use limiter_tests::{
    frame::{Frame, RST, SYN, forge, scattered},
    kernel::{Kernel, SECOND, XDP_PASS, one_rule, test_run},
};

const FLOOD: u64 = 30_000;
const CALM_SECONDS: u64 = 10;
const SECONDS: u64 = 20;

/// Sends a SYN, and the reset if it is challenged. Says whether it passed, if that is settled.
fn knock(kernel: &Kernel, syn: &[u8]) -> Option<bool> {
    let (verdict, challenge) = kernel.run(syn);
    let Some(challenge) = challenge else { return Some(verdict == XDP_PASS) };
    let mut reset = syn.to_vec();
    reset[38..42].copy_from_slice(&challenge[42..46]);
    reset[47] = RST;
    test_run(kernel.xdp(), &reset, 1);
    None
}

/// The percentages of known clients and of first-time visitors that get in at their first try.
fn served(challenge: &str, live_hosts: u64, repeats: bool) -> [f64; 2] {
    let kernel =
        Kernel::new(&one_rule(&format!("total.rate = '1000/s'\nchallenge = '{challenge}'")));
    let mut random = fastrand::Rng::with_seed(1);
    let template = Frame::udp(scattered(0)).tcp(SYN).bytes();
    let (mut tries, mut successes) = ([0.0; 2], [0.0; 2]);
    for step in 0..(CALM_SECONDS + SECONDS) * FLOOD {
        let is_calm = step < CALM_SECONDS * FLOOD;
        let (source, kind) = match step % 300 {
            0 => (1 << 24 | (step / 300 % 50), Some(0)),
            _ if is_calm => continue,
            _ if random.u64(..300) == 0 => (2 << 24 | step, Some(1)),
            _ => (random.u64(..live_hosts), None),
        };
        let mut syn = template.clone();
        random.fill(&mut syn[34..36]);
        random.fill(&mut syn[38..42]);
        forge(&mut syn, scattered(source));
        let kernel = kernel.at(step * SECOND / FLOOD);
        let passes = knock(kernel, &syn).unwrap_or_else(|| {
            (repeats || kind.is_some()) && test_run(kernel.xdp(), &syn, 1) == XDP_PASS
        });
        if let Some(kind) = kind.filter(|_| !is_calm) {
            tries[kind] += 1.0;
            successes[kind] += f64::from(passes);
        }
    }
    let shares = [0, 1].map(|kind| 100.0 * successes[kind] / tries[kind]);
    println!("{challenge}, {live_hosts} live hosts, repeats: {repeats}: {shares:.1?}");
    shares
}

mod slow {
    use super::*;

    #[test]
    fn millions_of_syns_from_live_hosts_keep_out_no_client_and_visitors_only_if_repeated() {
        for live_hosts in [1000, 60_000] {
            assert!(served("tcp-reset", live_hosts, false).iter().all(|&share| share >= 99.0));
        }
        let [clients, visitors] = served("tcp-reset", 1000, true);
        assert!(clients >= 99.0 && visitors >= 95.0);
        let [clients, visitors] = served("tcp-reset", 60_000, true);
        let [_, unchallenged] = served("none", 60_000, true);
        assert!(clients >= 99.0 && visitors >= unchallenged / 2.0 && unchallenged < 10.0);
    }
}
