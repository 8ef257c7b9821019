//! Overloaded TCP services, on the model. `behaviour/light/sites.rs` plays some of this live.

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
    for seed in (0..40).chain([154, 327]) {
        assert_eq!(drawn::honest(seed).model(true, seed).refused, 0, "{seed}");
    }
}
