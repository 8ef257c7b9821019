//! `feed`.

use super::{
    client::Client,
    output::{Output, or_dash, progress, table, warn, whole_seconds},
};
use anyhow::{Context, Result};
use limiter_api::feeds::{FeedStatus, Feeds, RefreshFeeds};
use limiter_lists::Listed;
use limiter_policy::{
    clock::Timestamp,
    feed::{Format, Reading},
    name::Name,
    network_set::NetworkSet,
    text::printable,
};
use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the networks in a list file, merged and sorted; needs no root and no daemon
    Parse(ListFile),
    /// Show each feed's size, age and last failure
    List,
    /// Fetch a feed now, or all of them
    Refresh {
        name: Option<Name>,
        /// Use the download even if it has shrunk sharply or looks wrong
        #[arg(long, requires = "name")]
        accept: bool,
    },
}

#[derive(clap::Args)]
pub struct ListFile {
    /// A list in any of the formats, plain or gzipped
    pub file: PathBuf,
    /// Read the list with this reader
    #[arg(long, value_enum, default_value_t, value_name = "NAME")]
    format: Format,
    /// Read only what lies under this JSON key; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// Keep only the rows or JSON records with this value in this column or key; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = field)]
    select: Vec<(String, serde_json::Value)>,
}

fn field(text: &str) -> Result<(String, serde_json::Value)> {
    let (key, value) = text.split_once('=').context("write it as service=CLOUDFRONT")?;
    Ok((key.to_owned(), value.into()))
}

impl ListFile {
    pub fn read(&self) -> Result<Listed> {
        let reading = progress(format!("reading {}", self.file.display()));
        let select = self.select.iter().cloned().collect();
        let how =
            Reading { format: self.format, select, keys: self.keys.clone(), may_be_empty: false };
        let listed = limiter_lists::read_file(&self.file, &how)?;
        drop(reading);
        listed
            .problems
            .iter()
            .for_each(|problem| warn(&format!("{}: {problem}", self.file.display())));
        Ok(listed)
    }
}

impl Command {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Parse(file) => print_parsed(file.read()?, out),
            Self::List => out.report(&client.get("feeds")?, |Feeds { feeds }| as_text(feeds)),
            Self::Refresh { name, accept } => {
                out.done(client.post("feeds/refresh", &RefreshFeeds { name, accept })?)
            }
        }
    }
}

#[derive(serde::Serialize)]
struct Parsed {
    format: Format,
    #[serde(serialize_with = "each_network")]
    networks: NetworkSet,
    ignored: Vec<String>,
    warnings: Vec<String>,
}

fn each_network<S: serde::Serializer>(set: &NetworkSet, output: S) -> Result<S::Ok, S::Error> {
    output.collect_seq(set.networks())
}

/// Prints as it goes, since the text for millions of networks would take a gigabyte.
fn print_parsed(listed: Listed, out: Output) -> Result<()> {
    let ignored = listed.ignored();
    let labels = if ignored.is_empty() { "" } else { "; ignored as labels: " };
    writeln!(io::stderr(), "read as {}{labels}{}", listed.format, ignored.join(", ")).ok();
    let networks = listed.networks();
    let mut stdout = BufWriter::new(io::stdout().lock());
    if out.json {
        let warnings = listed.problems.iter().map(|problem| printable(problem)).collect();
        let parsed = Parsed { format: listed.format, networks, ignored, warnings };
        serde_json::to_writer_pretty(&mut stdout, &parsed).map_err(io::Error::from)?;
        writeln!(stdout)?;
    } else {
        networks.networks().try_for_each(|network| writeln!(stdout, "{network}"))?;
    }
    Ok(stdout.flush()?)
}

pub fn as_text(feeds: &[FeedStatus]) -> String {
    let row = |feed: &FeedStatus| {
        let age = feed.refreshed.map_or("never".to_owned(), |then| {
            format!("{} ago", whole_seconds(Timestamp::now().since(then)))
        });
        [
            feed.name.to_string(),
            or_dash(feed.action),
            feed.entries.to_string(),
            age,
            feed.failures.to_string(),
            feed.location.clone(),
        ]
    };
    let mut lines = vec![table(
        ["FEED", "ACTION", "ENTRIES", "REFRESHED", "FAILURES", "FROM"],
        feeds.iter().map(row),
    )];
    for FeedStatus { name, left_out, ignored, problem, not_before, .. } in feeds {
        lines.extend(
            not_before.map(|time| format!("{name} waits until {time}, as its server has asked")),
        );
        lines.extend(problem.as_ref().map(|problem| format!("{name} failed: {problem}")));
        let left_out: Vec<_> = left_out.iter().map(ToString::to_string).collect();
        lines.extend(
            (!left_out.is_empty()).then(|| format!("{name} left out: {}", left_out.join(", "))),
        );
        lines.extend(
            (!ignored.is_empty())
                .then(|| format!("{name} ignores as labels: {}", ignored.join(", "))),
        );
    }
    lines.join("\n")
}
