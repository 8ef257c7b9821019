//! Loads one interface's own programs, and links them to the filter.

use crate::{
    counters::CounterMap,
    link::PROGRAM,
    loaded::Datapath,
    loader::{Variant, load_xdp, map_mut, set_callee, xdp_mut},
    map_pins,
    next::NextProgram,
};
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{ProgramInfo, SchedClassifier, Xdp},
};
use limiter_policy::name::InterfaceName;
use std::{fs, path::PathBuf, sync::Arc};

pub struct Program {
    ebpf: Ebpf,
    pub counters: Arc<CounterMap>,
    /// The pins that it needs. A program array is emptied when its last pin goes.
    pub(crate) pins: [PathBuf; 2],
    pub(crate) entry_id: u32,
}

impl Program {
    /// The entry, unless it was already on the interface.
    pub fn xdp(&self) -> Result<&Xdp> {
        Ok(self.ebpf.program(PROGRAM).context("the program is missing")?.try_into()?)
    }

    pub(crate) fn entry_mut(&mut self) -> Result<&mut Xdp> {
        xdp_mut(&mut self.ebpf, PROGRAM)
    }
}

impl Datapath {
    /// Points the attached entry program, whose id is `running`, at this daemon's filter, which is then
    /// in force. If that entry is missing, not ours, or differs in frags, a new one is loaded to attach.
    pub fn load_program(
        &mut self,
        interface: &InterfaceName,
        variant: Variant,
        running: Option<u32>,
        next: Option<&NextProgram>,
    ) -> Result<Program> {
        let Self { shared, loader, pins, .. } = self;
        let (filter, slot) = shared.filter_for(interface, variant, next, loader, pins)?;
        let folder = pins.programs(interface);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let counters =
            Arc::new(CounterMap::pinned_at(&map_pins::counters(&loader.folder, interface))?);
        filter.count_in(&counters, slot)?;

        let tail_calls = filter.pin_tail_calls(&folder)?;
        let entry_pin = |id| pins.entry(interface, id, variant.has_frags);
        let kept = running.map(|id| (id, entry_pin(id))).filter(|(_, pin)| pin.exists());
        let mut own = vec![("TAIL_CALLS", &*tail_calls)];
        own.extend(kept.as_ref().map(|(_, pin)| ("ENTRY", &**pin)));
        let mut ebpf = loader.load_for_interface(&own, slot, variant)?;
        let entry_id = match kept {
            Some((id, _)) => id,
            None => {
                let id = load_xdp(&mut ebpf, PROGRAM)?.info()?.id();
                map_mut(&mut ebpf, "ENTRY")?.pin(entry_pin(id))?;
                id
            }
        };
        let first =
            if slot == 0 { filter.program()? } else { load_xdp(&mut ebpf, "mark")?.fd()? };
        let first = first.try_clone()?;
        set_callee(&mut ebpf, "ENTRY", 0, &first)?;
        Ok(Program { ebpf, counters, pins: [entry_pin(entry_id), tail_calls], entry_id })
    }

    /// The program for the outgoing hook.
    pub fn flow_program(&mut self, has_ethernet: bool) -> Result<&mut SchedClassifier> {
        self.shared.flows(has_ethernet, &self.loader)
    }

    /// What the kernel says of one of the XDP programs that interfaces share.
    pub fn shared_program(&self, name: &str) -> Option<ProgramInfo> {
        self.shared.filters.last()?.ebpf.program(name)?.info().ok()
    }
}
