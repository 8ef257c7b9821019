//! A QEMU guest's processor: building for it, and Debian's packages for it.

use crate::{programs, target_dir};
use anyhow::{Context, Result};
use cargo_metadata::Message;
use std::{env::consts::ARCH, path::PathBuf};
use xshell::{Cmd, Shell, cmd};

pub struct Guest {
    /// The processor's name in Rust, and in Debian.
    pub arch: &'static str,
    pub debian: &'static str,
    pub qemu: programs::Program,
    pub qemu_options: &'static [&'static str],
    pub console: &'static str,
    cross_compiler: programs::Program,
}

pub const GUESTS: [Guest; 2] = [
    Guest {
        arch: "x86_64",
        debian: "amd64",
        qemu: ("qemu-system-x86_64", "qemu-system-x86"),
        qemu_options: &["-cpu", "max"],
        console: "ttyS0",
        cross_compiler: ("x86_64-linux-gnu-gcc", "crossbuild-essential-amd64"),
    },
    Guest {
        arch: "aarch64",
        debian: "arm64",
        qemu: ("qemu-system-aarch64", "qemu-system-arm"),
        qemu_options: &["-machine", "virt", "-cpu", "neoverse-n1"],
        console: "ttyAMA0",
        cross_compiler: ("aarch64-linux-gnu-gcc", "crossbuild-essential-arm64"),
    },
];

impl Guest {
    /// Gives the paths of `limiter` and of the behaviour tests.
    pub fn build(&self, sh: &Shell) -> Result<[PathBuf; 2]> {
        let built = |words: &str, name: &str| -> Result<PathBuf> {
            let messages = self.cargo(sh, words)?.read()?;
            let executable = |message| match message {
                Ok(Message::CompilerArtifact(built)) if built.target.name == name => {
                    built.executable
                }
                _ => None,
            };
            let found = Message::parse_stream(messages.as_bytes()).find_map(executable);
            Ok(found.with_context(|| format!("{name} was not built"))?.into())
        };
        Ok([built("build", "limiter")?, built("test --test behaviour --no-run", "behaviour")?])
    }

    /// For another processor cargo builds the standard library too, so that rustup is not needed.
    fn cargo<'a>(&self, sh: &'a Shell, words: &str) -> Result<Cmd<'a>> {
        let words = words.split(' ');
        let cargo = cmd!(sh, "cargo {words...} --locked --message-format json-render-diagnostics");
        if self.arch == ARCH {
            return Ok(cargo);
        }
        programs::install(sh, &[self.cross_compiler])?;
        let target = format!("{}-unknown-linux-gnu", self.arch);
        let linker = format!("--config=target.{target}.linker='{}'", self.cross_compiler.0);
        Ok(cargo.args(["-Zbuild-std", "--target", &target, &linker]).env("RUSTC_BOOTSTRAP", "1"))
    }

    /// Unpacks the newest cloud kernel of a series.
    pub fn kernel(&self, sh: &Shell, series: &str) -> Result<PathBuf> {
        self.unpack(sh, series, |options| {
            let series = series.replace('.', r"\.");
            let pattern = format!(r"^linux-image-{series}\.[0-9].*-cloud-{}$", self.debian);
            let found = cmd!(sh, "apt-cache {options...} search --names-only {pattern}").read()?;
            let sorted = cmd!(sh, "sort --version-sort").stdin(found).read()?;
            let package = sorted.lines().last().and_then(|line| line.split(' ').next());
            let package =
                package.context("apt offers no such kernel; this needs Debian 12's packages")?;
            Ok(cmd!(sh, "apt-get {options...} download {package}").run()?)
        })
    }

    /// Unpacks the programs that the tests run, with their libraries.
    pub fn programs(&self, sh: &Shell) -> Result<PathBuf> {
        let packages = ["busybox-static", "iproute2", "ethtool", "libgcc-s1"];
        self.unpack(sh, "programs", |options| {
            let install = ["install", "--yes", "--download-only", "--no-install-recommends"];
            Ok(cmd!(sh, "apt-get {options...} {install...} {packages...}").quiet().run()?)
        })
    }

    /// `download` gets the options for an apt with lists of its own, which installs nothing.
    fn unpack(
        &self,
        sh: &Shell,
        name: &str,
        download: impl FnOnce(&[String]) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = target_dir(sh).join("kernels").join(self.debian).join(name);
        if folder.exists() {
            return Ok(folder);
        }
        let scratch = sh.create_dir(folder.with_file_name("download"))?;
        let _inside = sh.push_dir(&scratch);
        sh.create_dir("lists/partial")?;
        let (debian, here) = (self.debian, scratch.display());
        let options = &[
            format!("APT::Architecture={debian}"),
            format!("APT::Architectures={debian}"),
            format!("Dir::State::Lists={here}/lists"),
            format!("Dir::Cache={here}"),
            format!("Dir::Cache::Archives={here}"),
            "Dir::State::Status=/dev/null".to_owned(),
            "Debug::NoLocking=true".to_owned(),
            "Quiet=2".to_owned(),
        ]
        .map(|option| format!("-o{option}"));
        cmd!(sh, "apt-get {options...} update").quiet().run()?;
        download(options)?;
        cmd!(sh, "find . -maxdepth 1 -name *.deb -exec dpkg -x '{}' unpacked ;").quiet().run()?;
        std::fs::rename(scratch.join("unpacked"), &folder)?;
        sh.remove_path(&scratch)?;
        Ok(folder)
    }
}
