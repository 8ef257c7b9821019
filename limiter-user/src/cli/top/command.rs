//! Runs the live view, or prints its tables once.

use super::{
    cells::{NO_DOMINANT_SOURCE, busiest, challenges, newcomers, talkers, targets},
    screen::Screen,
};
use crate::cli::{client::Client, output::Output};
use anyhow::{Result, ensure};
use limiter_api::traffic::Top;
use limiter_policy::errors::UsageError;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, KeyCode, KeyModifiers},
};

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Command {
    /// Print one table and end
    #[arg(long)]
    once: bool,
}

impl Command {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        if self.once || out.json {
            return out.report(&client.get("top")?, as_text);
        }
        ensure!(
            io::stdout().is_terminal(),
            UsageError("the live view needs a terminal\n  try: limiter top --once".into())
        );
        let screen =
            Screen::new(client.get("status")?, client.get("top")?, client.get("history/seconds")?);
        let result = watch(&mut ratatui::try_init()?, screen, client);
        ratatui::restore();
        result
    }
}

fn watch(terminal: &mut DefaultTerminal, mut screen: Screen, client: &Client) -> Result<()> {
    let mut refreshed = Instant::now();
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        if !event::poll(REFRESH.saturating_sub(refreshed.elapsed()))? {
            refreshed = Instant::now();
            screen.update(client.get("status").and_then(|status| Ok((status, client.get("top")?))));
        } else if let Some(key) = event::read()?.as_key_press_event() {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                KeyCode::Char('p') => screen.by_passed ^= true,
                _ => {}
            }
        }
    }
}

fn as_text(top: &Top) -> String {
    let mut sections = vec![
        talkers("SOURCE", &top.sources),
        talkers("SUBNET", &top.subnets),
        targets(&top.targets),
    ];
    sections.extend(top.no_dominant_source.then(|| NO_DOMINANT_SOURCE.to_owned()));
    sections.extend(challenges(top));
    sections.extend(newcomers(top));
    for held in &top.overloads {
        sections.push(format!("Overload: {held}."));
        sections.extend(busiest(held.waits.as_ref()));
    }
    sections.push(format!(
        "~ estimated from samples of the last {} s; ( ) only observed",
        top.window_seconds
    ));
    sections.join("\n\n")
}
