//! One `geo` file, and its last good copy in the state folder.

use anyhow::{Context, Result};
use flate2::Compression;
use limiter_geo::{Atlas, Database};
use limiter_policy::{config::Config, files, text::log_warnings};
use limiter_store::sealed;
use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

/// A file that is missing has a version too, so that it is reported once.
pub fn version(path: &Path) -> Option<String> {
    Some(files::version(path).unwrap_or_default())
}

#[derive(PartialEq)]
pub struct GoodCopy(PathBuf);

impl GoodCopy {
    fn folder(config: &Config) -> PathBuf {
        config.state_dir.join("geo")
    }

    pub fn of(path: &Path, config: &Config) -> Self {
        let mut checksum = flate2::Crc::new();
        checksum.update(path.as_os_str().as_encoded_bytes());
        Self(Self::folder(config).join(format!("{:08x}", checksum.sum())))
    }

    pub fn remove_unused(config: &Config) {
        let used = Vec::from_iter(config.geo.iter().map(|path| Self::of(path, config)));
        let all = fs::read_dir(Self::folder(config)).into_iter().flatten().flatten();
        let is_unused = |file: &PathBuf| !used.contains(&Self(file.with_extension("")));
        all.map(|it| it.path()).filter(is_unused).for_each(|file| _ = fs::remove_file(file));
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        sealed::read_up_to(&self.0, limiter_geo::MAX_BYTES).ok()
    }

    /// Where a database waits until it is in force.
    fn next(&self) -> PathBuf {
        self.0.with_extension("next")
    }

    fn prepare(&self, bytes: &[u8]) -> Result<()> {
        fs::remove_file(self.next()).ok();
        if self.bytes().is_some_and(|old| old == bytes) {
            return Ok(());
        }
        self.0.parent().map(fs::create_dir_all);
        sealed::write(&self.next(), &[bytes], Compression::none())
    }
}

#[derive(Clone, Default)]
pub struct GeoFile {
    /// The last that was in force, and one that has been read since.
    good: Option<Arc<Database>>,
    fresh: Option<Arc<Database>>,
    /// The version that was last read, and the one at the last tick.
    pub read: Option<String>,
    pub seen: Option<String>,
    /// Why the file could not be read.
    pub problem: Option<String>,
}

impl GeoFile {
    pub fn latest(&self) -> Option<Arc<Database>> {
        self.fresh.clone().or(self.good.clone())
    }

    pub fn good(&self, copy: &GoodCopy) -> Option<Arc<Database>> {
        self.good.clone().or_else(|| Database::read(&copy.bytes()?).ok().map(Arc::new))
    }

    /// With `keeps`, a good file is made ready to become the `copy`.
    pub fn read(mut self, path: &Path, copy: &GoodCopy, keeps: bool) -> Self {
        self.read = version(path);
        let fresh = limiter_geo::read_bytes(path).and_then(|bytes| {
            let database = Database::read(&bytes).with_context(|| files::refusal(path))?;
            let failure = keeps.then(|| copy.prepare(&bytes).err()).flatten();
            log_warnings(&Vec::from_iter(failure.map(|error| format!("{error:#}"))));
            Ok(Arc::new(database))
        });
        self.problem = fresh.as_ref().err().map(|error| format!("{error:#}"));
        self.fresh = fresh.ok();
        if self.fresh.is_none() {
            self.good = self.good(copy);
        }
        self
    }

    /// For an update that nobody has asked for.
    pub fn unless_shrunken(mut self, path: &Path) -> Self {
        let has_shrunk = |fresh: &mut Arc<Database>| {
            self.good.as_ref().is_some_and(|good| fresh.is_far_smaller_than(good))
        };
        if self.fresh.take_if(has_shrunk).is_some() {
            let path = path.display();
            self.problem = Some(format!(
                "{path} has lost over half of its IPv4 or IPv6 networks, so only a reload takes it"
            ));
        }
        self
    }

    pub fn is_waiting(&self) -> bool {
        self.fresh.is_some()
    }

    pub fn settle(&mut self, in_force: &Atlas, copy: &GoodCopy) {
        if let Some(fresh) = self.fresh.take_if(|fresh| in_force.has(fresh)) {
            self.good = Some(fresh);
            // There is no next copy if the copy is the same already, or the disk is full.
            fs::rename(copy.next(), &copy.0).ok();
        }
    }

    pub fn warning(&self) -> Option<String> {
        let instead = match self.good {
            Some(_) => "its last good ranges stay in force",
            None => "its countries and networks match nothing",
        };
        self.problem.as_ref().map(|problem| format!("geo: {problem}; {instead}"))
    }
}
