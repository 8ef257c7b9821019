//! Attaches the program to an interface through a pinned link.

use super::{Datapath, PROGRAM, Pins, Variant};
use crate::{
    host::{
        driver,
        interface::{Attached, Framing, Interface},
    },
    policy::{config::XdpMode, name::InterfaceName},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::programs::{
    self,
    links::{FdLink, PinnedLink},
    loaded_programs,
};
use std::{
    ffi::CString,
    fs, io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

/// The link that is pinned at `path`, if it is what runs on the interface now.
pub(super) fn live(path: &Path, interface: &Interface) -> Result<Option<FdLink>> {
    let (Some(running), true) = (interface.xdp, path.try_exists()?) else { return Ok(None) };
    let link = FdLink::from(PinnedLink::from_pin(path)?);
    Ok((link.info()?.program_id() == running.program_id).then_some(link))
}

impl Pins {
    /// Fails if attaching would mean replacing another program, or a gap.
    pub fn check(&self, interface: &Interface, wanted: XdpMode) -> Result<()> {
        interface.check_framing()?;
        let (name, Some(running)) = (&interface.name, interface.xdp) else { return Ok(()) };
        if live(&self.link(name), interface)?.is_none() {
            bail!(
                "{name} already runs {}, and limiter never replaces another program\n  \
                 try: stop whatever attached it; `limiter detach --pin-dir D` removes a limiter",
                describe_program(running.program_id)
            );
        }
        ensure!(
            wanted == XdpMode::Auto || wanted == running.mode,
            "the filter on {name} runs in {} mode, which cannot change without a gap\n  \
             try: limiter detach, then start again",
            running.mode
        );
        Ok(())
    }

    /// Removes the link of an interface that is gone or renamed.
    pub fn detach(&self, interface: &InterfaceName) -> Result<()> {
        let path = self.link(interface);
        if path.exists() { remove(&path) } else { Ok(()) }
    }
}

impl Datapath {
    /// Takes over a link that is there without a gap, or else makes one.
    pub fn attach(&self, interface: &Interface, wanted: XdpMode) -> Result<Attached> {
        self.pins.check(interface, wanted)?;
        let name = &interface.name;
        let variant = |mode| Variant {
            has_ethernet: interface.framing == Framing::Ethernet,
            is_generic: mode == XdpMode::Generic,
        };
        if let Some(running) = interface.xdp {
            // Some drivers reset the port whenever the program is swapped.
            if self.pinned_program_id(name, variant(running.mode)) == Some(running.program_id) {
                return Ok(running);
            }
            let link = live(&self.pins.link(name), interface)?.context("its link has just gone")?;
            let mut program = self.load_program(name, variant(running.mode))?;
            let xdp = program.xdp_mut()?;
            let program_id = xdp.info()?.id();
            let id = xdp.attach_to_link(link.try_into()?)?;
            // The pin keeps the link; this descriptor of it can go.
            drop(xdp.take_link(id)?);
            return Ok(Attached { program_id, ..running });
        }
        self.pins.detach(name)?;
        let attach = |mode, flag| {
            let mut program = self.load_program(name, variant(mode))?;
            let xdp = program.xdp_mut()?;
            let program_id = xdp.info()?.id();
            let id = xdp.attach_to_if_index(interface.index, flag)?;
            FdLink::try_from(xdp.take_link(id)?)?.pin(self.pins.link(name))?;
            anyhow::Ok(Attached { mode, program_id })
        };
        if wanted != XdpMode::Generic {
            let reason = match attach(XdpMode::Native, programs::XdpMode::Driver) {
                Ok(attached) => return Ok(attached),
                Err(error) => driver::why_not_native(interface, &error),
            };
            if wanted == XdpMode::Native {
                bail!(
                    "cannot attach to {name} in native mode: {reason}\n  or: --xdp-mode generic (slower)"
                );
            }
            tracing::warn!(
                "{name} is filtered in generic mode, which is slower: {}",
                reason.replace("\n  ", "; ").replace('\n', "; ")
            );
        }
        attach(XdpMode::Generic, programs::XdpMode::Skb)
            .with_context(|| format!("cannot attach to {name}"))
    }
}

/// Reading another program's name takes `CAP_SYS_ADMIN`; the id is always known.
fn name_of(id: u32) -> Option<String> {
    Some(loaded_programs().flatten().find(|program| program.id() == id)?.name_as_str()?.to_owned())
}

pub fn is_own_program(id: u32) -> Option<bool> {
    name_of(id).map(|name| name == PROGRAM)
}

pub fn describe_program(id: u32) -> String {
    match name_of(id) {
        Some(name) => format!("the XDP program `{name}` (id {id})"),
        None => format!("the XDP program with id {id} (see: bpftool prog show id {id})"),
    }
}

/// Detaches at once. Unpinning alone would do it some time later, and aya has no call for this.
pub(super) fn remove(path: &Path) -> Result<()> {
    const BPF_OBJ_GET: libc::c_int = 7;
    const BPF_LINK_DETACH: libc::c_int = 34;
    let name = CString::new(path.as_os_str().as_bytes())?;
    let get = [name.as_ptr() as u64, 0];
    // SAFETY: the attribute is a path, which outlives the call, and zeroed flags.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_OBJ_GET, &get, size_of_val(&get)) };
    if fd < 0 {
        return Err(
            anyhow!(io::Error::last_os_error()).context(format!("cannot open {}", path.display()))
        );
    }
    // SAFETY: the kernel has just given us this descriptor.
    let link = unsafe { OwnedFd::from_raw_fd(fd as i32) };
    let detach = link.as_raw_fd();
    // SAFETY: the attribute is one descriptor. If the call fails, unpinning still detaches.
    unsafe { libc::syscall(libc::SYS_bpf, BPF_LINK_DETACH, &detach, size_of_val(&detach)) };
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
}
