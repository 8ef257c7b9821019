//! Real web servers under bots, swarms and honest trouble, with no configuration and with no filter.

use crate::series::{Series, heading, is_wanted};
use limiter_policy::text::joined;
use limiter_tests::{
    daemon::Host,
    kernel::one_rule,
    seconds, servers,
    site::{
        Scene, Served, drawn, real_visitors,
        scenes::{self, MEASURED, NEWCOMERS, Named, PEACE, RETURNING},
    },
    traffic::on_two_cpus,
    trial::Stage,
};
use nix::sys::signal::Signal;
use std::{fs, thread, time::Instant};

/// The servers mostly sleep, so several scenes fit on two CPUs.
const AT_ONCE: usize = 3;

fn side_by_side<T: Send, R: Send>(both: [T; 2], work: impl Fn(T) -> R + Sync) -> [R; 2] {
    thread::scope(|scope| both.map(|it| scope.spawn(|| work(it))).map(|it| it.join().unwrap()))
}

/// With the filter, and with no filter or the configuration that `CONTROL` holds.
fn play(scene: &Scene) -> [Served; 2] {
    let control = std::env::var("CONTROL").ok();
    let configs = [Some(""), control.as_deref()];
    let play = |config| scene.play(&Stage::new(config).host, |_| {});
    if scene.site.handshake > 0.0 { configs.map(play) } else { side_by_side(configs, play) }
}

/// `SCENE` names a part of the names of those to play.
fn table(
    title: &str,
    columns: &[&str],
    mut all: Vec<Named>,
    cells: fn(&Scene, [Served; 2]) -> String,
) {
    all.retain(|(name, _)| is_wanted("SCENE", name));
    heading(title, columns);
    let (alone, together): (Vec<_>, _) = all.into_iter().partition(|it| it.1.site.handshake > 0.0);
    for batch in together.chunks(AT_ONCE).chain(alone.chunks(1)) {
        let row = |(name, scene): &Named| println!("| {name} | {} |", cells(scene, play(scene)));
        thread::scope(|scope| batch.iter().for_each(|it| _ = scope.spawn(move || row(it))));
    }
}

const COLUMNS: [&str; 4] = ["Scene", "Returning", "First-time", "Work ÷ that with no filter"];

fn shares(scene: &Scene, [filtered, bare]: [Served; 2]) -> String {
    let measured = scene.length - (MEASURED.end - MEASURED.start) - 2.0..scene.length - 2.0;
    let share = |crowd| [&filtered, &bare].map(|it| 100.0 * it.share(crowd, measured.clone()));
    let [[a, b], [c, d]] = [RETURNING, NEWCOMERS].map(share);
    let [work, bare_work] = [&filtered, &bare].map(|it| it.work_per_second(measured.clone()));
    format!("{a:.0} ({b:.0}) | {c:.0} ({d:.0}) | {work:.1} ÷ {bare_work:.1}")
}

pub fn bots() {
    table(
        "% of visitors who have their page in two seconds (with no filter)",
        &COLUMNS,
        scenes::bots(),
        shares,
    );
}

pub fn cunning() {
    table("The same, if the attacker knows the defence", &COLUMNS, scenes::cunning(), shares);
}

pub fn honest() {
    let cells = |scene: &Scene, both: [Served; 2]| {
        let [pages, bare] = both.each_ref().map(|it| it.whole_visits(PEACE..scene.length));
        format!("{} | {pages} | {bare}", both[0].refused)
    };
    let all = [scenes::honest(), scenes::crowds()].concat();
    table(
        "Honest trouble",
        &["Scene", "Packets refused", "Whole visits", "With no filter"],
        all,
        cells,
    );
}

pub fn harm() {
    const RUNS: u64 = 2000;
    let title = format!("Of {RUNS} honest scenes on the model, those in which anything is refused");
    heading(&title, &["Seed", "Packets refused", "Whole visits", "With no filter", "Asks"]);
    on_two_cpus(|cpu| {
        for seed in (cpu as u64..RUNS).step_by(2) {
            let scene = drawn::honest(seed);
            let filtered = scene.model(true, seed);
            if filtered.refused != 0 {
                let [whole, bare] = [&filtered, &scene.model(false, seed)]
                    .map(|it| it.whole_visits(0.0..scene.length));
                let asks = &scene.crowds.last().unwrap().asks;
                println!("| {seed} | {} | {whole} | {bare} | {asks:.1?} |", filtered.refused);
            }
        }
    });
}

pub fn swarms() {
    let title = "% of visitors who have their page under a swarm, from then on (with no filter)";
    table(title, &SWARM_COLUMNS, scenes::swarms(), under_swarm);
}

/// The second day's host has nothing of the first but the saved returning clients.
pub fn next_day() {
    heading("The same, a reboot and a day after the readers last came", &SWARM_COLUMNS);
    let row = |capacity: f64| {
        let ([first, second], mut old) = (scenes::two_days(capacity), Host::running(""));
        first.play(&old, |_| {});
        old.stop(Signal::SIGTERM);
        let mut new = Host::default();
        fs::create_dir(new.files.path("state")).unwrap();
        let [from, to] = [&old, &new].map(|it| it.files.path("state/returning-clients"));
        fs::copy(from, to).unwrap();
        new.fake_wall_clock();
        new.files.write("offset", "+1d");
        new.start("");
        let both = side_by_side([&new, &Stage::new(None).host], |host| second.play(host, |_| {}));
        println!("| {capacity}/s, 3 times | {} |", under_swarm(&second, both));
    };
    side_by_side([2.0, 20.0], row);
}

/// Chromium and git, each time from a new address, while bots press the site and in peace.
pub fn real_visitors() {
    let columns = [
        "Scene",
        "Chromium: seconds for a page of 13 requests",
        "`git clone`: seconds",
        "Packets refused",
    ];
    heading("Real programs as first-time visitors (with no filter)", &columns);
    let pressed = scenes::named(scenes::bots(), "20 bots with 50 connections");
    let calm = Scene { crowds: pressed.crowds[..2].into(), ..pressed.clone() };
    for (name, scene, megabytes) in
        [("Under 20 bots", pressed, 1), ("Peace, a clone of 200 MB", calm, 200)]
    {
        let [(ours, refused), (bare, _)] = [Some(""), None].map(|config| {
            let (stage, mut times) = (Stage::new(config), [Vec::new(), Vec::new()]);
            real_visitors::publish(&stage.host, megabytes);
            let served = scene.play(&stage.host, |wait_until| {
                wait_until(MEASURED.start);
                let until = Instant::now() + seconds(15.0);
                for number in (1..).take_while(|_| Instant::now() < until) {
                    times[0].push(real_visitors::browse(&stage.host, 2 * number));
                    times[1].push(real_visitors::clone(&stage.host, 2 * number + 1));
                }
            });
            let text = |time: Option<f64>| time.map_or("fails".to_owned(), |it| format!("{it:.1}"));
            (times.map(|all| joined(all.into_iter().map(text), " ")), served.refused)
        });
        println!("| {name} | {} ({}) | {} ({}) | {refused} |", ours[0], bare[0], ours[1], bare[1]);
    }
}

const SWARM_COLUMNS: [&str; 5] = [
    "Capacity and swarm",
    "Seconds until the queue has drained",
    "Returning",
    "First-time",
    "Work ÷ capacity",
];

fn under_swarm(scene: &Scene, both: [Served; 2]) -> String {
    let began = scene.crowds[2].time.start;
    let recovery = both[0].recovery(RETURNING, began..scene.length - 2.0);
    let measured = began + recovery..scene.length - 2.0;
    let share = |crowd| both.each_ref().map(|it| 100.0 * it.share(crowd, measured.clone()));
    let [[a, b], [c, d]] = [RETURNING, NEWCOMERS].map(share);
    let work = both[0].work_per_second(measured) / scene.site.capacity();
    format!("{recovery:.0} | {a:.0} ({b:.0}) | {c:.0} ({d:.0}) | {work:.2}")
}

/// nginx on one CPU, and wrk on the other.
pub fn in_peace() {
    heading(
        "nginx's requests a second in peace ÷ those with `overload = \"off\"` for its port",
        &["Client", "Ratio"],
    );
    let rule =
        |overload| one_rule(&format!("protocol = 'tcp'\nports = [80]\noverload = '{overload}'"));
    let host = Host::running("");
    let nginx = servers::nginx(&host, &host.wire.host, 1000);
    host.wire.host.run(&format!("taskset -pc 0 {}", nginx.0.id()));
    for (name, connection) in
        [("Keeps its connections", "keep-alive"), ("One request a connection", "close")]
    {
        let rate = |overload| {
            host.configure(&rule(overload));
            host.cli("reload");
            let request = || servers::request_with(&host, 50, connection);
            on_two_cpus(|cpu| if cpu == 1 { request() } else { 0.0 })[1]
        };
        let ratios = Series((0..15).map(|_| rate("protect") / rate("off")).collect());
        println!("| {name} | {ratios:.3} |");
    }
}
