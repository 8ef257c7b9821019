//! Keeps the filter on one interface, as it comes and goes.

use crate::next::NextPin;
use anyhow::Result;
use limiter_datapath::{CounterMap, Datapath, Next};
use limiter_host::{
    interface::{Attached, Interface},
    readiness,
};
use limiter_policy::{config::XdpMode, name::InterfaceName, text::log_warnings};
use std::{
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
    pub caveats: Vec<String>,
    /// Outlives the interface, so that its series go on when it comes back.
    pub counters: Option<Arc<CounterMap>>,
}

pub struct Followed {
    view: InterfaceView,
    up_since: Option<Instant>,
    is_being_configured: bool,
    /// The [`NextPin::version`] with which it was attached.
    next: Option<Option<u32>>,
    /// Why that program could not be put behind the filter.
    next_refusal: Option<String>,
    /// The interface as it was when attaching failed. Each try may reset the port, so the next
    /// one waits for a change, a reload or [`RETRY`].
    refused: Option<(Interface, Instant)>,
    /// The index of the interface, once its outgoing hook has been tried, and why that failed.
    hooked: Option<(u32, Option<String>)>,
}

impl Default for Followed {
    fn default() -> Self {
        let view = InterfaceView {
            filter: Err("it has not been looked at yet".into()),
            caveats: Vec::new(),
            counters: None,
        };
        Self {
            view,
            up_since: None,
            is_being_configured: false,
            next: None,
            next_refusal: None,
            refused: None,
            hooked: None,
        }
    }
}

impl Followed {
    /// Does all that is quick, and gives the interface if it is due to be attached. A question that
    /// fails changes nothing: only the kernel's word that it is gone detaches.
    pub fn look(
        &mut self,
        name: &InterfaceName,
        mode: XdpMode,
        next: &NextPin,
        datapath: &mut Datapath,
    ) -> Result<Option<Interface>> {
        let interface = Interface::named(name)?;
        let is_up = interface.as_ref().is_some_and(|interface| interface.is_up);
        self.up_since = is_up.then(|| self.up_since.unwrap_or_else(Instant::now));
        let Some(interface) = interface else {
            return self.wait(name, MISSING, datapath).map(|()| None);
        };
        let is_ours = self.view.filter.as_ref().is_ok_and(|&ours| interface.xdp == Some(ours));
        let is_refused = self
            .refused
            .as_ref()
            .is_some_and(|(old, then)| *old == interface && then.elapsed() < RETRY);
        if is_ours {
            self.hook(&interface, datapath);
        }
        if is_ours && self.next == next.version() || is_refused {
            return Ok(None);
        }
        let up_for = self.up_since.map_or(Duration::ZERO, |since| since.elapsed());
        let awaited = readiness::awaited(&interface, mode, up_for)?;
        self.is_being_configured = awaited.is_some();
        match awaited {
            Some(cause) => self.wait(name, cause, datapath).map(|()| None),
            None => Ok(Some(interface)),
        }
    }

    /// The first attachment takes a while, since the kernel verifies the programs.
    pub fn attach(
        &mut self,
        interface: Interface,
        mode: XdpMode,
        next: &NextPin,
        datapath: &mut Datapath,
    ) {
        let name = &interface.name.clone();
        self.next_refusal = None;
        let mut attached = datapath.attach(&interface, mode, next.next());
        if let (Err(error), Next::Program(_)) = (&attached, next.next()) {
            // Trouble with another's program is no reason not to filter.
            self.next_refusal = Some(format!("{error:#}"));
            attached = datapath.attach(&interface, mode, Next::Nothing);
        }
        match attached.and_then(|attached| Ok((attached, datapath.counters(name)?))) {
            Ok((attached, counters)) => {
                info!(interface = %name, mode = %attached.mode, "filtering");
                let caveats = readiness::caveats(&interface, attached.mode);
                let caveats = caveats.iter().map(ToString::to_string).collect();
                self.view =
                    InterfaceView { filter: Ok(attached), caveats, counters: Some(counters) };
                (self.refused, self.hooked, self.next) = (None, None, next.version());
                log_warnings(&self.view(name, next).caveats);
                self.hook(&interface, datapath);
            }
            Err(error) => {
                self.note_unfiltered(name, format!("{error:#}"));
                self.refused = Some((interface, Instant::now()));
            }
        }
    }

    /// Whether the interface is filtered, or will be once it is configured.
    pub fn has_hope(&self) -> bool {
        self.view.filter.is_ok() || self.is_being_configured
    }

    /// Why attaching failed, if it did.
    pub fn refusal(&self) -> Option<&str> {
        self.refused.as_ref().and(self.view.filter.as_ref().err()).map(String::as_str)
    }

    pub fn forget_refusal(&mut self) {
        self.refused = None;
        if self.next_refusal.take().is_some() {
            self.next = Some(None);
        }
        self.hooked.take_if(|(_, caveat)| caveat.is_some());
    }

    pub fn is_filtered_without_hook(&self) -> bool {
        self.view.filter.is_ok() && !matches!(self.hooked, Some((_, None)))
    }

    /// Without the hook the filter still runs, so a failure is only a caveat.
    fn hook(&mut self, interface: &Interface, datapath: &mut Datapath) {
        if !datapath.policy().follows_flows.is_set() {
            self.hooked = None;
        } else if self.hooked.is_none() {
            let caveat = datapath.hook(interface).err().map(|error| {
                format!(
                    "cannot watch what leaves {}, so overload protection, `established`, `unsolicited` and \
                     `max-connections` see only this host's connected sockets: {error:#}",
                    interface.name
                )
            });
            log_warnings(caveat.as_slice());
            self.hooked = Some((interface.index, caveat));
        }
    }

    /// After a takeover that failed, the earlier filter is still on, and relies on its hook.
    pub fn needs_hook_on(&self) -> Option<u32> {
        let refused = self.refused.as_ref().map(|(interface, _)| interface.index);
        self.hooked.as_ref().map(|&(index, _)| index).or(refused)
    }

    pub fn view(&self, name: &InterfaceName, next: &NextPin) -> InterfaceView {
        let mut view = self.view.clone();
        view.caveats.extend(self.hooked.iter().filter_map(|(_, caveat)| caveat.clone()));
        if view.filter.is_ok() && (self.next == Some(None) || self.next_refusal.is_some()) {
            view.caveats.extend(next.caveat(name, self.next_refusal.as_ref()));
        }
        view
    }

    /// The pinned link, if there is one, belongs to a device that is gone or has been renamed.
    fn wait(&mut self, name: &InterfaceName, cause: &str, datapath: &Datapath) -> Result<()> {
        self.refused = None;
        self.hooked = None;
        self.note_unfiltered(name, cause.to_owned());
        datapath.pins().detach(name)
    }

    fn note_unfiltered(&mut self, name: &InterfaceName, cause: String) {
        if self.view.filter.as_ref().err() != Some(&cause) {
            warn!(interface = %name, cause, "not filtering");
        }
        self.view.filter = Err(cause);
        self.view.caveats.clear();
    }
}
