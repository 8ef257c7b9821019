//! Which strangers get in while a total is spent, on the simulator and so without root.

use limiter_common::{
    state::notes::Repeat,
    time::{MILLISECOND, SECOND},
};
use limiter_tests::{
    forger::{Forger, forge_like_a_visitor, made_up_opener},
    frame::Frame,
    joining::request,
    simulated::{SimulatedHost, share_that_joins},
};

#[test]
fn newcomers_join_through_millions_of_copies_of_their_opener_unless_shedding_is_off() {
    assert_eq!(share_that_joins(1000, 1000, Forger::PLAIN, "unusual"), 1.0);
    assert!(share_that_joins(1000, 30, Forger::PLAIN, "any") <= 0.05);
}

/// The manual gives these figures.
#[test]
fn each_forger_leaves_newcomers_their_share_at_30_times_the_total() {
    let forgers = [Forger::PLAIN, Forger::LiveHosts, Forger::Repeating(10), Forger::TWICE];
    let shares = forgers.map(|forger| share_that_joins(3000, 30, forger, "unusual"));
    let least = [1.0, 1.0, 0.8, 0.2];
    assert!(shares.iter().zip(least).all(|(&share, least)| share >= least), "{shares:?}");
}

fn from_anyone(payload: Vec<u8>) -> Vec<u8> {
    let mut frame = Frame { payload, ..made_up_opener() }.bytes();
    forge_like_a_visitor(&mut frame);
    frame
}

/// After a minute in which a player joins each second and all stay, three seconds of `flood`. Gives
/// the share of openers that pass at once in the last two, and whether packets were noted.
fn openers_in(flood: impl Fn() -> Vec<u8>) -> (f64, bool) {
    fastrand::seed(1);
    let (mut host, mut players) = (SimulatedHost::new(3000, "unusual"), Vec::new());
    for millisecond in 0..60_000 {
        if millisecond % 1000 == 0 {
            let opener = from_anyone(request(0, 0));
            players.push([&from_anyone(request(1, 0))[..26], &opener[26..36]].concat());
            host.passes(&opener, millisecond * MILLISECOND);
        }
        let mut data = from_anyone(request(fastrand::u8(1..), fastrand::u32(..)));
        data[..36].copy_from_slice(fastrand::choice(&players).unwrap());
        assert!(host.passes(&data, millisecond * MILLISECOND));
    }
    let (mut passed, mut is_noted, repeated) = (0.0, false, from_anyone(flood()));
    for n in 0..270_000 {
        let now = 60 * SECOND + n * SECOND / 90_000;
        host.passes(&from_anyone(flood()), now);
        if n >= 90_000 && n % 900 == 0 {
            passed += f64::from(host.passes(&from_anyone(request(0, 0)), now));
            host.passes(&repeated, now);
            is_noted |= host.simulator.sender().repeat != Repeat::NONE;
        }
    }
    (passed / 200.0, is_noted)
}

#[test]
fn openers_are_learned_and_packets_are_noted_only_if_the_flood_copies_them() {
    let noise = || (0..fastrand::usize(8..400)).map(|_| fastrand::u8(..)).collect();
    let (passed, is_noted) = openers_in(noise);
    assert!(passed >= 0.95 && !is_noted, "{passed} {is_noted}");
    let (passed, is_noted) = openers_in(|| request(0, 0));
    assert!(passed < 0.1 && is_noted, "{passed} {is_noted}");
}

#[test]
fn one_loud_source_beside_the_flood_does_not_end_the_advantage_of_repeating() {
    fastrand::seed(1);
    let (mut host, opener) = (SimulatedHost::new(3000, "unusual"), || from_anyone(request(0, 0)));
    let (loud, newcomer, mut passed) = (opener(), opener(), 0);
    for n in 0..400_000 {
        let now = n * SECOND / 100_000;
        host.passes(&if n % 2 == 0 { opener() } else { loud.clone() }, now);
        if n >= 200_000 && n % 10_000 == 0 {
            passed += u32::from(host.passes(&newcomer, now));
        }
    }
    // Two of its twenty packets come before a pause has passed.
    assert!(passed >= 18, "{passed}");
}
