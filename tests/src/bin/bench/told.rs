//! How soon a hook hears of each kind of flood, on a host with no rules.

use crate::series::{heading, is_wanted};
use limiter_tests::{
    crowd::Flood,
    daemon::Host,
    full_cpu::{Junk, receive_on_first_cpu},
    game::{Attacker, Play, Server, Setup},
    hook::Hook,
    seconds,
    site::scenes,
    visitors::{WebServer, open_to_visitors},
};
use std::{thread::sleep, time::Instant};

/// `flood` notes when it begins.
fn row(name: &str, flood: impl FnOnce(&Host, &mut Instant)) {
    if !is_wanted("SCENE", name) {
        return;
    }
    let host = Host::running(&Hook::table("all", "on = ['attack-began']"));
    let (hook, mut began) = (Hook::start(&host.wire.host), Instant::now());
    flood(&host, &mut began);
    let told = hook.heard("all").first().map(|it| format!("{:.1}", (it.at - began).as_secs_f64()));
    println!("| {name} | {} |", told.as_deref().unwrap_or("never"));
}

pub fn run() {
    heading("Seconds until a hook is told", &["Flood", "Seconds"]);
    let spoofed = Flood::IMPERFECT.into_iter().chain([Flood::PerfectCopy]).map(Attacker::Spoofed);
    for attacker in [Attacker::Bots(1), Attacker::Bots(50)].into_iter().chain(spoofed) {
        row(&format!("A game, {attacker:?}"), |host, began| {
            open_to_visitors(&host.wire);
            let server = Server::start(&host.wire.host, Setup::PLAIN);
            Play::CALM.run(&host.wire, &server);
            *began = Instant::now();
            Play::FLOOD.by(attacker).run(&host.wire, &server);
        });
    }
    for junk in Junk::ALL {
        row(&format!("A full CPU, {junk:?}"), |host, began| {
            let (_far_end, _server) =
                (receive_on_first_cpu(host), WebServer::start(&host.wire.host));
            sleep(seconds(2.0));
            *began = Instant::now();
            junk.during(host, || sleep(seconds(6.0)));
        });
    }
    for (name, mut scene) in scenes::bots() {
        row(&format!("A site, {name}"), |host, began| {
            scene.length = scenes::PEACE + 12.0;
            scene.play(host, |wait_until| {
                wait_until(scenes::PEACE);
                *began = Instant::now();
            });
        });
    }
}
