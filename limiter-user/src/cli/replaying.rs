//! Opens a capture, for `simulate` and `suggest`.

use super::output::progress;
use anyhow::{Context, Result};
use indicatif::ProgressStyle;
use limiter_host::{chosen, interface::Interface, networks};
use limiter_policy::config::Config;
use limiter_simulate::{Capture, Incoming};
use std::{fs::File, path::Path};

#[derive(clap::Args)]
pub struct Replaying {
    /// In a capture of several interfaces, take only this one as incoming, or `any`; repeatable
    /// [default: those that lead outside]
    #[arg(long = "interface", value_name = "NAME", requires = "capture")]
    interfaces: Vec<String>,
}

impl Replaying {
    /// Shows the progress of `replay` meanwhile.
    pub fn run<T>(
        &self,
        path: &Path,
        config: &Config,
        replay: impl FnOnce(Capture) -> Result<T>,
    ) -> Result<T> {
        let failure = || format!("cannot replay {}", path.display());
        let input = File::open(if path.as_os_str() == "-" { "/dev/stdin".as_ref() } else { path });
        let input = input.with_context(failure)?;
        let style = ProgressStyle::with_template("{spinner} replayed {bytes} of {total_bytes}")?;
        let bar = progress(String::new()).with_style(style);
        bar.set_length(input.metadata()?.len());
        // A capture can be read where the host may not be asked.
        let here = self.on_this_host(config).unwrap_or_default();
        let wanted = &Incoming { names: self.interfaces.clone(), ..here };
        replay(Capture { input: &mut bar.wrap_read(input), wanted }).with_context(failure)
    }

    fn on_this_host(&self, config: &Config) -> Result<Incoming> {
        let all = Interface::all()?;
        let configured = chosen::names_among(&config.interfaces, &all);
        let wanted = Vec::from_iter(all.iter().filter(|it| match &*self.interfaces {
            [] => configured.contains(&it.name),
            named => named.iter().any(|name| *name == *it.name),
        }));
        let above = Vec::from_iter(wanted.iter().flat_map(|it| it.and_above(&all)));
        let (own, others): (Vec<_>, Vec<_>) = networks::own_addresses()?
            .into_iter()
            .partition(|own| above.iter().any(|it| it.index == own.interface));
        Ok(Incoming {
            names: Vec::new(),
            indexes: wanted.iter().map(|it| it.index).collect(),
            addresses: own.iter().map(|it| it.address).collect(),
            inside: others.iter().filter(|_| !own.is_empty()).map(|it| it.network).collect(),
        })
    }
}
