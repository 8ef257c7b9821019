//! One figure, measured once in each round.

use std::fmt;

#[derive(Clone, Default)]
pub struct Series(pub Vec<f64>);

impl Series {
    fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let position = (sorted.len() - 1) as f64 * fraction;
        sorted[if fraction < 0.5 { position.floor() } else { position.ceil() } as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Combines the values of the same round.
    pub fn with(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&a, &b)| combine(a, b)).collect())
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.with(other, |a, b| a - b)
    }

    pub fn over(&self, other: &Self) -> Self {
        self.with(other, |a, b| a / b)
    }
}

/// The median, and the quartiles around it.
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|fraction| self.quantile(fraction));
        let digits = f.precision().unwrap_or(1);
        write!(f, "{median:.digits$} ({low:.digits$}–{high:.digits$})")
    }
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// In seconds.
pub fn timed<T>(work: impl FnOnce() -> T) -> f64 {
    let start = std::time::Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Whether the environment's `variable` is unset, or has a part of `name` between its bars.
pub fn is_wanted(variable: &str, name: &str) -> bool {
    std::env::var(variable).unwrap_or_default().split('|').any(|part| name.contains(part))
}
