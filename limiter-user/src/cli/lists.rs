//! `allow` and `deny`.

use super::output::{Output, or_dash, table, time_left};
use crate::{
    api::{
        client::Client,
        types::{AddEntries, Page, RemoveEntries},
    },
    policy::entry::{Entry, List},
};
use anyhow::Result;
use reqwest::Method;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add entries, or replace their expiry and note
    Add(AddEntries),
    /// Remove entries that were added by command
    Remove(RemoveEntries),
    /// Show every entry and where it comes from
    List,
}

impl Command {
    pub fn run(self, list: List, client: &Client, out: Output) -> Result<()> {
        let route = &format!("lists/{list}");
        match self {
            Self::Add(request) => out.done(client.call(Method::POST, route, &request)?),
            Self::Remove(request) => out.done(client.call(Method::DELETE, route, &request)?),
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
