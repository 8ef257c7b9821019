//! Privileges and kernel settings.

use anyhow::{Context, Result, ensure};
use std::fs;

pub type KernelVersion = (u32, u32);

const OLDEST_KERNEL: KernelVersion = (6, 1);

pub fn kernel_version() -> KernelVersion {
    let release = nix::sys::utsname::uname()
        .map(|names| names.release().to_string_lossy().into_owned())
        .unwrap_or_default();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

pub fn check_kernel() -> Result<()> {
    let (major, minor) = kernel_version();
    ensure!(
        (major, minor) >= OLDEST_KERNEL,
        "limiter needs Linux 6.1 or later, and this is {major}.{minor}\n  try: a newer kernel from your distribution, such as linux-image-amd64 on Debian 12"
    );
    Ok(())
}

pub fn check_privileges() -> Result<()> {
    const SYS_ADMIN: u32 = 21;
    let status =
        fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:")).unwrap_or_default();
    let mask = u64::from_str_radix(mask.trim(), 16)?;
    let has = |bit: u32| mask >> bit & 1 == 1;
    let needed = [
        ("CAP_BPF", has(39) || has(SYS_ADMIN)),
        ("CAP_NET_ADMIN", has(12)),
        ("CAP_PERFMON", has(38) || has(SYS_ADMIN)),
    ];
    let missing: Vec<_> = needed.iter().filter(|(_, held)| !held).map(|(name, _)| *name).collect();
    ensure!(
        missing.is_empty(),
        "missing privileges: this needs root, or {}\n  try: the same command with sudo",
        missing.join(", ")
    );
    Ok(())
}

pub fn forwards_packets() -> bool {
    ["/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding"]
        .iter()
        .any(|path| fs::read_to_string(path).is_ok_and(|value| value.trim() != "0"))
}

/// glibc would keep what a large list or loading the program once took.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: both calls only steer the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::malloc_trim(0);
    }
}
