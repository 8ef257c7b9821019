//! The programs that interfaces share, since the kernel takes long to verify them.

use crate::{
    counters::CounterMap,
    loader::{Loader, Variant, load_xdp, map_mut, set_callee, xdp_mut},
    next::NextProgram,
    pins::Pins,
};
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{ProgramFd, SchedClassifier},
};
use limiter_common::{callee::Callee, outcome::COUNTER_SLOTS};
use limiter_policy::name::InterfaceName;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(crate) struct SharedPrograms {
    pub filters: Vec<SharedFilter>,
    /// By whether the interface has Ethernet.
    flows: [Option<Ebpf>; 2],
}

/// The filter and the programs that it calls.
pub(crate) struct SharedFilter {
    pub ebpf: Ebpf,
    variant: Variant,
    next_id: Option<u32>,
    /// Of the map of tail calls, in the folder of each interface that runs this filter.
    pin_name: String,
    /// The interface that has had each slot of the counters last.
    slots: Vec<InterfaceName>,
}

impl SharedPrograms {
    /// Gives a filter that fits, and the interface's slot in its counters.
    pub fn filter_for(
        &mut self,
        interface: &InterfaceName,
        variant: Variant,
        next: Option<&NextProgram>,
        loader: &Loader,
        pins: &Pins,
    ) -> Result<(&mut SharedFilter, u32)> {
        let next_id = next.map(|next| next.id);
        let offer = |(index, filter): (_, &SharedFilter)| {
            ((filter.variant, filter.next_id) == (variant, next_id)).then_some(())?;
            Some((index, filter.slot_for(interface, pins)?))
        };
        let (index, slot) = match self.filters.iter().enumerate().find_map(offer) {
            Some(found) => found,
            None => {
                self.filters.push(SharedFilter::load(loader, variant, next)?);
                (self.filters.len() - 1, 0)
            }
        };
        let filter = &mut self.filters[index];
        match filter.slots.get_mut(slot) {
            Some(owner) => *owner = interface.clone(),
            None => filter.slots.push(interface.clone()),
        }
        Ok((filter, slot as u32))
    }

    /// Lets go of the filters that no interface runs, and so of their `next-program`.
    pub fn forget_unused(&mut self, pins: &Pins) {
        self.filters.retain(|filter| {
            filter.slots.iter().any(|owner| pins.programs(owner).join(&filter.pin_name).exists())
        });
    }

    /// The program for the outgoing hook.
    pub fn flows(&mut self, has_ethernet: bool, loader: &Loader) -> Result<&mut SchedClassifier> {
        let ebpf = match &mut self.flows[usize::from(has_ethernet)] {
            Some(ebpf) => ebpf,
            none => {
                let mut ebpf = loader.load(Variant { has_ethernet, ..Variant::NATIVE })?;
                classifier(&mut ebpf)?
                    .load()
                    .context("the kernel refused the program for outgoing packets")?;
                none.insert(ebpf)
            }
        };
        classifier(ebpf)
    }
}

impl SharedFilter {
    fn load(loader: &Loader, variant: Variant, next: Option<&NextProgram>) -> Result<Self> {
        let mut ebpf = loader.load(variant)?;
        let load = |ebpf: &mut Ebpf, name, callee| {
            let program = load_xdp(ebpf, name)?.fd()?.try_clone()?;
            set_callee(ebpf, "TAIL_CALLS", callee as u32, &program)
        };
        load(&mut ebpf, "reject", Callee::Reject)?;
        // The kernel may refuse this one, so it comes before those that take long.
        if let Some(next) = next {
            next.put_into(&mut ebpf, "TAIL_CALLS", Callee::Next as u32)?;
        }
        load(&mut ebpf, "challenge", Callee::Challenge)?;
        load(&mut ebpf, "follow", Callee::Follow)?;
        load(&mut ebpf, "long_way", Callee::LongWay)?;
        load(&mut ebpf, "filter", Callee::Filter)?;
        let pin_name = format!("TAIL_CALLS-{}", xdp_mut(&mut ebpf, "filter")?.info()?.id());
        Ok(Self { ebpf, variant, next_id: next.map(|next| next.id), pin_name, slots: Vec::new() })
    }

    /// The interface's own slot, or else that of one which is detached, or else a new one.
    fn slot_for(&self, interface: &InterfaceName, pins: &Pins) -> Option<usize> {
        let own = self.slots.iter().position(|owner| owner == interface);
        let detached = || self.slots.iter().position(|owner| !pins.programs(owner).exists());
        let new = Some(self.slots.len()).filter(|&slot| slot < COUNTER_SLOTS);
        own.or_else(detached).or(new)
    }

    pub fn count_in(&mut self, counters: &CounterMap, slot: u32) -> Result<()> {
        counters.put_into(map_mut(&mut self.ebpf, "COUNTERS")?, slot)
    }

    pub fn program(&mut self) -> Result<&ProgramFd> {
        Ok(xdp_mut(&mut self.ebpf, "filter")?.fd()?)
    }

    /// Pins the map of tail calls in `folder`, and gives the pin.
    pub fn pin_tail_calls(&mut self, folder: &Path) -> Result<PathBuf> {
        let pin = folder.join(&self.pin_name);
        if !pin.exists() {
            map_mut(&mut self.ebpf, "TAIL_CALLS")?.pin(&pin)?;
        }
        Ok(pin)
    }
}

fn classifier(ebpf: &mut Ebpf) -> Result<&mut SchedClassifier> {
    Ok(ebpf.program_mut("limiter_flows").context("the program is missing")?.try_into()?)
}
