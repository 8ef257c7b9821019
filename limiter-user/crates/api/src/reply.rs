//! What many routes have in common.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Carries the caller's `SSH_CONNECTION`, for the lockout guard.
pub const SSH_HEADER: &str = "limiter-ssh-connection";

/// The reply to a change.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Done {
    /// False if all was already as the request wants it.
    pub changed: bool,
    pub message: String,
    pub warnings: Vec<String>,
}

impl Done {
    /// Adds the warnings that the reply does not have yet.
    pub fn warning_of(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        let earlier: std::collections::HashSet<_> = self.warnings.iter().cloned().collect();
        self.warnings.extend(warnings.into_iter().filter(|warning| !earlier.contains(warning)));
        self
    }
    pub fn new(message: String) -> Self {
        Self { changed: true, message, warnings: Vec::new() }
    }

    pub fn changed_if(self, changed: bool) -> Self {
        Self { changed, ..self }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: String,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// The `next` of the page before.
    pub start: Option<i64>,
    pub limit: Option<usize>,
}

impl PageQuery {
    pub const MAX_LIMIT: usize = 10_000;

    pub fn limit(self) -> usize {
        self.limit.unwrap_or(1000).clamp(1, Self::MAX_LIMIT)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub entries: Vec<T>,
    pub next: Option<i64>,
}

impl<T> Page<T> {
    pub fn take(mut positioned: impl Iterator<Item = (i64, T)>, limit: usize) -> Self {
        let entries = positioned.by_ref().take(limit).map(|(_, entry)| entry).collect();
        Self { entries, next: positioned.next().map(|(position, _)| position) }
    }
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Reach {
    /// On every host of the fleet
    #[arg(long)]
    #[serde(default)]
    pub fleet: bool,
}
