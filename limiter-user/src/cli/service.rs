//! `run` and `detach`.

use super::output::Output;
use crate::{
    api::types::Done,
    daemon::{self, Flags},
    datapath::Pins,
    host::system,
    policy::file,
};
use anyhow::Result;
use std::path::PathBuf;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub fn run(flags: Flags) -> Result<()> {
    // `filter` is the XDP program, speaking through aya-log.
    let ours =
        Targets::new().with_target("limiter_user", Level::INFO).with_target("filter", Level::INFO);
    let lines =
        fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(ours).try_init()?;
    daemon::run(flags)
}

#[derive(clap::Args)]
pub struct Detach {
    /// [default: that of the default configuration file, or /sys/fs/bpf/limiter]
    #[arg(long, value_name = "FOLDER")]
    pin_dir: Option<PathBuf>,
}

impl Detach {
    pub fn run(self, out: Output) -> Result<()> {
        system::check_privileges()?;
        let folder = self.pin_dir.unwrap_or_else(|| file::installed_or_default().pin_dir);
        let detached = if folder.exists() { Pins::lock(&folder)?.remove_all()? } else { 0 };
        out.done(Done::new(match detached {
            0 => format!("no filter was attached through {}", folder.display()),
            _ => format!("removed the filter from {}", crate::text::count(detached, "interface")),
        }))
    }
}
