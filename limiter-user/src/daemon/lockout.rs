//! The addresses without which the operator would lose this host.

use crate::{host::networks, policy::network::Network};
use anyhow::{Result, bail};
use std::net::IpAddr;

/// Each with what it is.
pub fn lifelines(ssh_address: Option<IpAddr>) -> Result<Vec<(IpAddr, &'static str)>> {
    let gateways =
        networks::gateways()?.into_iter().map(|gateway| (gateway, "a gateway of this host"));
    Ok(ssh_address
        .map(|address| (address, "your SSH address"))
        .into_iter()
        .chain(gateways)
        .collect())
}

pub fn refuse_to_deny(networks: &[Network], ssh_address: Option<IpAddr>) -> Result<()> {
    for (address, role) in lifelines(ssh_address)? {
        if let Some(network) = networks.iter().find(|network| network.contains(address)) {
            bail!(
                "{network} covers {address}, {role}; nothing was added\n  try: --force, if you mean it"
            );
        }
    }
    Ok(())
}
