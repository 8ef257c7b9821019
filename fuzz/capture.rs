#![no_main]

use limiter_user::{policy::file, simulate};

const CONFIG: &str = "max-sources = 1\n[[rule]]\nname = 'a'\nper-source = { rate = '2/s', bandwidth = '9kbit/s' }\ntotal.rate = '9/s'";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    simulate::run(&file::parse(CONFIG, "fuzz.toml".as_ref()).unwrap(), bytes).ok();
});
