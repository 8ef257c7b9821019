//! The packet path counts time since boot in 64ths of a nanosecond. That is fine enough to charge
//! a small frame at 100 Gbit/s, and lasts nine years.

pub type Time = u64;

pub const NANOSECOND: Time = 64;
pub const MILLISECOND: Time = 1_000_000 * NANOSECOND;
pub const SECOND: Time = 1000 * MILLISECOND;
pub const FOREVER: Time = Time::MAX;

/// The longest kernel tick (`CONFIG_HZ=100`), and so the most that the coarse clock lags.
pub const LONGEST_TICK: Time = 10 * MILLISECOND;

/// Records of sources keep time in beats.
pub const BEATS_A_SECOND: u64 = 16;
pub const BEAT: Time = SECOND / BEATS_A_SECOND;

/// A reading of the clock. Dividing is slow, so it comes with its whole milliseconds, beats and seconds.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Now {
    pub time: Time,
    pub millisecond: u64,
    pub beat: u64,
    pub second: u64,
}

impl From<Time> for Now {
    #[inline(always)]
    fn from(time: Time) -> Self {
        let beat = time / BEAT;
        Self { time, millisecond: time / MILLISECOND, beat, second: beat / BEATS_A_SECOND }
    }
}
