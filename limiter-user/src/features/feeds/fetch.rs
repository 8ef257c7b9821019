//! Gets a feed's networks from its file or URL.

use super::download::{self, Body, Version};

use anyhow::{Context, Result, bail};
use limiter_lists::Listed;
use limiter_policy::{
    errors::explain_denial,
    feed::{Feed, Format},
    files,
    network_set::NetworkSet,
};
use serde::{Deserialize, Serialize};
use std::{fs, io::Cursor, path::Path};

pub struct Fresh {
    pub networks: NetworkSet,
    pub version: Version,
    pub problems: Vec<String>,
    pub format: Format,
    pub ignored: Vec<String>,
    /// Why the download may not be the whole list, or no list at all.
    pub doubt: Option<&'static str>,
}

/// A file whose contents cannot be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    pub version: Version,
    /// The one setting that bears on a refusal and is not in [`Feed::identity`].
    pub may_be_empty: bool,
    cause: String,
}

fn read_download(feed: &Feed, Body { bytes, version, has_no_length }: Body) -> Result<Fresh> {
    let text = bytes.trim_ascii();
    let is_sentence = !text.contains(&b'\n')
        && text.first().is_some_and(u8::is_ascii_alphabetic)
        && text.split(|&byte| byte == b' ').nth(3).is_some();
    // Gzip and JSON show by themselves where they end.
    let is_open_ended = !bytes.starts_with(&limiter_lists::GZIP)
        && bytes.last().is_some_and(|last| !b"\n\r\0]}".contains(last));
    // The reader takes the bytes over, and frees them before it collects entries.
    let listed = limiter_lists::read(Cursor::new(bytes), &feed.reading())?;
    let doubt = if is_sentence && listed.format == Format::Table && listed.entries.len() == 1 {
        Some("it is one sentence with an address in it")
    } else {
        (has_no_length && is_open_ended)
            .then_some("it came without a length and ends inside a line, so it may be cut off")
    };
    Ok(Fresh { doubt, ..Fresh::new(listed, version) })
}

impl Fresh {
    fn new(listed: Listed, version: Version) -> Self {
        Self {
            networks: listed.networks(),
            ignored: listed.ignored(),
            version,
            problems: listed.problems,
            format: listed.format,
            doubt: None,
        }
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
        Some(body) => read_download(&feed, body).map(Some),
        None => read_file(&feed, &known),
    };
    tokio::task::spawn_blocking(parse).await?
}

fn path_of(feed: &Feed) -> &Path {
    feed.path.as_deref().unwrap_or(Path::new(""))
}

pub fn file_version(feed: &Feed) -> Result<Version> {
    // The first word has a file read again that an earlier release may have read otherwise.
    let etag = format!("cells {}", files::version(path_of(feed))?);
    Ok(Version { etag: Some(etag), last_modified: None })
}

/// As [`fetch`], for a feed with a path.
pub fn read_file(feed: &Feed, known: &Version) -> Result<Option<Fresh>> {
    let version = file_version(feed)?;
    if version == *known {
        return Ok(None);
    }
    let path = path_of(feed);
    // A failure to open it may pass while the file stays as it is, so that is no `Refusal`.
    let file =
        fs::File::open(path).map_err(explain_denial).with_context(|| files::refusal(path))?;
    match limiter_lists::read(file, &feed.reading()).with_context(|| files::refusal(path)) {
        Ok(listed) => Ok(Some(Fresh::new(listed, version))),
        Err(error) => {
            bail!(Refusal { version, may_be_empty: feed.may_be_empty, cause: format!("{error:#}") })
        }
    }
}
