//! `notify`.

use super::{
    client::Client,
    output::{Output, table},
};
use anyhow::{Result, ensure};
use limiter_api::notices::{Deliveries, Delivery};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a made-up event to each target, and show what each answered
    Test,
}

impl Command {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let deliveries: Deliveries = client.post("notify/test", &())?;
        let row = |(number, Delivery { target, delivered, answer }): (usize, &Delivery)| {
            let result = if *delivered { "delivered" } else { "failed" };
            [number.to_string(), target.clone(), result.to_owned(), answer.clone()]
        };
        out.report(&deliveries, |it| {
            table(["NUMBER", "TARGET", "RESULT", "ANSWER"], (1..).zip(&it.targets).map(row))
        })?;
        ensure!(deliveries.targets.iter().all(|it| it.delivered), "not every target took it");
        Ok(())
    }
}
