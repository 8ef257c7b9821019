//! What limiter does, one file for each behaviour, all against the real kernel.

mod alerts;
mod attaching;
mod bad_input;
mod bans;
mod commands;
mod doctor;
mod established;
mod faults;
mod feeds;
mod fleet;
mod floods;
mod kernel;
mod list_files;
mod lockout;
mod metrics;
mod rejecting;
mod restarts;
mod simulating;
mod upgrades;
mod watching;
