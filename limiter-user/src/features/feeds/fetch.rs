//! Gets a feed's networks from its file or URL.

use super::download::{self, Version};

use crate::{
    listfile::{self, Listed},
    policy::{feed::Feed, network_set::NetworkSet},
};
use anyhow::{Context, Result, ensure};

use std::{fs, os::unix::fs::MetadataExt, path::Path};

pub struct Fresh {
    pub networks: NetworkSet,
    pub version: Version,
    pub problems: Vec<String>,
}

impl Fresh {
    fn new(listed: Listed, version: Version) -> Self {
        Self { networks: listed.networks(), version, problems: listed.problems }
    }
}

/// Gives `None` if the list is still at the `known` version.
pub async fn fetch(feed: Feed, known: Version) -> Result<Option<Fresh>> {
    let body = match &feed.url {
        Some(url) => {
            let body = tokio::time::timeout(
                feed.timeout(),
                download::get(&url.0, feed.private_url, &known),
            )
            .await;
            let late = || {
                format!(
                    "the download took more than {}",
                    humantime::format_duration(feed.timeout())
                )
            };
            let Some(body) = body.ok().with_context(late)?? else { return Ok(None) };
            Some(body)
        }
        None => None,
    };
    let parse = move || match body {
        Some((bytes, version)) => {
            Ok(Some(Fresh::new(listfile::read(&bytes[..], &feed.select)?, version)))
        }
        None => read_file(&feed, &known),
    };
    tokio::task::spawn_blocking(parse).await?
}

/// As [`fetch`], for a feed with a path.
pub fn read_file(feed: &Feed, known: &Version) -> Result<Option<Fresh>> {
    let path = feed.path.as_deref().unwrap_or(Path::new(""));
    let file = fs::metadata(path).with_context(|| listfile::refusal(path))?;
    // Opening a pipe could wait for ever.
    ensure!(file.is_file(), "{} is not a regular file", path.display());
    let etag = format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    let version = Version { etag: Some(etag), last_modified: None };
    (version != *known)
        .then(|| Ok(Fresh::new(listfile::read_file(path, &feed.select)?, version)))
        .transpose()
}
