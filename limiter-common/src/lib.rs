//! The code that decides a packet, shared by the XDP program and by user space.
//!
//! Internal to `limiter`: nothing here is a stable interface.
//!
//! Everything is written for the BPF verifier: no panics, no allocation, bounded loops.
//! `#[inline(always)]` marks functions whose signatures a BPF call cannot carry.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics))]
#![cfg_attr(target_arch = "bpf", allow(internal_features))]

pub mod address;
pub mod ban;
pub mod bucket;
pub mod cpu;
pub mod decide;
pub mod frame;
pub mod known;
pub mod outcome;
pub mod packet;
pub mod policy;
pub mod ranges;
pub mod refusal;
pub mod reply;
pub mod sample;
pub mod source;
pub mod step;
pub mod table;
pub mod tables;
pub mod take;
pub mod tally;
pub mod time;
pub mod total;
pub mod usage;
pub mod window;
pub mod word;

/// Version of everything kept in pinned maps. Raise it when a layout or its meaning changes.
pub const LAYOUT_VERSION: u32 = 2;
