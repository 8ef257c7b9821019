//! What one cell of a list says.

use crate::policy::{
    network::{Network, parse_address},
    network_set::Stretch,
};
use crate::text::printable;

pub fn trim(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || "'\"\u{feff}\u{200b}\u{1a}".contains(c))
}

pub fn without_comment(cell: &str) -> &str {
    let cell = cell.split(['#', ';']).next().unwrap_or(cell);
    trim(cell.split("//").next().unwrap_or(cell))
}

/// An address, a network, or a range.
pub fn exact(text: &str) -> Option<Stretch> {
    if let Some((first, last)) = text.split_once(['-', '–']) {
        return Stretch::new(
            parse_address(first.trim())?.to_canonical(),
            parse_address(last.trim())?.to_canonical(),
        );
    }
    let (network, written) = Network::parse_loosely(text)?;
    (network.net().addr() == written.to_canonical()).then(|| network.into())
}

/// Also takes a comment after it, or a label and a colon before a range.
pub fn entry(cell: &str) -> Option<Stretch> {
    let cell = trim(cell);
    let labelled = || {
        exact(cell.rsplit_once(':').filter(|(_, range)| range.contains('-'))?.1)
            .filter(|range| range.is_v4())
    };
    exact(cell).or_else(|| exact(without_comment(cell))).or_else(labelled)
}

/// Spreadsheets and data frames also write 24 as `24.0` or `24,0`.
pub fn number(cell: &str) -> Option<f64> {
    let digits = cell.strip_prefix('/').unwrap_or(cell);
    digits
        .starts_with(|c: char| c.is_ascii_digit())
        .then(|| digits.replace(',', ".").parse().ok())?
}

pub fn is_netmask(cell: &str) -> bool {
    cell.starts_with("255.") && exact(&format!("0.0.0.0/{cell}")).is_some()
}

/// The text of the network that two cells give.
pub fn masked(address: &str, mask: &str) -> String {
    number(mask).map_or_else(
        || format!("{address}/{}", mask.trim_start_matches('/')),
        |len| format!("{address}/{len}"),
    )
}

/// Whether text that is no entry was meant as one, unlike a title or a date.
pub fn is_broken_entry(cell: &str) -> bool {
    let cell = without_comment(cell).trim_start_matches('!');
    let is_date = cell.split('.').map(str::len).max() == Some(4) && cell.matches('.').count() == 2;
    let has_dots = cell.matches('.').count() >= 2 && cell.starts_with(|c: char| c.is_ascii_digit());
    let has_colons = cell.contains("::") || cell.matches(':').count() > 3;
    (has_dots && !is_date || has_colons) && !cell.contains(' ')
}

pub fn why_unreadable(cell: &str) -> String {
    let cell = &printable(cell.get(..cell.floor_char_boundary(200)).unwrap_or(cell));
    let cause = without_comment(cell).parse::<Network>().err();
    cause.map_or(format!("`{cell:.80}` is unreadable"), |cause| cause.to_string())
}
