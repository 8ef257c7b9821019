//! Writes the man pages and shell completions into a folder, for `cargo xtask package`.

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use limiter_user::cli::Cli;

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("name a folder")?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut Cli::command(), "limiter", &folder)?;
    }
    Ok(clap_mangen::generate_to(Cli::command(), &folder)?)
}
