//! The JSON Schemas of the values that are written as text.

use crate::{
    clock::Timestamp,
    contents::TcpFlag,
    feed::{HttpUrl, Member},
    fleet::RedisUrl,
    grouping::Nat64Prefix,
    matcher::{LengthRange, PortRange, Protocol, TtlRange, WindowRange},
    name::{InterfaceName, InterfacePattern, Name, Note},
    network::Network,
    notify::HookUrl,
    units::{Bandwidth, Period, Rate, Retention, Size},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use std::borrow::Cow;

macro_rules! schemas {
    ($($name:ident: $kind:tt, $description:literal, $examples:tt;)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": $kind, "description": $description, "examples": $examples})
            }
        }
    )*};
}

schemas! {
    Bandwidth: "string", "Bits or bytes a second.", ["2Mbit/s", "250kB/s"];
    HookUrl: "string", "An http or https URL, which is never shown.", ["https://hooks.example/limiter"];
    HttpUrl: "string", "An http or https URL.", ["https://lists.example/drop.txt"];
    InterfaceName: "string", "A network interface.", ["eth0"];
    InterfacePattern: "string", "A network interface, or a pattern for several.", ["eth0", "en*"];
    LengthRange: ["integer", "string"], "Bytes of IP packet, or a range.", [53, "1400-1500"];
    Member: "string", "An address, a network, a feed, a country, or a network's number.", ["192.0.2.0/24", "@cdn", "country:NO", "asn:64500"];
    Name: "string", "Up to 64 letters, digits, `-`, `_` and `.`.", ["dns"];
    Nat64Prefix: "string", "An IPv6 /32, /40, /48, /56, /64 or /96.", ["2001:db8:64::/96"];
    Network: "string", "An address or a network.", ["192.0.2.0/24", "2001:db8::1"];
    Note: "string", "Up to 500 bytes of text.", ["office"];
    Period: "string", "A length of time.", ["30s", "10min", "12h"];
    PortRange: ["integer", "string"], "A port, or a range.", [53, "5300-5399"];
    Protocol: ["integer", "string"], "A name or a number.", ["any", "tcp", "tcp-syn", "udp", "icmp", "icmp-echo", "fragment", 47];
    Rate: "string", "Packets per period.", ["200/s", "5k/s", "6/30s"];
    RedisUrl: "string", "A redis, rediss or redis+unix URL.", ["redis://fleet.example:6379"];
    Retention: "string", "A length of time, from nothing to 90 days.", ["7d", "0s"];
    Size: "string", "An amount of data.", ["256kB"];
    TcpFlag: "string", "A flag that must be set or, with `!`, clear.", ["syn", "!ack"];
    Timestamp: "string", "A time, as in RFC 3339.", ["2026-12-24T10:00:00.000Z"];
    TtlRange: ["integer", "string"], "A TTL or hop limit, or a range.", [64, "200-255"];
    WindowRange: ["integer", "string"], "A TCP window before scaling, or a range.", [0, "0-512"];
}
