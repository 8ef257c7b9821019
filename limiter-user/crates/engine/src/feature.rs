//! What the engine asks of a feature.

use crate::{change::Change, filter::Filter};
use anyhow::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    /// The first policy is in force, and is about to be attached. A failure ends the daemon.
    Started,
    /// The daemon has taken up its interfaces.
    Attached,
    /// A change that was prepared is in force.
    Reconfigured,
    /// Once a second.
    Tick,
    Stopping,
}

/// Why the configuration changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// At a start or a reload.
    FileRead,
    /// To undo a trial, or to start on a full disk. Nothing may be read or written.
    FromMemory,
}

/// All of the daemon's features, as the fields of one struct.
pub trait Features: Send + Sized + 'static {
    /// What the features show of their state between the engine's jobs.
    type Reports: Send + Sync;

    /// Runs before the first policy is in force.
    fn start(filter: &mut Filter) -> Result<Self>;

    /// In the order in which they get each event.
    fn in_order(&mut self) -> impl IntoIterator<Item = &mut dyn Feature>;

    fn reports(&self, filter: &Filter) -> Self::Reports;
}

/// A part of the daemon with state of its own. It alters the policy only by handing the
/// [`Filter`] a [`Change`].
pub trait Feature {
    /// Adds to a change of configuration what must come into force with it.
    fn prepare(&mut self, _: &mut Change, _: Occasion, _: &mut Filter) -> Result<()> {
        Ok(())
    }

    /// As [`Self::prepare`] after a file was read, for a change that is only tried. It alters nothing.
    fn rehearse(&self, _: &mut Change, _: &mut Filter) -> Result<()> {
        Ok(())
    }

    fn follow(&mut self, _: Event, _: &mut Filter) -> Result<()> {
        Ok(())
    }
}
