//! What the program's watches and counts say, in the operator's terms.

use limiter_api::overload::{Cause, Overloaded, SlowService};
use limiter_common::{
    cpu::Local,
    pressure::{Pressure, losses::Helpless, watch::Sight},
    time::{SECOND, Time},
};
use limiter_policy::{clock::Clock, text::log_warnings};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};
use tracing::{info, warn};

/// An overload is told as over so long after its last refusal, so that pulses are one overload.
pub const QUIET: Time = 5 * SECOND;
/// Losses and failing visits are told once they have gone on for so long.
const LASTING: Time = 2 * SECOND;
const HOST: &str = "host";

#[derive(Clone, Default)]
pub struct Situation {
    pub overloads: Vec<Overloaded>,
    pub slow: Vec<SlowService>,
    /// The names of all that has lately been short of room, and the host.
    pub watched: BTreeSet<String>,
    /// Why nothing can be seen, if so.
    pub failure: Option<String>,
    /// The losses that limiter cannot help, each with its port.
    unhelped: Vec<(Helpless, u64)>,
}

impl Situation {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.unhelped.iter().map(|&(why, port)| warning(why, port)).chain(self.failure.clone())
    }

    pub fn log_changes_since(&self, earlier: &Self) {
        let is_in =
            |all: &[Overloaded], one: &Overloaded| all.iter().any(|it| it.service == one.service);
        for new in self.overloads.iter().filter(|it| !is_in(&earlier.overloads, it)) {
            warn!(service = new.service, "overload: {new}");
        }
        for old in earlier.overloads.iter().filter(|it| !is_in(&self.overloads, it)) {
            info!(service = old.service, "overload ended");
        }
        for new in
            self.slow.iter().filter(|it| earlier.slow.iter().all(|old| old.service != it.service))
        {
            warn!(service = new.service, "slow: {new}");
        }
        for &(why, port) in &self.unhelped {
            if earlier.unhelped.iter().all(|(old, _)| *old != why) {
                log_warnings(&[warning(why, port)]);
            }
        }
    }
}

/// What one CPU has counted so far.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    seen: u64,
    refused_for_cpu: u64,
    refused_for_conntrack: u64,
    only_reports: bool,
}

impl From<&Local> for Counts {
    fn from(cpu: &Local) -> Self {
        Self {
            seen: cpu.ring.seen,
            refused_for_cpu: cpu.ring.refused,
            refused_for_conntrack: cpu.entries_refused,
            only_reports: cpu.lowest.only_reports.is_set(),
        }
    }
}

/// The first and the last time of something that keeps happening.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub first: Time,
    pub last: Time,
}

impl Run {
    pub fn note(&mut self, time: Time, longest_pause: Time) {
        if time > self.last + longest_pause {
            self.first = time;
        }
        self.last = self.last.max(time);
    }

    pub fn is_lasting(self, longest_pause: Time, now: Time) -> bool {
        self.last >= self.first + LASTING && now < self.last + longest_pause
    }
}

#[derive(Default)]
pub struct Observer {
    looked: Time,
    cpus: Vec<Counts>,
    /// The host's refusals, and its overload as it was at the last of them.
    host: (Run, Option<Overloaded>),
    /// By address and port: the refusals, and the losses while the load had not grown.
    services: BTreeMap<(Option<IpAddr>, u16), [Run; 2]>,
    /// The same for TCP, with the visits that have failed.
    tcp_services: BTreeMap<(IpAddr, u16), [Run; 2]>,
    /// By [`Helpless`]: the count at the last look, and the looks at which it had risen.
    unhelped: [(u64, Run); Helpless::ALL.len()],
}

impl Observer {
    pub fn entries_refused(&self) -> u64 {
        self.cpus.iter().map(|cpu| cpu.refused_for_conntrack).sum()
    }

    pub fn observe(
        &mut self,
        pressure: &Pressure,
        cpus: Vec<Counts>,
        clock: Clock,
        now: Time,
    ) -> Situation {
        let mut situation = Situation { watched: [HOST.to_owned()].into(), ..Situation::default() };
        let earlier = std::mem::take(&mut self.services);
        for sight in pressure.watches.iter().filter_map(|watch| watch.sight(now)) {
            let key = (sight.address.map(Into::into), sight.port);
            let mut runs = earlier.get(&key).copied().unwrap_or_default();
            observe_service(&sight, &mut runs, &mut situation, clock, now);
            self.services.insert(key, runs);
        }
        let earlier = std::mem::take(&mut self.tcp_services);
        for sight in pressure.tcp.sights(now) {
            let key = (sight.address.into(), sight.port);
            let mut runs = earlier.get(&key).copied().unwrap_or_default();
            super::tcp::observe(&sight, &mut runs, &mut situation, clock, now);
            self.tcp_services.insert(key, runs);
        }
        self.observe_host(cpus, clock, now);
        situation.overloads.extend(self.host.1.clone().filter(|_| now < self.host.0.last + QUIET));

        for (why, (counted, run)) in Helpless::ALL.into_iter().zip(&mut self.unhelped) {
            let [count, port] = pressure.unhelped.count_and_port(why);
            if std::mem::replace(counted, count) != count {
                run.note(now, SECOND);
            }
            // A host that forwards nothing has no containers that are served through it.
            let is_ours =
                why != Helpless::UnseenInContainer || pressure.services.is_endpoint.get() == 0;
            if run.is_lasting(LASTING, now) && is_ours {
                situation.unhelped.push((why, port));
            }
        }
        situation
    }

    fn observe_host(&mut self, cpus: Vec<Counts>, clock: Clock, now: Time) {
        let earlier = std::mem::replace(&mut self.cpus, cpus);
        let seconds =
            (now - std::mem::replace(&mut self.looked, now)).max(1) as f64 / SECOND as f64;
        let pairs = || self.cpus.iter().zip(&earlier);
        let gain = |count: fn(&Counts) -> u64| {
            pairs().map(|(new, old)| count(new) - count(old)).sum::<u64>()
        };
        let (for_cpu, for_conntrack) =
            (gain(|it| it.refused_for_cpu), gain(|it| it.refused_for_conntrack));
        let refused = |it: &Counts| it.refused_for_cpu + it.refused_for_conntrack;
        let Some((refusing, _)) = pairs().find(|(new, old)| refused(new) != refused(old)) else {
            return;
        };
        self.host.0.note(now, QUIET);
        let taken = gain(|it| it.seen).saturating_sub(for_cpu.max(for_conntrack));
        self.host.1 = Some(Overloaded {
            service: HOST.to_owned(),
            address: None,
            packets_per_second: (taken as f64 / seconds).round(),
            cause: if for_cpu >= for_conntrack { Cause::Cpu } else { Cause::Conntrack },
            since: clock.timestamp(self.host.0.first),
            enforced: !refusing.only_reports,
            waits: None,
        });
    }
}

fn observe_service(
    sight: &Sight,
    [refusals, losses]: &mut [Run; 2],
    situation: &mut Situation,
    clock: Clock,
    now: Time,
) {
    // A socket that nobody reads is no service.
    if sight.last_read == 0 {
        return;
    }
    let (service, address) = (format!("udp/{}", sight.port), sight.address.map(Into::into));
    let packets_per_second = sight.taken_per_second as f64;
    situation.watched.insert(service.clone());
    refusals.note(sight.last_refusal, QUIET);
    match sight.has_grown {
        true => *losses = Run::default(),
        false => losses.note(sight.last_short, LASTING),
    }
    if now < refusals.last + QUIET {
        situation.overloads.push(Overloaded {
            service,
            address,
            packets_per_second,
            cause: if sight.cuts_delay { Cause::Queue } else { Cause::Loss },
            since: clock.timestamp(refusals.first),
            enforced: !sight.only_reports,
            waits: None,
        });
    } else if losses.is_lasting(LASTING, now) {
        let since = clock.timestamp(losses.first);
        situation.slow.push(SlowService {
            service,
            address,
            packets_per_second,
            since,
            waits: None,
            proxied: false,
        });
    }
}

fn warning(why: Helpless, port: u64) -> String {
    let (place, cause, fix) = match why {
        Helpless::NoSocket => (
            "",
            "this kernel does not say which socket that is",
            "Linux 6.5 or later, or a `total`",
        ),
        Helpless::NoMemory => {
            ("", "the memory for all UDP sockets is used up", "raise the sysctl net.ipv4.udp_mem")
        }
        Helpless::UnseenOnHost => {
            ("", "they do not come through a filtered interface", "add theirs to `interfaces`")
        }
        Helpless::UnseenInContainer => (
            " in a container",
            "they do not come through a filtered interface, or have lost their source address on the way",
            "publish the port without a proxy or masquerading, or give it a `total`",
        ),
    };
    format!("udp/{port}{place} loses packets, and limiter cannot help: {cause}\n  try: {fix}")
}
