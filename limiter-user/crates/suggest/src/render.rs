//! Writes a survey as a commented configuration.

use crate::survey::{Load, Service, Survey};
use anyhow::{Result, ensure};
use limiter_common::wire::packet::{TCP, UDP};
use limiter_policy::{matcher::Protocol, units::Rate};
use serde::Serialize;
use std::{cmp::Reverse, time::Duration};

/// Strangers may use half of a burst, and a busy second can straddle two that were counted.
const HEADROOM: u64 = 4;
const LEAST_PER_SOURCE: u64 = 50;
const LEAST_TOTAL: u64 = 200;
const MAX_SERVICES: usize = 32;
/// Fewer packets to a port are more likely a scan than a service.
const FEWEST_PACKETS: u64 = 20;
const FIRST_EPHEMERAL_PORT: u16 = 32_768;
const ENOUGH_PACKETS: u64 = 1000;
const ENOUGH_SECONDS: u64 = 10;

const ANY_TCP: Protocol = Protocol::Number(TCP);
const ANY_UDP: Protocol = Protocol::Number(UDP);
const DNS: Option<u16> = Some(53);

#[derive(Serialize)]
pub struct Suggestion {
    pub configuration: String,
    pub warnings: Vec<String>,
}

/// `settings` is the rest of the file, without rules.
pub fn suggestion(survey: &Survey, settings: &toml::Table) -> Result<Suggestion> {
    let whole = survey.services.iter().filter(|((_, port), _)| port.is_none());
    let packets: u64 = whole.map(|(_, load)| load.packets).sum();
    ensure!(
        packets > 0,
        "too little traffic was seen to suggest anything: there was no normal IP packet"
    );
    let time = humantime::format_duration(Duration::from_secs(survey.seconds));
    let warnings =
        Vec::from_iter((packets < ENOUGH_PACKETS || survey.seconds < ENOUGH_SECONDS).then(|| {
            format!("too little traffic was seen to trust these caps: {packets} packets in {time}")
        }));
    let mut text = format!(
        "# Fitted to {packets} packets in {time}, which are taken to hold no attack.\n\
         # As it stands, this drops nothing that your services can take: overload protection sees\n\
         # when they have no room. A rule for each lets limiter count it and learn its traffic apart.\n\
         # The caps in comments have a headroom of {HEADROOM} times the busiest second, rounded up. If you\n\
         # turn one on, it hurts whoever sends more than anyone did then, such as a proxy or an upload.\n"
    );
    text.extend(warnings.iter().map(|warning| format!("# Warning: {warning}.\n")));
    text += if settings.contains_key("interfaces") { "\n" } else { "\n#interfaces = [\"eth0\"]\n" };
    text += "# All that these rules leave out meets the built-in ones.\nbuiltin = true\n";
    text += &toml::to_string(settings)?;
    text += &rules(survey);
    Ok(Suggestion { configuration: text, warnings })
}

fn services(survey: &Survey) -> Vec<Service> {
    let is_service = |&(protocol, port): &Service, load: &Load| match (protocol, port) {
        (Protocol::TcpSyn, Some(_)) => {
            load.packets + survey.load((ANY_TCP, port)).packets >= FEWEST_PACKETS
        }
        (ANY_UDP, Some(port)) => {
            load.packets >= FEWEST_PACKETS && (port < FIRST_EPHEMERAL_PORT || load.sources >= 3)
        }
        _ => false,
    };
    let found = survey.services.iter().filter(|(service, load)| is_service(service, load));
    let mut services: Vec<_> = found.map(|(&service, _)| service).collect();
    services.sort_by_key(|&service| (Reverse(survey.load(service).packets), service));
    services.truncate(MAX_SERVICES);
    if services.contains(&(ANY_UDP, DNS)) {
        services.push((Protocol::TcpSyn, DNS));
    }
    services.sort();
    services.dedup();
    services
}

fn rules(survey: &Survey) -> String {
    let mut text = String::new();
    for service @ (protocol, port) in services(survey) {
        let (port, load) = (port.unwrap_or_default(), survey.load(service));
        text += &match service {
            (ANY_UDP, DNS) => {
                let what = "DNS. In a flood, new resolvers are sent to TCP, so the server must listen there too.";
                rule("udp-53", what, service, load, "challenge = \"dns-truncate\"\n")
            }
            (ANY_UDP, _) => rule(&format!("udp-{port}"), "A UDP service.", service, load, ""),
            _ => {
                let queries = if service.1 == DNS { survey.load((ANY_UDP, DNS)).peak } else { 0 };
                let what = match queries > load.peak {
                    true => {
                        "New connections, with room for all UDP queries to come again over TCP."
                    }
                    false => "New connections. Beyond a total, visitors prove their address.",
                };
                let load = Load { peak: load.peak.max(queries), ..load };
                let challenge = "challenge = \"tcp-reset\"\n";
                rule(&format!("tcp-{port}"), what, (protocol, Some(port)), load, challenge)
            }
        };
    }
    text
}

/// The peak with its headroom, rounded up to two digits.
fn limit(peak: u64, least: u64) -> Rate {
    let count = peak.saturating_mul(HEADROOM).clamp(least, 1_000_000_000);
    Rate::each_second(count.next_multiple_of(10_u64.pow(count.ilog10() - 1)))
}

fn rule(name: &str, what: &str, (protocol, port): Service, load: Load, more: &str) -> String {
    let Load { peak, source_peak, .. } = load;
    format!(
        "\n# {what}\n# The busiest second had {peak} packets, and at most {source_peak} from one source.\n\
         [[rule]]\nname = \"{name}\"\nprotocol = \"{protocol}\"\n{}{more}\
         #per-source = {{ rate = \"{}\" }}\n#total = {{ rate = \"{}\" }}\n",
        port.map(|port| format!("ports = [{port}]\n")).unwrap_or_default(),
        limit(source_peak, LEAST_PER_SOURCE),
        limit(peak, LEAST_TOTAL),
    )
}
