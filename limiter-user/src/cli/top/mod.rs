//! `top`.

mod screen;

use super::output::{Output, or_dash, table};
use crate::{
    api::{
        client::Client,
        sightings::{Talker, Top},
    },
    usage_error::UsageError,
};
use anyhow::{Result, ensure};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, KeyCode, KeyModifiers},
};
use screen::Screen;
use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

const REFRESH: Duration = Duration::from_secs(1);
const NO_DOMINANT_SOURCE: &str =
    "No dominant source: the traffic is spread wide, as in a spoofed flood.";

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
        let screen = Screen::new(client.get("status")?, client.get("top")?);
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

/// 1234567 as `1.2M`.
fn short(rate: f64) -> String {
    match rate {
        999_950.0.. => format!("{:.1}M", rate / 1e6),
        999.5.. => format!("{:.1}k", rate / 1e3),
        _ => format!("{:.0}", rate.ceil()),
    }
}

/// A `~` marks each estimate. In observe mode, what would be dropped stands for the drops.
fn cells(Talker { source, rule, flow }: &Talker) -> [String; 4] {
    let estimate = |rate| if rate > 0.0 { format!("~{}", short(rate)) } else { "-".to_owned() };
    let refused = estimate(flow.refused());
    let refused = if flow.would_drop_per_second > 0.0 { format!("({refused})") } else { refused };
    [source.to_string(), or_dash(rule.as_ref()), refused, estimate(flow.passed_per_second)]
}

fn as_text(top: &Top) -> String {
    let talkers = |kind, talkers: &[Talker]| {
        table([kind, "RULE", "DROPPED/S", "PASSED/S"], talkers.iter().map(cells))
    };
    let mut sections = vec![talkers("SOURCE", &top.sources), talkers("SUBNET", &top.subnets)];
    sections.extend(top.no_dominant_source.then(|| NO_DOMINANT_SOURCE.to_owned()));
    sections.push(format!(
        "~ estimated from samples of the last {} s; ( ) only observed",
        top.window_seconds
    ));
    sections.join("\n\n")
}
