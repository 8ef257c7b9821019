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

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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
    fn control_characters_are_shown_and_letters_kept() {
        assert_eq!(super::printable("Zürich\x1b[2J\n\u{202e}"), r"Zürich\u{1b}[2J\n\u{202e}");
        assert_eq!(super::printable_json("[\n\"ü\u{9b}\u{202e}\"]"), "[\n\"ü\\u009b\\u202e\"]");
    }
}
