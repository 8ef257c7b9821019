//! Honest scenes that are drawn by lot, for the search for harm.

use super::{Ask, Crowd, Scene, Server, Site, scenes::PEACE};
use fastrand::Rng;

const END: f64 = 50.0;

/// The site has room for all the work that it gets, unless it stalls.
pub fn honest(seed: u64) -> Scene {
    let random = &mut Rng::with_seed(seed);
    let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
    let [work, workers, load, round_trip] =
        [(0.005, 0.4), (2.0, 32.0), (0.02, 0.5), (0.001, 0.2)].map(|it| between(it.0, it.1));
    let [count, time, spread, stall] =
        [(20.0, 500.0), (0.5, 20.0), (1.0, 10.0), (1.0, 20.0)].map(|it| between(it.0, it.1));
    let mut site = Site {
        server: [Server::NginxAndGunicorn, Server::NginxAndPhp][random.usize(..2)],
        is_tls: random.bool(),
        workers: workers as usize,
        work,
        page_bytes: [200, 5000][random.usize(..2)],
        round_trip,
        ..Site::default()
    };
    let rate = (load * site.capacity() / 8.0).min(20.0);
    let mut crowds = vec![
        Crowd::visitors(1 + (3.0 * rate) as u32, rate, 0.0..END),
        Crowd::visitors(0, rate, 0.0..END),
    ];
    let asks = match random.usize(..7) {
        0 => Ask::Wait(time..time),
        1 | 2 => Ask::Wait(time / spread..time),
        3 => Ask::Events { every: time, replies: random.bool() },
        4 => Ask::Upload(time),
        5 => Ask::Download(time),
        _ => {
            site.stall = PEACE..PEACE + stall;
            return Scene { length: END, site, crowds };
        }
    };
    let start = [0.0, PEACE, PEACE][random.usize(..3)];
    let coming = Crowd {
        requests: 1 + random.u32(..3),
        patience: 60.0,
        ..Crowd::visitors(0, count / 20.0, start..END)
    };
    let staying = Crowd::bots(count as u32, 1, start..END);
    crowds.push(Crowd { asks, ..if random.bool() { coming } else { staying } });
    Scene { length: END, site, crowds }
}
