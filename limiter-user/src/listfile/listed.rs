//! What a reader has found in a list, and whether that is fit to use.

use crate::policy::network_set::{NetworkSet, Stretch};
use anyhow::{Result, bail, ensure};

const MAX_ENTRIES: usize = 4_000_000;
const SHOWN_PROBLEMS: usize = 20;

#[derive(Debug, Default)]
pub struct Listed {
    /// As the file has them, unmerged.
    pub entries: Vec<Stretch>,
    /// One for each of the first unreadable lines.
    pub problems: Vec<String>,
    unreadable: usize,
}

impl Listed {
    pub fn networks(&self) -> NetworkSet {
        self.entries.iter().copied().collect()
    }

    pub(super) fn add(&mut self, entry: Stretch) -> Result<()> {
        check_room(self.entries.len())?;
        self.entries.push(entry);
        Ok(())
    }

    pub(super) fn reject(&mut self, problem: impl FnOnce() -> String) {
        self.unreadable += 1;
        if self.problems.len() < SHOWN_PROBLEMS {
            self.problems.push(problem());
        }
    }

    pub(super) fn judge(mut self) -> Result<Self> {
        let unreadable = self.unreadable;
        let all = self.unreadable + self.entries.len();
        if unreadable > self.problems.len() {
            self.problems
                .push(format!("and {} more unreadable entries", unreadable - self.problems.len()));
        }
        let problems: String =
            self.problems.iter().map(|problem| format!("\n  {problem}")).collect();
        ensure!(!self.entries.is_empty(), "it has no entries{problems}");
        ensure!(
            unreadable * 100 <= all,
            "more than 1% of it is unreadable ({unreadable} of {all} entries){problems}"
        );
        if let Some(whole) =
            self.networks().networks().find(|network| network.net().prefix_len() == 0)
        {
            bail!("it covers {whole}, which is every address");
        }
        Ok(self)
    }
}

pub fn check_room(entries: usize) -> Result<()> {
    ensure!(entries < MAX_ENTRIES, "it has more than 4 million entries, the limit for a list");
    Ok(())
}
