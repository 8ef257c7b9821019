//! Builds the .deb, the .rpm and the tarball. What goes where in the first two is in the manifest of
//! `limiter-user`.

use crate::{programs, target_dir};
use anyhow::Result;
use std::{collections::BTreeSet, env::consts::ARCH, path::Path};
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn build(sh: &Shell, _: &[String]) -> Result<()> {
    programs::install(sh, &[("dpkg-shlibdeps", "dpkg-dev")])?;
    programs::cargo_tool(sh, "cargo-deb", "3.8.0")?;
    programs::cargo_tool(sh, "cargo-generate-rpm", "0.21.1")?;
    let target = target_dir(sh);
    let (dist, tree) = (sh.create_dir(target.join("dist"))?, target.join("release/tree"));
    sh.remove_path(&tree)?;
    gather(sh, &sh.create_dir(&tree)?)?;
    cmd!(sh, "cargo deb --package limiter-user --no-build --no-strip --output {dist}").run()?;
    cmd!(sh, "cargo generate-rpm --package limiter-user --target-dir {target} --output {dist}")
        .run()?;
    tarball(sh, &tree, &dist)
}

/// Fills `usr/share` with what all three have in the same place.
fn gather(sh: &Shell, tree: &Path) -> Result<()> {
    cmd!(sh, "cargo build --locked --release --package limiter-user").run()?;
    cmd!(sh, "cargo run --locked --release --package limiter-user --example manuals {tree}")
        .run()?;
    std::fs::rename(tree.join("limiter.bash"), tree.join("limiter"))?;
    sh.write_file(tree.join("crates.txt"), crates(sh)?)?;
    let date = cmd!(sh, "date --rfc-email").read()?;
    let changelog = sh.read_file("packaging/debian/changelog")?;
    sh.write_file(
        tree.join("changelog"),
        changelog.replace("@VERSION@", VERSION).replace("@DATE@", &date),
    )?;
    let mut pages = sh.read_dir(tree)?;
    pages.retain(|path| path.extension() == Some("1".as_ref()));
    let pages = &pages;
    cmd!(sh, "gzip --best --no-name {tree}/changelog {pages...}").quiet().run()?;

    let shipped =
        ["alerts.yml", "compose.yaml", "daemonset.yaml", "dashboard.json", "limiter.toml"];
    for (folder, files) in [
        ("limiter", shipped.map(|name| Path::new("packaging").join(name)).into()),
        ("doc/limiter", vec!["README.md".into(), "CHANGELOG.md".into(), tree.join("crates.txt")]),
        ("doc/limiter/docs", sh.read_dir("docs")?),
        (
            "doc/limiter/examples",
            [sh.read_dir("examples")?, vec!["packaging/announce".into()]].concat(),
        ),
        ("man/man1", pages.iter().map(|page| page.with_added_extension("gz")).collect()),
        ("bash-completion/completions", vec![tree.join("limiter")]),
        ("fish/vendor_completions.d", vec![tree.join("limiter.fish")]),
    ] {
        cmd!(sh, "install -D -m 644 -t {tree}/usr/share/{folder} {files...}").quiet().run()?;
    }
    Ok(())
}

/// The tarball has no `etc`, so that unpacking an upgrade cannot replace the operator's configuration.
fn tarball(sh: &Shell, tree: &Path, dist: &Path) -> Result<()> {
    for (mode, folder, files) in [
        ("755", "bin", vec![tree.with_file_name("limiter")]),
        ("644", "lib/systemd/system", vec!["packaging/limiter.service".into()]),
        ("644", "share/licenses/limiter", vec!["LICENSE-APACHE".into(), "LICENSE-MIT".into()]),
        ("644", "share/zsh/vendor-completions", vec![tree.join("_limiter")]),
    ] {
        cmd!(sh, "install -D -m {mode} -t {tree}/usr/{folder} {files...}").quiet().run()?;
    }
    let file = dist.join(format!("limiter-{VERSION}-{ARCH}-linux.tar.gz"));
    let into_folder = format!("s,^,limiter-{VERSION}/,");
    let tar = cmd!(sh, "tar --create --gzip --owner=0 --group=0 --mode=u=rwX,go=rX --file {file}");
    Ok(tar.args(["--transform", &into_folder, "--directory"]).arg(tree).arg("usr").run()?)
}

/// Each crate of others that is in the binary, with its licence.
pub fn crates(sh: &Shell) -> Result<String> {
    let tree = cmd!(sh, "cargo tree --locked --package limiter-user --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p}: {l}'").read()?;
    let lines: BTreeSet<_> = tree.lines().filter(|line| !line.starts_with("limiter-")).collect();
    Ok(lines.into_iter().flat_map(|line| [line, "\n"]).collect())
}
