//! `allow` and `deny`.

use super::{
    client::Client,
    feeds::ListFile,
    output::{Output, or_dash, progress, table, time_left},
};
use anyhow::{Result, ensure};
use limiter_api::{
    entries::{AddEntries, RemoveEntries, Terms},
    reply::{Done, Page},
};
use limiter_lists::MAX_ENTRIES;
use limiter_policy::{
    entry::{Entry, List},
    network_set::AddressRange,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add entries, or extend them
    Add(AddEntries),
    /// Remove entries that were added by command
    Remove(RemoveEntries),
    /// Add every entry of a list file, or none if it is refused
    Import(Import),
    /// Show every entry and where it comes from
    List,
}

#[derive(clap::Args)]
pub struct Import {
    #[command(flatten)]
    file: ListFile,
    #[command(flatten)]
    terms: Terms,
    /// Undo an import: remove the file's entries instead
    #[arg(long, conflicts_with_all = ["duration", "note", "force", "replace"])]
    remove: bool,
    /// With --remove, pass over entries that are not listed
    #[arg(long, requires = "remove")]
    if_present: bool,
}

impl Import {
    fn run(self, route: &str, client: &Client) -> Result<Done> {
        let entries = self.file.read()?.entries;
        ensure!(
            entries.iter().map(|entry| entry.network_count()).sum::<usize>() <= MAX_ENTRIES,
            "its ranges come to more than 4 million networks, the limit for an import; use a feed"
        );
        let networks: Vec<_> = entries.into_iter().flat_map(AddressRange::networks).collect();
        let _storing = progress(format!("storing {} entries", networks.len()));
        let route = &format!("{route}/import");
        if self.remove {
            client.delete_by_body(
                route,
                &RemoveEntries { networks, fleet: self.terms.fleet, if_present: self.if_present },
            )
        } else {
            client.post(route, &AddEntries { networks, terms: self.terms })
        }
    }
}

impl Command {
    pub fn run(self, list: List, client: &Client, out: Output) -> Result<()> {
        let route = &format!("lists/{list}");
        match self {
            Self::Add(request) => out.done(client.post(route, &request)?),
            Self::Import(import) => out.done(import.run(route, client)?),
            Self::Remove(request) => out.done(client.delete_by_body(route, &request)?),
            Self::List => {
                out.report(&Page { entries: client.get_all(route)?, next: None }, as_table)
            }
        }
    }
}

fn as_table(page: &Page<Entry>) -> String {
    let row = |entry: &Entry| {
        [
            entry.network.to_string(),
            entry.origin.to_string(),
            time_left(entry.expires),
            or_dash(entry.note.as_ref()),
        ]
    };
    table(["NETWORK", "ORIGIN", "EXPIRES", "NOTE"], page.entries.iter().map(row))
}
