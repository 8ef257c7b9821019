use limiter_common::state::ban::MAX_BANS;
use limiter_tests::{
    frame::{Frame, forge, scattered},
    kernel::{Kernel, MILLISECOND, SECOND, one_rule},
};

const GAME: &str = "ports = [5300]\nper-source.rate = '10/s'\nban = { drops = 100, within = '1s', for = '1min' }\n";

#[test]
fn a_ban_covers_one_rule_for_its_time_and_spares_tiers() {
    let tier = "[[tier]]\nname = 'nat'\nnetworks = '203.0.113.0/24'\nmultiplier = 1\n";
    let kernel = Kernel::new(&format!("{tier}{}", one_rule(GAME)));
    let (flooder, shared) = (Frame::from("2001:db8::5"), Frame::from("203.0.113.1"));
    assert_eq!((kernel.passed_of(109, &flooder), kernel.passed_of(999, &shared)), (10, 10));
    assert_eq!([kernel.reason(&flooder), kernel.reason(&flooder)], ["per_source", "banned"]);
    assert_eq!(kernel.at(59 * SECOND).reason(&Frame::from("2001:db8::6")), "banned");
    assert!(kernel.passes(&flooder.clone().to_port(22)) && kernel.passes(&shared));
    assert!(kernel.at(60 * SECOND).passes(&flooder));
}

#[test]
fn ten_times_the_threshold_bans_and_half_never_does_inside_a_spoofed_flood() {
    for total in ["", "total.rate = '200/s'"] {
        let kernel =
            Kernel::new(&format!("max-sources = 500\n{}", one_rule(&format!("{GAME}{total}"))));
        let (heavy, light, mut noise) = (
            Frame::from("198.51.100.1"),
            Frame::from("198.51.100.2"),
            Frame::from("16.0.0.1").bytes(),
        );
        for millisecond in 0..3000 {
            for n in 0..10 {
                forge(&mut noise, scattered(millisecond * 10 + n));
                kernel.at(millisecond * MILLISECOND).passes_bytes(&noise);
            }
            kernel.passes(&heavy);
            kernel.passed_of(u64::from(millisecond % 17 == 0), &light);
            if millisecond == 999 {
                assert_eq!(kernel.reason(&heavy), "banned");
            }
        }
        assert_eq!(kernel.datapath.maps().bans().unwrap().all().unwrap().len(), 1);
    }
}

#[test]
fn bans_are_capped_in_number() {
    let kernel = Kernel::new(&one_rule(
        "per-source.rate = '0/s'\nban = { drops = 1, within = '1s', for = '1h' }",
    ));
    let mut bytes = Frame::from("16.0.0.1").bytes();
    for n in 0..MAX_BANS as u64 + 50 {
        forge(&mut bytes, scattered(n));
        kernel.passes_bytes(&bytes);
    }
    assert_eq!(kernel.datapath.maps().bans().unwrap().all().unwrap().len(), MAX_BANS);
    assert_eq!(kernel.datapath.maps().sum(|cpu| cpu.local.bans_missed).unwrap(), 50);
}
