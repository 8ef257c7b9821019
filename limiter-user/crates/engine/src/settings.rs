//! The configuration file, with the flags of `run` on top.

use anyhow::{Result, ensure};
use limiter_host::cookies;
use limiter_policy::{
    budget::{Budget, BudgetKind},
    clock::Timestamp,
    config::{Config, DEFAULT_PATH, DISPLACED, OnStop, XdpMode, builtin_rules, path_or_default},
    entry::Origin,
    errors::UsageError,
    file,
    name::InterfacePattern,
    overrides::Overrides,
    rule::{Mode, Rule},
    units::Rate,
    warnings,
};
use std::{net::SocketAddr, num::NonZeroU64, path::PathBuf, sync::Arc};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// The configuration file [default: /etc/limiter/limiter.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// An interface to filter, or a pattern such as 'en*'; may be repeated
    #[arg(long = "interface", short, value_name = "NAME")]
    pub interfaces: Vec<InterfacePattern>,
    /// Hold every source to this rate, such as 1000/s. Conversations that this host began are spared
    #[arg(long)]
    pub rate: Option<Rate>,
    /// The bucket size for --rate, in packets [default: the count in the rate]
    #[arg(long, requires = "rate")]
    pub burst: Option<NonZeroU64>,
    /// Count what would be dropped, and drop nothing
    #[arg(long)]
    pub observe: bool,
    /// [default: auto]
    #[arg(long)]
    pub xdp_mode: Option<XdpMode>,
    /// What SIGTERM does to the filter [default: detach]
    #[arg(long)]
    pub on_stop: Option<OnStop>,
    /// Where changes are stored [default: /var/lib/limiter]
    #[arg(long, value_name = "FOLDER")]
    pub state_dir: Option<PathBuf>,
    /// A folder on a BPF file system [default: /sys/fs/bpf/limiter]
    #[arg(long, value_name = "FOLDER")]
    pub pin_dir: Option<PathBuf>,
    /// Where /metrics and /healthz listen [default: 127.0.0.1:9480]
    #[arg(long, value_name = "ADDRESS")]
    pub metrics: Option<SocketAddr>,
    #[arg(skip)]
    pub socket: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Settings {
    pub config: Config,
    /// Of the rules that are not built in.
    pub rule_origin: Origin,
    /// How many of the last rules are the built-in ones.
    pub builtin_rules: usize,
    /// The file that was read, if any.
    pub path: Option<PathBuf>,
    pub text: Arc<str>,
    /// Set if these settings stand in for a file that was never confirmed.
    pub is_fallback: bool,
    /// Set if `--observe` was given.
    pub observes_by_flag: bool,
}

impl Flags {
    pub fn load(&self) -> Result<Settings> {
        let path = path_or_default(self.config.clone());
        self.parse(&path.as_deref().map_or(Ok(String::new()), file::read)?, path)
    }

    pub fn parse(&self, text: &str, path: Option<PathBuf>) -> Result<Settings> {
        let mut config = file::parse(text, path.as_deref().unwrap_or(DEFAULT_PATH.as_ref()))?;
        let mut rule_origin = Origin::Config;
        if self.rate.is_some() {
            let conflict =
                "--rate makes one rule for all traffic, but the configuration has rules of its own";
            ensure!(config.rules.is_empty(), UsageError(conflict.into()));
            let budget = Budget { rate: self.rate, burst: self.burst, ..Budget::default() };
            budget
                .validate(BudgetKind::PerSource)
                .map_err(|cause| UsageError(cause.to_string()))?;
            config.rules.push(Rule {
                per_source: Some(budget),
                unsolicited: true,
                ..Rule::named("default".parse()?)
            });
            rule_origin = Origin::Flag;
        }
        if !self.interfaces.is_empty() {
            config.interfaces.clone_from(&self.interfaces);
        }
        config.interfaces.sort();
        config.interfaces.dedup();
        let no_interface = "no interface is named, and limiter never picks one\n  \
                            try: --interface NAME, or `interfaces` in the configuration";
        ensure!(!config.interfaces.is_empty(), UsageError(no_interface.into()));
        let flags = self.clone();
        let config = Config {
            mode: if self.observe { Mode::Observe } else { config.mode },
            xdp_mode: flags.xdp_mode.unwrap_or(config.xdp_mode),
            on_stop: flags.on_stop.unwrap_or(config.on_stop),
            state_dir: flags.state_dir.unwrap_or(config.state_dir),
            pin_dir: flags.pin_dir.unwrap_or(config.pin_dir),
            metrics: flags.metrics.unwrap_or(config.metrics),
            socket: flags.socket.unwrap_or(config.socket),
            ..config
        };
        Ok(Settings {
            builtin_rules: usize::from(config.wants_builtin_rules()) * builtin_rules().len(),
            config: config.with_builtin_rules(),
            rule_origin,
            path,
            text: text.into(),
            is_fallback: false,
            observes_by_flag: self.observe,
        })
    }
}

impl Settings {
    /// A warning for each flag of `run` that a stored override hides.
    pub fn overruled_flags(&self, overrides: &Overrides, now: Timestamp) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.observes_by_flag && overrides.mode_at(self.config.mode, now) == Mode::Enforce {
            warnings.push("packets are dropped despite --observe, because a stored `mode enforce` lies on top of it\n  try: limiter mode reset".to_owned());
        }
        let is_overridden =
            |rule: &Rule| overrides.rule_at(rule, now).per_source != rule.per_source;
        if self.rule_origin == Origin::Flag && self.config.rules.iter().any(is_overridden) {
            warnings.push(
                "a stored limit lies on top of --rate\n  try: limiter limit reset default"
                    .to_owned(),
            );
        }
        warnings
    }

    /// A warning if these settings take the built-in rules away that `earlier` had.
    pub fn displacing(&self, earlier: &Self) -> Option<String> {
        let is_loss = earlier.builtin_rules > 0 && self.config.displaces_builtin_rules();
        is_loss.then(|| format!("the file has changed so that {DISPLACED}"))
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = warnings::of(&self.config);
        warnings.extend(cookies::obstacles(&self.config).iter().map(ToString::to_string));
        warnings
    }
}
