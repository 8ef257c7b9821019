//! Text that comes from outside.

/// Whether a terminal or a log reader would act on it instead of showing it.
fn acts(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if acts(letter) { shown.push_str(&escape(letter)) } else { shown.push(letter) }
    }
    shown
}

pub fn printable(text: &str) -> String {
    escaped(text, |letter| letter.escape_default().collect())
}

/// The same JSON, with the controls that it allows inside strings escaped too.
pub fn printable_json(json: &str) -> String {
    escaped(json, |letter| match letter {
        '\n' => letter.into(),
        _ => format!("\\u{:04x}", u32::from(letter)),
    })
}

/// As [`printable`], for a message that may have several lines.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Replaces the user, password and query of every URL in `text`, since they may hold a key.
pub fn without_secrets(text: &str) -> String {
    let hide = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let (rest, end) = rest.split_at(
            rest.trim_end_matches(|c: char| c.is_whitespace() || "`\"',:;]".contains(c)).len(),
        );
        // A password that was not escaped can hold `?` and `#`, so nothing before an `@` is shown.
        let query_start = rest.find(['?', '#']).unwrap_or(rest.len());
        let place_start = rest.rfind('@').map_or(0, |at| at + 1);
        let user = if place_start > 0 { "redacted@" } else { "" };
        let place = rest.get(place_start..query_start).unwrap_or("redacted");
        let query = if query_start < rest.len() { "?redacted" } else { "" };
        format!("{scheme}://{user}{place}{query}{end}")
    };
    text.split_inclusive(char::is_whitespace).map(hide).collect()
}

pub fn log_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// 1234567 as `1.2M`.
pub fn short(rate: f64) -> String {
    match rate {
        999_950_000.0.. => format!("{:.1}G", rate / 1e9),
        999_950.0.. => format!("{:.1}M", rate / 1e6),
        999.5.. => format!("{:.1}k", rate / 1e3),
        _ => format!("{:.0}", rate.ceil()),
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |candidate| strsim::jaro_winkler(&word, candidate);
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn urls_lose_what_may_be_a_key() {
        for (text, shown) in [
            (
                "`https://me:pw@host/list?key=1` is wrong",
                "`https://redacted@host/list?redacted` is wrong",
            ),
            ("cannot read https://token@host/a: gone", "cannot read https://redacted@host/a: gone"),
            ("https://me:p?w@host/", "https://redacted@redacted?redacted"),
            ("https://host/list", "https://host/list"),
        ] {
            assert_eq!(super::without_secrets(text), shown);
        }
    }
    #[test]
    fn control_characters_are_shown_and_letters_kept() {
        assert_eq!(super::printable("Zürich\x1b[2J\n\u{202e}"), r"Zürich\u{1b}[2J\n\u{202e}");
        assert_eq!(super::printable_json("[\n\"ü\u{9b}\u{202e}\"]"), "[\n\"ü\\u009b\\u202e\"]");
    }
}
