//! `capture`.

use super::client::Client;
use super::output::{Output, or_dash};
use crate::{
    api::{
        traffic::{CaptureBatch, CaptureRequest, CapturedFrame},
        types::Done,
    },
    errors::UsageError,
    policy::network::Network,
    text::count,
};
use anyhow::{Context, Result, ensure};
use pcap_file::{
    DataLink,
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
            interface_description::InterfaceDescriptionBlock,
            opt_common::CommonOption,
        },
    },
};
use reqwest::Method;
use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    mem::take,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    time::Duration,
};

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

fn block(frame: &CapturedFrame) -> EnhancedPacketBlock<'_> {
    let CapturedFrame { interface, verdict, reason, .. } = frame;
    let comment = format!(
        "rule={} reason={reason} verdict={verdict} interface={interface}",
        or_dash(frame.rule.as_ref())
    );
    EnhancedPacketBlock {
        interface_id: 0,
        timestamp: Duration::from_micros(frame.unix_microseconds),
        original_len: frame.length,
        data: (&frame.bytes).into(),
        options: vec![EnhancedPacketOption::Common(CommonOption::Comment(comment.into()))],
    }
}

impl Capture {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let is_piped = self.write.as_os_str() == "-";
        let to_terminal = "a capture is binary\n  try: limiter capture --write - | tcpdump -nr -";
        ensure!(!is_piped || !io::stdout().is_terminal(), UsageError(to_terminal.into()));
        let poll = |capture| {
            client.call::<CaptureBatch>(
                Method::POST,
                "capture",
                &CaptureRequest { capture, source: self.source },
            )
        };
        // First, so that without a daemon no file is overwritten.
        let mut batch = poll(None)?;
        let mut file: Box<dyn Write> = match is_piped {
            true => Box::new(io::stdout()),
            false => Box::new(
                File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600)
                    .open(&self.write)
                    .with_context(|| format!("cannot write {}", self.write.display()))?,
            ),
        };
        let mut writer = PcapNgWriter::new(Vec::new())?;
        let wanted = self.count.unwrap_or(usize::MAX);
        let mut written = 0;
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0))?;
        loop {
            for frame in batch.frames.iter().take(wanted - written) {
                writer.write_pcapng_block(block(frame))?;
                written += 1;
            }
            // Only whole blocks, so the file is valid whenever Ctrl-C comes.
            file.write_all(&take(writer.get_mut()))?;
            file.flush()?;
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
