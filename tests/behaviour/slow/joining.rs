//! What shows that a stranger repeats, or is proven.

use limiter_tests::{
    assert_has,
    daemon::Host,
    forger::{forge_like_a_visitor, made_up_opener},
    joining::{FLOOD, LIMIT, Lobby, join},
    seconds, servers,
    visitors::{WebServer, during_flood, fetch_page, new_address, open_to_visitors},
    wait_until,
};
use std::thread::sleep;

#[test]
fn top_and_inspect_show_who_repeats_and_no_calm_is_needed_first() {
    let lobby = Lobby::open(Host::running(&Lobby::total()), 1.5 * LIMIT, 0.1);
    let (host, source) = (&lobby.host, new_address());
    let flood = |frame: &mut [u8], _| forge_like_a_visitor(frame);
    during_flood(&host.wire, &[made_up_opener().bytes()], FLOOD / 10.0, flood, || {
        sleep(seconds(1.0));
        wait_until("a repeat is sampled", || {
            host.wire.client.enter(|| join(source));
            host.json(&format!("inspect {source}"))["repeats"] == true
        });
        assert_has(
            &host.cli(&format!("inspect {source}")),
            "a stranger who goes first for repeating",
        );
        assert_has(&host.cli("top --once"), "Strangers who repeat: ~");
    });
}

#[test]
fn a_handshake_and_a_real_servers_cookie_prove_a_source_without_any_challenge() {
    let host = Host::running(&format!("overload = 'off'\n{}", Lobby::total()));
    open_to_visitors(&host.wire);
    let is_proven = |source: &str| host.json(&format!("inspect {source}"))["proven"] == true;
    let (_server, visitor) = (WebServer::start(&host.wire.host), new_address());
    assert!(host.wire.client.enter(|| fetch_page(visitor)) && is_proven(&visitor.to_string()));
    assert!(!is_proven("192.0.2.2"));
    let _vpn = servers::vpn(&host);
    assert!(is_proven("192.0.2.2"));
    assert_eq!(host.metric("limiter_server_cookies_returned_total", &[]), 1);
}
