//! The scenes that the tests and the benchmark share. Each has two crowds of visitors, and then peace ends.

use super::{Ask, Crowd, Pace, Scene, Server, Site};
use std::ops::Range;

pub const RETURNING: usize = 0;
pub const NEWCOMERS: usize = 1;
pub const PEACE: f64 = 20.0;
const END: f64 = 55.0;
const TROUBLE: Range<f64> = PEACE..END;
/// From ten seconds into the trouble, for as long as a visit can still end in it.
pub const MEASURED: Range<f64> = PEACE + 10.0..END - 2.0;

pub type Named = (&'static str, Scene);

pub fn named(all: Vec<Named>, name: &str) -> Scene {
    all.into_iter().find(|it| it.0 == name).unwrap().1
}

fn scene(site: Site, others: impl IntoIterator<Item = Crowd>) -> Scene {
    let visitors = [Crowd::visitors(12, 5.0, 0.0..END), Crowd::visitors(0, 5.0, 0.0..END)];
    Scene { length: END, site, crowds: visitors.into_iter().chain(others).collect() }
}

fn after_longer_peace(mut scene: Scene) -> Scene {
    let later = |time: &mut f64| *time += if *time == 0.0 { 0.0 } else { 2.0 * PEACE };
    scene.crowds.iter_mut().flat_map(|it| [&mut it.time.start, &mut it.time.end]).for_each(later);
    later(&mut scene.length);
    scene
}

fn on(server: Server) -> Site {
    Site { server, ..Site::default() }
}

fn tls(server: Server) -> Site {
    Site { is_tls: true, ..on(server) }
}

fn apache() -> Site {
    Site { slots: 150, ..on(Server::Apache) }
}

fn over_http2(mut scene: Scene) -> Scene {
    scene.crowds.iter_mut().for_each(|crowd| crowd.is_http2 = true);
    scene
}

pub fn bots() -> Vec<Named> {
    let (nginx, bots) = (Site::default, |sources, each| Crowd::bots(sources, each, TROUBLE));
    let reconnecting = |sources| Crowd { requests: 1, ..bots(sources, 1) };
    let slow = Crowd { asks: Ask::Trickle(3.0), ..bots(20, 50) };
    let handshakes = Crowd { asks: Ask::Handshake, ..bots(20, 50) };
    vec![
        ("20 bots with 50 connections", scene(nginx(), [bots(20, 50)])),
        (
            "the same in a container",
            scene(Site { is_in_container: true, ..nginx() }, [bots(20, 50)]),
        ),
        ("the same on PHP-FPM", scene(on(Server::NginxAndPhp), [bots(20, 50)])),
        ("the same on Apache", scene(apache(), [bots(20, 50)])),
        ("1,000 bots with one connection", scene(nginx(), [bots(1000, 1)])),
        ("the same on Caddy", scene(on(Server::Caddy), [bots(1000, 1)])),
        ("300 bots that reconnect", scene(nginx(), [reconnecting(300)])),
        ("one crawler with 200 connections", scene(nginx(), [bots(1, 200)])),
        (
            "TLS handshakes",
            scene(Site { handshake: 0.005, ..tls(Server::NginxAndGunicorn) }, [handshakes]),
        ),
        (
            "HTTP/2, 20 bots with 25 streams",
            over_http2(scene(
                tls(Server::NginxAndGunicorn),
                [Crowd { streams: 25, ..bots(20, 1) }],
            )),
        ),
        (
            "HTTP/2, one request a connection",
            over_http2(scene(tls(Server::NginxAndGunicorn), [reconnecting(300)])),
        ),
        ("slow connections on nginx", scene(Site { slots: 768, ..nginx() }, [slow.clone()])),
        ("slow connections on Apache", scene(apache(), [slow])),
    ]
}

/// A swarm that uses each address for one request, at so many `times` the site's capacity.
fn swarm(capacity: f64, times: f64, length: f64) -> Scene {
    let workers = (capacity / 10.0).ceil();
    let site = Site { workers: workers as usize, work: workers / capacity, ..Site::default() };
    let (rate, peace) = ((capacity / 8.0).min(4.0), 3.0 * PEACE);
    let single = |sources, rate, start| Crowd {
        requests: 1,
        ..Crowd::visitors(sources, rate, start..peace + length)
    };
    let crowds = vec![
        single((rate * 3.0).ceil() as u32, rate, 0.0),
        single(0, rate, 0.0),
        single(0, capacity * times, peace),
    ];
    Scene { length: peace + length, site, crowds }
}

pub fn swarms() -> Vec<Named> {
    vec![
        ("2/s, 3 times", swarm(2.0, 3.0, 300.0)),
        ("2/s, 30 times", swarm(2.0, 30.0, 300.0)),
        ("20/s, 3 times", swarm(20.0, 3.0, 90.0)),
        ("20/s, 30 times", swarm(20.0, 30.0, 90.0)),
    ]
}

/// A day on which each reader of a site of this capacity comes twice, and the next, which begins with a swarm.
pub fn two_days(capacity: f64) -> [Scene; 2] {
    const PAUSE: f64 = 110.0;
    let [mut first, mut second] = [(); 2].map(|()| swarm(capacity, 3.0, 0.0));
    let Pace::Open(rate) = first.crowds[RETURNING].pace else { unreachable!() };
    let readers = (rate * PAUSE) as u32;
    first.length = 2.0 * PAUSE + 5.0;
    first.crowds.truncate(2);
    first.crowds.iter_mut().for_each(|crowd| crowd.time = 0.0..2.0 * PAUSE + 3.0);
    first.crowds[RETURNING].pace = Pace::Closed { clients: readers, pause: PAUSE };
    second.length = PAUSE;
    second.crowds.iter_mut().for_each(|crowd| crowd.time = 0.0..PAUSE);
    [first, second].map(|mut scene| {
        scene.crowds[RETURNING].sources = readers;
        scene
    })
}

/// Nothing may be refused in any of these.
pub fn honest() -> Vec<Named> {
    let nginx = Site::default;
    let users = |count, asks| Crowd { asks, ..Crowd::bots(count, 1, TROUBLE) };
    let sockets = |count| users(count, Ask::Events { every: 1.0, replies: true });
    let from_the_start = |crowd| Crowd { time: 0.0..END, ..crowd };
    let proxies = |rate, time| Crowd { same_as: Some(2), ..Crowd::visitors(3, rate, time) };
    let tester = [
        Crowd::visitors(1, 1.0, 0.0..PEACE),
        Crowd { same_as: Some(2), ..Crowd::bots(1, 200, TROUBLE) },
    ];
    let slow_page =
        Crowd { asks: Ask::Wait(3.0..3.0), requests: 1, ..Crowd::visitors(0, 50.0, TROUBLE) };
    vec![
        ("long polls", scene(nginx(), [users(500, Ask::Wait(0.5..10.0))])),
        ("WebSockets", scene(nginx(), [sockets(500)])),
        (
            "server-sent events",
            scene(nginx(), [users(500, Ask::Events { every: 2.0, replies: false })]),
        ),
        ("uploads", scene(nginx(), [users(50, Ask::Upload(8.0))])),
        ("downloads", scene(nginx(), [users(50, Ask::Download(8.0))])),
        ("a slow page", scene(nginx(), [slow_page])),
        ("a database that stalls", scene(Site { stall: PEACE..PEACE + 15.0, ..nginx() }, [])),
        (
            "a restart",
            scene(
                Site { restart: Some(PEACE), handshake: 0.005, ..tls(Server::NginxAndGunicorn) },
                [from_the_start(sockets(500))],
            ),
        ),
        ("a load test from a known address", scene(nginx(), tester)),
        (
            "three proxies at full load",
            scene(
                nginx(),
                [
                    proxies(15.0, 0.0..END),
                    Crowd { same_as: Some(2), ..Crowd::bots(3, 200, TROUBLE) },
                ],
            ),
        ),
    ]
}

/// Real visitors at three times the capacity, who come whatever happens or else wait for each page.
pub fn crowds() -> Vec<Named> {
    let waiting = Pace::Closed { clients: 600, pause: 4.0 };
    let closed = Crowd { pace: waiting, patience: 30.0, ..Crowd::visitors(600, 0.0, TROUBLE) };
    vec![
        ("a crowd that keeps coming", scene(Site::default(), [Crowd::visitors(0, 150.0, TROUBLE)])),
        ("a crowd that waits", scene(Site::default(), [closed])),
    ]
}

/// By an attacker who knows the defence.
pub fn cunning() -> Vec<Named> {
    let nginx = Site::default;
    let pausing = |sources, each, pause| Crowd {
        pace: Pace::Closed { clients: sources * each, pause },
        requests: 2,
        ..Crowd::bots(sources, each, TROUBLE)
    };
    let warm = |sources: u32, each| {
        let calm = Pace::Closed { clients: sources, pause: (f64::from(sources) / 50.0).max(2.0) };
        let browsing =
            Crowd { pace: calm, requests: 1, ..Crowd::visitors(sources, 0.0, 0.0..PEACE) };
        after_longer_peace(scene(
            nginx(),
            [browsing, Crowd { same_as: Some(2), ..Crowd::bots(sources, each, TROUBLE) }],
        ))
    };
    let rotating = Crowd { requests: 1, ..Crowd::visitors(0, 600.0, TROUBLE) };
    let leaving = Crowd { asks: Ask::Wait(5.0..5.0), patience: 1.0, ..rotating.clone() };
    let slowly = Crowd {
        asks: Ask::Trickle(3.0),
        pace: Pace::Open(30.0),
        ..Crowd::bots(1, 1, PEACE..END + PEACE)
    };
    let mut creeping = scene(Site { slots: 768, ..nginx() }, [slowly]);
    creeping.length = END + PEACE + 5.0;
    creeping.crowds.iter_mut().for_each(|crowd| crowd.time.end = creeping.length);
    vec![
        ("1,000 bots that pause for 3 s", scene(nginx(), [pausing(1000, 1, 3.0)])),
        ("20 bots with 50 connections that pause for 3 s", scene(nginx(), [pausing(20, 50, 3.0)])),
        ("4 warmed-up bots with 250 connections", warm(4, 250)),
        ("20 warmed-up bots with 50 connections", warm(20, 50)),
        ("300 warmed-up bots with one connection", warm(300, 1)),
        (
            "a new address of one subnet for each request",
            scene(nginx(), [Crowd { is_one_subnet: true, ..rotating.clone() }]),
        ),
        ("one address that takes all slots in 25 s", creeping),
        ("a new address anywhere for each request", scene(nginx(), [rotating])),
        ("the same, asking for a slow page and leaving", scene(nginx(), [leaving])),
    ]
}
