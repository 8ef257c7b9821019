//! Keeps two daemons out of one folder. The kernel drops the lock when its holder dies.

use anyhow::{Context, Result, bail};
use std::{
    fs::{self, File, TryLockError},
    path::Path,
    thread::sleep,
    time::Duration,
};

/// Creates the folder if it is missing.
pub fn folder(path: &Path, role: &str) -> Result<File> {
    let shown = path.display();
    let file = fs::create_dir_all(path)
        .and_then(|()| File::open(path))
        .with_context(|| format!("cannot open the {role} {shown}"))?;
    // A daemon that was just killed holds on for a moment, while the kernel unmaps its tables.
    for _ in 0..50 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => bail!("cannot lock the {role} {shown}: {error}"),
        }
    }
    bail!(
        "a limiter daemon is already running: it holds the {role} {shown}\n  try: stop it first, with systemctl stop limiter, Ctrl-C or kill"
    )
}
