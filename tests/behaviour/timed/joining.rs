//! New players in a flood that copies their first packet. `newcomers.rs` has each forger's exact share.

use limiter_tests::{
    daemon::Host,
    forger::Forger,
    joining::{LIMIT, Lobby},
};

#[test]
fn newcomers_join_under_a_total_and_the_worst_forger_does_not_hurt_the_players() {
    let lobby = Lobby::open(Host::running(&Lobby::total()), 1.5 * LIMIT, 12.0);
    let joined = [Forger::PLAIN, Forger::TWICE].map(|forger| lobby.withstand(forger));
    assert!(
        joined[0].newcomers >= 0.95 && joined.iter().all(|it| it.players >= 0.99),
        "{joined:?}"
    );
}

/// The bounds lie four deviations below what 200 newcomers get on average.
#[test]
fn newcomers_join_a_server_that_nobody_has_tuned_whatever_the_forger_repeats() {
    let lobby = Lobby::open(Host::running(""), LIMIT, 12.0);
    for (forger, least) in [
        (Forger::PLAIN, 0.95),
        (Forger::LiveHosts, 0.95),
        (Forger::Repeating(10), 0.45),
        (Forger::TWICE, 0.05),
    ] {
        let joined = lobby.withstand(forger);
        assert!(joined.newcomers >= least, "{forger:?}: {joined:?}");
    }
}
