//! A program on an interface's outgoing hook, as a tc filter. Linux before 6.6 has no other way.

use crate::netlink::{Attributes, Request, attribute};
use anyhow::{Context, Result, ensure};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

/// The length of `struct tcmsg`, and the handles that it names.
const HEADER_LEN: usize = 20;
const QDISC: u32 = 0xffff_0000;
const CLSACT: u32 = 0xffff_fff1;
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;
/// The priority and the handle tell our filter from others. A priority holds one kind of filter, so ours is not 1.
const PRIORITY: u32 = 7;
const HANDLE: u32 = 0x4c49_4d54;
const TCA_BPF_FD: u16 = 6;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_FLAGS: u16 = 8;
const DIRECT_ACTION: u32 = 1;

fn header(index: u32, handle: u32, parent: u32, info: u32) -> Vec<u8> {
    bytemuck::cast_slice(&[0, index, handle, parent, info]).to_vec()
}

fn qdisc(index: u32) -> Vec<u8> {
    [header(index, QDISC, CLSACT, 0), attribute(libc::TCA_KIND, b"clsact\0")].concat()
}

fn filter(index: u32) -> Vec<u8> {
    let info = PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    [header(index, HANDLE, EGRESS, info), attribute(libc::TCA_KIND, b"bpf\0")].concat()
}

/// Says whether the interface had none.
pub fn add_qdisc(index: u32) -> Result<bool> {
    match Request::route(libc::RTM_NEWQDISC, &qdisc(index)).perform(NLM_F_CREATE | NLM_F_EXCL) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        result => return result.map(|()| true).context("cannot add a clsact qdisc"),
    }
    let mut is_clsact = false;
    Request::route(libc::RTM_GETQDISC, &header(index, 0, 0, 0)).dump(|message| {
        is_clsact |= message.get(4..8) == Some(&index.to_ne_bytes())
            && Attributes::after(HEADER_LEN, message).text(libc::TCA_KIND) == Some("clsact");
    })?;
    ensure!(
        is_clsact,
        "it has an ingress qdisc, which has no outgoing hook; replace that with clsact"
    );
    Ok(false)
}

/// Replaces an earlier filter of ours in one step.
pub fn put_filter(index: u32, program: BorrowedFd) -> Result<()> {
    let options = [
        attribute(TCA_BPF_FD, &program.as_raw_fd().to_ne_bytes()),
        attribute(TCA_BPF_NAME, b"limiter\0"),
        attribute(TCA_BPF_FLAGS, &DIRECT_ACTION.to_ne_bytes()),
    ];
    let body = [filter(index), attribute(libc::TCA_OPTIONS, &options.concat())].concat();
    let put = Request::route(libc::RTM_NEWTFILTER, &body).perform(NLM_F_CREATE | NLM_F_REPLACE);
    put.context("cannot add a tc filter")
}

/// The interface, its qdisc or the filter may be gone already.
fn remove(kind: u16, body: &[u8]) -> io::Result<()> {
    Request::route(kind, body).perform(0).or_else(|error| match error.raw_os_error() {
        Some(libc::ENODEV | libc::ENOENT | libc::EINVAL) => Ok(()),
        _ => Err(error),
    })
}

pub fn remove_filter(index: u32) -> Result<()> {
    remove(libc::RTM_DELTFILTER, &filter(index)).context("cannot remove the tc filter")
}

/// The qdisc stays if others have put filters on it.
pub fn remove_qdisc(index: u32) -> Result<()> {
    let mut is_used = false;
    for hook in [INGRESS, EGRESS] {
        Request::route(libc::RTM_GETTFILTER, &header(index, 0, hook, 0))
            .dump(|_| is_used = true)?;
    }
    if is_used {
        Ok(())
    } else {
        remove(libc::RTM_DELQDISC, &qdisc(index)).context("cannot remove the qdisc")
    }
}
