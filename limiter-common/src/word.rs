//! A 64-bit cell that CPUs share. `core::sync::atomic` has no compare-and-swap on BPF.

use core::sync::atomic::AtomicU64;

#[derive(Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

// SAFETY: a `Word` is a `u64` in memory, for which zero is valid.
unsafe impl bytemuck::Zeroable for Word {}

#[cfg(target_arch = "bpf")]
impl Word {
    pub fn get(&self) -> u64 {
        // SAFETY: the pointer comes from a reference, and aligned 64-bit BPF loads do not tear.
        unsafe { self.0.as_ptr().read_volatile() }
    }

    pub fn set(&self, value: u64) {
        // SAFETY: as in `get`.
        unsafe { self.0.as_ptr().write_volatile(value) }
    }

    /// Stores `new` if the word still holds `old`, and says whether it did.
    pub fn replace(&self, old: u64, new: u64) -> bool {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
        // SAFETY: the pointer comes from a reference to an atomic.
        unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.as_ptr(), old, new).1 }
    }
}

#[cfg(not(target_arch = "bpf"))]
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

#[cfg(not(target_arch = "bpf"))]
impl Word {
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Release);
    }

    /// Stores `new` if the word still holds `old`, and says whether it did.
    pub fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }
}
