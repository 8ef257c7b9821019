//! Where the person at the keyboard is logged in from.

use std::{fs, net::IpAddr};

/// sudo clears the environment, so this looks at the processes above too.
pub fn client_address() -> Option<IpAddr> {
    let parent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(std::process::id()), parent).take(64).find_map(|pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        String::from_utf8_lossy(&environment).split('\0').find_map(|variable| {
            let value =
                variable.strip_prefix("SSH_CONNECTION=").or(variable.strip_prefix("SSH_CLIENT="))?;
            value.split([' ', '%']).next()?.parse().ok()
        })
    })
}
