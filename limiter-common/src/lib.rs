//! The code that decides a packet, shared by the XDP program and by user space. Start at
//! [`decide`](decide::decide).
//!
//! Internal to `limiter`: nothing here is a stable interface.
//!
//! Everything is written for the BPF verifier: no panics, no allocation, bounded loops.
//! `#[inline(always)]` keeps calls off the common path, where each would cost as much as a stage.
//!
//! Beside the manual's words, the code uses these:
//!
//! | Word | Meaning |
//! |---|---|
//! | Listing | All that the lists, the tiers and the rules' `from` say about one address. |
//! | Account | All the buckets that one address has under one budget. |
//! | Refused | Over a budget. It is dropped, unless `established` or observe mode lets it pass. |
//! | Shortage | From a shared budget's first refusal until two seconds after its last. It is then *spent*. |
//! | Pulse | An unbroken run of refusals, timed in *beats* of a sixteenth of a second. |
//! | Record | What is remembered of a source: whether it is known, and its usual rate. |
//! | Shape | The fields of a packet by which a flood is told from normal traffic. |
//! | Likely | A stranger whose shape scores well, or who repeats. He may use 9/16 of a shared burst. |
//! | Watch | The state of a socket that has lost packets. A *look* moves its limits. |
//! | Rank | A packet's place in the order of giving way. A *reserve* is buffer that is kept for one. |
//! | Loud | Beyond a fair share. |
//! | Flow | One conversation. A connection's *holder* is the source and rule that it counts under. |
//! | Lease | Tokens that a CPU has taken from a total in advance. |
//! | Generation | One compiled policy. There are two: the one in force, and a spare. |
//! | Outcome | The rule and the reason under which a packet is counted. |
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics, asm_experimental_arch))]
#![cfg_attr(target_arch = "bpf", allow(internal_features))]

// For `#[verified_once]`, which names this crate.
extern crate self as limiter_common;

pub mod address;
pub mod callee;
pub mod connections;
pub mod conversations;
pub mod cpu;
pub mod decide;
pub mod departures;
pub mod flag;
pub mod opaque;
pub mod outcome;
pub mod policy;
pub mod pressure;
pub mod proof;
pub mod refusals;
pub mod reject;
pub mod repeating;
pub mod requests;
pub mod sample;
pub mod shedding;
mod stages;
pub mod state;
pub mod tables;
pub mod time;
pub mod wire;
pub mod witness;
pub mod word;

/// Version of everything kept in pinned maps. Raise it when a layout or its meaning changes.
pub const LAYOUT_VERSION: u32 = 18;
