//! The values that a rule matches a payload and TCP flags on.

use anyhow::{Context, Error, Result, ensure};
use limiter_common::policy::contents::MAX_PATTERN_LEN;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use std::{fmt, str::FromStr};

const MAX_PATTERN_END: usize = 64;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { offset = 0, hex = \"ffffffff\" }")]
struct WrittenPattern {
    /// Bytes after the TCP or UDP header.
    #[serde(default)]
    offset: u32,
    hex: String,
}

/// Bytes at a fixed place in a TCP or UDP payload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenPattern", into = "WrittenPattern")]
pub struct Pattern {
    offset: u32,
    bytes: Vec<u8>,
}

impl Pattern {
    pub fn offset(&self) -> u32 {
        self.offset
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl TryFrom<WrittenPattern> for Pattern {
    type Error = Error;

    fn try_from(WrittenPattern { offset, hex }: WrittenPattern) -> Result<Self> {
        // As Wireshark and tcpdump show bytes.
        let digits = hex.trim().trim_start_matches("0x").replace([' ', ':'], "");
        let bytes = hex::decode(digits).ok();
        let bytes =
            bytes.with_context(|| format!("`{hex:.80}` is not two hex digits for each byte"))?;
        ensure!(
            (1..=MAX_PATTERN_LEN).contains(&bytes.len()),
            "a `payload` has 1 to {MAX_PATTERN_LEN} bytes"
        );
        ensure!(
            offset as usize + bytes.len() <= MAX_PATTERN_END,
            "a `payload` must end within {MAX_PATTERN_END} bytes of the TCP or UDP header"
        );
        Ok(Self { offset, bytes })
    }
}

impl From<Pattern> for WrittenPattern {
    fn from(Pattern { offset, bytes }: Pattern) -> Self {
        Self { offset, hex: hex::encode(bytes) }
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once(':').and_then(|(at, hex)| Some((at.trim().parse().ok()?, hex)));
        let (offset, hex) = parts.context("write it as OFFSET:HEX, such as 0:ffffffff")?;
        WrittenPattern { offset, hex: hex.to_owned() }.try_into()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.offset, hex::encode(&self.bytes))
    }
}

/// A flag that must be set or, written with `!`, clear.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct TcpFlag {
    bit: usize,
    is_set: bool,
}

impl TcpFlag {
    const NAMES: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];

    /// The conditions that match these flags and no others.
    pub fn exactly(flags: u8) -> impl Iterator<Item = Self> {
        (0..Self::NAMES.len()).map(move |bit| Self { bit, is_set: flags >> bit & 1 == 1 })
    }

    pub fn is_set(self) -> bool {
        self.is_set
    }

    pub fn holds_for(self, flags: u8) -> bool {
        (flags >> self.bit & 1 == 1) == self.is_set
    }
}

impl FromStr for TcpFlag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let cleared = text.trim().strip_prefix('!');
        let name = cleared.unwrap_or(text).trim();
        let bit = Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name));
        let bit = bit.with_context(|| {
            format!(
                "`{text:.80}` is not a TCP flag; use {}, each with or without `!`",
                Self::NAMES.join(", ")
            )
        })?;
        Ok(Self { bit, is_set: cleared.is_none() })
    }
}

impl fmt::Display for TcpFlag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.is_set { "" } else { "!" }, Self::NAMES[self.bit])
    }
}
