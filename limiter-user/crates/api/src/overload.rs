//! What `status` and `top` say of an overload.

use limiter_common::pressure::tcp::service::TcpSight;
use limiter_policy::{
    clock::{Timestamp, duration},
    network::Network,
    text::joined,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, net::IpAddr};

/// A service, or the host, that has no room for all that comes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overloaded {
    /// Such as `udp/27015`, `tcp/443` or `host`.
    pub service: String,
    /// None for the host, and for a service that has several addresses.
    pub address: Option<IpAddr>,
    /// What the service or the host is seen to take. For TCP it counts answers.
    pub packets_per_second: f64,
    pub cause: Cause,
    pub since: Timestamp,
    /// False in observe mode, and with `overload = "report"`.
    pub enforced: bool,
    #[serde(flatten)]
    pub waits: Option<Waits>,
}

/// How long a TCP service's requests wait for their answers: now, and in peace.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waits {
    pub wait_seconds: f64,
    pub usual_wait_seconds: f64,
    /// Of the sources in the latest samples, those that keep it busiest.
    pub busiest_sources: Vec<Busy>,
    pub busiest_subnets: Vec<Busy>,
}

/// How busy a source or a subnet keeps a TCP service.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Busy {
    pub source: Network,
    pub connections: u64,
    /// The time that it has lately spent waiting or being refused. It stops at 7.5 for each source.
    pub waited_seconds: f64,
}

impl Waits {
    pub fn busiest_names(&self) -> Option<String> {
        let names = self.busiest_sources.iter().take(3).map(|it| it.source);
        Some(joined(names, ", ")).filter(|it| !it.is_empty())
    }
}

impl From<&TcpSight> for Waits {
    fn from(sight: &TcpSight) -> Self {
        Self {
            wait_seconds: duration(sight.wait).as_secs_f64(),
            usual_wait_seconds: duration(sight.usual_wait).as_secs_f64(),
            busiest_sources: Vec::new(),
            busiest_subnets: Vec::new(),
        }
    }
}

impl fmt::Display for Waits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [now, usual] = [self.wait_seconds, self.usual_wait_seconds].map(|it| it * 1000.0);
        write!(f, "requests wait {now:.0} ms, against {usual:.0} ms in peace")
    }
}

/// A service that is short of room, for which refusing would not help. Nothing is refused.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlowService {
    pub service: String,
    /// None if the service has several.
    pub address: Option<IpAddr>,
    /// What the service is seen to take.
    pub packets_per_second: f64,
    pub since: Timestamp,
    #[serde(flatten)]
    pub waits: Option<Waits>,
    /// Set if its load has grown, but through familiar sources. Otherwise its load has not grown.
    #[serde(default)]
    pub proxied: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Loss,
    Queue,
    Cpu,
    Conntrack,
    Wait,
    Slots,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Loss => "its socket loses packets",
            Self::Queue => "its queue stays long",
            Self::Cpu => "receiving fills a CPU",
            Self::Conntrack => "the conntrack table is nearly full",
            Self::Wait => "it gets more requests than it can answer",
            Self::Slots => "it has no slots left for connections",
        })
    }
}

fn on(address: Option<IpAddr>) -> String {
    address.map(|it| format!(" on {it}")).unwrap_or_default()
}

impl fmt::Display for SlowService {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self { service, packets_per_second: rate, .. }, address) = (self, on(self.address));
        match &self.waits {
            None => write!(
                f,
                "{service}{address} loses packets although its load has not grown: \
                 it reads only {rate:.0} a second, and limiter refuses none"
            ),
            Some(waits) if self.proxied => write!(
                f,
                "{service}{address} is overloaded by familiar sources: {waits}; limiter refuses none, \
                 since only a proxy or CDN can tell its own clients apart"
            ),
            Some(waits) => write!(
                f,
                "{service}{address} fails its visitors although its load has not grown: {waits}, \
                 and limiter refuses none"
            ),
        }
    }
}

impl fmt::Display for Overloaded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { service, packets_per_second: rate, cause, .. } = self;
        let address = on(self.address);
        let is = if self.enforced { "is" } else { "would be" };
        match &self.waits {
            None => write!(
                f,
                "{service}{address} {is} held to {rate:.0} packets a second, because {cause}"
            ),
            Some(waits) => write!(
                f,
                "{service}{address} {is} held to {rate:.0} answers a second, because {cause}; {waits}"
            ),
        }
    }
}
