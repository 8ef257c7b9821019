#![no_main]

use limiter_user::{listfile, policy::network_set::NetworkSet};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(listed) = listfile::read(bytes, &Default::default()) {
        let networks = listed.networks();
        assert_eq!(networks.networks().collect::<NetworkSet>(), networks);
    }
});
