//! The shipped program under `BPF_PROG_TEST_RUN`, mostly with a supplied clock.

pub mod agreement;
mod bans;
mod crowding;
mod known;
mod lists;
mod model;
mod rates;
mod shapes;
