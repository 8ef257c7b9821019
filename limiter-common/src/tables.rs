//! What a decision needs from its surroundings: BPF maps in the kernel, plain memory elsewhere.

use crate::{
    ban::BanKey, cpu::Cpu, known::KnownSet, policy::Policy, ranges::Cell, sample::CaptureOrder,
    step::Step, table::Set, time::Time, total::Total, usage::Used, word::Word,
};

pub trait Tables: Sized {
    /// Time since boot.
    fn nanoseconds(&self) -> u64;
    /// Any cheap value that changes at least every [`LONGEST_TICK`](crate::time::LONGEST_TICK).
    fn tick(&self) -> u64;
    fn buckets(&self, index: u32) -> Option<&Set>;
    fn known(&self, index: u32) -> Option<&KnownSet>;
    fn hints(&self, index: u32) -> Option<&Word>;
    fn total(&self, seat: u32) -> Option<&Total>;
    fn bulk(&self, slot: u32, index: u32) -> Option<&Cell>;

    /// Zero for a source that is not banned.
    fn banned_until(&self, key: &BanKey) -> Time;
    /// Fails when there are too many.
    fn ban(&self, key: &BanKey, until: Time) -> bool;

    /// Only the daemon of a fleet listens.
    fn report(&self, _used: Used) {}

    /// The XDP program routes this through a function that the kernel verifies apart.
    fn run(&self, step: Step, policy: &Policy, cpu: &mut Cpu) -> bool {
        step.run(policy, self, cpu)
    }
}

/// The words through which user space steers the program.
#[derive(Default, bytemuck::Zeroable)]
#[repr(C)]
pub struct Control {
    /// Which of the two policies is in force. Writing it commits a change.
    pub generation: Word,
    /// The time in nanoseconds, for a program loaded with a supplied clock.
    pub clock: Word,
    /// How many packets a CPU samples before it halves their chance.
    pub sample_quota: Word,
    /// How many connections of sockets that are bound to a device the daemon has listed.
    pub bound_connections: Word,
    pub capture: CaptureOrder,
}
