#![no_main]

use limiter_policy::file;
use limiter_simulate::{Capture, Incoming};

const CONFIG: &str = "max-sources = 1\n[[rule]]\nname = 'a'\nper-source = { rate = '2/s', bandwidth = '9kbit/s' }\ntotal.rate = '9/s'";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    limiter_simulate::run(
        &file::parse(CONFIG, "fuzz.toml".as_ref()).unwrap(),
        std::num::NonZeroU64::MIN,
        Capture { input: &mut { bytes }, wanted: &Incoming::default() },
    )
    .ok();
});
