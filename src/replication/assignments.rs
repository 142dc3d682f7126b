//! Which proxies each replica has, by name. Every replica keeps a copy, so that the next leader knows which proxies to
//! wait for when a replica is lost.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::Arc,
    time::{Duration, Instant},
};

use super::Members;
use crate::{model::proto::replica as wire, rollout::ledger::Ledger, sources::ads};

/// If a member may have renewed its Lease this long after its last message, it may have taken proxies that we do not
/// know of.
pub(super) const UNHEARD: Duration = Duration::from_secs(3);
/// The name of the table for replicas that joined and left unseen.
const UNSEEN: &str = "(unknown)";

/// One replica's proxies.
#[derive(Default)]
pub(super) struct Table {
    /// For each proxy, whether it is connected. Otherwise it is in its grace period.
    pub(super) proxies: BTreeMap<Arc<str>, bool>,
    /// Of those, the names that several proxies share, with how many do on all replicas together.
    pub(super) shared: BTreeMap<Arc<str>, u32>,
    /// When this list was last known to be complete. `None` if the replica kept running after its last message.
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
            Some(live) => self.proxies.insert(proxy.clone(), live),
            None => self.proxies.remove(proxy),
        };
        if live.is_none() {
            self.shared.remove(proxy);
        }
        before != live
    }

    /// Returns whether that changed anything.
    pub(super) fn set_instances(&mut self, proxy: &Arc<str>, instances: u32) -> bool {
        if instances > 1 && self.proxies.contains_key(proxy) {
            self.shared.insert(proxy.clone(), instances) != Some(instances)
        } else {
            self.shared.remove(proxy).is_some()
        }
    }

    /// Whether proxies of this name have connected to the replicas that the ledger follows, and have finished
    /// subscribing.
    pub(super) fn has_reappeared(&self, ledger: &Ledger, proxy: &str) -> bool {
        let present = ledger.stream_states_of(proxy).filter(|stream| {
            stream.live && stream.introduced && [ads::SOURCE, super::SOURCE].contains(&stream.source)
        });
        present.count() >= self.shared.get(proxy).map_or(1, |instances| *instances as usize)
    }

    /// Called for a member that sends no messages. Returns whether it has just turned out that the member may have
    /// other proxies by now.
    pub(super) fn age(&mut self) -> bool {
        self.heard.take_if(|heard| self.renewed > Some(*heard + UNHEARD)).is_some()
    }

    pub(super) fn has_namespace(&self, namespace: &str) -> bool {
        let prefix = format!("{namespace}/");
        let mut from = self.proxies.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        from.next().is_some_and(|(proxy, _)| proxy.starts_with(&prefix))
    }
}

#[derive(Default)]
pub(super) struct ProxyAssignments(pub(super) BTreeMap<Arc<str>, Table>);

impl ProxyAssignments {
    /// Notes that the leader is gone. The members that it was linked to go on taking proxies.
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

    /// Marks the tables that may have become incomplete, while no leader updates them.
    pub(super) fn age(&mut self, leases: &Members) {
        for id in leases.keys() {
            self.0.entry(id.clone()).or_default().age();
        }
    }

    /// Notes that replicas may have come and gone unseen.
    pub(super) fn add_unseen_replicas(&mut self) {
        self.0.entry(UNSEEN.into()).or_default().heard = None;
    }

    /// Merges in tables of unknown age. They can add proxies to wait for, but remove none.
    pub(super) fn absorb(&mut self, undated: Self) {
        for (id, Table { proxies, shared, .. }) in undated.0 {
            let table = self.0.entry(id).or_default();
            table.heard = None;
            table.shared.extend(shared);
            for (proxy, live) in proxies {
                *table.proxies.entry(proxy).or_default() |= live;
            }
        }
    }

    /// Applies what the leader sent at `sent_at` or later. A table that it leaves out has not changed.
    pub(super) fn copy(&mut self, tables: Vec<wire::Table>, sent_at: Instant) {
        for wire::Table { member, proxies, restated, partial, forgotten, relayed } in tables {
            if restated || forgotten {
                self.0.remove(member.as_str());
            }
            if !forgotten {
                let table = self.0.entry(member.into()).or_default();
                (table.heard, table.is_relayed) = ((!partial).then_some(sent_at), relayed);
                for entry in proxies {
                    let proxy = entry.proxy.into();
                    table.set(&proxy, entry.live);
                    table.set_instances(&proxy, entry.instances);
                }
            }
        }
        for table in self.0.values_mut() {
            table.heard = table.heard.and(Some(sent_at));
        }
    }
}

/// The proxy's entry in this replica's own table.
pub(super) fn own_entry(ledger: &Ledger, proxy: &str) -> Option<bool> {
    ledger
        .stream_states_of(proxy)
        .filter(|stream| stream.source == ads::SOURCE)
        .map(|stream| stream.live)
        .max()
}
