//! What limiter does, one file for each behaviour, all against the real kernel.

mod attaching;
mod bad_input;
mod commands;
mod established;
mod floods;
mod kernel;
mod metrics;
mod restarts;
