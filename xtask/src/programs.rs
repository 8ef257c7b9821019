//! Installs the programs that a task lacks, or names their packages.

use anyhow::{Result, bail};
use std::{collections::BTreeSet, env, fs, os::unix::fs::symlink, path::PathBuf};
use xshell::{Cmd, Shell, cmd};

/// A program, and the Debian package that has it.
pub type Program = (&'static str, &'static str);

/// What a package's scripts call to enable and start its services.
const SERVICE_HELPERS: [&str; 4] =
    ["deb-systemd-helper", "deb-systemd-invoke", "invoke-rc.d", "update-rc.d"];

pub const IP: Program = ("ip", "iproute2");
pub const ETHTOOL: Program = ("ethtool", "ethtool");
const BPFTOOL: Program = ("bpftool", "bpftool");
pub const NGINX: Program = ("nginx", "nginx-light");
pub const GUNICORN: Program = ("gunicorn", "gunicorn");
const APACHE: Program = ("apache2", "apache2-bin");
const DNSPERF: Program = ("dnsperf", "dnsperf");
const PING: Program = ("ping", "iputils-ping");
const WIREGUARD: Program = ("wireguard-go", "wireguard-go");
const WG: Program = ("wg", "wireguard-tools");
pub const FOR_TESTS: &[Program] = &[
    IP,
    ("iperf3", "iperf3"),
    ("prometheus", "prometheus"),
    ("promtool", "prometheus"),
    ("tcpdump", "tcpdump"),
    ("tshark", "tshark"),
    ("bzip2", "bzip2"),
    ("xz", "xz-utils"),
    ("zstd", "zstd"),
    ("redis-server", "redis-server"),
    ("openssl", "openssl"),
    ("faketime", "faketime"),
    BPFTOOL,
    ETHTOOL,
    ("strace", "strace"),
    ("nft", "nftables"),
    ("nsd", "nsd"),
    NGINX,
    ("dig", "bind9-dnsutils"),
    ("openvpn", "openvpn"),
    ("jsonschema", "python3-jsonschema"),
];
pub const FOR_SLOW_TESTS: &[Program] = &[
    ("umoci", "umoci"),
    ("runc", "runc"),
    ("jq", "jq"),
    ("gobgpd", "gobgpd"),
    ("exabgp", "exabgp"),
    ("bird", "bird2"),
    ("turnserver", "coturn"),
    DNSPERF,
    PING,
    WIREGUARD,
    WG,
    GUNICORN,
    APACHE,
    ("sshd", "openssh-server"),
    ("ssh", "openssh-client"),
];
pub const FOR_BENCHMARK: &[Program] = &[
    IP,
    ("chromium", "chromium"),
    ETHTOOL,
    ("nft", "nftables"),
    ("redis-server", "redis-server"),
    ("iptables-legacy", "iptables"),
    ("iperf3", "iperf3"),
    ("openssl", "openssl"),
    ("nsd", "nsd"),
    DNSPERF,
    NGINX,
    GUNICORN,
    APACHE,
    ("php", "php-fpm"),
    ("wrk", "wrk"),
    ("caddy", "caddy"),
    ("gtlsclient", "ngtcp2-client"),
    ("openvpn", "openvpn"),
    PING,
    WIREGUARD,
    WG,
    ("sshd", "openssh-server"),
    ("ssh", "openssh-client"),
    ("/usr/games/minetest", "minetest"),
    ("/usr/games/minetestserver", "minetest-server"),
];

/// Debian's packages that Fedora calls otherwise.
const FEDORA_NAMES: &[(&str, &str)] = &[
    ("bind9-dnsutils", "bind-utils"),
    ("bird2", "bird"),
    ("faketime", "libfaketime"),
    ("gobgpd", "golang-github-osrg-gobgp"),
    ("iproute2", "iproute"),
    ("iptables", "iptables-legacy"),
    ("iputils-ping", "iputils"),
    ("minetest", "luanti"),
    ("minetest-server", "luanti-server"),
    ("nginx-light", "nginx"),
    ("openssh-client", "openssh-clients"),
    ("prometheus", "golang-github-prometheus"),
    ("qemu-system-arm", "qemu-system-aarch64"),
    ("redis-server", "valkey-compat-redis"),
    ("tshark", "wireshark-cli"),
    ("xz-utils", "xz"),
];
/// Ubuntu's `bpftool` is a script that refuses most kernels. The tests use a real one from here.
const UBUNTU_TOOLS: &str = "/usr/lib/linux-tools";

#[derive(Clone, Copy, Debug, PartialEq)]
enum System {
    Debian,
    Ubuntu,
    Fedora,
    Other,
}

impl System {
    /// The system's own name comes first in the file, and then those that it is like.
    fn from_os_release(text: &str) -> Self {
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("");
        let mut names = [value("ID="), value("ID_LIKE=")].into_iter().flat_map(|it| it.split(' '));
        let known = names.find_map(|name| match name.trim_matches(['"', '\'']) {
            "debian" => Some(Self::Debian),
            "ubuntu" => Some(Self::Ubuntu),
            "fedora" => Some(Self::Fedora),
            _ => None,
        });
        known.unwrap_or(Self::Other)
    }

    fn package(self, program: Program) -> &'static str {
        let in_fedora = FEDORA_NAMES.iter().find(|(debian, _)| *debian == program.1);
        match (self, in_fedora) {
            (Self::Fedora, Some((_, name))) => name,
            (Self::Ubuntu, _) if program == BPFTOOL => "linux-tools-generic",
            _ => program.1,
        }
    }

    fn has(self, program: Program) -> bool {
        if self == Self::Ubuntu && program == BPFTOOL {
            let mut kernels = fs::read_dir(UBUNTU_TOOLS).into_iter().flatten().flatten();
            return kernels.any(|kernel| kernel.path().join("bpftool").exists());
        }
        find(program.0).is_some()
    }
}

pub fn is_root(sh: &Shell) -> Result<bool> {
    Ok(cmd!(sh, "id -u").read()? == "0")
}

fn apt_get(sh: &Shell) -> Result<Cmd<'_>> {
    let sudo = (!is_root(sh)?).then_some("sudo");
    Ok(cmd!(
        sh,
        "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes -o DPkg::Lock::Timeout=300"
    ))
}

fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(program)).find(|path| path.exists())
}

pub fn install(sh: &Shell, programs: &[Program]) -> Result<()> {
    let system = System::from_os_release(&sh.read_file("/etc/os-release").unwrap_or_default());
    let missing = programs.iter().filter(|&&program| !system.has(program));
    let packages = BTreeSet::from_iter(missing.map(|&program| system.package(program)));
    let names = Vec::from_iter(packages.clone()).join(" ");
    match system {
        _ if packages.is_empty() => Ok(()),
        System::Debian | System::Ubuntu => install_with_apt(sh, packages),
        System::Fedora => bail!("programs are missing\n  try: sudo dnf install {names}"),
        System::Other => bail!("please install what Debian packages as: {names}"),
    }
}

fn install_with_apt(sh: &Shell, packages: BTreeSet<&str>) -> Result<()> {
    apt_get(sh)?.arg("update").run()?;
    // An older release lacks a few, such as Caddy in Ubuntu 22.04. All that does without them still runs.
    let offered = cmd!(sh, "apt-cache pkgnames").read()?;
    let offered = BTreeSet::from_iter(offered.lines());
    for package in packages.difference(&offered) {
        eprintln!("warning: apt has no package {package}, so whatever needs it will fail");
    }
    // The tests run their own servers, so the packages' scripts find helpers that do nothing.
    let idle = sh.create_temp_dir()?;
    for helper in SERVICE_HELPERS {
        symlink("/bin/true", idle.path().join(helper))?;
    }
    let path = format!("DPkg::Path={}:/usr/sbin:/usr/bin:/sbin:/bin", idle.path().display());
    Ok(apt_get(sh)?
        .args(["-o", &path, "install", "--no-install-recommends", "--no-upgrade"])
        .args(packages.intersection(&offered))
        .run()?)
}

pub fn cargo_tool(sh: &Shell, name: &str, version: &str) -> Result<()> {
    if find(name).is_none() {
        cmd!(sh, "cargo install {name} --version {version} --locked").run()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_gets_its_own_packages() {
        for (os_release, expected) in [
            ("VERSION_ID=\"12\"\nID=debian", ["bpftool", "iproute2"]),
            ("ID=ubuntu\nID_LIKE=debian", ["linux-tools-generic", "iproute2"]),
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"", ["linux-tools-generic", "iproute2"]),
            ("ID=fedora\nVARIANT_ID=server", ["bpftool", "iproute"]),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"", ["bpftool", "iproute"]),
        ] {
            let system = System::from_os_release(os_release);
            assert_eq!([BPFTOOL, IP].map(|it| system.package(it)), expected, "{os_release}");
        }
        assert_eq!(System::from_os_release("ID=arch"), System::Other);
    }
}
