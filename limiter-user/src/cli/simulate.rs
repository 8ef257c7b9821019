//! `simulate`.

use super::{
    output::{Output, or_dash, table, warn},
    replaying::Replaying,
};
use anyhow::Result;
use limiter_host::system;
use limiter_policy::{
    config::{Config, path_or_default},
    file,
    text::count,
};
use limiter_simulate::{Report, RuleReport, SourceReport};
use std::path::PathBuf;

const SHOWN_SOURCES: usize = 15;

#[derive(clap::Args)]
pub struct Simulate {
    /// A pcap or pcapng file of incoming traffic, or - for standard input
    capture: PathBuf,
    /// [default: /etc/limiter/limiter.toml if it exists, or the built-in policy]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    replaying: Replaying,
}

impl Simulate {
    pub fn run(self, out: Output) -> Result<()> {
        let config = path_or_default(self.config)
            .map_or(Ok(Config::default()), |path| file::load(&path))?
            .with_builtin_rules();
        let report = self.replaying.run(&self.capture, &config, |capture| {
            limiter_simulate::run(&config, system::possible_cpus(), capture)
        })?;
        report.warnings.iter().for_each(|warning| warn(warning));
        out.report(&report, as_text)
    }
}

fn as_text(report: &Report) -> String {
    let bandwidth = |bytes: u64| format!("{:.0}kbit/s", bytes as f64 * 8.0 / 1000.0);
    let rule = |rule: &RuleReport| {
        [
            rule.rule.to_string(),
            rule.passed.to_string(),
            rule.dropped.to_string(),
            format!("{}/s", rule.median_peak_packets_per_second),
            format!("{}/s", rule.p99_peak_packets_per_second),
            format!(
                "{}/s, {}",
                rule.peak_packets_per_second,
                bandwidth(rule.peak_bytes_per_second)
            ),
        ]
    };
    let source = |source: &SourceReport| {
        let peak = format!(
            "{}/s, {}",
            source.peak_packets_per_second,
            bandwidth(source.peak_bytes_per_second)
        );
        [
            source.source.to_string(),
            or_dash(source.rule.as_ref()),
            source.passed.to_string(),
            source.dropped.to_string(),
            peak,
        ]
    };
    let details = [
        (report.replies, "dropped get a reply"),
        (report.challenges, "dropped get a challenge"),
        (report.repeats, "passed are from strangers who repeated a packet"),
    ];
    let details = details
        .into_iter()
        .filter(|&(packets, _)| packets > 0)
        .map(|(packets, what)| format!("\n{packets} of the {what}"));
    let without_rule: String = report
        .without_rule
        .iter()
        .map(|(reason, packets)| format!("\n{packets} {reason}"))
        .chain(details)
        .collect();
    [
        format!(
            "{} passed and {} dropped, in {:.1} s{without_rule}",
            count(report.passed as usize, "packet"),
            report.dropped,
            report.seconds
        ),
        table(
            ["RULE", "PASSED", "DROPPED", "MEDIAN PEAK", "99% PEAK", "HIGHEST PEAK"],
            report.rules.iter().map(rule),
        ),
        table(
            ["SOURCE", "RULE", "PASSED", "DROPPED", "PEAK"],
            report.sources.iter().take(SHOWN_SOURCES).map(source),
        ),
        "A peak is what one source sent in its busiest second.".to_owned(),
    ]
    .join("\n\n")
}
