//! The labelled ranges of file-sharing programs: eMule's `ipfilter.dat`, and PeerGuardian's P2P.

use crate::{
    cell,
    lines::{Line, Sample, lines},
    listed::Listed,
};
use anyhow::Result;

/// A range with a higher level is permitted.
const HIGHEST_BLOCKED: u8 = 127;

fn counting(text: &str) -> impl Iterator<Item = Line<'_>> {
    let is_comment = |text: &str| text.starts_with("//") || text.starts_with(';');
    lines(text)
        .filter(move |line| !is_comment(line.text) && line.text.contains(char::is_alphanumeric))
}

/// The range and the level.
fn emule_entry(line: Line) -> Option<(String, u8)> {
    let fields: Vec<_> = line.text.splitn(4, [',', ';', '\t', '|']).map(cell::trim).collect();
    let (range, level) = match fields[..] {
        [range, level] if range.contains(" - ") && level.len() == 3 => (range.to_owned(), level),
        [range, level, _, ..] if range.contains(" - ") || level.len() == 3 => {
            (range.to_owned(), level)
        }
        [first, last, level, _] if level.len() == 3 && first.len() == 15 => {
            (format!("{first}-{last}"), level)
        }
        _ => return None,
    };
    (range.contains('-') && cell::exact(&range).is_some()).then_some((range, level.parse().ok()?))
}

pub fn claims_emule(sample: &Sample) -> bool {
    // A file with its columns in another order is refused, since no level may be taken for a label.
    let has_both = |line: Line| {
        let cells = || line.text.split([',', ';', '\t', '|']).map(cell::trim);
        cells().any(|it| it.contains(" - ") && cell::exact(it).is_some())
            && cells().any(|it| it.len() == 3 && it.parse::<u8>().is_ok())
    };
    sample.half(|line| emule_entry(line).is_some() || has_both(line))
}

pub fn read_emule(text: &str, listed: &mut Listed) -> Result<()> {
    counting(text).try_for_each(|line| {
        match emule_entry(line).ok_or_else(|| line.unknown(line.text))? {
            (range, ..=HIGHEST_BLOCKED) => listed.take(&range, 0, line),
            _ => Ok(()),
        }
    })
}

pub fn claims_p2p(sample: &Sample) -> bool {
    sample.half(|line| {
        let parts = line.text.rsplit_once(':');
        parts.is_some_and(|(label, range)| {
            !label.contains(['\t', '|'])
                && range.contains('-')
                && cell::exact(range).is_some_and(|it| it.is_v4())
        })
    })
}

pub fn read_p2p(text: &str, listed: &mut Listed) -> Result<()> {
    counting(text).try_for_each(|line| {
        let whole = cell::entry(line.text)
            .filter(|_| cell::exact(cell::without_comment(line.text)).is_some());
        let range = line.text.rsplit_once(':').filter(|_| whole.is_none());
        let range = cell::without_comment(range.map_or(line.text, |(_, range)| range));
        let before_words = range.split_once(' ').map(|(entry, _)| entry);
        let before_words = before_words.filter(|it| it.contains('-') && cell::exact(it).is_some());
        if before_words.is_some() {
            listed.warn(|| format!("line {}: the words after the range are ignored", line.number));
        }
        listed.take(before_words.unwrap_or(range), 0, line)
    })
}
