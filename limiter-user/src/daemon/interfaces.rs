//! Keeps the filter on every configured interface, as they come and go.

use crate::{
    datapath::{Attached, CounterMap, Datapath, Pins},
    host::interface::{Framing, Interface},
    policy::{config::Config, name::InterfaceName},
};
use anyhow::{Result, anyhow};
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tracing::{info, warn};

/// Queues and offloads can change without a word from netlink.
const RETRY: Duration = Duration::from_secs(30);
const MISSING: &str = "it does not exist; waiting for it";

#[derive(Clone)]
pub struct InterfaceView {
    /// The attachment, or why there is none.
    pub filter: Result<Attached, String>,
    /// Outlives the interface, so that its series go on when it comes back.
    pub counters: Option<Arc<CounterMap>>,
}

#[derive(Default)]
pub struct Interfaces {
    views: BTreeMap<InterfaceName, InterfaceView>,
    /// Interfaces as they were when attaching failed. Each try may reset the port, so the next
    /// one waits for a change, a reload or [`RETRY`].
    refused: Vec<Interface>,
    refused_at: Option<Instant>,
}

impl Interfaces {
    /// Fails if an interface that `config` adds cannot be taken.
    pub fn check_added(&self, config: &Config, pins: &Pins) -> Result<()> {
        let is_added = |name| config.interfaces.contains(name) && !self.views.contains_key(name);
        let present = Interface::all()?;
        let mut added = present.iter().filter(|interface| is_added(&interface.name));
        added.try_for_each(|interface| pins.check(interface, config.xdp_mode))
    }

    /// Fails if no interface can be taken.
    pub fn check_any(config: &Config, pins: &Pins) -> Result<()> {
        let present = Interface::all()?;
        let named = present.iter().filter(|interface| config.interfaces.contains(&interface.name));
        let checks = named.map(|interface| pins.check(interface, config.xdp_mode));
        checks.reduce(Result::or).unwrap_or(Ok(()))
    }

    pub fn is_any_filtered(&self) -> bool {
        self.views.values().any(|view| view.filter.is_ok())
    }

    /// Tries every interface, and gives the first failure.
    pub fn follow(&mut self, config: &Config, datapath: &Datapath) -> Result<()> {
        let present = Interface::all()?;
        if self.refused_at.is_some_and(|then| then.elapsed() >= RETRY) {
            self.forget_refusals();
        }
        self.views.retain(|name, _| config.interfaces.contains(name));
        self.refused.retain(|old| present.contains(old) && config.interfaces.contains(&old.name));
        let mut result = Ok(());
        for name in &config.interfaces {
            let interface = present.iter().find(|interface| interface.name == *name);
            let view = self
                .views
                .entry(name.clone())
                .or_insert(InterfaceView { filter: Err(String::new()), counters: None });
            let is_settled = |interface: &Interface| {
                view.filter.as_ref().is_ok_and(|&ours| interface.xdp == Some(ours))
                    || self.refused.contains(interface)
            };
            let filter = match interface {
                Some(interface) if is_settled(interface) => continue,
                Some(interface) => attach(interface, view, config, datapath).map_err(|error| {
                    self.refused.push(interface.clone());
                    self.refused_at = Some(Instant::now());
                    let cause = format!("{error:#}");
                    if result.is_ok() {
                        result = Err(anyhow!(cause.clone()));
                    }
                    cause
                }),
                None => datapath.pins().detach(name).map(|()| Err(MISSING.to_owned()))?,
            };
            match &filter {
                Ok(attached) => info!(interface = %name, mode = %attached.mode, "filtering"),
                Err(cause) if filter != view.filter => {
                    warn!(interface = %name, cause, "not filtering")
                }
                Err(_) => {}
            }
            view.filter = filter;
        }
        result
    }

    pub fn forget_refusals(&mut self) {
        self.refused.clear();
    }

    pub fn views(&self) -> BTreeMap<InterfaceName, InterfaceView> {
        self.views.clone()
    }
}

fn attach(
    interface: &Interface,
    view: &mut InterfaceView,
    config: &Config,
    datapath: &Datapath,
) -> Result<Attached> {
    datapath.pins().check(interface, config.xdp_mode)?;
    let mut program =
        datapath.load_program(&interface.name, interface.framing == Framing::Ethernet)?;
    view.counters = Some(program.counters.clone());
    datapath.pins().attach(&mut program, interface, config.xdp_mode)
}
