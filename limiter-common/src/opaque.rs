//! Keeps the compiler from reasoning about a value.

/// Hides from the compiler how small `index` is, so that it keeps the bounds check that follows.
/// The verifier of Linux 6.1 needs that check after any byte swap, and after a reload from the stack.
#[inline(always)]
#[cfg_attr(not(target_arch = "bpf"), expect(unused_mut))]
pub fn opaque(index: u32) -> usize {
    let mut word = u64::from(index);
    #[cfg(target_arch = "bpf")]
    // SAFETY: the instruction changes nothing. With no instruction at all, the kernel refuses the line table.
    unsafe {
        core::arch::asm!("{0} += 0", inout(reg) word, options(pure, nomem, nostack));
    }
    word as usize
}
