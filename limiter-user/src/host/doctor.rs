//! Checks whether this host can run the filter, and changes nothing.

use super::{
    driver::{Nic, Obstacle},
    interface::{self, Interface},
    system,
};
use crate::{
    datapath::{Pins, describe_foreign_program},
    policy::{config::Config, name::InterfaceName},
};
use anyhow::{Result, anyhow};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Ok,
    /// The filter would run, but in generic mode.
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
    /// The daemon's own errors carry their fix on a line of its own.
    pub fn of(check: &str, result: Result<String>) -> Self {
        let level = if result.is_ok() { Level::Ok } else { Level::Error };
        let text = result.unwrap_or_else(|error| format!("{error:#}"));
        let (message, fix) = text
            .split_once("\n  try: ")
            .map_or((&*text, None), |(message, fix)| (message, Some(fix.to_owned())));
        Self { check: check.to_owned(), level, message: message.to_owned(), fix }
    }
}

/// Without names, it looks at every interface but the loopback.
pub fn examine(config: &Config, names: &[InterfaceName]) -> Result<Vec<Finding>> {
    let ((major, minor), pins) = (system::kernel_version(), &config.pin_dir);
    let mut findings = vec![
        Finding::of("kernel", system::check_kernel().map(|()| format!("Linux {major}.{minor}"))),
        Finding::of("privileges", system::check_privileges().map(|()| "enough".to_owned())),
        Finding::of(
            "pins",
            Pins::check_file_system(pins)
                .map(|()| format!("{} is on a BPF file system", pins.display())),
        ),
    ];
    for name in names {
        findings.extend(
            interface::require_one(std::slice::from_ref(name))
                .err()
                .map(|error| Finding::of(name, Err(error))),
        );
    }
    let all = Interface::all()?;
    for interface in all.iter().filter(|interface| {
        names.contains(&interface.name)
            || names.is_empty()
                && &*interface.name != "lo"
                && interface.framing != interface::Framing::Other
    }) {
        let (name, nic) = (&interface.name, Nic::of(interface, &all));
        if let Some(program) =
            interface.xdp.and_then(|running| describe_foreign_program(running.program_id))
        {
            findings.push(Finding::of(name, Err(anyhow!("it already runs {program}\n  try: stop whatever attached it, or ip link set {name} xdp off"))));
        }
        findings.extend(interface.check_framing().err().map(|error| Finding::of(name, Err(error))));
        let obstacles = nic.obstacles((major, minor));
        let is_fit = obstacles.is_empty();
        findings.extend(obstacles.into_iter().map(|Obstacle { problem, fix }| Finding {
            check: name.to_string(),
            level: Level::Warning,
            message: problem,
            fix: Some(fix),
        }));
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
