//! Asks the kernel about its network. Unlike `/sys`, netlink always means our own namespace.

use anyhow::{Result, bail};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use std::ops::ControlFlow;

/// Hands each answer to `each`, since a router's tables can be too large to collect.
pub fn dump(
    request: RouteNetlinkMessage,
    mut each: impl FnMut(RouteNetlinkMessage) -> ControlFlow<()>,
) -> Result<()> {
    let mut request = NetlinkMessage::from(request);
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    let socket = Socket::new(NETLINK_ROUTE)?;
    socket.send(&bytes, 0)?;
    loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = &bytes[..];
        while let Some(&len) = rest.first_chunk() {
            let len = (u32::from_ne_bytes(len) as usize).max(1).next_multiple_of(4);
            // One device with an attribute that the library cannot read must not hide the others.
            let flow = match NetlinkMessage::deserialize(rest).map(|message| message.payload) {
                Ok(NetlinkPayload::InnerMessage(message)) => each(message),
                Ok(NetlinkPayload::Done(_)) => ControlFlow::Break(()),
                Ok(NetlinkPayload::Error(error)) => bail!("netlink: {error}"),
                _ => ControlFlow::Continue(()),
            };
            if flow.is_break() {
                return Ok(());
            }
            rest = rest.get(len..).unwrap_or_default();
        }
    }
}

/// A socket that receives a message whenever an interface changes.
pub fn subscribe_to_links() -> Result<Socket> {
    let mut socket = Socket::new(NETLINK_ROUTE)?;
    socket.bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
    Ok(socket)
}
