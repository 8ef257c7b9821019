//! `suggest`.

use super::{
    client::Client,
    output::{Output, warn},
    replaying::Replaying,
};
use anyhow::Result;
use limiter_api::status::Status;
use limiter_policy::{
    config::{Config, path_or_default},
    file,
};
use limiter_suggest::suggestion;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Suggest {
    /// A pcap or pcapng file of normal incoming traffic, or - for standard input; needs no root
    /// [default: ask the daemon]
    capture: Option<PathBuf>,
    /// Keep all of this file but its rules [default: the daemon's, or for a capture
    /// /etc/limiter/limiter.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    replaying: Replaying,
}

impl Suggest {
    pub fn run(self, client: impl Fn() -> Result<Client>, out: Output) -> Result<()> {
        let mut config = Config::default();
        let mut settings = toml::Table::new();
        let path = match (self.config, &self.capture) {
            (None, None) => client()?.get::<Status>("status")?.config_file,
            (named, _) => path_or_default(named),
        };
        if let Some(path) = path {
            let text = file::read(&path)?;
            config = file::parse(&text, &path)?;
            settings = text.parse()?;
            settings.retain(|key, _| !["rule", "builtin"].contains(&key));
        }
        let (survey, warnings) = match &self.capture {
            Some(path) => self
                .replaying
                .run(path, &config, |capture| limiter_simulate::survey(&config, capture))?,
            None => {
                let running: Config = client()?.get("config")?;
                settings.entry("interfaces").or_insert(toml::Value::try_from(running.interfaces)?);
                (client()?.get("survey")?, Vec::new())
            }
        };
        let mut suggestion = suggestion(&survey, &settings)?;
        suggestion.warnings.extend(warnings);
        suggestion.warnings.iter().for_each(|warning| warn(warning));
        out.report(&suggestion, |suggestion| suggestion.configuration.clone())
    }
}
