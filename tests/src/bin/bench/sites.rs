//! Real web servers under bots, swarms and honest trouble, with no configuration and with no filter.

use crate::series::heading;
use limiter_tests::{
    site::{
        Scene, Served, drawn,
        scenes::{self, MEASURED, NEWCOMERS, Named, PEACE, RETURNING},
    },
    traffic::on_two_cpus,
    trial::Stage,
};
use std::thread;

/// The servers mostly sleep, so several scenes fit on two CPUs.
const AT_ONCE: usize = 3;

/// With the filter, and without.
fn play(scene: &Scene) -> [Served; 2] {
    let play = |config| scene.play(&Stage::new(config).host, |_| {});
    if scene.site.handshake > 0.0 {
        return [Some(""), None].map(play);
    }
    thread::scope(|scope| {
        [Some(""), None].map(|it| scope.spawn(move || play(it))).map(|it| it.join().unwrap())
    })
}

/// `SCENE` names a part of the names of those to play.
fn table(
    title: &str,
    columns: &[&str],
    mut all: Vec<Named>,
    cells: fn(&Scene, [Served; 2]) -> String,
) {
    let wanted = std::env::var("SCENE").unwrap_or_default();
    all.retain(|(name, _)| wanted.split('|').any(|part| name.contains(part)));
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
    let cells = |scene: &Scene, both: [Served; 2]| {
        let began = scene.crowds[2].time.start;
        let recovery = both[0].recovery(RETURNING, began..scene.length - 2.0);
        let measured = began + recovery..scene.length - 2.0;
        let share = |crowd| both.each_ref().map(|it| 100.0 * it.share(crowd, measured.clone()));
        let [[a, b], [c, d]] = [RETURNING, NEWCOMERS].map(share);
        let work = both[0].work_per_second(measured) / scene.site.capacity();
        format!("{recovery:.0} | {a:.0} ({b:.0}) | {c:.0} ({d:.0}) | {work:.2}")
    };
    let columns = [
        "Capacity and swarm",
        "Seconds until the queue has drained",
        "Returning",
        "First-time",
        "Work ÷ capacity",
    ];
    table(
        "% of visitors who have their page under a swarm, from then on (with no filter)",
        &columns,
        scenes::swarms(),
        cells,
    );
}
