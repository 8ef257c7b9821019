//! `cargo xtask bench`. Contenders take turns within each round, so that a slow minute of the
//! machine hits them all alike.

mod builds;
mod commands;
mod contest;
mod daemon;
mod flows;
mod geo;
mod harm;
mod history;
mod joining;
mod lists;
mod overload;
mod overload_search;
mod packet_cost;
mod peace;
mod peers;
mod policies;
mod real_floods;
mod redis;
mod search;
mod series;
mod shedding;
mod shortage;
mod sites;
mod told;
mod tunnels;
mod visitors;

fn main() {
    let tables: [(&str, fn()); _] = [
        ("packets", packet_cost::run),
        ("policies", policies::run),
        ("tunnels", tunnels::run),
        ("peers", peers::run),
        ("overload", overload::floods),
        ("pulses", overload::pulses),
        ("crowds", overload::crowds),
        ("overload-search", overload_search::run),
        ("harm", harm::run),
        ("real-floods", real_floods::services),
        ("full-cpu", real_floods::full_cpu),
        ("bots", sites::bots),
        ("swarms", sites::swarms),
        ("next-day", sites::next_day),
        ("real-visitors", sites::real_visitors),
        ("site-in-peace", sites::in_peace),
        ("cunning-bots", sites::cunning),
        ("busy-sites", sites::honest),
        ("site-harm", sites::harm),
        ("peace", peace::run),
        ("shortage", shortage::run),
        ("search", search::run),
        ("shedding", shedding::run),
        ("joining", joining::made_up),
        ("real-clients", joining::real),
        ("visitors", visitors::run),
        ("flows", flows::run),
        ("lists", lists::run),
        ("geo", geo::run),
        ("hostile-lists", lists::run_hostile),
        ("daemon", daemon::run),
        ("commands", commands::run),
        ("history", history::run),
        ("told", told::run),
        ("redis", redis::run),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    if let [word, binary] = &wanted[..]
        && word == "against"
    {
        return builds::compare(std::fs::canonicalize(binary).expect("there is no such binary"));
    }
    let names = tables.map(|(name, _)| name);
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the tables are {names:?}");
    for (name, run) in tables {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            run();
        }
    }
}
