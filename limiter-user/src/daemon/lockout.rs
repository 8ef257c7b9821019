//! The addresses without which the operator would lose this host.

use super::Engine;
use crate::{
    host::networks,
    policy::{entry::List, network::Network},
};
use anyhow::{Result, bail};
use std::net::IpAddr;

/// An address, and what it is.
type Lifeline = (IpAddr, &'static str);

fn covered(network: Network, lifelines: &[Lifeline]) -> Option<String> {
    lifelines
        .iter()
        .find(|(address, _)| network.contains(*address))
        .map(|(address, role)| format!("{address}, {role}"))
}

/// What an entry from another host must not cover here.
pub fn danger_from_afar(list: List, network: Network, lifelines: &[Lifeline]) -> Option<String> {
    let everything = (network.net().prefix_len() == 0).then(|| "every address".to_owned());
    everything.or(covered(network, lifelines).filter(|_| list == List::Deny))
}

impl Engine {
    pub(super) fn lifelines(&self, ssh_address: Option<IpAddr>) -> Result<Vec<Lifeline>> {
        let gateways =
            networks::gateways()?.into_iter().map(|gateway| (gateway, "a gateway of this host"));
        let servers =
            self.fleet.server_addresses.iter().map(|&address| (address, "the fleet's server"));
        Ok(ssh_address
            .map(|address| (address, "your SSH address"))
            .into_iter()
            .chain(gateways)
            .chain(servers)
            .collect())
    }

    /// A warning for each that the configuration or one of its feeds denies.
    pub(super) fn denied_lifelines(&self, ssh_address: Option<IpAddr>) -> Result<Vec<String>> {
        let config = self.config();
        let deny_feeds = config.feeds.iter().filter(|feed| feed.action == Some(List::Deny));
        let copies: Vec<_> = deny_feeds.filter_map(|feed| self.wanted.feeds.of(feed)).collect();
        let is_denied = |&(address, _): &Lifeline| {
            config.deny.iter().any(|network| network.contains(address))
                || copies.iter().any(|copy| copy.acts_on(address))
        };
        let denied = self.lifelines(ssh_address)?.into_iter().filter(is_denied);
        Ok(denied
            .map(|(address, role)| format!("the configuration denies {address}, {role}"))
            .collect())
    }

    pub(super) fn refuse_to_deny(
        &self,
        networks: &[Network],
        ssh_address: Option<IpAddr>,
    ) -> Result<()> {
        let lifelines = self.lifelines(ssh_address)?;
        for &network in networks {
            if let Some(lifeline) = covered(network, &lifelines) {
                bail!(
                    "{network} covers {lifeline}; nothing was added\n  try: --force, if you mean it"
                );
            }
        }
        Ok(())
    }
}
