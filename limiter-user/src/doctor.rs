//! Checks whether this host can run the filter, and changes nothing.

use anyhow::Result;
use limiter_datapath::{
    CHAINING, NextProgram, Pins, check_kernel, check_sensing, describe_program, is_own_program,
};
use limiter_host::{
    chosen, cookies,
    driver::Nic,
    interface::{Framing, Interface},
    readiness, replies, system,
};
use limiter_policy::{
    config::{Config, XdpMode},
    errors::Fixable,
    name::InterfacePattern,
};
use serde::Serialize;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Ok,
    /// The filter would run, if only in generic mode.
    Warning,
    Error,
}
serde_plain::derive_display_from_serialize!(Level);

#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    fn new(check: &str, level: Level, message: String, fix: Option<String>) -> Self {
        Self { check: check.to_owned(), level, message, fix }
    }

    fn fixable(check: &str, level: Level, Fixable { problem, fix }: Fixable) -> Self {
        Self::new(check, level, problem, Some(fix))
    }

    pub fn of(check: &str, result: Result<String>) -> Self {
        match result.map_err(anyhow::Error::downcast) {
            Ok(message) => Self::new(check, Level::Ok, message, None),
            Err(Ok(fixable)) => Self::fixable(check, Level::Error, fixable),
            Err(Err(error)) => Self::new(check, Level::Error, format!("{error:#}"), None),
        }
    }
}

/// Without patterns, looks at every interface but the loopback.
pub fn examine(config: &Config, patterns: &[InterfacePattern]) -> Result<Vec<Finding>> {
    let pins = &config.pin_dir;
    let mut findings = vec![
        kernel(system::kernel_version()),
        Finding::of("privileges", system::check_privileges().map(|()| "enough".to_owned())),
        Finding::of(
            "pins",
            Pins::check_file_system(pins)
                .map(|()| format!("{} is on a BPF file system", pins.display())),
        ),
    ];
    let warning = |check| move |problem| Finding::fixable(check, Level::Warning, problem);
    findings.extend(cookies::obstacles(config).into_iter().map(warning("challenge")));
    let all = Interface::all()?;
    let names = chosen::names_among(patterns, &all);
    for name in &names {
        let missing = chosen::require_one(&[name.clone().into()]).err();
        findings.extend(missing.map(|error| Finding::of(name, Err(error))));
    }
    let charged_twice = chosen::charged_twice(patterns, &config.tunnels)?;
    findings.extend(charged_twice.into_iter().map(warning("tunnel")));
    findings.extend(config.next_program.as_deref().map(next_program));
    findings.extend(config.seeks_overload().then(overload));
    let is_plain = |it: &Interface| &*it.name != "lo" && it.framing != Framing::Other;
    let config = &config.clone().with_builtin_rules();
    for it in all.iter().filter(|it| names.contains(&it.name) || names.is_empty() && is_plain(it)) {
        findings.extend(interface(it, &all, config)?);
    }
    Ok(findings)
}

fn interface(interface: &Interface, all: &[Interface], config: &Config) -> Result<Vec<Finding>> {
    let (name, running, nic) = (&interface.name, interface.xdp, Nic::of(interface, all));
    let mut findings = Vec::from_iter(running.and_then(|it| other_program(name, it.program_id)));
    findings.extend(interface.check_framing().err().map(|error| Finding::of(name, Err(error))));

    let obstacles = nic.obstacles(system::kernel_version());
    let is_fit = obstacles.is_empty();
    let is_native = running.is_some_and(|it| it.mode == XdpMode::Native);
    let is_native_or_nothing = config.xdp_mode == XdpMode::Native && !is_native;
    let level = if is_native_or_nothing { Level::Error } else { Level::Warning };
    findings.extend(obstacles.into_iter().map(|it| Finding::fixable(name, level, it)));

    let is_generic = config.xdp_mode == XdpMode::Generic || !is_fit;
    let expected = if is_generic { XdpMode::Generic } else { XdpMode::Native };
    let mut caveats = readiness::caveats(interface, running.map_or(expected, |it| it.mode));
    let is_bridge = |it: &Interface| Some(it.index) == interface.controller && it.is_bridge();
    if config.seeks_overload() && all.iter().any(is_bridge) {
        let problem = "the guests on its bridge have kernels of their own, so an overload of their UDP services is not seen";
        let fix = "run limiter in each guest, or give the rules a `per-destination`";
        caveats.push(Fixable::new(problem, fix));
    }
    let paths = replies::find_paths(config, &[name.clone().into()])?;
    caveats.extend(paths.obstacles.into_iter().map(|(_, obstacle)| obstacle));
    findings.extend(caveats.into_iter().map(|it| Finding::fixable(name, Level::Warning, it)));

    let fit =
        format!("nothing known keeps {} from native XDP at MTU {}", nic.driver, interface.mtu);
    findings.extend(is_fit.then(|| Finding::of(name, Ok(fit))));
    Ok(findings)
}

fn kernel(version @ (major, minor): system::KernelVersion) -> Finding {
    let probed = if system::check_privileges().is_ok() { check_kernel() } else { Ok(()) };
    let finding = Finding::of("kernel", probed.map(|()| format!("Linux {major}.{minor}")));
    if finding.level != Level::Ok || version >= system::OLDEST_TRIED_KERNEL {
        return finding;
    }
    Finding {
        level: Level::Warning,
        message: finding.message
            + " is untried, and works only if it has the BPF features of 6.1, as RHEL 9 should",
        fix: Some("limiter run --observe, to see whether it takes the filter".to_owned()),
        ..finding
    }
}

fn overload() -> Finding {
    let Err(error) = check_sensing(system::check_privileges().is_ok()) else {
        let seen = "it is seen in TCP services, the UDP sockets of this host and its containers, the CPUs and \
                    conntrack; not in the UDP sockets of a hypervisor's guests or of hosts behind this one";
        return Finding::of("overload", Ok(seen.to_owned()));
    };
    let fix = "a kernel with CONFIG_DEBUG_INFO_BTF and without lockdown=confidentiality, or a `total` in each rule";
    let problem = Fixable::new(format!("it cannot be seen in sockets: {error:#}"), fix);
    Finding::fixable("overload", Level::Warning, problem)
}

fn next_program(pin: &Path) -> Finding {
    let tried = NextProgram::open(pin).and_then(|next| next.check_callable().map(|()| next));
    let (level, state, fix) = match tried {
        Ok(next) => (Level::Ok, format!("it is the XDP program with id {}", next.id), None),
        Err(error) => (
            Level::Warning,
            format!("{error:#}, so packets would go straight to the host"),
            (!pin.exists()).then(|| format!("bpftool prog pin id ID {}", pin.display())),
        ),
    };
    Finding::new("next-program", level, format!("{}: {state}", pin.display()), fix)
}

fn other_program(interface: &str, id: u32) -> Option<Finding> {
    let (level, fix) = match is_own_program(id) {
        Some(true) => return None,
        Some(false) => (Level::Error, format!("{CHAINING}; or ip link set {interface} xdp off")),
        None => {
            (Level::Warning, "sudo limiter doctor, to see whether it is limiter's own".to_owned())
        }
    };
    Some(Finding::new(
        interface,
        level,
        format!("it already runs {}", describe_program(id)),
        Some(fix),
    ))
}
