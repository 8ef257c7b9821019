//! Works around what older verifiers cannot see.

/// Hides from the compiler how small `index` is, so that it keeps the bounds check that follows.
/// The verifier of Linux 6.1 needs that check after any byte swap.
#[inline(always)]
pub fn opaque(index: u32) -> usize {
    #[cfg_attr(not(target_arch = "bpf"), expect(unused_mut))]
    let mut index = index as usize;
    #[cfg(target_arch = "bpf")]
    // SAFETY: it changes nothing. With no instruction at all, the kernel refuses the line table.
    unsafe {
        core::arch::asm!("{0} += 0", inout(reg) index, options(pure, nomem, nostack));
    }
    index
}
