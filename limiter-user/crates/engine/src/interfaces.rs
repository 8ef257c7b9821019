//! Keeps the filter on every configured interface. They are attached one at a time, so that commands
//! can be served in between.

use crate::{
    followed::{Followed, InterfaceView},
    next::NextPin,
};
use anyhow::Result;
use limiter_datapath::{Datapath, Pins};
use limiter_host::{chosen, interface::Interface};
use limiter_policy::{config::Config, name::InterfaceName};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Interfaces {
    followed: BTreeMap<InterfaceName, Followed>,
    next: NextPin,
    /// The first of those that wait for their turn.
    due: Option<Interface>,
    /// Set once the maps of an earlier layout or size are gone.
    has_pruned_maps: bool,
    /// Why the last look failed, if it did.
    failure: Option<String>,
}

impl Interfaces {
    /// Fails if an interface that `config` adds cannot be taken.
    pub fn check_added(&self, config: &Config, pins: &Pins) -> Result<()> {
        let present = chosen::interfaces(&config.interfaces)?;
        let mut added = present.iter().filter(|it| !self.followed.contains_key(&it.name));
        added.try_for_each(|interface| pins.check(interface, config.xdp_mode))
    }

    /// Fails if no interface can be taken.
    pub fn check_any(config: &Config, pins: &Pins) -> Result<()> {
        let present = chosen::interfaces(&config.interfaces)?;
        let checks = present.iter().map(|interface| pins.check(interface, config.xdp_mode));
        checks.reduce(Result::or).unwrap_or(Ok(()))
    }

    /// Does all that is quick, and finds out whether any is due to be attached.
    pub fn look(&mut self, config: &Config, datapath: &mut Datapath) {
        self.due = None;
        self.next.look(config.next_program.as_deref());
        self.failure = self.try_look(config, datapath).err().map(|error| format!("{error:#}"));
    }

    fn try_look(&mut self, config: &Config, datapath: &mut Datapath) -> Result<()> {
        let names = chosen::names(&config.interfaces)?;
        if !self.followed.keys().eq(&names) {
            datapath.pins().detach_all_but(&names)?;
            self.followed.retain(|name, _| names.contains(name));
            datapath.prune_counters(&names)?;
        }
        let mut retry = None;
        let look = |name: &InterfaceName| {
            let followed = self.followed.entry(name.clone()).or_default();
            let due = followed.look(name, config.xdp_mode, &self.next, datapath)?;
            // Another try for an interface that has refused comes last.
            match followed.refusal() {
                None => self.due = self.due.take().or(due),
                Some(_) => retry = retry.take().or(due),
            }
            Ok(())
        };
        let looked = names.iter().map(look).fold(anyhow::Ok(()), Result::and);
        self.due = self.due.take().or(retry);
        // Until its turn, an interface may run an earlier daemon's programs, which need their pins.
        if self.due.is_some() {
            return looked;
        }
        let hooked = self.followed.values().filter_map(Followed::needs_hook_on);
        looked.and(datapath.pins().unhook_all_but(&Vec::from_iter(hooked)))?;
        if !self.has_pruned_maps && self.refusal().is_none() {
            datapath.prune_maps()?;
            self.has_pruned_maps = true;
        }
        Ok(())
    }

    pub fn are_due(&self) -> bool {
        self.due.is_some()
    }

    /// Attaches the first that is due.
    pub fn attach_one(&mut self, config: &Config, datapath: &mut Datapath) {
        if let Some(interface) = self.due.take()
            && let Some(followed) = self.followed.get_mut(&interface.name)
        {
            followed.attach(interface, config.xdp_mode, &self.next, datapath);
        }
        self.look(config, datapath);
    }

    pub fn has_hope(&self) -> bool {
        self.followed.values().any(Followed::has_hope)
    }

    fn refusal(&self) -> Option<&str> {
        self.followed.values().find_map(Followed::refusal)
    }

    /// The first reason why one is not filtered that is more than having to wait.
    pub fn failure(&self) -> Option<&str> {
        self.refusal().or(self.failure.as_deref())
    }

    /// Whether each interface that is filtered has the outgoing hook.
    pub fn are_hooked(&self) -> bool {
        !self.followed.values().any(Followed::is_filtered_without_hook)
    }

    pub fn forget_refusals(&mut self) {
        self.followed.values_mut().for_each(Followed::forget_refusal);
    }

    pub fn views(&self) -> BTreeMap<InterfaceName, InterfaceView> {
        self.followed
            .iter()
            .map(|(name, followed)| (name.clone(), followed.view(name, &self.next)))
            .collect()
    }
}
