//! Work that must never wait for the disk, a reload or an import, as the engine may.

use std::{io, sync::Arc, thread, time::Duration};

/// Does `work` after each `interval` on a thread of its own, until every other owner has dropped `shared`.
pub fn repeat<T: Send + Sync + 'static>(
    name: &str,
    interval: Duration,
    shared: &Arc<T>,
    mut work: impl FnMut(&T) + Send + 'static,
) -> io::Result<()> {
    let shared = Arc::downgrade(shared);
    let run = move || {
        let pauses = std::iter::repeat_with(|| thread::sleep(interval));
        pauses.map_while(|()| shared.upgrade()).for_each(|shared| work(&shared));
    };
    thread::Builder::new().name(name.into()).spawn(run).map(drop)
}
