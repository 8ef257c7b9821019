//! Runs the kernel tests on Debian's kernels, in a QEMU guest without a network.

use crate::{GUEST, baselines, guest::GUESTS, programs, target_dir};
use anyhow::{Context, Result, ensure};
use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
};
use xshell::{Shell, cmd};

const SERIES: [&str; 2] = ["6.1", "6.12"];
const MODULES: [&str; 4] = ["veth", "tun", "sch_ingress", "cls_bpf"];
/// The guest's own tests load these, so the others show that the daemon can do without them.
const LATER_MODULES: &str = "inet_diag tcp_diag udp_diag libcrc32c nf_defrag_ipv4 nf_defrag_ipv6 \
    nf_conntrack nfnetlink nf_conntrack_netlink ip_tunnel gre ip_gre tunnel4 ipip tunnel6 ip6_tunnel ip6_gre udp_tunnel \
    ip6_udp_tunnel geneve fou";
/// If the kernel refuses a program, all the others would fail too, and slowly.
const LOADING: &str = "kernel::layout::each_program";
/// The tests that depend on the kernel, but not on speed or on programs that the guest lacks.
/// Before Linux 6.4, a map's size is reported as a guess.
const PROGRAM_TESTS: &str =
    "kernel:: --skip slow:: --skip kernel::layout --skip kernel::instructions";
const DAEMON_TESTS: [&str; 3] =
    ["attaching::", "next_program::while", "flows:: --skip answered_flood"];
const PASSED: &str = "the guest's tests passed";

/// An argument is a series such as 6.1, a processor such as arm64, or else picks tests by name.
pub fn test(sh: &Shell, args: &[String]) -> Result<()> {
    let (series, mut wanted): (Vec<_>, Vec<_>) =
        args.iter().map(String::as_str).partition(|arg| arg.starts_with(char::is_numeric));
    let named = GUESTS.iter().find(|guest| wanted.contains(&guest.debian));
    let guest = named.or(GUESTS.iter().find(|guest| guest.arch == ARCH));
    let guest = guest.context("name the guest's processor: amd64 or arm64")?;
    wanted.retain(|arg| *arg != guest.debian);
    let runs = if wanted.is_empty() {
        vec![&[LOADING][..], &[PROGRAM_TESTS], &DAEMON_TESTS, &[GUEST]]
    } else {
        vec![&*wanted]
    };

    programs::install(sh, &[guest.qemu, ("cpio", "cpio"), ("xz", "xz-utils")])?;
    let (programs, built) = (guest.programs(sh)?, guest.build(sh)?);
    for series in if series.is_empty() { SERIES.into() } else { series } {
        let kernel = guest.kernel(sh, series)?;
        let mut files = sh.read_dir(kernel.join("boot"))?.into_iter();
        let image = files.find(|path| path.to_string_lossy().contains("vmlinuz"));
        let image = image.context("the kernel package has no image")?;
        let initramfs = initramfs(sh, &kernel, &programs, &built, &runs)?;
        let log = kernel.with_file_name("console.log");
        let (qemu, options) = (guest.qemu.0, guest.qemu_options);
        let seconds = if guest.arch == ARCH { "2400" } else { "7200" };
        // Emulating the guards against speculation and stale memory would only take time.
        let append =
            format!("console={} quiet panic=-1 mitigations=off init_on_alloc=0", guest.console);
        cmd!(sh, "timeout {seconds} {qemu} {options...} -accel tcg -smp 2 -m 2048 -nic none -display none -chardev stdio,id=console,logfile={log} -serial chardev:console -no-reboot -kernel {image} -initrd {initramfs} -append {append}")
            .stdin("")
            .run()?;
        ensure!(sh.read_file(log)?.contains(PASSED), "the tests failed on Linux {series}");
    }
    Ok(())
}

/// Each of `runs` has the filters for one run of the tests, and the first that fails is the last.
fn initramfs(
    sh: &Shell,
    kernel: &Path,
    programs: &Path,
    [limiter, tests]: &[PathBuf; 2],
    runs: &[&[&str]],
) -> Result<PathBuf> {
    let root = target_dir(sh).join("kernels/guest");
    sh.remove_path(&root)?;
    cmd!(sh, "cp --archive {programs} {root}").quiet().run()?;
    // The tests look for the other two in the folders above their own.
    let baselines = baselines(sh)?;
    for (file, place) in [
        (tests, Path::new("tests")),
        (limiter, Path::new("limiter")),
        (&baselines, baselines.strip_prefix(target_dir(sh))?),
    ] {
        cmd!(sh, "install -D {file} {root}/built/{place}").quiet().run()?;
    }
    for module in MODULES.into_iter().chain(LATER_MODULES.split(' ')) {
        let pattern = format!("{module}.ko*");
        let file = cmd!(sh, "find {kernel} -name {pattern}").read()?;
        let plain = cmd!(sh, "xz --decompress --force --stdout {file}").output()?.stdout;
        sh.write_file(root.join(format!("{module}.ko")), plain)?;
    }
    // A filter that matches no test would pass.
    let listed =
        |filter| format!("/built/tests --list --format terse {filter} | grep . > /dev/null");
    let run = |filters: &&[&str]| {
        // The guest's own tests flood it, and change all of it.
        let threads = if **filters == [GUEST] { 1 } else { 2 };
        format!("/built/tests --test-threads={threads} --color=never {}", filters.join(" "))
    };
    let steps = runs.concat().into_iter().map(listed).chain(runs.iter().map(run));
    let (steps, modules) = (Vec::from_iter(steps).join(" && "), MODULES.join(" "));
    let init = format!(
        "#!/bin/busybox sh
        export PATH=/usr/sbin:/sbin:/usr/bin:/bin:/applets LIMITER_GUEST=1
        busybox mkdir -p /applets /proc /sys /dev /run /tmp && /bin/busybox --install -s /applets
        mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
        for module in {modules}; do insmod /$module.ko; done
        uname -rm
        {steps} && echo \"{PASSED}\"
        poweroff -f"
    );
    sh.write_file(root.join("init"), init)?;
    let archive = root.with_extension("cpio");
    let _inside = sh.push_dir(&root);
    cmd!(sh, "sh -c 'chmod +x init && find . | cpio --quiet -o -H newc > \"$0\"' {archive}")
        .quiet()
        .run()?;
    Ok(archive)
}
