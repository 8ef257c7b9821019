//! Follows the pin that `next-program` names.

use limiter_datapath::{Next, NextProgram};
use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// An upgrade may remove the pin before it makes the new one. The old program serves meanwhile.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct NextPin {
    path: Option<PathBuf>,
    program: Option<NextProgram>,
    /// Since when the pin cannot be opened, and why.
    failure: Option<(Instant, String)>,
}

impl NextPin {
    pub fn look(&mut self, path: Option<&Path>) {
        if self.path.as_deref() != path {
            *self = Self { path: path.map(Path::to_owned), ..Self::default() };
        }
        match path.map(NextProgram::open) {
            None => {}
            Some(Ok(program)) => (self.program, self.failure) = (Some(program), None),
            Some(Err(error)) => {
                let since = self.failure.take().map_or_else(Instant::now, |(since, _)| since);
                self.program.take_if(|_| since.elapsed() > GRACE);
                self.failure = Some((since, format!("{error:#}")));
            }
        }
    }

    pub fn next(&self) -> Next<'_> {
        match (&self.program, &self.path) {
            (Some(program), _) => Next::Program(program),
            (None, Some(_)) => Next::Missing,
            (None, None) => Next::Nothing,
        }
    }

    /// This value changes whenever the filter has to be loaded anew.
    pub fn version(&self) -> Option<Option<u32>> {
        self.path.as_ref().map(|_| self.program.as_ref().map(|program| program.id))
    }

    /// For a filter that runs without it. `refusal` says why, if the program is there.
    pub fn caveat(&self, interface: &str, refusal: Option<&String>) -> Option<String> {
        let failure = self.failure.as_ref().map(|(_, cause)| cause);
        let cause = refusal.or(failure).map_or("it has only just been found", String::as_str);
        Some(format!(
            "packets that pass {interface} go straight to the host, and not to the next program {}: {cause}",
            self.path.as_ref()?.display()
        ))
    }
}
