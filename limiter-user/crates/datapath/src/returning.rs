//! The returning clients and what is usual for each TCP service, as the daemon reads and restores them.

use crate::maps::Maps;
use limiter_common::{
    pressure::{services::ServiceId, tcp::service::Habit},
    state::{
        hash::Hash,
        returning::{CLIENT_SETS, ClientMemo, ClientSet, Recall},
    },
    time::{MILLISECOND, SECOND},
};
use std::time::Duration;

/// Apart from any maps. Its hashes have the seed of the known sources.
pub struct Regulars {
    pub habits: Vec<Habit>,
    pub clients: Vec<ClientMemo>,
}

impl Maps {
    fn recall(&self, remember: Duration) -> Recall {
        Recall { second: self.now() / SECOND, remember: remember.as_secs() }
    }

    pub fn is_returning(&self, source: Hash, remember: Duration) -> bool {
        self.clients_of(source).occasions(source, &self.recall(remember)).is_returning()
    }

    fn clients_of(&self, source: Hash) -> &ClientSet {
        &self.clients[source.spread().index(CLIENT_SETS) as usize]
    }

    /// Also erases the clients that have not come for longer than `remember`.
    pub fn regulars(&self, remember: Duration) -> Regulars {
        let (services, recall) = (self.pressure().tcp.all.iter(), self.recall(remember));
        Regulars {
            habits: services.filter(|_| !remember.is_zero()).filter_map(|it| it.habit()).collect(),
            clients: self.clients.iter().flat_map(|set| set.sweep(recall)).collect(),
        }
    }

    /// For new maps, `away` after `regulars` were read.
    pub fn restore_regulars(&self, regulars: &Regulars, away: Duration, remember: Duration) {
        let (services, recall) = (&self.pressure().tcp, self.recall(remember));
        for habit in &regulars.habits {
            let index = services.claim(ServiceId(habit.service), self.now() / MILLISECOND);
            index.into_iter().for_each(|index| services.at(index).restore(habit));
        }
        let away = u32::try_from(away.as_secs()).unwrap_or(u32::MAX);
        for &memo in &regulars.clients {
            let aged = ClientMemo { idle_seconds: memo.idle_seconds.saturating_add(away), ..memo };
            self.clients_of(memo.source).restore(aged, &recall);
        }
    }
}
