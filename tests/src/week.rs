//! Writes a week of history, as a daemon would have left it.

use crate::{daemon::Host, frame::scattered};
use limiter_api::history::{Doubt, Drops, Mark, MarkKind, Minute};
use limiter_policy::{clock::Timestamp, name::Name, network::Network};
use limiter_store::history::{Coverage, Ending, HistoryFile};
use std::{fs, time::Duration};

const MINUTES: u64 = 7 * 24 * 60;
/// It has packets dropped in the first hour.
pub const CUSTOMER: &str = "198.51.100.7";

pub struct Week {
    pub rules: usize,
    /// The strangers whose drops are recorded in each minute.
    pub dropped: u64,
    /// The sources that are known through a spoofed flood, of which there is one in each hour.
    pub known: usize,
}

impl Week {
    /// Gives the MiB that it takes.
    pub fn write(&self, host: &Host) -> f64 {
        let folder = host.files.path("state");
        fs::create_dir_all(&folder).unwrap();
        let file = HistoryFile::open(&folder).unwrap();
        let rules =
            Vec::from_iter((0..self.rules).map(|n| format!("rule-{n}").parse::<Name>().unwrap()));
        let mut known = Vec::from_iter((0..self.known).map(|_| [(); 6].map(|()| fastrand::u8(..))));
        let start = Timestamp::now().minus(Duration::from_secs(60 * MINUTES));
        let mut coverage = Coverage {
            since: start,
            until: start,
            maps: 0,
            dropped: 0,
            ending: Ending::FilterRemoved,
        };
        for minute in 0..MINUTES {
            let at = start.plus(Duration::from_secs(60 * minute));
            let service = "udp/5300".to_owned();
            let (rule, reason) = (rules.first().cloned(), "per_source".to_owned());
            let drops =
                Drops { rule, reason, service, first: at, last: at, estimated_packets: 1000 };
            let [passed, dropped, bytes] =
                [1e7, 1e9, 1e12].map(|most| (fastrand::f64() * most) as u64);
            let counts = Minute { at, passed, dropped, would_drop: 0, bytes };
            file.write(|file| {
                coverage.since =
                    file.make_room()?.map_or(coverage.since, |it| it.max(coverage.since));
                rules
                    .iter()
                    .map(Some)
                    .chain([None])
                    .try_for_each(|rule| file.add_minute(rule, &counts))?;
                for number in minute * self.dropped..(minute + 1) * self.dropped {
                    file.add_drops(Network::around(scattered(number), 32).unwrap(), &drops, false)?;
                }
                if minute == 30 {
                    file.add_drops(CUSTOMER.parse().unwrap(), &drops, true)?;
                }
                if minute % 60 == 0 {
                    let (service, share_passed) = (Some(drops.service.clone()), Some(0.5));
                    file.put_doubt(
                        None,
                        &Doubt { first: at, last: at, service, share_passed },
                        Some(&mut known),
                    )?;
                    file.put_mark(&Mark {
                        kind: MarkKind::Change,
                        first: at,
                        last: at,
                        text: "reloaded".into(),
                    })?;
                }
                Ok((Coverage { until: at, ..coverage }, ()))
            })
            .unwrap();
        }
        let files = fs::read_dir(folder).unwrap().map(|it| it.unwrap().metadata().unwrap().len());
        files.sum::<u64>() as f64 / f64::from(1 << 20)
    }
}
