use limiter_tests::{
    assert_near,
    baselines::Baselines,
    frame::{Frame, forge},
    kernel::{Kernel, MILLISECOND},
};

/// Ten million random addresses in ten seconds, beside 1,000 sources at three times their limit.
fn flooders_keep_their_limit(noise_port: u16) {
    let kernel = Kernel::new(
        "[[rule]]\nname = 'slow'\nports = [1]\nper-source.rate = '5/h'\n\
         [[rule]]\nname = 'fast'\nper-source.rate = '10/s'",
    );
    let mut driver = Baselines::default();
    driver.aim(kernel.xdp(), &Frame::from("16.0.0.1").to_port(noise_port), 1 << 31);
    let (mut bytes, mut passed) = (Frame::from("16.0.0.1").bytes(), [0; 1000]);
    for step in 0..=250 {
        kernel.at(step * 40 * MILLISECOND);
        for (n, passed) in (1_u32..).zip(&mut passed) {
            // Addresses that the driver would reach only beyond its 2^31 sources.
            forge(&mut bytes, (n | 1 << 31).wrapping_mul(0x9e37_79b1).to_be_bytes().into());
            *passed += (0..if step == 0 { 12 } else { 2 })
                .filter(|_| kernel.passes_bytes(&bytes))
                .count() as u64;
        }
        driver.drive(40_000);
    }
    passed.iter().for_each(|&passed| assert_near(passed, 110.0, 0.05));
    let refused: u64 = kernel
        .counts()
        .iter()
        .filter(|(key, _)| key.1 == "drop")
        .map(|(_, count)| count.packets)
        .sum();
    assert_eq!(refused, 512_000 - passed.iter().sum::<u64>(), "some of the noise was refused");
    let usage = kernel.datapath.maps().usage().unwrap();
    assert!(usage.evictions > 0 && usage.buckets > 1000, "{usage:?}");
}

mod slow {
    use super::*;

    #[test]
    fn flooders_keep_their_limit_among_millions_of_addresses() {
        flooders_keep_their_limit(2);
    }

    #[test]
    fn flooders_keep_their_limit_among_millions_under_a_much_slower_rule() {
        flooders_keep_their_limit(1);
    }
}
