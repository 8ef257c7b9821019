//! Builds the last release, for the tests that upgrade from it.

use crate::target_dir;
use anyhow::{Context, Result};
use xshell::{Shell, cmd};

const COMMIT: &str = "cae2576";

/// Puts the binary at `target/released/limiter`, unless it is there.
pub fn build(sh: &Shell) -> Result<()> {
    let (ours, folder) = (target_dir(sh), target_dir(sh).join("released"));
    if folder.join(COMMIT).exists() {
        return Ok(());
    }
    let scratch = sh.create_temp_dir()?;
    let archive = scratch.path().join("source.tar");
    cmd!(sh, "git archive --output {archive} {COMMIT}")
        .run()
        .context("the upgrade tests need a clone with its history")?;
    let _inside = sh.push_dir(scratch.path());
    // The build starts from our compiled dependencies. Its sources must be newer, or cargo would keep our crates too.
    sh.create_dir("target/debug")?;
    cmd!(sh, "cp --archive {ours}/ebpf target").run()?;
    cmd!(
        sh,
        "cp --archive {ours}/debug/.fingerprint {ours}/debug/build {ours}/debug/deps target/debug"
    )
    .run()?;
    cmd!(sh, "tar --extract --touch --file {archive}").run()?;
    cmd!(sh, "cargo build --locked --bin limiter --target-dir target").run()?;
    cmd!(sh, "install -D target/debug/limiter {folder}/limiter").run()?;
    Ok(sh.write_file(folder.join(COMMIT), "")?)
}
