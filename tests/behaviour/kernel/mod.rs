//! The shipped program under `BPF_PROG_TEST_RUN`, mostly with a supplied clock.

mod agreement;
mod crowding;
mod known;
mod model;
mod rates;
mod shapes;
