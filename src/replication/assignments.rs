//! Which proxies each replica has, by name. Every replica keeps a copy, so that whichever leads next
//! knows whom a lost one leaves behind.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::Arc,
    time::{Duration, Instant},
};

use super::Members;
use crate::{ads, ledger::Ledger, proto::replica as wire};

/// If its Lease may have been renewed this long after its last word, a member may have run on unheard.
const UNHEARD: Duration = Duration::from_secs(3);
/// Stands for whichever replicas came and went unseen.
const UNSEEN: &str = "(unknown)";

/// One replica's proxies.
#[derive(Default)]
pub(super) struct Table {
    /// Whether each is connected, or only keeps its place.
    pub(super) seats: BTreeMap<Arc<str>, bool>,
    /// When these were last known to be all. `None` if the replica has run on unheard.
    pub(super) heard: Option<Instant>,
    /// When its Lease was last seen to change. The Lease may be gone by the time that its silence is noticed.
    pub(super) renewed: Option<Instant>,
    /// The replica is alive, and its changes come through the leader.
    pub(super) is_relayed: bool,
}

impl Table {
    /// Returns whether that changed anything.
    pub(super) fn set(&mut self, proxy: &Arc<str>, live: Option<bool>) -> bool {
        let before = match live {
            Some(live) => self.seats.insert(proxy.clone(), live),
            None => self.seats.remove(proxy),
        };
        before != live
    }

    /// For a member that is not being heard. Returns whether this shows that it may have other proxies by now.
    pub(super) fn age(&mut self) -> bool {
        self.heard.take_if(|heard| self.renewed > Some(*heard + UNHEARD)).is_some()
    }

    pub(super) fn has_namespace(&self, namespace: &str) -> bool {
        let prefix = format!("{namespace}/");
        let mut from = self.seats.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        from.next().is_some_and(|(proxy, _)| proxy.starts_with(&prefix))
    }
}

#[derive(Default)]
pub(super) struct Seating(pub(super) BTreeMap<Arc<str>, Table>);

impl Seating {
    /// Notes that the leader is gone, and that the members which it was hearing from go on taking proxies.
    pub(super) fn lose_leader(&mut self) {
        for table in self.0.values_mut().filter(|table| table.is_relayed) {
            (table.heard, table.is_relayed) = (None, false);
        }
    }

    pub(super) fn note_renewals(&mut self, leases: &Members) {
        for (id, table) in &mut self.0 {
            table.renewed = leases.get(id).map(|lease| lease.unchanged_since).or(table.renewed);
        }
    }

    /// Keeps track of what we do not know, while no leader tells us anything.
    pub(super) fn age(&mut self, leases: &Members) {
        for id in leases.keys() {
            self.0.entry(id.clone()).or_default().age();
        }
    }

    /// Notes that replicas may have come and gone unseen.
    pub(super) fn allow_for_the_unseen(&mut self) {
        self.0.entry(UNSEEN.into()).or_default().heard = None;
    }

    /// Takes in tables of unknown age, which can only add to whom we wait for.
    pub(super) fn absorb(&mut self, undated: Self) {
        for (id, Table { seats, .. }) in undated.0 {
            let table = self.0.entry(id).or_default();
            table.heard = None;
            for (proxy, live) in seats {
                *table.seats.entry(proxy).or_default() |= live;
            }
        }
    }

    /// Follows what the leader said at `said` or later. Its saying nothing of a table means that nothing has changed.
    pub(super) fn copy(&mut self, tables: Vec<wire::Table>, said: Instant) {
        for wire::Table { member, seats, restated, partial, forgotten, relayed } in tables {
            if restated || forgotten {
                self.0.remove(member.as_str());
            }
            if !forgotten {
                let table = self.0.entry(member.into()).or_default();
                (table.heard, table.is_relayed) = ((!partial).then_some(said), relayed);
                for seat in seats {
                    table.set(&seat.proxy.into(), seat.live);
                }
            }
        }
        for table in self.0.values_mut() {
            table.heard = table.heard.and(Some(said));
        }
    }
}

/// The proxy's seat at this replica's own table.
pub(super) fn own_seat(ledger: &Ledger, proxy: &str) -> Option<bool> {
    ledger
        .stream_states_of(proxy)
        .filter(|stream| stream.source == ads::SOURCE)
        .map(|stream| stream.live)
        .max()
}

/// Whether some replica that the ledger follows knows all that the proxy wants.
pub(super) fn is_present(ledger: &Ledger, proxy: &str) -> bool {
    let mut streams = ledger.stream_states_of(proxy);
    streams.any(|stream| {
        stream.live && stream.introduced && [ads::SOURCE, super::SOURCE].contains(&stream.source)
    })
}
