//! The shipped program under `BPF_PROG_TEST_RUN`, mostly with a supplied clock.

mod agreement;
mod algorithms;
mod bans;
mod crowding;
pub mod drawn;
mod instructions;
mod known;
mod layout;
mod lists;
mod live_hosts;
mod model;
mod pressure;
mod proof;
mod rates;
mod repeating;
mod replies;
mod server_cookies;
mod shapes;
mod sites;
mod tunnels;
