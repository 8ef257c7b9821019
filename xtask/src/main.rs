//! `cargo xtask`: everything that building and testing needs beyond `cargo build`.

mod bpf;
mod guest;
mod image;
mod kernels;
mod package;
mod programs;
mod released;
mod toolchain;

use anyhow::{Context, Result, bail, ensure};
use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};
use xshell::{Cmd, Shell, cmd};

const USAGE: &str = "usage: cargo xtask TASK
  setup                  install the BPF toolchain
  demo                   limit a flood between two network namespaces
  test [FILTER]          run the tests, also those that need root
  test-slow [FILTER]     test long floods, upgrades from the last release, injected faults and huge lists
  test-kernels [SERIES] [arm64] [FILTER]
                         run the kernel tests on Debian's 6.1 and 6.12, under QEMU
  lint                   check formatting, and run clippy on all crates
  bench [TABLE]          measure cost against other limiters
  bench against BINARY   measure cost against another build of limiter
  soak                   kill the daemon 200 times under flood, then watch it for ten minutes
  package                build a .deb, an .rpm and a tarball under target/dist
  image                  build an OCI image under target/dist";

/// A behaviour test's group is the module that it stands in. Each module says what it is for.
const TIMED: &str = "timed::";
const LIGHT: &str = "light::";
const SLOW: &str = "slow::";
/// The guest's tests change the whole machine, and run only under QEMU.
const GUEST: &str = "guest::";
/// Most tests mostly wait.
const SIDE_BY_SIDE: u32 = 6;
const LIGHT_FLOODS_AT_ONCE: u32 = 4;

fn main() -> Result<()> {
    forget_own_package();
    let sh = &Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace")?);
    let args: Vec<_> = env::args().skip(1).collect();
    let Some((task, args)) = args.split_first() else { bail!(USAGE) };
    let task = match task.as_str() {
        "setup" => |_: &Shell, _: &[String]| Ok(()),
        "demo" => demo,
        "test" => test,
        "test-slow" => test_slow,
        "test-kernels" => kernels::test,
        "lint" => lint,
        "bench" => bench,
        "soak" => soak,
        "package" => package::build,
        "image" => image::build,
        _ => bail!(USAGE),
    };
    toolchain::install(sh)?;
    task(sh, args)
}

/// Some build scripts watch these, and would run again whenever xtask and plain cargo take turns.
fn forget_own_package() {
    let is_own =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.starts_with(start));
    for (name, _) in env::vars_os().filter(|(name, _)| is_own(&name.to_string_lossy())) {
        // SAFETY: there is no other thread yet.
        unsafe { env::remove_var(name) };
    }
}

fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Builds as the user, and runs what it built as root.
fn cargo_as_root<'a>(sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    let sudo = r#"--config=target.'cfg(all())'.runner=["sudo", "-E"]"#;
    let runner = (!programs::is_root(sh)?).then_some(sudo);
    Ok(cmd!(sh, "cargo {subcommand} --locked {runner...}").quiet())
}

fn demo(sh: &Shell, _: &[String]) -> Result<()> {
    programs::install(sh, &[programs::IP, programs::ETHTOOL, programs::NGINX, programs::GUNICORN])?;
    cmd!(sh, "cargo build --locked").run()?;
    Ok(cargo_as_root(sh, "run")?.args(["--quiet", "--bin", "demo"]).run()?)
}

fn baselines(sh: &Shell) -> Result<PathBuf> {
    bpf::build("baselines", &sh.current_dir(), &target_dir(sh).join("ebpf"))
}

fn test(sh: &Shell, filter: &[String]) -> Result<()> {
    prepare_tests(sh)?;
    let rootless = cmd!(sh, "cargo test --locked --no-fail-fast -- {filter...}").run();
    let wanted = if filter.is_empty() { &[String::new()] } else { filter };
    behaviour(sh, SIDE_BY_SIDE, wanted, &[TIMED, LIGHT, SLOW]).and(Ok(rootless?))
}

fn test_slow(sh: &Shell, filter: &[String]) -> Result<()> {
    prepare_tests(sh)?;
    released::build(sh)?;
    programs::install(sh, programs::FOR_SLOW_TESTS)?;
    let debug = target_dir(sh).join("debug");
    image::assemble(sh, &debug.join("limiter"), &debug.join("limiter.oci.tar"))?;
    if !filter.is_empty() {
        return behaviour(sh, 1, filter, &[]);
    }
    let untimed = behaviour(sh, SIDE_BY_SIDE, &[SLOW], &[TIMED, LIGHT]);
    let light = behaviour(sh, LIGHT_FLOODS_AT_ONCE, &[LIGHT], &[]);
    behaviour(sh, 1, &[TIMED], &[]).and(light).and(untimed)
}

fn prepare_tests(sh: &Shell) -> Result<()> {
    programs::install(sh, programs::FOR_TESTS)?;
    baselines(sh)?;
    Ok(cmd!(sh, "cargo build --locked").run()?)
}

fn behaviour(
    sh: &Shell,
    threads: u32,
    wanted: &[impl AsRef<OsStr>],
    skipped: &[&str],
) -> Result<()> {
    let test = cargo_as_root(sh, "test")?.args(["--test", "behaviour", "--"]).args(wanted);
    let skips = skipped.iter().chain(&[GUEST]).flat_map(|module| ["--skip", module]);
    Ok(test.arg(format!("--test-threads={threads}")).args(skips).run()?)
}

fn lint(sh: &Shell, _: &[String]) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    // `--all-targets` leaves out a target that plain `cargo test` does not run.
    for targets in ["--all-targets", "--test=behaviour"] {
        cmd!(sh, "cargo clippy --locked --workspace {targets} --features limiter-fuzz/targets -- -D warnings").run()?;
    }
    let mut clippy = bpf::cargo("clippy", &sh.current_dir(), &target_dir(sh).join("ebpf"));
    ensure!(
        clippy.args(["--", "-D", "warnings"]).status()?.success(),
        "clippy refused the BPF code"
    );
    Ok(())
}

fn bench(sh: &Shell, args: &[String]) -> Result<()> {
    programs::install(sh, programs::FOR_BENCHMARK)?;
    baselines(sh)?;
    run_optimised(sh, "bench", args)
}

fn soak(sh: &Shell, args: &[String]) -> Result<()> {
    programs::install(sh, &[programs::IP, ("prometheus", "prometheus")])?;
    run_optimised(sh, "soak", args)
}

fn run_optimised(sh: &Shell, program: &str, args: &[String]) -> Result<()> {
    cmd!(sh, "cargo build --locked --release").run()?;
    Ok(cargo_as_root(sh, "run")?
        .args(["--quiet", "--release", "--bin", program, "--"])
        .args(args)
        .run()?)
}
