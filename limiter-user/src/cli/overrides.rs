//! `limit` and `mode`.

use super::{
    client::Client,
    output::{Output, table, time_left},
};
use anyhow::Result;
use limiter_api::{
    limits::{Limit, Limits, SetLimit, SetMode},
    reply::Reach,
};
use limiter_policy::{name::Name, rule::Mode, units::Period};

#[derive(clap::Subcommand)]
pub enum LimitCommand {
    /// Override the values that you name, in the per-source budget unless --budget names another
    Set {
        rule: Name,
        #[command(flatten)]
        request: SetLimit,
    },
    /// Go back to the rule's configured budgets
    Reset {
        rule: Name,
        #[command(flatten)]
        reach: Reach,
    },
    /// Show every budget in force and where it comes from
    List,
}

impl LimitCommand {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Set { rule, request } => {
                out.done(client.put(&format!("limits/{rule}"), &request)?)
            }
            Self::Reset { rule, reach } => {
                out.done(client.delete(&format!("limits/{rule}"), &reach)?)
            }
            Self::List => out.report(&client.get("limits")?, as_table),
        }
    }
}

fn as_table(Limits { limits }: &Limits) -> String {
    let row = |Limit { rule, budget, limit, origin, expires, passed }: &Limit| {
        [
            rule.to_string(),
            budget.to_string(),
            limit.to_string(),
            origin.to_string(),
            time_left(*expires),
            passed.to_string(),
        ]
    };
    table(["RULE", "BUDGET", "LIMIT", "ORIGIN", "EXPIRES", "PASSED"], limits.iter().map(row))
}

#[derive(clap::Subcommand)]
pub enum ModeCommand {
    /// Drop what is over its limit
    Enforce(Extent),
    /// Count what would be dropped, and pass it
    Observe(Extent),
    /// Go back to the configured modes
    Reset(Reach),
}

#[derive(clap::Args)]
pub struct Extent {
    /// Only this rule
    #[arg(long)]
    rule: Option<Name>,
    /// Lapse after this long, such as 1h
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Period>,
    #[command(flatten)]
    reach: Reach,
}

impl ModeCommand {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let set = |mode, Extent { rule, duration, reach }| {
            client.put("mode", &SetMode { mode, rule, duration, fleet: reach.fleet })
        };
        out.done(match self {
            Self::Enforce(extent) => set(Mode::Enforce, extent)?,
            Self::Observe(extent) => set(Mode::Observe, extent)?,
            Self::Reset(reach) => client.delete("mode", &reach)?,
        })
    }
}
