//! Says who may make an entry in the conntrack table.

use super::lookout::INTERVAL;
use limiter_common::{
    pressure::{Conntrack, rank::Rank},
    state::shortage::Shortage,
    time::{SECOND, Time},
};
use limiter_host::conntrack;
use limiter_policy::clock::kernel_time;

#[derive(Clone, Copy)]
struct Reading {
    time: Time,
    entries: u64,
    free: u64,
    is_crowded: bool,
    /// The counts only grow, and those of the kernel wrap.
    refused: u64,
    dropped_and_evicted: Option<[u32; 2]>,
}

#[derive(Default)]
pub struct Gauge {
    last: Option<Reading>,
    /// The entries that are asked for in a second, beyond those that expire.
    demand: f64,
    lowest: Option<Rank>,
}

impl Gauge {
    /// `refused` are the packets that have had no entry so far.
    pub fn follow(&mut self, refused: u64, shared: &Conntrack, now: Time) {
        let Some((entries, most)) = conntrack::usage() else { return };
        let free = most.saturating_sub(entries);
        let is_crowded = free < most / 4;
        let dropped_and_evicted = is_crowded.then(conntrack::dropped_and_evicted).flatten();
        self.advance(Reading {
            time: now,
            entries,
            free,
            is_crowded,
            refused,
            dropped_and_evicted,
        });
        match self.lowest {
            None => shared.short_until.set(0),
            Some(lowest) => {
                Shortage::note(&shared.shortage, &now.into());
                shared.lowest.set(lowest.number());
                shared.short_until.set(now + 3 * kernel_time(INTERVAL));
            }
        }
    }

    /// Entries last for half a minute or more, so a full table stays full whatever is refused then.
    /// What nobody wants is therefore refused a second before the table would be full. Others give way
    /// only while the kernel drops packets, since an eviction costs their exchange nothing.
    fn advance(&mut self, new: Reading) {
        let Some(old) = self.last.replace(new) else { return };
        let seconds = new.time.saturating_sub(old.time).max(1) as f64 / SECOND as f64;
        let asked = new.entries as f64 - old.entries as f64 + (new.refused - old.refused) as f64;
        self.demand = (self.demand + asked / seconds) / 2.0;
        let [has_dropped, has_evicted] = match old.dropped_and_evicted.zip(new.dropped_and_evicted)
        {
            Some((old, new)) => [0, 1].map(|count| old[count] != new[count]),
            None => [false; 2],
        };
        let runs_out = new.is_crowded && self.demand > new.free as f64;
        let above_unwanted = self.lowest.map_or(0, |lowest| lowest.number() - Rank::LOUD.number());
        let steps = match self.lowest {
            Some(_) if has_dropped => above_unwanted + 1,
            _ => above_unwanted.saturating_sub(1),
        };
        let lowest = Rank::from_number(Rank::LOUD.number() + steps).min(Rank::KNOWN);
        self.lowest = (runs_out || has_dropped || has_evicted).then_some(lowest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a tenth of a second, with the entries of 100,000 and the packets dropped so far.
    fn lowest_after(steps: impl IntoIterator<Item = (u64, u32)>) -> Option<Rank> {
        let mut table = Gauge::default();
        for (step, (entries, dropped)) in (0..).zip(steps) {
            let free = 100_000 - entries;
            table.advance(Reading {
                time: step * SECOND / 10,
                entries,
                free,
                is_crowded: free < 25_000,
                refused: 0,
                dropped_and_evicted: Some([dropped, 0]),
            });
        }
        table.lowest
    }

    #[test]
    fn a_table_that_stands_nearly_full_or_fills_slowly_refuses_nothing() {
        assert_eq!(lowest_after([(87_000, 0); 20]), None);
        assert_eq!(lowest_after([(99_000, 7); 20]), None);
        assert_eq!(lowest_after((0..20).map(|step| (87_000 + 100 * step, 0))), None);
    }

    #[test]
    fn what_nobody_wants_goes_a_second_early_and_others_only_while_packets_are_dropped() {
        assert_eq!(lowest_after((0..20).map(|step| (50_000 + 2000 * step, 0))), Some(Rank::LOUD));
        let dropping = (0..20).map(|step| (100_000, step));
        assert_eq!(lowest_after(dropping.clone()), Some(Rank::KNOWN));
        assert_eq!(lowest_after(dropping.chain([(100_000, 19)])), None);
    }
}
