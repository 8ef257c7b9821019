//! Questions to the kernel that take microseconds on most hosts, and seconds on some.

use anyhow::Result;
use limiter_policy::clock::cpu_time;
use std::time::{Duration, Instant};

/// Resting so many times as long as a question took keeps it to a hundredth of a core.
const REST: u32 = 100;
/// An answer whose rest is shorter is not kept, so that on most hosts every answer is fresh.
const SHORTEST_KEPT: Duration = Duration::from_secs(2);

/// Gives the answer, and how long to rest before asking again.
pub fn with_rest<T>(ask: impl FnOnce() -> T) -> (T, Duration) {
    let start = cpu_time();
    (ask(), cpu_time().saturating_sub(start) * REST)
}

/// The last answer, and the end of its rest.
#[derive(Default)]
pub struct Paced<T>(Option<(T, Instant)>);

impl<T: Clone> Paced<T> {
    /// Asks, unless the last answer was expensive and is still recent.
    pub fn get(&mut self, ask: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some((answer, _)) = self.0.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(answer.clone());
        }
        let (answer, rest) = with_rest(ask);
        let until = Instant::now() + rest.saturating_sub(SHORTEST_KEPT);
        answer.inspect(|answer| self.0 = Some((answer.clone(), until)))
    }
}
