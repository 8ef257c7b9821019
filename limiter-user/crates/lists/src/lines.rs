//! The lines and words of a file, for the readers of single formats.

use crate::{
    cell,
    limits::{clipped, line_at},
};
use anyhow::anyhow;
use limiter_policy::{errors::Fixable, text::printable};
use memchr::memmem;

const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_LINES: usize = 200;

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub number: u64,
    pub text: &'a str,
}

/// The lines that are neither empty nor comments.
pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let lines = (1..)
        .zip(text.lines())
        .map(|(number, text)| Line { number, text: cell::trim_blanks(text) });
    lines.filter(|line| !line.text.is_empty() && !line.text.starts_with('#'))
}

/// Where `word` first stands.
pub fn line_of(word: &str, text: &str) -> u64 {
    line_at(memmem::find(text.as_bytes(), word.as_bytes()).unwrap_or(0), text)
}

impl<'a> Line<'a> {
    /// The line's words, up to a comment. Quotes keep a word together, and each of `marks` is a word too.
    pub fn words(self, marks: &'static str) -> impl Iterator<Item = &'a str> {
        let mut rest = self.text;
        std::iter::from_fn(move || {
            rest = rest.trim_start();
            let first = rest.chars().next().filter(|&first| first != '#')?;
            let mut quote = None;
            let mut is_escaped = false;
            let ends_word = |letter: char| {
                match quote {
                    _ if is_escaped => {}
                    None if letter == '"' || letter == '\'' => quote = Some(letter),
                    Some(open) if letter == open => quote = None,
                    _ => {}
                }
                is_escaped = letter == '\\' && !is_escaped;
                quote.is_none() && (letter.is_whitespace() || marks.contains(letter))
            };
            let len = if marks.contains(first) {
                first.len_utf8()
            } else {
                rest.find(ends_word).unwrap_or(rest.len())
            };
            let word;
            (word, rest) = rest.split_at(len);
            Some(word)
        })
    }

    /// Enough words for any line that has one entry. The rest would be refused anyway.
    pub fn first_words(self, marks: &'static str) -> Vec<&'a str> {
        self.words(marks).take(100).collect()
    }

    pub fn unknown(self, word: &str) -> anyhow::Error {
        anyhow!(Fixable::new(
            format!(
                "line {}: `{:.80}` is not understood, and may change what the list means",
                self.number,
                printable(clipped(word))
            ),
            "take it out, keep only the addresses, or name another format"
        ))
    }
}

/// The start of a file, by which its format is told.
pub struct Sample<'a> {
    pub start: &'a str,
    lines: Vec<Line<'a>>,
}

impl<'a> Sample<'a> {
    pub fn of(text: &'a str) -> Self {
        let text = text.trim_start();
        let short = |text: &'a str| &text[..text.floor_char_boundary(SAMPLE_BYTES)];
        let lines =
            lines(text).take(SAMPLE_LINES).map(|line| Line { text: short(line.text), ..line });
        Self { start: short(text), lines: lines.collect() }
    }

    pub fn is_json(&self) -> bool {
        let first_word = self.start.split([' ', '\t', '\n', ',', ';']).next();
        self.start.starts_with(['{', '[']) && first_word.and_then(cell::exact).is_none()
    }

    pub fn any(&self, holds: impl Fn(Line) -> bool) -> bool {
        !self.is_json() && self.lines.iter().any(|&line| holds(line))
    }

    pub fn half(&self, holds: impl Fn(Line) -> bool) -> bool {
        self.any(&holds)
            && 2 * self.lines.iter().filter(|&&line| holds(line)).count() >= self.lines.len()
    }
}
