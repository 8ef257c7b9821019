//! The program's own deciding code against a model of the kernel's queues, where every share is exact.

use limiter_tests::trial::{Heard, Place, Senders, Server, Trial, Trouble, honest::Honest};

const CAPACITY: f64 = 4000.0;
const ONSET: f64 = 4.0;

/// Players, newcomers and the flood.
fn siege(server: Server, flood: Senders) -> Trial {
    let end = flood.time.end;
    let honest = [(100, 0.3), (0, 0.03)]
        .map(|(sources, part)| Senders::steady(sources, part * CAPACITY, 0.0..end));
    Trial::new(end, Server { capacity: CAPACITY, ..server }, [&honest[..], &[flood]].concat())
}

fn flood(sources: u64, length: f64) -> Senders {
    Senders::steady(sources, 9.0 * CAPACITY, ONSET..ONSET + length)
}

#[test]
fn players_keep_99_percent_from_half_a_second_in_and_newcomers_too_unless_the_flood_is_spoofed() {
    let plain = Server::default;
    for server in [
        plain(),
        Server { workers: 4, ..plain() },
        Server { buffer: 2 << 20, place: Place::BehindNat, ..plain() },
    ] {
        for sources in [0, 1, 50] {
            let heard = siege(server.clone(), flood(sources, 5.0)).model(true);
            let (players, newcomers) = (heard.share(0, ONSET + 0.5), heard.share(1, ONSET + 2.0));
            assert!(
                players >= 0.99 && (sources == 0 || newcomers >= 0.95),
                "{server:?}, {sources}: {players} {newcomers}"
            );
            assert!(heard.delay(0, ONSET + 3.0) < 0.1, "{server:?}, {sources}");
        }
    }
    assert!(siege(plain(), flood(0, 2.0)).model(false).share(0, ONSET + 0.5) < 0.15);
}

#[test]
fn as_many_are_served_with_repeated_refusals_as_without() {
    for server in [
        Server::default(),
        Server { workers: 4, ..Server::default() },
        Server { tick: 0.05, answers: true, ..Server::default() },
    ] {
        for sources in [1, 8] {
            let flood = Senders::steady(sources, 40.0 * CAPACITY, ONSET..ONSET + 3.0);
            let [with, without] = [false, true].map(|goes_whole_way| {
                Trial { goes_whole_way, ..siege(server.clone(), flood.clone()) }.model(true)
            });
            assert!(2 * with.repeats > with.refused && without.repeats == 0, "{}", with.repeats);
            let served = |heard: &Heard| {
                let all: f64 = (0..3).map(|senders| heard.count(senders, ONSET)).sum();
                [heard.share(0, ONSET), heard.share(1, ONSET + 1.0), all / 3.0 / CAPACITY]
            };
            let (with, without) = (served(&with), served(&without));
            // The room that is kept for newcomers varies from run to run, and some of it stays unused.
            let is_no_worse = (0..3).all(|n| with[n] > without[n] - [0.01, 0.01, 0.02][n]);
            assert!(is_no_worse, "{server:?}, {sources}: {with:?} {without:?}");
        }
    }
}

#[test]
fn players_keep_99_percent_in_pulses_from_the_very_first() {
    for pulses in [[0.01, 0.04], [0.05, 0.05], [0.1, 0.4], [1.0, 1.0], [2.0, 6.0]] {
        let players = siege(Server::default(), Senders { pulses, ..flood(0, 16.0) })
            .model(true)
            .share(0, ONSET);
        assert!(players >= 0.99, "{pulses:?}: {players}");
    }
}

#[test]
fn a_server_that_only_pauses_or_slows_down_has_nothing_refused() {
    for (length, speed) in [(0.15, 0.0), (5.0, 0.0), (8.0, 0.5), (8.0, 0.05)] {
        for (tick, workers) in [(0.0005, 1), (0.05, 1), (0.0005, 4)] {
            let server =
                Server { tick, workers, ..Server::default() }.slowed(10.0..10.0 + length, speed);
            let senders = [(50, 0.0), (50, 5.0), (0, 0.0)]
                .map(|(sources, start)| Senders::steady(sources, 500.0, start..20.0));
            assert_eq!(
                Trial::new(20.0, server.clone(), senders).model(true).refused,
                0,
                "{server:?}"
            );
        }
    }
}

/// The benchmark's table `harm` has 10,000 runs.
#[test]
fn no_known_client_is_worse_off_in_the_first_runs_of_the_search_for_harm() {
    for seed in 0..60 {
        let honest = Honest::draw(seed);
        assert!(honest.harm_in_model().known_clients <= 0.03, "{seed}: {}", honest.words);
    }
}

#[test]
fn a_lone_player_keeps_a_place_with_a_server_that_reads_in_spurts() {
    let server = Server { capacity: 200_000.0, tick: 0.01, ..Server::default() };
    let senders = [Senders::steady(1, 37.0, 0.0..18.0), Senders::steady(0, 30_000.0, 10.0..18.0)];
    let trial = Trial::new(18.0, server, senders);
    let [bare, filtered] = [false, true].map(|is_on| trial.model(is_on).share(0, 12.0));
    assert!(bare < 0.85 && filtered == 1.0, "{bare} {filtered}");
}

#[test]
fn a_pool_that_becomes_known_while_a_large_buffer_fills_gives_way_to_older_players() {
    let server = Server { capacity: CAPACITY, buffer: 4 << 20, ..Server::default() };
    let pool = Senders { ramp: 3.0, ..Senders::steady(400, 3.0 * CAPACITY, 12.0..24.0) };
    let players = siege(server, pool).model(true).share(0, 12.0);
    assert!(players >= 0.8, "{players}");
}

#[test]
fn cutting_the_delay_leaves_a_server_that_reads_in_spurts_all_that_it_can_read() {
    for tick in [0.1, 0.25] {
        let server = Server { tick, buffer: 4 << 20, ..Server::default() };
        let heard = siege(server, flood(0, 10.0)).model(true);
        let read: f64 = (0..3).map(|senders| heard.count(senders, ONSET + 5.0)).sum();
        assert!(read >= 0.97 * 5.0 * CAPACITY, "{tick}: {read}");
        assert!(heard.delay(0, ONSET + 5.0) < tick + 0.1, "{tick}");
    }
}

#[test]
fn a_containers_stuck_worker_does_not_speak_for_those_that_have_room() {
    let mut server = Server { workers: 4, place: Place::BehindNat, ..Server::default() };
    server.troubles.push(Trouble { time: ONSET..20.0, speed: 0.0, is_one_worker: true });
    let trial = siege(server, Senders::steady(50, CAPACITY, ONSET..12.0));
    let [bare, filtered] = [false, true].map(|is_on| {
        let heard = trial.model(is_on);
        (0..3).map(|senders| heard.count(senders, ONSET)).sum::<f64>()
    });
    assert!(filtered >= 0.97 * bare, "{filtered} of {bare}");
}

#[test]
fn workers_that_keep_up_have_their_whole_buffers_for_bursts_beside_a_stuck_one() {
    let mut server = Server { workers: 4, buffer: 1 << 20, ..Server::default() };
    server.troubles.push(Trouble { time: ONSET..20.0, speed: 0.0, is_one_worker: true });
    let trial = siege(server, Senders::bursts(0, 4000.0, 3.0, 7.0..18.0));
    let [bare, filtered] = [false, true].map(|is_on| trial.model(is_on).count(2, 0.0));
    assert!(filtered >= 0.97 * bare, "{filtered} of {bare}");
}
