//! Names that are safe in labels, logs and paths.

use anyhow::{Error, Result, ensure};
use limiter_common::policy::MAX_NAME_LEN;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use std::{fmt, ops::Deref, str::FromStr};

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $is_valid:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(
            Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
        )]
        pub struct $name(String);

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                ensure!($is_valid(text), "`{text:.80}` is not {}", $expected);
                Ok(Self(text.to_owned()))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

checked_text!(
    /// The name of a rule, or of anything else that the configuration defines.
    Name,
    |text: &str| text.len() <= MAX_NAME_LEN
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
    "a name: use up to 64 letters, digits, `-`, `_` and `.`, starting with a letter or digit"
);

checked_text!(
    InterfaceName,
    |text: &str| (1..libc::IFNAMSIZ).contains(&text.len()) && is_plain(text),
    "an interface name: those have up to 15 characters, and no spaces, quotes, `/` or `:`"
);

checked_text!(
    /// An interface's name, or a pattern for names as in a shell.
    InterfacePattern,
    |text: &str| text.parse::<InterfaceName>().is_ok()
        || text.len() <= MAX_NAME_LEN && is_plain(text) && as_glob(text).is_some(),
    "an interface name or a pattern such as en*: names have up to 15 characters, and no spaces, quotes, `/` or `:`"
);

fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_graphic() && !"/:\"\\".contains(c))
}

fn as_glob(text: &str) -> Option<glob::Pattern> {
    text.parse().ok().filter(|_| text.contains(['*', '?', '[']))
}

impl InterfacePattern {
    /// `None` if the pattern is a plain name.
    pub fn wildcards(&self) -> Option<glob::Pattern> {
        as_glob(self)
    }

    /// A pattern gives as much of its text as a name can hold.
    pub fn as_name(&self) -> InterfaceName {
        InterfaceName(self.chars().take(libc::IFNAMSIZ - 1).collect())
    }
}

impl From<InterfaceName> for InterfacePattern {
    fn from(name: InterfaceName) -> Self {
        Self(name.0)
    }
}

checked_text!(
    /// Free text. It is escaped wherever it is shown.
    Note,
    |text: &str| text.len() <= 500,
    "a note of at most 500 bytes"
);
