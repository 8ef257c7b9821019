//! Why a driver refuses native XDP.

use super::interface::Interface;

pub fn why_not_native(interface: &Interface, error: &anyhow::Error) -> String {
    let code =
        error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error());
    match code {
        Some(libc::EOPNOTSUPP) => {
            "its driver has no XDP support, or none with these settings".to_owned()
        }
        _ => format!("its driver refused, at an MTU of {}: {error:#}", interface.mtu),
    }
}
