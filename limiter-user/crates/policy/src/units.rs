//! Rates, sizes and lengths of time, as operators write them.

use crate::clock::Timestamp;
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use std::{fmt, str::FromStr, time::Duration};

const SECOND: Duration = Duration::from_secs(1);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Splits `1.5 kB` into 1.5 and `kB`.
fn number_and_unit(text: &str) -> Result<(f64, &str)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != '_');
    let (digits, unit) = text.split_at(end.unwrap_or(text.len()));
    ensure!(
        !unit.starts_with(','),
        "a comma in `{text}` could mean thousands or decimals; leave it out or use a point"
    );
    let number = digits.replace('_', "").parse();
    Ok((number.map_err(|_| anyhow!("`{text}` does not start with a number"))?, unit.trim()))
}

fn multiple(prefix: &str) -> Option<f64> {
    Some(match prefix {
        "" => 1.0,
        "k" | "K" => 1e3,
        "M" => 1e6,
        "G" | "g" => 1e9,
        "T" | "t" => 1e12,
        "Ki" | "ki" => 1024.0,
        "Mi" => 1024.0 * 1024.0,
        "Gi" => 1024.0 * 1024.0 * 1024.0,
        _ => return None,
    })
}

/// Nobody means millibits, so `mbit` is megabits, as in tc.
fn data_multiple(prefix: &str) -> Option<f64> {
    multiple(if prefix == "m" { "M" } else { prefix })
}

/// Writes 5000 as `5k`, where that is exact.
fn shorten(number: u64) -> String {
    [(1_000_000_000, "G"), (1_000_000, "M"), (1000, "k")]
        .into_iter()
        .find(|(size, _)| number > 1000 && number.is_multiple_of(*size))
        .map_or(number.to_string(), |(size, prefix)| format!("{}{prefix}", number / size))
}

/// A length of time between a millisecond and five years.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr,
)]
pub struct Period(Duration);

impl Period {
    /// When something that begins `now` lapses. Without a period, never.
    pub fn end(period: Option<Self>, now: Timestamp) -> Option<Timestamp> {
        period.map(|period| now.plus(period.0))
    }

    /// Such as " for 1h".
    pub fn suffix(period: Option<Self>) -> String {
        period.map_or(String::new(), |period| format!(" for {period}"))
    }
    pub const fn get(self) -> Duration {
        self.0
    }
}

impl FromStr for Period {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            !text.trim().ends_with('M'),
            "`{text}` could mean minutes or months; write `min` or `months`"
        );
        let period = humantime::parse_duration(&text.trim().to_lowercase())
            .map_err(|_| anyhow!("`{text}` is not a length of time such as 30s, 10min or 12h"))?;
        let allowed = Duration::from_millis(1)..=DAY * 366 * 5;
        ensure!(allowed.contains(&period), "`{text}` is not between 1ms and 5 years");
        Ok(Self(period))
    }
}

/// For how long something is kept: not at all, or for up to 90 days.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Retention(Option<Period>);

impl Retention {
    pub const WEEK: Self = Self(Some(Period(Duration::from_secs(7 * DAY.as_secs()))));

    pub fn get(self) -> Duration {
        self.0.map_or(Duration::ZERO, Period::get)
    }
}

impl FromStr for Retention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if humantime::parse_duration(&text.trim().to_lowercase()) == Ok(Duration::ZERO) {
            return Ok(Self(None));
        }
        let period: Period = text.parse()?;
        ensure!(period.0 <= DAY * 90, "`{text}` is longer than 90 days");
        Ok(Self(Some(period)))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.map_or("0s".to_owned(), |period| period.to_string()).fmt(f)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let nanos = self.0.as_nanos();
        let (size, unit) =
            [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms")]
                .map(|(millis, unit)| (millis * 1_000_000, unit))
                .into_iter()
                .find(|(size, _)| nanos.is_multiple_of(*size))
                .unwrap_or((1, "ns"));
        write!(f, "{}{unit}", nanos / size)
    }
}

/// Packets per period: at most a billion a second, over a period of at most a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Rate {
    count: u64,
    period: Period,
}

impl Rate {
    pub const fn each_second(count: u64) -> Self {
        Self { count, period: Period(Duration::from_secs(1)) }
    }

    pub const fn each_minute(count: u64) -> Self {
        Self { count, period: Period(Duration::from_secs(60)) }
    }

    pub fn count(self) -> u64 {
        self.count
    }

    pub fn period(self) -> Duration {
        self.period.0
    }

    pub fn per_second(self) -> f64 {
        self.count as f64 / self.period().as_secs_f64()
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unreadable = || format!("`{text}` is not a packet rate such as 200/s, 5k/s or 6/30s");
        let (count, period) = (text.split_once('/'))
            .or_else(|| Some((text.trim().strip_suffix("pps")?, "s")))
            .with_context(unreadable)?;
        let (number, prefix) = number_and_unit(count)?;
        let count = number * multiple(prefix).with_context(unreadable)?;
        ensure!(
            (count - count.round()).abs() < 1e-6,
            "`{text}` is not a whole number of packets; use a longer period, as in 1/2s"
        );
        let period = period.trim();
        let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        let rate = Self { count: count.round() as u64, period: format!("{one}{period}").parse()? };
        ensure!(rate.period() <= DAY, "the period of `{text}` is longer than a day");
        ensure!(rate.per_second() <= 1e9, "`{text}` is above the highest rate, 1G/s");
        Ok(rate)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let period = self.period.to_string();
        let bare_unit =
            period.strip_prefix('1').filter(|unit| unit.starts_with(char::is_alphabetic));
        write!(f, "{}/{}", shorten(self.count), bare_unit.unwrap_or(&period))
    }
}

/// Reads an amount of data as bits. `per` is the suffix for the spellings that an error offers.
fn bits(text: &str, number: f64, unit: &str, per: &str) -> Result<f64> {
    let lower = unit.to_ascii_lowercase();
    let word = |word: &str| {
        let prefix = lower.strip_suffix('s').unwrap_or(&lower).strip_suffix(word)?;
        data_multiple(&unit[..prefix.len()])
    };
    if let Some(size) = word("bit") {
        return Ok(number * size);
    }
    if let Some(size) = word("byte").or_else(|| data_multiple(unit.strip_suffix('B')?)) {
        return Ok(number * size * 8.0);
    }
    let prefix = unit.strip_suffix('b').unwrap_or(unit);
    ensure!(data_multiple(prefix).is_some(), "`{text}` has no unit such as Mbit{per} or kB{per}");
    let prefix = prefix.replace('m', "M");
    bail!(
        "`{text}` could mean bits or bytes; write {number}{prefix}bit{per} or {number}{prefix}B{per}"
    )
}

/// Zero, or between 1 kbit/s and 1 Tbit/s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Bandwidth {
    bits_per_second: u64,
}

impl Bandwidth {
    pub fn bits_per_second(self) -> u64 {
        self.bits_per_second
    }

    pub fn time_for(self, bytes: u64) -> Option<Duration> {
        let nanos =
            (u128::from(bytes) * 8 * SECOND.as_nanos()).checked_div(self.bits_per_second.into())?;
        Some(Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)))
    }
}

impl FromStr for Bandwidth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = number_and_unit(text)?;
        let unit = match unit.strip_suffix("bps") {
            // To tc, `mbps` and `kbps` are bytes.
            Some(prefix) if !prefix.starts_with(char::is_lowercase) => format!("{prefix}bit"),
            _ => {
                let amount =
                    ["/s", "/sec", "/second", "ps"].iter().find_map(|per| unit.strip_suffix(per));
                amount.unwrap_or(unit).trim().to_owned()
            }
        };
        let bits = bits(text, number, &unit, "/s")?;
        ensure!(
            bits == 0.0 || (1e3..=1e12).contains(&bits),
            "`{text}` is not between 1kbit/s and 1Tbit/s"
        );
        Ok(Self { bits_per_second: bits.round() as u64 })
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}bit/s", shorten(self.bits_per_second))
    }
}

/// Between a byte and a terabyte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Size(u64);

impl Size {
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = number_and_unit(text)?;
        let bytes = bits(text, number, unit, "")? / 8.0;
        ensure!((1.0..=1e12).contains(&bytes), "`{text}` is not between 1B and 1TB");
        Ok(Self(bytes.round() as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}B", shorten(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown<T: FromStr<Err = Error> + fmt::Display>(text: &str) -> String {
        text.parse::<T>().map_or_else(|error| error.to_string(), |value| value.to_string())
    }

    #[test]
    fn rates_are_read_as_people_type_them() {
        for (typed, meant) in [
            ("200/s", "200/s"),
            (" 5K / sec ", "5k/s"),
            ("1.5M/s", "1500k/s"),
            ("30/minute", "30/min"),
            ("6/30s", "6/30s"),
            ("1/10s", "1/10s"),
            ("10kpps", "10k/s"),
            ("0/s", "0/s"),
        ] {
            assert_eq!(shown::<Rate>(typed), meant);
        }
    }

    #[test]
    fn unclear_rates_are_refused_with_the_cause() {
        for (typed, cause) in [
            ("200", "not a packet rate"),
            ("1,000/s", "comma"),
            ("0.5/s", "whole number"),
            ("5m/s", "not a packet rate"),
            ("-1/s", "number"),
            ("1/0s", "between"),
            ("1/2d", "longer than a day"),
            ("99999999999999999999999/s", "highest rate"),
        ] {
            assert!(shown::<Rate>(typed).contains(cause), "{typed}: {}", shown::<Rate>(typed));
        }
    }

    #[test]
    fn bits_and_bytes_are_never_confused() {
        for typed in ["2Mbit/s", "2Mbps", "250kB/s", "2 mbit", "250 kbytes/second", "250kBps"] {
            assert_eq!(shown::<Bandwidth>(typed), "2Mbit/s", "{typed}");
        }
        for typed in ["2Mb/s", "2mbps", "2M", "2mb/s"] {
            assert!(shown::<Bandwidth>(typed).ends_with("write 2Mbit/s or 2MB/s"), "{typed}");
        }
        assert_eq!(shown::<Size>("1KiB"), "1024B");
        assert!(shown::<Size>("256kb").ends_with("write 256kbit or 256kB"));
    }
}
