//! The errors that callers tell apart.

use thiserror::Error;

/// A mistake in how a command was called, which gives exit status 2.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// What is wrong, and the way out.
#[derive(Clone, Debug, PartialEq, Error)]
#[error("{problem}\n  try: {fix}")]
pub struct Fixable {
    pub problem: String,
    pub fix: String,
}

impl Fixable {
    pub fn new(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { problem: problem.into(), fix: fix.into() }
    }
}
