//! `attack`.

use super::{
    client::Client,
    output::{Output, or_dash, table, warn, whole_seconds},
    pcapng,
    top::cells,
};
use anyhow::{Context, Result, ensure};
use limiter_api::{
    attacks::{Attack, Attacks, AttacksQuery, Kind},
    fleet::{FleetAttacks, HostsAttack},
    timeline::{Served, Stretch, Timeline},
    traffic::CapturedFrame,
};
use limiter_policy::{
    clock::Timestamp,
    text::{joined, short},
};
use std::{collections::BTreeSet, path::PathBuf, time::Duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the stored attacks and surges, the newest first
    List {
        #[command(flatten)]
        query: AttacksQuery,
        /// The latest of every host of the fleet
        #[arg(long)]
        fleet: bool,
    },
    /// Show one attack: its size, course, targets, signature, and the command that would block it
    Show(Show),
}

#[derive(clap::Args)]
pub struct Show {
    /// With --fleet and without this, each host's latest
    #[arg(required_unless_present = "fleet")]
    id: Option<u64>,
    /// Save the attack's sample as pcapng, or - for standard output
    #[arg(long, short, value_name = "FILE", conflicts_with = "fleet")]
    write: Option<PathBuf>,
    /// Print only the rule to hand upstream, for this BGP daemon
    #[arg(long, value_name = "DAEMON")]
    flowspec: Option<BgpDaemon>,
    /// Of every host of the fleet that has one with this number
    #[arg(long)]
    fleet: bool,
    /// Only of this host of the fleet
    #[arg(long, requires = "fleet", value_name = "NAME")]
    host: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BgpDaemon {
    Gobgp,
    Exabgp,
    Bird,
}

#[derive(serde::Serialize)]
struct Upstream {
    flowspec: String,
}

impl Command {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List { query, fleet: false } => {
                out.report(&client.query("attacks", &query)?, as_table)
            }
            Self::List { query, fleet: true } => {
                let mut all = of_fleet(client)?;
                all.attacks.retain(|it| query.takes(&it.attack, Timestamp::now()));
                out.report(&all, fleet_as_table)
            }
            Self::Show(show @ Show { id: Some(id), fleet: false, .. }) => show.own(id, client, out),
            Self::Show(show) => show.of_fleet(client, out),
        }
    }
}

fn of_fleet(client: &Client) -> Result<FleetAttacks> {
    let all: FleetAttacks = client.get("fleet/attacks")?;
    all.warnings.iter().for_each(|warning| warn(warning));
    Ok(all)
}

impl Show {
    fn own(self, id: u64, client: &Client, out: Output) -> Result<()> {
        let attack: Attack = client.get(&format!("attacks/{id}"))?;
        if let Some(path) = self.write {
            let frames: Vec<CapturedFrame> = client.get(&format!("attacks/{id}/sample"))?;
            pcapng::Writer::create(&path)?.write(&frames)?;
            if pcapng::is_piped(&path)? {
                return Ok(());
            }
        }
        match self.flowspec {
            Some(daemon) => print_flowspec([&attack], daemon, out),
            None => out.report(&attack, |attack| as_text(attack, "")),
        }
    }

    fn of_fleet(self, client: &Client, out: Output) -> Result<()> {
        let (mut all, mut hosts) = (of_fleet(client)?, BTreeSet::new());
        all.attacks.retain(|HostsAttack { host, attack }| {
            self.host.as_ref().is_none_or(|wanted| wanted == host)
                && self.id.map_or_else(|| hosts.insert(host.clone()), |id| id == attack.id)
        });
        ensure!(
            !all.attacks.is_empty(),
            "there is no such attack\n  try: limiter attack list --fleet"
        );
        let text = |it: &HostsAttack| format!("{}: {}", it.host, as_text(&it.attack, " --fleet"));
        match self.flowspec {
            Some(daemon) => print_flowspec(all.attacks.iter().map(|it| &it.attack), daemon, out),
            None => out.report(&all, |all| joined(all.attacks.iter().map(text), "\n\n\n")),
        }
    }
}

fn print_flowspec<'a>(
    attacks: impl IntoIterator<Item = &'a Attack>,
    daemon: BgpDaemon,
    out: Output,
) -> Result<()> {
    let rule = |attack: &'a Attack| {
        let cause = match attack.analysis.share_of_normal {
            _ if attack.kind == Kind::Surge => "it is a surge of real traffic",
            Some(_) => {
                "a router sees no TTL, payload or who began a conversation, and would also drop \
                        normal traffic or what this host asks for"
            }
            None => "too little normal traffic has been seen to tell what it would hit",
        };
        let rule = attack.analysis.flowspec.as_ref();
        let rule =
            rule.with_context(|| format!("no rule is safe for attack {}: {cause}", attack.id))?;
        Ok([&rule.gobgp, &rule.exabgp, &rule.bird][daemon as usize])
    };
    let rules = attacks.into_iter().map(rule).collect::<Result<BTreeSet<_>>>()?;
    out.report(&Upstream { flowspec: joined(rules, "\n") }, |it| it.flowspec.clone())
}

fn began(attack: &Attack) -> String {
    format!("{:.19}Z", attack.began.to_string())
}

fn length(attack: &Attack) -> String {
    let length = whole_seconds(attack.length(Timestamp::now()));
    if attack.ended.is_some() { length } else { format!("{length} so far") }
}

fn peak(attack: &Attack) -> String {
    format!(
        "{}/s, {}bit/s",
        short(attack.peak_packets_per_second),
        short(attack.peak_bits_per_second)
    )
}

fn row(it: &Attack) -> [String; 7] {
    let signature = it.analysis.signature.clone();
    [
        it.id.to_string(),
        it.kind.to_string(),
        or_dash(it.rule.as_ref()),
        began(it),
        length(it),
        peak(it),
        signature,
    ]
}

fn as_table(Attacks { attacks }: &Attacks) -> String {
    table(["ID", "KIND", "RULE", "BEGAN", "LASTED", "PEAK", "SIGNATURE"], attacks.iter().map(row))
}

fn fleet_as_table(FleetAttacks { attacks, .. }: &FleetAttacks) -> String {
    let rows = attacks.iter().map(|HostsAttack { host, attack }| {
        let [id, kind, rule, began, length, peak, signature] = row(attack);
        [host.clone(), id, kind, rule, began, length, peak, signature]
    });
    table(["HOST", "ID", "KIND", "RULE", "BEGAN", "LASTED", "PEAK", "SIGNATURE"], rows)
}

fn course(Timeline { stretches, measures }: &Timeline) -> Option<String> {
    let after =
        |seconds: f64| whole_seconds(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let served = |served: Served| or_dash(served.share().map(|it| format!("~{:.0}%", 100.0 * it)));
    let row = |it: &Stretch| {
        let counts = [it.refused, it.passed, it.bits, it.challenges_answered];
        let [refused, passed, bits, answered] =
            counts.map(|count| short((count as f64 / it.seconds).round()));
        [
            after(it.from),
            refused,
            passed,
            bits,
            served(it.known_clients),
            served(it.newcomers),
            answered,
        ]
    };
    let header = [
        "AFTER",
        "REFUSED/S",
        "PASSED/S",
        "BIT/S",
        "KNOWN SERVED",
        "NEWCOMERS SERVED",
        "CHALLENGES ANSWERED/S",
    ];
    let done = table(
        ["AFTER", "WHAT WAS DONE"],
        measures.iter().map(|it| [after(it.from), it.text.clone()]),
    );
    (!stretches.is_empty())
        .then(|| format!("{}\n\n{done}", table(header, stretches.iter().map(row))))
}

/// `more` is added to the command that it offers.
fn as_text(attack: &Attack, more: &str) -> String {
    let Attack { id, passed, dropped, would_drop, analysis, .. } = attack;
    let observed =
        if *would_drop > 0 { format!(", {would_drop} would be dropped") } else { String::new() };
    let sources = match analysis.spoofed {
        true => cells::NO_DOMINANT_SOURCE.to_owned(),
        false => cells::talkers("SOURCE", &analysis.sources),
    };
    let shortages = attack.shortages.iter().map(|it| format!("\ncause of drops: {it}"));
    let summary = format!(
        "{} {id} on {}, under rule {}, from {} for {}\npeak {}, and {}/s refused; {dropped} dropped, {passed} passed{observed}{}\nsignature: {}",
        attack.kind.noun(),
        attack.service,
        or_dash(attack.rule.as_ref()),
        began(attack),
        length(attack),
        peak(attack),
        short(attack.peak_refused_per_second),
        shortages.collect::<String>(),
        analysis.signature
    );
    let sections = [
        Some(summary),
        course(&attack.timeline),
        Some(cells::targets(&analysis.targets)),
        Some(sources),
        analysis.waits.as_ref().map(|waits| format!("{}: {waits}", attack.service)),
        cells::busiest(analysis.waits.as_ref()),
        Some(advice(attack, more)),
    ];
    joined(sections.into_iter().flatten(), "\n\n")
}

fn advice(Attack { kind, analysis, .. }: &Attack, more: &str) -> String {
    let flood = format!("{:.1}%", analysis.share_of_flood.unwrap_or(0.0) * 100.0);
    // A shell takes `!` for a reference to its history.
    let quoted =
        |word: &String| if word.contains('!') { format!("'{word}'") } else { word.clone() };
    match (&analysis.command, analysis.share_of_normal) {
        _ if *kind == Kind::Surge => "This is a rise of real traffic that has cost nobody anything, so no rule is offered.".to_owned(),
        (Some(words), _) => format!(
            "This blocks {flood} of the flood, and nothing that clients were seen to send:\n  limiter {}{more}",
            joined(words.iter().map(quoted), " ")
        ),
        (None, Some(_)) => "No rule is offered, since it would also hit clients that were here before.".to_owned(),
        (None, None) => "No rule is offered, since limiter has seen too little normal traffic to know whom it would hit.".to_owned(),
    }
}
