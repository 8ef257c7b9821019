//! Overloaded TCP services, on the model. `behaviour/light/sites.rs` plays some of this live.

use limiter_common::wire::packet::{FIN, RST};
use limiter_tests::site::{
    drawn,
    scenes::{self, MEASURED, NEWCOMERS, PEACE, RETURNING},
};

#[test]
fn visitors_are_served_under_bots_and_are_not_without_the_filter() {
    for (name, scene) in scenes::bots() {
        let [filtered, bare] = [true, false].map(|it| scene.model(it, 1));
        let [returning, new] = [RETURNING, NEWCOMERS].map(|crowd| filtered.share(crowd, MEASURED));
        assert!(returning >= 0.99 && new >= 0.95, "{name}: {returning} {new}");
        assert!(bare.share(NEWCOMERS, MEASURED) < 0.1, "{name}");
        let [work, bare_work] = [filtered, bare].map(|it| it.work_per_second(MEASURED));
        assert!(work >= 0.9 * bare_work, "{name}: {work} of {bare_work}");
    }
}

#[test]
fn bots_gain_nothing_by_feigning_the_end_of_their_connections() {
    for (name, mut scene) in scenes::bots() {
        for flag in [FIN, RST] {
            scene.crowds[2].feigns = Some(flag);
            let served = scene.model(true, 1);
            let [returning, new] = [RETURNING, NEWCOMERS].map(|it| served.share(it, MEASURED));
            assert!(returning >= 0.99 && new >= 0.95, "{name}, {flag}: {returning} {new}");
        }
    }
}

#[test]
fn visitors_are_served_under_bots_that_warm_up_or_take_their_slots_slowly() {
    for name in
        ["20 warmed-up bots with 50 connections", "one address that takes all slots in 25 s"]
    {
        let scene = scenes::named(scenes::cunning(), name);
        let late = scene.length - 20.0..scene.length - 2.0;
        let [filtered, bare] =
            [true, false].map(|it| scene.model(it, 1).share(NEWCOMERS, late.clone()));
        assert!(filtered >= 0.95 && bare < 0.1, "{name}: {filtered} {bare}");
    }
}

#[test]
fn nothing_is_refused_in_honest_trouble() {
    for (name, scene) in scenes::honest() {
        assert_eq!(scene.model(true, 1).refused, 0, "{name}");
    }
}

#[test]
fn a_real_crowd_gets_at_least_as_many_whole_pages() {
    for (name, scene) in scenes::crowds() {
        let [filtered, bare] =
            [true, false].map(|it| scene.model(it, 1).whole_visits(PEACE..scene.length));
        assert!(filtered >= bare, "{name}: {filtered} against {bare}");
    }
}

/// The benchmark's table `site-harm` draws many more.
#[test]
fn nothing_is_refused_in_honest_scenes_that_are_drawn_by_lot() {
    for seed in (0..40).chain([154, 195, 327, 892, 967]) {
        assert_eq!(drawn::honest(seed).model(true, seed).refused, 0, "{seed}");
    }
}
