//! Checks whether this host can run the filter, and changes nothing.

use anyhow::Result;
use limiter_datapath::{
    CHAINING, NextProgram, Pins, check_kernel, check_sensing, describe_program, is_own_program,
};
use limiter_host::{
    chosen, cookies,
    driver::Nic,
    interface::{self, Interface},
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
    pub fn of(check: &str, result: Result<String>) -> Self {
        let (level, message, fix) = match result.map_err(anyhow::Error::downcast) {
            Ok(message) => (Level::Ok, message, None),
            Err(Ok(Fixable { problem, fix })) => (Level::Error, problem, Some(fix)),
            Err(Err(error)) => (Level::Error, format!("{error:#}"), None),
        };
        Self { check: check.to_owned(), level, message, fix }
    }
}

/// Without names, it looks at every interface but the loopback.
pub fn examine(config: &Config, patterns: &[InterfacePattern]) -> Result<Vec<Finding>> {
    let ((major, minor), pins) = (system::kernel_version(), &config.pin_dir);
    let mut findings = vec![
        kernel((major, minor)),
        Finding::of("privileges", system::check_privileges().map(|()| "enough".to_owned())),
        Finding::of(
            "pins",
            Pins::check_file_system(pins)
                .map(|()| format!("{} is on a BPF file system", pins.display())),
        ),
    ];
    findings.extend(cookies::obstacles(config).into_iter().map(|Fixable { problem, fix }| {
        Finding {
            check: "challenge".to_owned(),
            level: Level::Warning,
            message: problem,
            fix: Some(fix),
        }
    }));
    let all = Interface::all()?;
    let names = chosen::names_among(patterns, &all);
    for name in &names {
        let missing = chosen::require_one(&[name.clone().into()]).err();
        findings.extend(missing.map(|error| Finding::of(name, Err(error))));
    }
    for Fixable { problem, fix } in chosen::charged_twice(patterns, &config.tunnels)? {
        let check = "tunnel".to_owned();
        findings.push(Finding { check, level: Level::Warning, message: problem, fix: Some(fix) });
    }
    findings.extend(config.next_program.as_deref().map(next_program));
    findings.extend(config.seeks_overload().then(overload));
    let in_force = config.clone().or_builtin_rules()?;
    for interface in all.iter().filter(|interface| {
        names.contains(&interface.name)
            || names.is_empty()
                && &*interface.name != "lo"
                && interface.framing != interface::Framing::Other
    }) {
        let name = &interface.name;
        let nic = Nic::of(interface, &all);
        findings.extend(interface.xdp.and_then(|running| other_program(name, running.program_id)));
        findings.extend(interface.check_framing().err().map(|error| Finding::of(name, Err(error))));
        let obstacles = nic.obstacles((major, minor));
        let is_native = interface.xdp.is_some_and(|running| running.mode == XdpMode::Native);
        let is_native_or_nothing = config.xdp_mode == XdpMode::Native && !is_native;
        let is_fit = obstacles.is_empty();
        let finding = |Fixable { problem, fix }, level| Finding {
            check: name.to_string(),
            level,
            message: problem,
            fix: Some(fix),
        };
        let level = if is_native_or_nothing { Level::Error } else { Level::Warning };
        findings.extend(obstacles.into_iter().map(|obstacle| finding(obstacle, level)));
        let is_generic = config.xdp_mode == XdpMode::Generic || !is_fit;
        let expected_mode = if is_generic { XdpMode::Generic } else { XdpMode::Native };
        let mode = interface.xdp.map_or(expected_mode, |running| running.mode);
        findings.extend(
            readiness::caveats(interface, mode)
                .into_iter()
                .map(|caveat| finding(caveat, Level::Warning)),
        );
        let is_bridge = |it: &Interface| Some(it.index) == interface.controller && it.is_bridge();
        if config.seeks_overload() && all.iter().any(is_bridge) {
            let problem = "the guests on its bridge have kernels of their own, so an overload of their services is not seen";
            let fix = "run limiter in each guest, or give the rules a `per-destination`";
            findings.push(finding(Fixable::new(problem, fix), Level::Warning));
        }
        let obstacles = replies::find_paths(&in_force, &[name.clone().into()])?.obstacles;
        findings.extend(obstacles.into_iter().map(|(_, it)| finding(it, Level::Warning)));
        findings.extend(is_fit.then(|| {
            Finding::of(
                name,
                Ok(format!(
                    "nothing known keeps {} from native XDP at MTU {}",
                    nic.driver, interface.mtu
                )),
            )
        }));
    }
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
    let (level, message, fix) = match check_sensing(system::check_privileges().is_ok()) {
        Ok(_) => (
            Level::Ok,
            "it is seen in the UDP sockets of this host and its containers, the CPUs and conntrack; \
             not in TCP servers, guests of a hypervisor or hosts behind this one"
                .to_owned(),
            None,
        ),
        Err(error) => (
            Level::Warning,
            format!("it cannot be seen in sockets: {error:#}"),
            Some("a kernel with CONFIG_DEBUG_INFO_BTF and without lockdown=confidentiality, or a `total` in each rule".to_owned()),
        ),
    };
    Finding { check: "overload".to_owned(), level, message, fix }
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
    let message = format!("{}: {state}", pin.display());
    Finding { check: "next-program".to_owned(), level, message, fix }
}

fn other_program(interface: &str, id: u32) -> Option<Finding> {
    let (level, fix) = match is_own_program(id) {
        Some(true) => return None,
        Some(false) => (Level::Error, format!("{CHAINING}; or ip link set {interface} xdp off")),
        None => {
            (Level::Warning, "sudo limiter doctor, to see whether it is limiter's own".to_owned())
        }
    };
    let message = format!("it already runs {}", describe_program(id));
    Some(Finding { check: interface.to_owned(), level, message, fix: Some(fix) })
}
