//! What `status` and `top` say of an overload.

use limiter_policy::clock::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, net::IpAddr};

/// A service, or the host, that has no room for all that comes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overloaded {
    /// Such as `udp/27015`, or `host`.
    pub service: String,
    /// None for the host, and for a service that has several addresses.
    pub address: Option<IpAddr>,
    /// What the service or the host is seen to take.
    pub packets_per_second: f64,
    pub cause: Cause,
    pub since: Timestamp,
    /// False in observe mode, and with `overload = "report"`.
    pub enforced: bool,
}

/// A service that loses packets although its load has not grown. None of them is refused.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlowService {
    pub service: String,
    /// None if the service has several.
    pub address: Option<IpAddr>,
    /// What the service is seen to take.
    pub packets_per_second: f64,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Loss,
    Queue,
    Cpu,
    Conntrack,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Loss => "its socket loses packets",
            Self::Queue => "its queue stays long",
            Self::Cpu => "receiving fills a CPU",
            Self::Conntrack => "the conntrack table is nearly full",
        })
    }
}

fn on(address: Option<IpAddr>) -> String {
    address.map(|it| format!(" on {it}")).unwrap_or_default()
}

impl fmt::Display for SlowService {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self { service, packets_per_second: rate, .. }, address) = (self, on(self.address));
        write!(
            f,
            "{service}{address} loses packets although its load has not grown: \
             it reads only {rate:.0} a second, and limiter refuses none"
        )
    }
}

impl fmt::Display for Overloaded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { service, packets_per_second: rate, cause, .. } = self;
        let address = on(self.address);
        let is = if self.enforced { "is" } else { "would be" };
        write!(f, "{service}{address} {is} held to {rate:.0} packets a second, because {cause}")
    }
}
