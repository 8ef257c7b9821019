//! `config show` and `check`.

use super::{client::Client, output::Output};
use crate::features::{feeds, notify};
use anyhow::{Result, bail};
use limiter_api::reply::Done;
use limiter_geo::Atlas;
use limiter_host::cookies;
use limiter_policy::{
    config::{BUILTIN_POLICY, Config, DEFAULT_PATH, DISPLACED},
    file,
    text::count,
    warnings,
};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the policy in force as TOML, with overrides applied
    Show {
        /// Print the built-in policy instead; needs no daemon
        #[arg(long)]
        builtin: bool,
    },
}

impl Command {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let Self::Show { builtin } = self;
        if builtin {
            return out
                .report(&Config::default().with_builtin_rules(), |_| BUILTIN_POLICY.to_owned());
        }
        let config: Config = client.get("config")?;
        let text = toml::to_string(&config)?;
        out.report(&config, |_| text)
    }
}

#[derive(clap::Args)]
pub struct Check {
    #[arg(default_value = DEFAULT_PATH)]
    file: PathBuf,
}

impl Check {
    pub fn run(self, out: Output) -> Result<()> {
        let config = file::load(&self.file)?;
        let rules = match config.rules.len() {
            0 if config.wants_builtin_rules() => {
                "no rules, so the built-in policy applies".to_owned()
            }
            rules if config.wants_builtin_rules() => {
                format!("{}, and then the built-in ones", count(rules, "rule"))
            }
            rules if config.displaces_builtin_rules() => {
                format!("{}, and {DISPLACED}", count(rules, "rule"))
            }
            rules => count(rules, "rule"),
        };
        let files = config.feeds.iter().filter(|feed| feed.path.is_some());
        let unreadable = files
            .filter_map(|feed| {
                Some(format!(
                    "feed {}: {:#}",
                    feed.name,
                    feeds::read_file(feed, &Default::default()).err()?
                ))
            })
            .collect();
        let cookies = cookies::obstacles(&config).iter().map(ToString::to_string).collect();
        let geo = geo_warnings(&config)?;
        if let Some(obstacle) = notify::obstacles(&config).next() {
            bail!(obstacle);
        }
        let warnings =
            [unreadable, geo, cookies, warnings::of(&config.with_builtin_rules())].concat();
        out.done(Done {
            changed: false,
            message: format!("{} is valid: {rules}", self.file.display()),
            warnings,
        })
    }
}

fn geo_warnings(config: &Config) -> Result<Vec<String>> {
    match Atlas::open(&config.geo) {
        Ok(atlas) => Ok(atlas.warnings(config)),
        Err(error) if config.places().next().is_some() => Err(error.context("geo")),
        Err(error) => Ok(vec![format!("geo: {error:#}")]),
    }
}
