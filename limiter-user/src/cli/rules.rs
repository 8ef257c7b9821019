//! `rule`.

use super::{
    client::Client,
    output::{Output, table, time_left},
};
use anyhow::Result;
use limiter_api::rules::{AddRule, ListedRule, RemoveRule, Rules};
use limiter_policy::{name::Name, rule::Mode, text::joined};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put a rule in front of the others, or replace one that was added under this name
    Add {
        name: Name,
        #[command(flatten)]
        request: Box<AddRule>,
    },
    /// Remove a rule that was added by command
    Remove {
        name: Name,
        #[command(flatten)]
        request: RemoveRule,
    },
    /// Show every rule, in the order in which they are tried
    List,
}

impl Command {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Add { name, request } => {
                out.done(client.put(&format!("rules/{name}"), &request)?)
            }
            Self::Remove { name, request } => {
                out.done(client.delete(&format!("rules/{name}"), &request)?)
            }
            Self::List => out.report(&client.get("rules")?, as_table),
        }
    }
}

fn as_table(Rules { rules }: &Rules) -> String {
    let row = |ListedRule { name, origin, expires, only_takes_away, rule }: &ListedRule| {
        let budgets = joined(rule.budgets().map(|(kind, budget)| format!("{kind} {budget}")), "; ");
        let action = match budgets.is_empty() {
            true if rule.drops() => "drop".to_owned(),
            true => "pass".to_owned(),
            false => budgets,
        };
        let goes_on = *only_takes_away && (!rule.drops() || rule.mode == Mode::Observe);
        let action = if goes_on { action + ", then the next rule" } else { action };
        [
            name.to_string(),
            rule.matches_in_words(),
            action,
            rule.mode.to_string(),
            origin.to_string(),
            time_left(*expires),
        ]
    };
    table(["RULE", "MATCHES", "ACTION", "MODE", "ORIGIN", "EXPIRES"], rules.iter().map(row))
}
