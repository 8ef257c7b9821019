//! Builds the .deb and the tarball, from one tree of files.

use crate::{setup, target_dir};
use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn build(sh: &Shell, _: &[String]) -> Result<()> {
    setup::programs(sh, &[("dpkg-deb", "dpkg")])?;
    let dist = sh.create_dir(target_dir(sh).join("dist"))?;
    let scratch = sh.create_temp_dir()?;
    let root = &scratch.path().join("root");
    gather(sh, root, &sh.create_dir(scratch.path().join("generated"))?)?;

    let tarball = dist.join(format!("limiter-{VERSION}-{}-linux.tar.gz", std::env::consts::ARCH));
    let into_folder = format!("s,^,limiter-{VERSION}/,");
    // Without `etc`, so that unpacking an upgrade cannot replace the operator's configuration.
    cmd!(sh, "tar --create --gzip --owner=0 --group=0 --transform {into_folder} --file {tarball} --directory {root} usr").run()?;

    cmd!(sh, "install -D -m 755 -t {root}/DEBIAN packaging/debian/postinst packaging/debian/prerm packaging/debian/postrm").quiet().run()?;
    cmd!(sh, "install -m 644 packaging/debian/conffiles {root}/DEBIAN").quiet().run()?;
    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let libc = cmd!(sh, "getconf GNU_LIBC_VERSION").read()?.replace("glibc ", "");
    let control = format!(
        "Package: limiter\nVersion: {VERSION}\nArchitecture: {architecture}\nSection: net\nPriority: optional\n\
         Maintainer: The limiter project <root@localhost>\nDepends: libc6 (>= {libc}), libgcc-s1\nRecommends: ca-certificates\n\
         Description: flood limiter on XDP\n Holds every source address to its rate, and drops the excess at the NIC.\n"
    );
    sh.write_file(root.join("DEBIAN/control"), control)?;
    cmd!(sh, "chmod -R u=rwX,go=rX {root}").quiet().run()?;
    Ok(cmd!(sh, "dpkg-deb --root-owner-group --build {root} {dist}").run()?)
}

fn gather(sh: &Shell, root: &Path, generated: &Path) -> Result<()> {
    cmd!(sh, "cargo build --locked --release --package limiter-user").run()?;
    cmd!(sh, "cargo run --locked --release --package limiter-user --example manuals {generated}")
        .run()?;
    let binary = target_dir(sh).join("release/limiter");
    cmd!(sh, "install -D -m 755 {binary} {root}/usr/bin/limiter").quiet().run()?;

    let pages: Vec<_> = sh
        .read_dir(generated)?
        .into_iter()
        .filter(|path| path.extension() == Some("1".as_ref()))
        .collect();
    let pages = &pages;
    cmd!(sh, "gzip --best --no-name {pages...}").quiet().run()?;
    std::fs::rename(generated.join("limiter.bash"), generated.join("limiter"))?;
    for (folder, files) in [
        ("etc/limiter", vec!["packaging/limiter.toml".into()]),
        ("usr/lib/systemd/system", vec!["packaging/limiter.service".into()]),
        (
            "usr/share/limiter",
            ["alerts.yml", "dashboard.json", "limiter.toml"]
                .map(|name| Path::new("packaging").join(name))
                .into(),
        ),
        ("usr/share/doc/limiter", vec!["README.md".into()]),
        ("usr/share/doc/limiter/docs", sh.read_dir("docs")?),
        ("usr/share/doc/limiter/examples", sh.read_dir("examples")?),
        ("usr/share/man/man1", pages.iter().map(|page| page.with_added_extension("gz")).collect()),
        ("usr/share/bash-completion/completions", vec![generated.join("limiter")]),
        ("usr/share/fish/vendor_completions.d", vec![generated.join("limiter.fish")]),
        ("usr/share/zsh/vendor-completions", vec![generated.join("_limiter")]),
    ] {
        cmd!(sh, "install -D -m 644 -t {root}/{folder} {files...}").quiet().run()?;
    }
    Ok(())
}
