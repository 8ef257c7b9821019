//! The DHCP servers that this host has its addresses from.

use limiter_policy::network::parse_address;
use std::{collections::BTreeSet, fs, net::IpAddr};

/// Where systemd-networkd, NetworkManager and dhclient keep their leases.
const LEASE_FOLDERS: [&str; 5] = [
    "/run/systemd/netif/leases",
    "/run/NetworkManager/devices",
    "/var/lib/NetworkManager",
    "/var/lib/dhcp",
    "/var/lib/dhclient",
];
/// What each DHCP client writes before the server's address.
const KEYS: [&str; 3] =
    ["SERVER_ADDRESS=", "dhcp4.dhcp_server_identifier=", "option dhcp-server-identifier "];
const MAX_LEASE_BYTES: u64 = 1 << 20;

pub fn servers() -> BTreeSet<IpAddr> {
    let files = LEASE_FOLDERS.iter().flat_map(fs::read_dir).flatten().flatten();
    let is_lease = |file: fs::Metadata| file.is_file() && file.len() <= MAX_LEASE_BYTES;
    let leases = files.filter(|file| file.metadata().is_ok_and(is_lease));
    let texts = leases.flat_map(|file| fs::read(file.path()));
    texts.filter_map(|bytes| server_in(&String::from_utf8_lossy(&bytes))).collect()
}

/// dhclient appends each lease, so the last one counts.
fn server_in(lease: &str) -> Option<IpAddr> {
    lease.lines().rev().find_map(|line| {
        let value = KEYS.iter().find_map(|key| line.trim().strip_prefix(key))?;
        parse_address(value.trim_end_matches(';'))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_client_names_its_latest_server() {
        for lease in [
            "ADDRESS=192.0.2.1\nSERVER_ADDRESS=192.0.2.67\n",
            "[dhcp4]\ndhcp4.dhcp_server_identifier=192.0.2.67\n",
            "lease {\n  option dhcp-server-identifier 10.0.0.1;\n}\n\
             lease {\n  option dhcp-server-identifier 192.0.2.67;\n}\n",
        ] {
            assert_eq!(super::server_in(lease), Some([192, 0, 2, 67].into()));
        }
    }
}
