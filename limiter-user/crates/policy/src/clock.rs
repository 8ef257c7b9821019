//! The store keeps wall time, which survives a reboot. The kernel gets time since boot.

use limiter_common::time::{FOREVER, MILLISECOND, NANOSECOND, Time};
use nix::time::ClockId;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// Milliseconds since 1970. RFC 3339 in JSON.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The end of the year 9999, after which RFC 3339 has no spelling.
    const LAST: i64 = 253_402_300_799_000;

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis() as i64))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis() as i64))
    }

    /// As in `2026-03-01 14:05:09 UTC`.
    pub fn in_words(self) -> String {
        format!("{:.19} UTC", self.to_string().replace('T', " "))
    }

    /// What has no end lasts for ever.
    pub fn is_before(self, end: Option<Self>) -> bool {
        end.is_none_or(|end| self < end)
    }

    /// Whether two ends are within a hundredth of the time that is left, as when a script with
    /// `--for` is run twice.
    pub fn sees_same_end(self, old: Option<Self>, new: Option<Self>) -> bool {
        old.zip(new).map_or(old == new, |(old, new)| {
            u128::from(old.0.abs_diff(new.0)) <= new.since(self).as_millis() / 100
        })
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let since_epoch = Duration::from_millis(self.0.clamp(0, Self::LAST) as u64);
        humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).fmt(f)
    }
}

impl FromStr for Timestamp {
    type Err = humantime::TimestampError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        humantime::parse_rfc3339(text).map(Self::from)
    }
}

/// The kernel's clock, as `bpf_ktime_get_ns` reads it.
pub fn since_boot() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default()
}

/// Of this thread.
pub fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

pub fn kernel_time(duration: Duration) -> Time {
    (duration.as_nanos() * u128::from(NANOSECOND)).try_into().unwrap_or(FOREVER)
}

pub fn duration(time: Time) -> Duration {
    Duration::from_nanos(time.div_ceil(NANOSECOND))
}

/// A wall clock that never jumps: it runs with the kernel's from the moment it is set.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub booted: Timestamp,
}

impl Clock {
    pub fn from_system() -> Self {
        Self { booted: Timestamp(Timestamp::now().0 - since_boot().as_millis() as i64) }
    }

    pub fn now(self) -> Timestamp {
        self.booted.plus(since_boot())
    }

    /// The kernel's time at `expiry`. Without one, never.
    pub fn deadline(self, expiry: Option<Timestamp>) -> Time {
        expiry.map_or(FOREVER, |expiry| kernel_time(expiry.since(self.booted)))
    }

    pub fn timestamp(self, time: Time) -> Timestamp {
        Timestamp(self.booted.0 + (time / MILLISECOND) as i64)
    }
}
