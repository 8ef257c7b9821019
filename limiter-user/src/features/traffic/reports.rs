//! The stored reports of attacks, one file each.

use anyhow::{Context, Result};
use limiter_api::{
    attacks::{Attack, Kind},
    traffic::CapturedFrame,
};
use limiter_store::sealed;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fs, path::PathBuf};
use tracing::warn;

const KEPT: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct AttackReport {
    pub attack: Attack,
    pub sample: Vec<CapturedFrame>,
    /// Set until the attack is over, so that the next daemon can go on with it.
    #[serde(default)]
    pub is_open: bool,
}

pub struct Reports {
    folder: PathBuf,
    /// The reports of attacks that are over.
    pub past: BTreeMap<u64, AttackReport>,
    last_id: u64,
}

impl Reports {
    /// A file that cannot be read is left out.
    pub fn open(folder: PathBuf) -> Self {
        let files = fs::read_dir(&folder).into_iter().flatten().flatten();
        let ids: Vec<u64> =
            files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        let read = |&id: &u64| Some((id, sealed::read_json(&folder.join(id.to_string())).ok()?));
        Self {
            past: ids.iter().filter_map(read).collect(),
            last_id: ids.into_iter().max().unwrap_or(0),
            folder,
        }
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id = self.last_id.saturating_add(1);
        self.last_id
    }

    pub fn save(&self, report: &AttackReport) {
        let created = fs::create_dir_all(&self.folder).context("cannot create its folder");
        let path = self.folder.join(report.attack.id.to_string());
        if let Err(error) = created.and_then(|()| sealed::write_json(&path, report)) {
            warn!(cause = format!("{error:#}"), "the report of an attack is not stored");
        }
    }

    pub fn erase(&mut self) -> Result<()> {
        self.past.clear();
        sealed::erase(&self.folder)
    }

    /// Beyond the limit, the smallest of the older half goes, and a surge before any flood. So a run of
    /// small attacks cannot wipe out the record of a large one.
    pub fn close(&mut self, mut report: AttackReport) {
        report.is_open = false;
        self.save(&report);
        self.past.insert(report.attack.id, report);
        let size = |report: &AttackReport| {
            let Attack { kind, dropped, would_drop, passed, .. } = report.attack;
            (kind == Kind::Flood, dropped + would_drop + passed)
        };
        while self.past.len() > KEPT
            && let Some((&id, _)) =
                self.past.iter().take(KEPT / 2).min_by_key(|(_, report)| size(report))
        {
            self.past.remove(&id);
            fs::remove_file(self.folder.join(id.to_string())).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stored_format_opens_whole() {
        for (format, has_timeline) in [(1, false), (2, true), (3, true)] {
            let folder =
                format!("{}/../tests/stores/learned-{format}/attacks", env!("CARGO_MANIFEST_DIR"));
            let AttackReport { attack, sample, .. } = &Reports::open(folder.into()).past[&1];
            assert!(
                attack.dropped > 0
                    && !sample.is_empty()
                    && attack.analysis.signature.contains("udp")
            );
            assert_eq!(attack.timeline.measures.is_empty(), !has_timeline);
            assert_eq!(attack.analysis.flowspec.is_some(), format == 2);
            assert_eq!((attack.kind, attack.shortages.is_empty()), (Kind::Flood, format < 3));
        }
    }
}
