//! New clients in floods that copy them, at 30 times the limit.

use crate::series::{Series, heading};
use limiter_tests::{
    built,
    crowd::Flood,
    daemon::Host,
    forger::{Forger, forge_like_a_visitor},
    frame::{PORT, forge, scattered},
    joining::{LIMIT, Lobby, newcomers},
    kernel::one_rule,
    real_clients::Service,
    seconds,
    simulated::share_that_joins,
    traffic::be_urgent,
    visitors::{during_flood, first_frame, new_address, open_to_visitors},
};
use std::{
    env,
    path::PathBuf,
    thread::{self, sleep},
    time::Instant,
};

/// No filter, the build that `LIMITER_BEFORE` names if it is set, and this one.
fn contenders() -> Vec<(&'static str, Option<PathBuf>)> {
    let before = env::var_os("LIMITER_BEFORE").map(|path| ("Before", Some(path.into())));
    [Some(("No filter", None)), before, Some(("limiter", Some(built("limiter"))))]
        .into_iter()
        .flatten()
        .collect()
}

fn host(binary: Option<PathBuf>, config: &str) -> Host {
    let mut host = Host::default();
    host.binary = binary;
    if host.binary.is_some() {
        host.configure(config);
        host.start("");
    }
    host
}

pub fn made_up() {
    let forgers = [Forger::PLAIN, Forger::Repeating(10), Forger::TWICE, Forger::LiveHosts];
    let names = Vec::from_iter(forgers.map(|forger| format!("{forger:?}")));
    let columns = ["Limit", "Filter"].into_iter().chain(names.iter().map(String::as_str));
    heading("Newcomers who join, and packets of players who are in, %", &Vec::from_iter(columns));
    // Under a total the server can read a little more, as its operator would see to.
    for (limit, config, capacity) in
        [("Overload", String::new(), LIMIT), ("A total", Lobby::total(), 1.5 * LIMIT)]
    {
        for (name, binary) in contenders() {
            let calm = if binary.is_some() { 12.0 } else { 0.1 };
            let lobby = Lobby::open(host(binary, &config), capacity, calm);
            let cells = forgers.map(|forger| {
                let joined = lobby.withstand(forger);
                format!("{:.1}, {:.1}", 100.0 * joined.newcomers, 100.0 * joined.players)
            });
            println!("| {limit} | {name} | {} |", cells.join(" | "));
        }
    }

    heading(
        "Newcomers who join on the simulator, at 1,000 times the total, %",
        &["Total", "shed = any", "limiter"],
    );
    for total in [1000, 5000] {
        let [any, ours] = ["any", "unusual"]
            .map(|shed| 100.0 * share_that_joins(total, 1000, Forger::PLAIN, shed));
        println!("| {total}/s | {any:.0} | {ours:.0} |");
    }
}

pub fn real() {
    // What a thread starts has its priority. Otherwise sending the flood would starve the servers.
    thread::scope(|scope| _ = scope.spawn(real_beside_the_flood));
}

fn real_beside_the_flood() {
    be_urgent();
    heading(
        "Real clients that join in time, with their median seconds",
        &["Service", "Total", "Filter", "Random flood", "Replayed opener", "Proven by cookie"],
    );
    for (service, total) in [
        (Service::Minetest, LIMIT / 10.0),
        (Service::Minetest, LIMIT),
        (Service::WireGuard, LIMIT),
        (Service::OpenVpn(""), LIMIT),
        (Service::OpenVpn("--connect-freq-initial 1000000 1"), LIMIT),
        (Service::Http3, LIMIT),
    ] {
        let row = |name: &str, host, rate| {
            println!("| {service:?} | {total} | {name} | {} |", trial(service, host, rate))
        };
        for (name, binary) in contenders() {
            row(name, host(binary, &one_rule(&format!("total.rate = '{total}/s'"))), 30.0 * total);
        }
        row("limiter, untuned", Host::running(""), 30.0 * total);
        // It shows what the server's own limits make of the packets that the total admits.
        row("No filter, and a thirtieth of the flood", Host::default(), total);
    }
}

fn trial(service: Service, host: Host, flood_rate: f64) -> String {
    open_to_visitors(&host.wire);
    let (running, start, is_filtered) =
        (service.start(&host), Instant::now(), host.wire.has_xdp("wan"));
    let join_in_peace = || _ = running.join(new_address());
    let opener = first_frame(&host.wire, 17, join_in_peace);
    while is_filtered && start.elapsed() < seconds(10.0) {
        join_in_peace();
        sleep(seconds(0.1));
    }
    let counts_cookies = is_filtered && host.binary() == built("limiter");
    let cookies = || match counts_cookies {
        true => host.metric("limiter_server_cookies_returned_total", &[]),
        false => 0,
    };
    let before = cookies();

    let mut noise = Flood::Random.frames();
    let noise = Vec::from_iter((0..1000).map(|_| noise()));
    let random: fn(&mut [u8], u64) = |frame, number| forge(frame, scattered(number));
    let replay: fn(&mut [u8], u64) = |frame, _| forge_like_a_visitor(frame);
    // A Minetest client needs a whole core while it starts.
    let (count, gap) = if service == Service::Minetest { (5, 1.5) } else { (20, 0.15) };
    let cells = [(noise, random), (vec![opener], replay)].map(|(mut frames, vary)| {
        for frame in frames.iter_mut().filter(|frame| frame[36..38] == PORT.to_be_bytes()) {
            frame[36..38].copy_from_slice(&service.port().to_be_bytes());
        }
        let join = || newcomers(&host.wire, count, gap, |source| running.join(source));
        let (times, rate) = during_flood(&host.wire, &frames, flood_rate, vary, join);
        let seconds = Series(times.iter().map(|time| time.as_secs_f64()).collect());
        let median = (!times.is_empty()).then(|| format!(", {:.1} s", seconds.median()));
        let weak = (rate < 0.95 * flood_rate).then(|| format!(" (the flood had only {rate:.0}/s)"));
        format!(
            "{} of {count}{}{}",
            times.len(),
            median.unwrap_or_default(),
            weak.unwrap_or_default()
        )
    });
    format!("{} | {}", cells.join(" | "), cookies() - before)
}
