//! What one cell of a list says.

use limiter_policy::{
    network::{Network, parse_address},
    network_set::AddressRange,
    text::printable,
};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

fn is_blank(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

pub fn trim_blanks(text: &str) -> &str {
    text.trim_matches(is_blank)
}

pub fn trim(cell: &str) -> &str {
    cell.trim_matches(|letter| is_blank(letter) || letter == '\'' || letter == '"')
}

/// `::ffff:0:0/96`, as IPv6.
pub fn mapped_block() -> Option<AddressRange> {
    let [first, last] =
        [Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST].map(|end| end.to_ipv6_mapped().into());
    AddressRange::new(first, last)
}

/// A quick test that spares most texts the parsers: an address has `::`, or three dots or colons.
fn may_hold_address(text: &str) -> bool {
    let mut marks = text.bytes().filter(|byte| matches!(byte, b'.' | b':'));
    marks.nth(1).is_some() && (marks.next().is_some() || text.contains("::"))
}

/// Whether an address stands anywhere in the text.
pub fn holds_address(text: &str) -> bool {
    let has = |is_part: fn(char) -> bool, is_address: fn(&str) -> bool| {
        text.split(|letter| !is_part(letter))
            .any(|run| may_hold_address(run) && is_address(run.trim_matches('.')))
    };
    if !may_hold_address(text) {
        return false;
    }
    has(|it| it.is_ascii_digit() || it == '.', |run| parse_address(run).is_some())
        || has(
            |it| it.is_ascii_hexdigit() || it == ':',
            |run| {
                let is_v6 = |text: &str| text.len() > 4 && text.parse::<Ipv6Addr>().is_ok();
                is_v6(run) || run.split_once(':').is_some_and(|(_, rest)| is_v6(rest))
            },
        )
}

/// The network of an IPv4 address that lacks its last parts, as Apache and TCP wrappers write it.
pub fn completed(text: &str) -> String {
    let start = text.trim_end_matches('.');
    match start.split('.').take(4).map(|part| part.parse::<u8>().is_ok()).collect::<Vec<_>>()[..] {
        ref parts @ ([true] | [true, true] | [true, true, true]) => {
            format!("{start}{}/{}", ".0".repeat(4 - parts.len()), 8 * parts.len())
        }
        _ => text.to_owned(),
    }
}

pub fn without_comment(cell: &str) -> &str {
    let bytes = cell.as_bytes();
    let starts_comment = |&at: &usize| matches!(bytes[at..], [b'#' | b';', ..] | [b'/', b'/', ..]);
    trim(&cell[..(0..cell.len()).find(starts_comment).unwrap_or(cell.len())])
}

/// An address with or without a port, a network, or a range.
pub fn exact(text: &str) -> Option<AddressRange> {
    may_hold_address(text).then_some(())?;
    if let Some((first, last)) = text.split_once(['-', '–']) {
        return AddressRange::new(
            parse_address(first.trim())?.to_canonical(),
            parse_address(last.trim())?.to_canonical(),
        );
    }
    let Some((network, written)) = Network::parse_loosely(text) else {
        return Some(Network::from(text.parse::<SocketAddr>().ok()?.ip()).into());
    };
    if written == Ipv4Addr::UNSPECIFIED.to_ipv6_mapped() && network.net().prefix_len() == 0 {
        return mapped_block();
    }
    (network.net().addr() == written.to_canonical()).then(|| network.into())
}

/// Also takes a comment after it, or a label and a colon before a range.
pub fn entry(cell: &str) -> Option<AddressRange> {
    may_hold_address(cell).then_some(())?;
    let cell = trim(cell);
    let labelled = || {
        exact(cell.rsplit_once(':').filter(|(_, range)| range.contains('-'))?.1)
            .filter(|range| range.is_v4())
    };
    let commented = || exact(Some(without_comment(cell)).filter(|text| text.len() < cell.len())?);
    exact(cell).or_else(commented).or_else(labelled)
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

/// The network that an address and a length or netmask give, or else their text.
pub fn masked(address: AddressRange, mask: &str) -> Result<AddressRange, String> {
    let Some(one) = address.address() else { return Ok(address) };
    let length = number(mask).map_or(mask.trim_start_matches('/').to_owned(), |it| it.to_string());
    // An IPv6 host is often listed with the length of its subnet.
    let subnet = (length == "64").then(|| Network::around(one, 64)).flatten();
    let text = format!("{one}/{length}");
    subnet.map(AddressRange::from).or_else(|| exact(&text)).ok_or(text)
}

/// The words of `allowedIps` or `allowed_ips`.
pub fn parts_of_name(name: &str) -> impl Iterator<Item = &str> {
    let pieces = name.as_bytes().chunk_by(|a, b| {
        a.is_ascii_alphabetic()
            && (b.is_ascii_lowercase() || a.is_ascii_uppercase() && b.is_ascii_uppercase())
    });
    pieces.flat_map(str::from_utf8).take(20)
}

/// Whether text that is no entry was meant as one, unlike a title or a date.
pub fn is_broken_entry(cell: &str) -> bool {
    let cell = without_comment(cell).trim_start_matches('!');
    let is_date = cell.split('.').map(str::len).max() == Some(4) && cell.matches('.').count() == 2;
    let has_dots = cell.matches('.').count() >= 2 && cell.starts_with(|c: char| c.is_ascii_digit());
    let has_colons = cell.contains("::") || cell.matches(':').count() > 3;
    (has_dots && !is_date || has_colons) && !cell.contains(' ')
}

/// Whether the text has the form of an address or network, and is none. A time or a MAC address has not.
pub fn is_mistyped(text: &str) -> bool {
    let address = text.split('/').next().unwrap_or_default();
    address.split('.').map(|part| part.parse::<u16>().is_ok()).eq([true; 4])
        || Network::parse_loosely(text).is_some()
}

pub fn why_unreadable(cell: &str) -> String {
    let cell = &printable(cell.get(..cell.floor_char_boundary(200)).unwrap_or(cell));
    let cause = without_comment(cell).parse::<Network>().err();
    cause.map_or(format!("`{cell:.80}` is unreadable"), |cause| cause.to_string())
}
