//! The code that decides a packet, shared by the XDP program and by user space. Start at
//! [`decide`](decide::decide).
//!
//! Internal to `limiter`: nothing here is a stable interface.
//!
//! Everything is written for the BPF verifier: no panics, no allocation, bounded loops.
//! `#[inline(always)]` keeps calls off the common path, where each would cost as much as a stage.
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
pub mod word;

/// Version of everything kept in pinned maps. Raise it when a layout or its meaning changes.
pub const LAYOUT_VERSION: u32 = 17;
