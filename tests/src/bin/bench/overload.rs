//! A game server that reads 10,000 packets a second, with no filter and with an untuned one.

use crate::series::heading;
use limiter_tests::{
    container::{container, publish_udp},
    crowd::Flood,
    daemon::Host,
    game::{Attacker, CAPACITY, Heard, Play, Server, Setup},
    net::Namespace,
    visitors::open_to_visitors,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::net::UdpSocket;

pub fn untuned(is_filtered: bool) -> Host {
    let host = if is_filtered { Host::running("") } else { Host::default() };
    open_to_visitors(&host.wire);
    host
}

struct Scene {
    host: Host,
    server: Server,
    _container: Option<Namespace>,
}

impl Scene {
    /// Its players have played for `calm` seconds.
    fn new(is_filtered: bool, is_contained: bool, setup: Setup, calm: f64) -> Self {
        let host = untuned(is_filtered);
        let inside = is_contained.then(|| container(&host));
        let server = match &inside {
            Some(inside) => {
                publish_udp(&host, 7777);
                Server::start(inside, Setup { port: 7777, ..setup })
            }
            None => Server::start(&host.wire.host, setup),
        };
        Play { length: if is_filtered { calm } else { 0.1 }, ..Play::CALM }
            .run(&host.wire, &server);
        Self { host, server, _container: inside }
    }

    fn plain(is_filtered: bool) -> Self {
        Self::new(is_filtered, false, Setup::PLAIN, 4.0)
    }

    fn play(&self, play: Play) -> Heard {
        play.run(&self.host.wire, &self.server)
    }

    fn dropped(&self) -> u64 {
        self.host.packets(&["\"drop\""])
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}", share * 100.0)
}

pub fn floods() {
    heading(
        "Players' packets that the server reads, %, from two seconds into a flood of nine times its capacity",
        &["Server", "Flood", "No filter", "limiter", "Of its capacity"],
    );
    let spoofed = Attacker::Spoofed(Flood::Fixed);
    let mut cases = Vec::new();
    for (place, is_contained) in [("host", false), ("container", true)] {
        for attacker in [Attacker::Bots(1), Attacker::Bots(50), spoofed] {
            cases.push((place.to_owned(), is_contained, Setup::PLAIN, attacker));
        }
        let answering = Setup { answers: true, ..Setup::PLAIN };
        cases.push((format!("{place}, answering"), is_contained, answering, spoofed));
        let roomy = Setup { buffer: Some(8 << 20), ..Setup::PLAIN };
        cases.push((format!("{place}, 8 MiB buffer"), is_contained, roomy, spoofed));
    }
    for (name, is_contained, setup, attacker) in cases {
        let [theirs, ours] = [(false, 3.0), (true, 10.0)].map(|(is_filtered, length)| {
            Scene::new(is_filtered, is_contained, setup, 4.0)
                .play(Play { length, ..Play::FLOOD }.by(attacker))
        });
        let cells = [theirs.players, ours.players, ours.read / CAPACITY].map(percent).join(" | ");
        println!("| {name} | {attacker:?} | {cells} |");
    }

    heading("The same for newcomers' packets", &["Flood", "No filter", "limiter", "Players"]);
    let shapes = Flood::IMPERFECT.into_iter().chain([Flood::PerfectCopy]).map(Attacker::Spoofed);
    for attacker in shapes.chain([Attacker::Bots(1), Attacker::Bots(50)]) {
        let [theirs, ours] = [(false, 3.0), (true, 7.0)].map(|(is_filtered, length)| {
            let flood = Play { length, newcomer_rate: 1000.0, ..Play::FLOOD }.by(attacker);
            Scene::new(is_filtered, false, Setup::PLAIN, 10.0).play(flood)
        });
        let cells = [theirs.newcomers, ours.newcomers, ours.players].map(percent).join(" | ");
        println!("| {attacker:?} | {cells} |");
    }
}

pub fn pulses() {
    heading(
        "Players' packets in pulses, %, from the very first",
        &["On, s", "Off, s", "No filter", "limiter"],
    );
    for pulses @ [on, off] in
        [[0.01, 0.04], [0.05, 0.05], [0.1, 0.4], [0.3, 1.0], [1.0, 1.0], [2.0, 6.0]]
    {
        let shares = [(false, 2.0_f64.max(on + off)), (true, 16.0)].map(|(is_filtered, length)| {
            let flood = Play { length, counted_from: 0.0, pulses, ..Play::FLOOD };
            percent(Scene::plain(is_filtered).play(flood).players)
        });
        println!("| {on} | {off} | {} |", shares.join(" | "));
    }
}

pub fn crowds() {
    heading("Crowds and changes", &["Case", "No filter", "limiter"]);
    let row = |name: &str, measure: &dyn Fn(Scene) -> String| {
        println!("| {name} | {} | {} |", measure(Scene::plain(false)), measure(Scene::plain(true)));
    };
    let drops = |scene: &Scene| match scene.host.wire.has_xdp("wan") {
        true => format!(", {} dropped", scene.dropped()),
        false => String::new(),
    };
    let crowd = |times: f64| {
        let flood_rate = times * CAPACITY - Play::CALM.player_rate;
        Play { flood_rate, ..Play::FLOOD }.by(Attacker::Crowd)
    };
    row("A crowd at 80%: read, % of capacity", &|scene| {
        percent(scene.play(crowd(0.8)).read / CAPACITY) + &drops(&scene)
    });
    row("A crowd at three times: read, % of capacity", &|scene| {
        percent(scene.play(Play { length: 12.0, ..crowd(3.0) }).read / CAPACITY)
    });
    for (name, play) in [("at 80%", crowd(0.8)), ("in a flood", Play::FLOOD)] {
        row(&format!("Players from two seconds after a stop of five, {name}, %"), &|scene| {
            scene.play(Play { length: 3.0, ..play });
            scene.server.set_capacity(0.0);
            scene.play(Play { length: 5.0, ..play });
            scene.server.set_capacity(CAPACITY);
            percent(scene.play(play).players) + &drops(&scene)
        });
    }
    row("Read in the ninth and tenth second after capacity doubles, % of it", &|scene| {
        scene.play(Play::FLOOD);
        scene.server.set_capacity(2.0 * CAPACITY);
        percent(
            scene.play(Play { length: 10.0, counted_from: 8.0, ..Play::FLOOD }).read
                / CAPACITY
                / 2.0,
        )
    });

    heading(
        "The daemon in a flood, with 10,000 more sockets on the host",
        &["Sockets", "% of a core", "Players, %"],
    );
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    for (name, is_connected) in [("unconnected", false), ("connected", true)] {
        let scene = Scene::plain(true);
        let open = |port| {
            let socket = UdpSocket::bind(("0.0.0.0", port)).unwrap();
            is_connected.then(|| socket.connect("192.0.2.2:9").unwrap());
            socket
        };
        let _sockets: Vec<_> = scene.host.wire.host.enter(|| (20_000..30_000).map(open).collect());
        scene.play(Play::CALM);
        let before = scene.host.cpu_seconds();
        let heard = scene.play(Play { length: 10.0, ..Play::FLOOD });
        println!(
            "| {name} | {} | {} |",
            percent((scene.host.cpu_seconds() - before) / 10.0),
            percent(heard.players)
        );
    }
}
