//! `trace`.

use super::{
    client::Client,
    output::{Output, or_dash, warn},
};
use anyhow::Result;
use limiter_api::traffic::{TraceBatch, TraceRequest, TracedPacket};
use limiter_policy::{
    network::Network,
    text::{count, printable, printable_json},
    units::Period,
};
use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Trace {
    /// An address or a network
    #[arg(value_name = "ADDRESS")]
    source: Network,
    /// Stop after this time, such as 30s [default: at Ctrl-C]
    #[arg(long = "for", value_name = "TIME")]
    length: Option<Period>,
}

fn columns([time, source, to, verdict, rule, reason, standing]: [&str; 7]) -> String {
    format!("{time:12}  {source:15}  {to:11}  {verdict:10}  {rule:10}  {reason:12}  {standing}")
}

fn line(it: &TracedPacket) -> String {
    let (at, source, standing) =
        (it.at.to_string(), it.source.to_string(), it.standing.to_string());
    let (time, rule) = (at.get(11..23).unwrap_or_default(), or_dash(it.rule.as_ref()));
    printable(&columns([time, &source, &it.service, &it.verdict, &rule, &it.reason, &standing]))
}

impl Trace {
    /// With `--json`, each packet is one line.
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let poll = |trace| {
            client.post::<TraceBatch>("trace", &TraceRequest { trace, source: self.source })
        };
        let (mut batch, start, mut stdout) = (poll(None)?, Instant::now(), io::stdout().lock());
        if !out.json {
            let header = ["TIME (UTC)", "SOURCE", "TO", "VERDICT", "RULE", "REASON", "STANDING"];
            writeln!(stdout, "{}", columns(header))?;
        }
        loop {
            for packet in &batch.packets {
                let text = if out.json {
                    printable_json(&serde_json::to_string(packet)?)
                } else {
                    line(packet)
                };
                writeln!(stdout, "{text}")?;
            }
            if batch.missed > 0 {
                warn(&format!(
                    "{} came too fast to be shown",
                    count(batch.missed as usize, "more packet")
                ));
            }
            if self.length.is_some_and(|length| start.elapsed() >= length.get()) {
                return Ok(());
            }
            std::thread::sleep(POLL);
            batch = poll(Some(batch.trace))?;
        }
    }
}
