//! The routes of the control API and of the metrics' listener.

mod bans;
mod entries;
mod feeds;
mod fleet;
mod history;
mod inspect;
mod notify;
mod overrides;
mod rules;
mod runbook;
mod status;
mod traffic;

pub use status::public_routes;

use crate::server::Routes;

pub fn routes() -> Routes {
    let mut routes = Routes::default();
    for add_to in [
        traffic::add_to,
        history::add_to,
        notify::add_to,
        feeds::add_to,
        bans::add_to,
        entries::add_to,
        overrides::add_to,
        rules::add_to,
        fleet::add_to,
        inspect::add_to,
        status::add_to,
    ] {
        add_to(&mut routes);
    }
    routes
}
