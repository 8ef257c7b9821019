//! Sends and counts real traffic over a veth. Every flood is bounded in time.

use crate::{
    frame::{Frame, PORT, forge, scattered},
    net::{Namespace, Wire},
    seconds,
};
use nix::{
    ifaddrs::getifaddrs,
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::socket::{
        self, AddressFamily, MsgFlags, SockFlag, SockType,
        sockopt::{RcvBufForce, SndBufForce},
    },
    time::{ClockId, clock_gettime},
    unistd::Pid,
};
use std::{
    net::{IpAddr, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

/// Binds this thread to the `nth` CPU that it may use.
pub fn pin_to_cpu(nth: usize) {
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let cpu = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).nth(nth);
    let mut only = CpuSet::new();
    only.set(cpu.expect("this needs two CPUs")).unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
}

/// Lets this thread go before all others, as a server with CPUs of its own would.
pub fn be_urgent() {
    set_niceness(-20);
}

/// Lets a flood that leaves most of the CPUs free go before other tests, so that it keeps its rate.
pub fn keep_pace(rate: f64) {
    if rate <= 65_000.0 {
        set_niceness(-10);
    }
}

fn set_niceness(niceness: i32) {
    // SAFETY: the call takes only integers, and changes only this thread.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) };
}

/// Runs `work` on two CPUs at once.
pub fn on_two_cpus<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 2] {
    let (work, start) = (&work, &std::sync::Barrier::new(2));
    let pinned = move |cpu| {
        pin_to_cpu(cpu);
        start.wait();
        work(cpu)
    };
    thread::scope(|scope| {
        [0, 1].map(|cpu| scope.spawn(move || pinned(cpu))).map(|thread| thread.join().unwrap())
    })
}

/// The CPU time of this thread, which includes the receive path of what it sends into a veth.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap().into()
}

/// Floods at `rate` a second for as long as `work` takes, ten minutes at most, and gives the count.
/// `sender` makes, for each CPU, what sends one packet. A CPU that a flood spared would read a later
/// clock than the others, and so find tokens for every client.
pub fn repeat_during<S: FnMut()>(
    rate: f64,
    sender: impl Fn() -> S + Sync,
    work: impl FnOnce(),
) -> u64 {
    let running = Arc::new(());
    let watched = Arc::downgrade(&running);
    let flood = |_| {
        keep_pace(rate);
        let (mut send, start, mut sent) = (sender(), Instant::now(), 0);
        while watched.strong_count() > 0 && start.elapsed() < seconds(600.0) {
            if sent as f64 > start.elapsed().as_secs_f64() * rate / 2.0 {
                sleep(seconds(0.0005));
            } else {
                send();
                sent += 1;
            }
        }
        sent
    };
    thread::scope(|scope| {
        let flood = scope.spawn(|| on_two_cpus(flood));
        // Also ends the flood if `work` panics.
        let running = running;
        work();
        drop(running);
        flood.join().unwrap().iter().sum()
    })
}

/// Mixes several kinds of traffic at random on both CPUs, as a NIC's queues do.
///
/// `sender` makes, for each CPU, what sends one packet: it gets the kind, the packet's number among
/// its kind, and the seconds since the start. The result is the count of each kind.
pub fn mingle<const N: usize, S: FnMut(usize, u64, f64)>(
    rates: [f64; N],
    duration: Duration,
    sender: impl Fn() -> S + Sync,
) -> [u64; N] {
    let counts = rates.map(|_| AtomicU64::new(0));
    let all: f64 = rates.iter().sum();
    let ready = std::sync::Barrier::new(2);
    on_two_cpus(|_| {
        let mut send = sender();
        keep_pace(all);
        ready.wait();
        let start = Instant::now();
        let mut sent = 0.0;
        while let elapsed = start.elapsed().as_secs_f64()
            && elapsed < duration.as_secs_f64()
        {
            if sent > elapsed * all / 2.0 {
                sleep(seconds(0.0005));
                continue;
            }
            let mut lot = fastrand::f64() * all;
            let is_drawn = |rate: &f64| {
                lot -= rate;
                lot < 0.0
            };
            let kind = rates.iter().position(is_drawn).unwrap_or(0);
            send(kind, counts[kind].fetch_add(1, Relaxed), elapsed);
            sent += 1.0;
        }
    });
    counts.map(AtomicU64::into_inner)
}

pub struct Sender(OwnedFd);

impl Sender {
    pub fn new(wire: &Wire) -> Self {
        Self::on(&wire.client, "wan")
    }

    pub fn on(namespace: &Namespace, interface: &str) -> Self {
        let sender = Self::through_qdisc(namespace, interface);
        // Picks the queue by CPU, so that two senders are received on two CPUs.
        const PACKET_QDISC_BYPASS: i32 = 20;
        // SAFETY: the option is one integer, which outlives the call.
        unsafe {
            libc::setsockopt(
                sender.0.as_raw_fd(),
                libc::SOL_PACKET,
                PACKET_QDISC_BYPASS,
                [1_i32].as_ptr().cast(),
                4,
            )
        };
        sender
    }

    /// From the host, past its outgoing hook.
    pub fn outgoing(wire: &Wire) -> Self {
        Self::through_qdisc(&wire.host, "wan")
    }

    fn through_qdisc(namespace: &Namespace, interface: &str) -> Self {
        namespace.enter(|| {
            let named = getifaddrs().unwrap().filter(|entry| entry.interface_name == interface);
            let link =
                named.filter_map(|entry| entry.address?.as_link_addr().copied()).next().unwrap();
            let fd =
                socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)
                    .unwrap();
            socket::bind(fd.as_raw_fd(), &link).unwrap();
            Self(fd)
        })
    }

    /// Makes the veth's ring fill before this socket's buffer does, which would hold the sender up.
    pub fn never_waiting(self) -> Self {
        socket::setsockopt(&self.0, SndBufForce, &(64 << 20)).unwrap();
        self
    }

    /// The frame is lost if the veth's ring is full, as it would be at a NIC.
    pub fn offer(&self, bytes: &[u8]) {
        socket::send(self.0.as_raw_fd(), bytes, MsgFlags::empty()).ok();
    }

    /// Tries again while the veth's ring is full.
    pub fn send(&self, bytes: &[u8]) {
        let sent = (0..1_000_000).any(|_| {
            socket::send(self.0.as_raw_fd(), bytes, MsgFlags::empty())
                .inspect_err(|_| thread::yield_now())
                .is_ok()
        });
        assert!(sent, "the link takes no frames");
    }

    pub fn repeat(&self, frame: &Frame, count: u64) {
        let bytes = frame.bytes();
        (0..count).for_each(|_| self.send(&bytes));
    }

    /// Sends at `rate` a second, or as fast as it can, and gives the count. `vary` edits each frame.
    pub fn stream(
        &self,
        frame: &Frame,
        rate: f64,
        duration: Duration,
        mut vary: impl FnMut(&mut [u8], u64),
    ) -> u64 {
        let (mut bytes, start, mut sent) = (frame.bytes(), Instant::now(), 0);
        while start.elapsed() < duration {
            if sent as f64 > start.elapsed().as_secs_f64() * rate {
                sleep(seconds(0.0005));
                continue;
            }
            vary(&mut bytes, sent);
            self.send(&bytes);
            sent += 1;
        }
        sent
    }

    pub fn paced(&self, frame: &Frame, rate: f64, duration: Duration) -> u64 {
        self.stream(frame, rate, duration, |_, _| {})
    }

    pub fn flood(&self, frame: &Frame, duration: Duration) -> u64 {
        self.paced(frame, f64::MAX, duration)
    }

    /// Floods for as long as `work` takes, and gives the count.
    pub fn during(&self, frame: &Frame, work: impl FnOnce()) -> u64 {
        let bytes = frame.bytes();
        repeat_during(20_000.0, || || self.send(&bytes), work)
    }

    /// Forges the source of each frame.
    pub fn spoof(
        &self,
        mark: u8,
        rate: f64,
        duration: Duration,
        source: impl Fn(u64) -> IpAddr,
    ) -> u64 {
        self.stream(&Frame::udp(scattered(0)).marked(mark), rate, duration, |bytes, n| {
            forge(bytes, source(n))
        })
    }
}

/// A UDP socket on the host that counts datagrams by their first byte.
pub struct Receiver(Arc<[AtomicU64; 256]>);

impl Receiver {
    pub fn new(wire: &Wire) -> Self {
        Self::by_byte(wire, 0)
    }

    /// For a mark that must not be part of the packet's shape.
    pub fn by_byte(wire: &Wire, offset: usize) -> Self {
        let socket = wire.host.enter(|| UdpSocket::bind(("::", PORT)).unwrap());
        socket::setsockopt(&socket, RcvBufForce, &(256 << 20)).unwrap();
        socket.set_read_timeout(Some(seconds(0.2))).unwrap();
        let counts = Arc::new(std::array::from_fn(|_| AtomicU64::new(0)));
        let shared = Arc::downgrade(&counts);
        thread::spawn(move || {
            let mut start = vec![0; offset + 1];
            while let Some(counts) = shared.upgrade() {
                if socket.recv(&mut start).is_ok() {
                    counts[usize::from(start[offset])].fetch_add(1, Relaxed);
                }
            }
        });
        Self(counts)
    }

    /// How many with this mark came since the last call. Waits for the queue to drain.
    pub fn take(&self, mark: u8) -> u64 {
        let count = &self.0[usize::from(mark)];
        for _ in 0..40 {
            let before = count.load(Relaxed);
            sleep(seconds(0.05));
            if count.load(Relaxed) == before {
                break;
            }
        }
        count.swap(0, Relaxed)
    }
}

/// 200 clients at five packets a second each, and then a sudden spoofed flood beside them.
pub struct Siege {
    pub client_share: f64,
    pub flood_sent: u64,
    /// Clients and flood together, during the flood.
    pub admitted: u64,
}

impl Siege {
    pub fn run(
        wire: &Wire,
        flood_rate: f64,
        duration: Duration,
        source: impl Fn(u64) -> IpAddr + Sync,
    ) -> Self {
        Self::clients(wire, seconds(3.5));
        Self::flood(wire, flood_rate, duration, source)
    }

    /// Sends the clients' packets, and gives their count.
    pub fn clients(wire: &Wire, duration: Duration) -> u64 {
        Sender::new(wire).spoof(1, 1000.0, duration, Self::client)
    }

    fn client(n: u64) -> IpAddr {
        [198, 18, (n % 200) as u8, 7].into()
    }

    pub fn flood(
        wire: &Wire,
        flood_rate: f64,
        duration: Duration,
        source: impl Fn(u64) -> IpAddr + Sync,
    ) -> Self {
        let receiver = Receiver::new(wire);
        let sender = Sender::new(wire);
        let [clients_sent, flood_sent] = mingle([1000.0, flood_rate], duration, || {
            let mut frames = [1, 2].map(|mark| Frame::udp(scattered(0)).marked(mark).bytes());
            let (sender, source) = (&sender, &source);
            move |kind, n, _| {
                forge(&mut frames[kind], if kind == 0 { Self::client(n) } else { source(n) });
                sender.send(&frames[kind]);
            }
        });
        let served = receiver.take(1);
        Self {
            client_share: served as f64 / clients_sent as f64,
            flood_sent,
            admitted: served + receiver.take(2),
        }
    }
}
