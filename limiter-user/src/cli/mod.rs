//! The commands. They parse, ask the daemon and print; the work is done elsewhere.

mod attacks;
mod bans;
mod capture;
mod client;
mod config;
mod doctor;
mod feeds;
mod history;
mod inspect;
mod lists;
mod notify;
mod output;
mod overrides;
mod pcapng;
mod replaying;
mod rules;
mod schema;
mod service;
mod simulate;
mod status;
mod suggest;
mod top;
mod trace;

use anyhow::Result;
use clap::{Parser, Subcommand};
use client::Client;
use limiter_api::{history::HistoryQuery, reload::Reload};
use limiter_engine::{Flags, last_good};
use limiter_policy::{entry::List, errors::UsageError, text::printable_lines};
use output::Output;
use std::{
    io::{self, ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

const SEE_ALSO: &str = "Exit status is 0 on success, 1 on failure and 2 on wrong usage.\n\n\
    The configuration is /etc/limiter/limiter.toml, and all else is stored in /var/lib/limiter.\n\n\
    The manual is in /usr/share/doc/limiter.";

/// A flood limiter: drops at the NIC what your services have no room for, and keeps their clients served
#[derive(Parser)]
#[command(name = "limiter", version, after_long_help = SEE_ALSO)]
pub struct Cli {
    /// The control socket [default: that of /etc/limiter/limiter.toml, or /run/limiter/limiter.sock]
    #[arg(long, global = true, env = "LIMITER_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon in the foreground
    Run(Flags),
    /// Show how the host is: interfaces, overloads, the latest attack, rules and counters
    Status,
    /// Watch the traffic and its heaviest sources
    Top(top::Command),
    /// Say whether an address has had packets dropped, when and why, and show all that applies to it
    Inspect(inspect::Inspect),
    /// Print what becomes of each packet of an address, as they come
    Trace(trace::Trace),
    /// Chart the traffic by the minute, with overloads, attacks and changes
    History(HistoryQuery),
    /// Write a sample of the dropped packets as pcapng
    Capture(capture::Capture),
    /// Replay a capture against a configuration; needs no root and no daemon
    Simulate(simulate::Simulate),
    /// Print a configuration that fits the daemon's normal traffic, or a capture
    Suggest(suggest::Suggest),
    /// Show what attacks and surges there were, and how to block one
    #[command(subcommand)]
    Attack(attacks::Command),
    /// Add, remove or show rules
    #[command(subcommand)]
    Rule(rules::Command),
    /// Edit the allowlist: sources that are never limited or denied
    #[command(subcommand)]
    Allow(lists::Command),
    /// Edit the denylist
    #[command(subcommand)]
    Deny(lists::Command),
    /// Override a rule's budget
    #[command(subcommand)]
    Limit(overrides::LimitCommand),
    /// Switch between dropping and only counting
    #[command(subcommand)]
    Mode(overrides::ModeCommand),
    /// Print the configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Print a description for editors and code generators; needs no root and no daemon
    #[command(subcommand)]
    Schema(schema::Command),
    /// Validate a configuration file; needs no root and no daemon
    Check(config::Check),
    /// Apply the configuration file again
    Reload(Reload),
    /// Keep what `reload --revert-after` applied
    Confirm,
    /// Read list files, and show or refresh feeds
    #[command(subcommand)]
    Feed(feeds::Command),
    /// Try the hooks that are told of attacks
    #[command(subcommand)]
    Notify(notify::Command),
    /// Show or lift bans
    #[command(subcommand)]
    Ban(bans::Command),
    /// Check the kernel, the privileges and the NICs; changes nothing
    Doctor(doctor::Doctor),
    /// Erase all that this host has stored about clients; lists, bans and rules stay
    Forget,
    /// Remove the filter and its pins, when no daemon is running
    Detach(service::Detach),
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        let json = error.use_stderr() && std::env::args_os().any(|word| word == "--json");
        let text = error.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Output { json }.failure(cause.to_owned());
        error.exit()
    });
    let out = Output { json: cli.json };
    let Err(error) = run(cli) else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    writeln!(io::stderr(), "error: {}", printable_lines(&format!("{error:#}"))).ok();
    out.failure(format!("{error:#}"));
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}

fn run(Cli { socket, json, command }: Cli) -> Result<()> {
    let out = Output { json };
    let client =
        || Client::new(&socket.clone().unwrap_or_else(|| last_good::installed_config().0.socket));
    match command {
        Command::Run(flags) => service::run(Flags { socket, ..flags }),
        Command::Status => status::run(&client()?, out),
        Command::Allow(command) => command.run(List::Allow, &client()?, out),
        Command::Deny(command) => command.run(List::Deny, &client()?, out),
        Command::Limit(command) => command.run(&client()?, out),
        Command::Mode(command) => command.run(&client()?, out),
        Command::Config(command) => command.run(&client()?, out),
        Command::Check(command) => command.run(out),
        Command::Reload(request) => out.done(client()?.post("reload", &request)?),
        Command::Top(command) => command.run(&client()?, out),
        Command::Inspect(command) => command.run(&client()?, out),
        Command::Trace(command) => command.run(&client()?, out),
        Command::History(query) => {
            out.report(&client()?.query("history", &query)?, history::as_text)
        }
        Command::Forget => out.done(client()?.post("forget", &())?),
        Command::Capture(command) => command.run(&client()?, out),
        Command::Simulate(command) => command.run(out),
        Command::Suggest(command) => command.run(client, out),
        Command::Attack(command) => command.run(&client()?, out),
        Command::Rule(command) => command.run(&client()?, out),
        Command::Schema(command) => command.run(),
        Command::Doctor(command) => command.run(out),
        Command::Confirm => out.done(client()?.post("confirm", &())?),
        Command::Feed(command) => command.run(&client()?, out),
        Command::Notify(command) => command.run(&client()?, out),
        Command::Ban(command) => command.run(&client()?, out),
        Command::Detach(command) => command.run(out),
    }
}
