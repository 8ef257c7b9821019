//! `ban`.

use super::{
    client::Client,
    output::{Output, table, time_left},
};
use anyhow::Result;
use limiter_api::{
    bans::{Ban, LiftBans},
    reply::Page,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the bans in force
    List,
    /// End a source's bans under every rule
    Lift(LiftBans),
}

impl Command {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let row = |ban: &Ban| {
            [ban.source.to_string(), ban.rule.to_string(), time_left(Some(ban.expires))]
        };
        let as_table =
            |page: &Page<Ban>| table(["SOURCE", "RULE", "EXPIRES"], page.entries.iter().map(row));
        match self {
            Self::List => {
                out.report(&Page { entries: client.get_all("bans")?, next: None }, as_table)
            }
            Self::Lift(request) => out.done(client.delete_by_body("bans", &request)?),
        }
    }
}
