//! `capture`.

use super::{client::Client, output::Output, pcapng};
use anyhow::Result;
use limiter_api::{
    reply::Done,
    traffic::{CaptureBatch, CaptureRequest},
};
use limiter_policy::{network::Network, text::count};
use std::{path::PathBuf, time::Duration};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Capture {
    /// The pcapng file to write, or - for standard output
    #[arg(long, short, value_name = "FILE")]
    write: PathBuf,
    /// Stop after this many packets [default: at Ctrl-C]
    #[arg(long, short, value_name = "N")]
    count: Option<usize>,
    /// Only packets from this address or network
    #[arg(long, value_name = "NET")]
    source: Option<Network>,
}

impl Capture {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let is_piped = pcapng::is_piped(&self.write)?;
        let poll = |capture| {
            client.post::<CaptureBatch>("capture", &CaptureRequest { capture, source: self.source })
        };
        // First, so that without a daemon no file is overwritten.
        let mut batch = poll(None)?;
        let mut writer = pcapng::Writer::create(&self.write)?;
        let wanted = self.count.unwrap_or(usize::MAX);
        let mut written = 0;
        loop {
            batch.frames.truncate(wanted - written);
            writer.write(&batch.frames)?;
            written += batch.frames.len();
            if written == wanted {
                break;
            }
            std::thread::sleep(POLL);
            batch = poll(Some(batch.capture))?;
        }
        if is_piped {
            Ok(())
        } else {
            out.done(Done::new(format!(
                "wrote {} to {}",
                count(written, "packet"),
                self.write.display()
            )))
        }
    }
}
