//! Puts the program on an interface.

use super::{
    link,
    loaded::{Datapath, Variant},
};
use crate::{
    errors::Fixable,
    host::{
        driver,
        interface::{Attached, Framing, Interface},
    },
    policy::config::XdpMode,
};
use anyhow::{Context, Result, bail};
use aya::programs::{self, links::FdLink};

fn variant(interface: &Interface, mode: XdpMode) -> Variant {
    Variant {
        has_ethernet: interface.framing == Framing::Ethernet,
        is_generic: mode == XdpMode::Generic,
    }
}

impl Datapath {
    /// Takes over a link that is there without a gap, or else makes one.
    pub fn attach(&self, interface: &Interface, wanted: XdpMode) -> Result<Attached> {
        self.pins().check(interface, wanted)?;
        let name = &interface.name;
        if let Some(running) = interface.xdp {
            return self.take_over(interface, running);
        }
        self.pins().detach(name)?;
        if wanted != XdpMode::Generic {
            let Fixable { problem, fix } = match self.attach_anew(interface, XdpMode::Native) {
                Ok(attached) => return Ok(attached),
                Err(error) => driver::why_not_native(interface, &error),
            };
            if wanted == XdpMode::Native {
                let problem = format!("cannot attach to {name} in native mode: {problem}");
                bail!(Fixable::new(problem, format!("{fix}, or --xdp-mode generic (slower)")));
            }
            tracing::warn!(
                "{name} is filtered in generic mode, which is slower: {problem}; try: {fix}"
            );
        }
        self.attach_anew(interface, XdpMode::Generic)
            .with_context(|| format!("cannot attach to {name}"))
    }

    fn take_over(&self, interface: &Interface, running: Attached) -> Result<Attached> {
        let variant = variant(interface, running.mode);
        // Some drivers reset the port whenever the program is swapped.
        if self.pinned_program_id(&interface.name, variant) == Some(running.program_id) {
            return Ok(running);
        }
        let link = link::live(&self.pins().link(&interface.name), interface)?
            .context("its link has just gone")?;
        let mut program = self.load_program(&interface.name, variant)?;
        let xdp = program.xdp_mut()?;
        let program_id = xdp.info()?.id();
        let id = xdp.attach_to_link(link.try_into()?)?;
        // The pin keeps the link; this descriptor of it can go.
        drop(xdp.take_link(id)?);
        Ok(Attached { program_id, ..running })
    }

    fn attach_anew(&self, interface: &Interface, mode: XdpMode) -> Result<Attached> {
        let mut program = self.load_program(&interface.name, variant(interface, mode))?;
        let xdp = program.xdp_mut()?;
        let program_id = xdp.info()?.id();
        let flag = if mode == XdpMode::Generic {
            programs::XdpMode::Skb
        } else {
            programs::XdpMode::Driver
        };
        let id = xdp.attach_to_if_index(interface.index, flag)?;
        FdLink::try_from(xdp.take_link(id)?)?.pin(self.pins().link(&interface.name))?;
        Ok(Attached { mode, program_id })
    }
}
