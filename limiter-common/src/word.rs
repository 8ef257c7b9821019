//! A 64-bit cell that CPUs share. `core::sync::atomic` has no compare-and-swap on BPF.

use core::sync::atomic::AtomicU64;

#[derive(Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

// SAFETY: a `Word` is a `u64` in memory, for which zero is valid.
unsafe impl bytemuck::Zeroable for Word {}

/// Sets all of `value` to zero, while other CPUs may use it.
///
/// # Safety
/// `T` must consist of words alone, without padding.
#[inline(always)]
pub unsafe fn clear_words<T>(value: &T) {
    let first = core::ptr::from_ref(value).cast::<Word>();
    // SAFETY: the caller vouches for the words.
    let words = unsafe { core::slice::from_raw_parts(first, size_of::<T>() / size_of::<Word>()) };
    words.iter().for_each(|word| word.set(0));
}

impl Word {
    /// Writes only if that is news, so that CPUs keep sharing the cache line.
    #[inline(always)]
    pub fn change(&self, value: u64) {
        if self.get() != value {
            self.set(value);
        }
    }

    /// Gives a count and starts it again. What another CPU adds meanwhile is kept.
    #[inline(always)]
    pub fn take(&self) -> u64 {
        let count = self.get();
        self.add(count.wrapping_neg());
        count
    }
}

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

    pub fn add(&self, amount: u64) {
        use core::intrinsics::{AtomicOrdering::Relaxed, atomic_xadd};
        // SAFETY: the pointer comes from a reference to an atomic.
        unsafe { atomic_xadd::<u64, u64, { Relaxed }>(self.0.as_ptr(), amount) };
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

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, SeqCst);
    }

    /// Stores `new` if the word still holds `old`, and says whether it did.
    pub fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }
}
