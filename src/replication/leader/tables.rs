//! Keeps the proxy assignments up to date. A silent member's table holds the proxies that have not reconnected
//! elsewhere yet.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::Leader;
use crate::{
    model::proto::replica::ProxyEntry,
    replication::assignments::{Table, own_entry},
    rollout::ledger::{Ledger, StreamId},
};

impl Leader {
    pub(super) fn announce_table(&mut self, table: &Arc<str>, entry: Option<&Arc<str>>) {
        for outbox in self.outboxes() {
            outbox.note_table(table, entry);
        }
    }

    fn table(&mut self, id: &Arc<str>) -> &mut Table {
        self.assignments.0.entry(id.clone()).or_default()
    }

    fn set_entry(&mut self, table: &Arc<str>, proxy: &Arc<str>, live: Option<bool>) -> bool {
        let is_changed = self.table(table).set(proxy, live);
        if is_changed {
            self.announce_table(table, Some(proxy));
        }
        is_changed
    }

    fn unheard(&self) -> Vec<Arc<str>> {
        self.members.iter().filter(|(_, member)| member.mirror.is_none()).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn copy_entries(
        &mut self,
        id: &Arc<str>,
        proxies: Vec<ProxyEntry>,
        are_all: bool,
        now: Instant,
    ) {
        if are_all {
            *self.table(id) = Table { is_relayed: true, ..Table::default() };
            self.announce_table(id, None);
        }
        self.table(id).heard = Some(now);
        for entry in proxies {
            self.set_entry(id, &entry.proxy.into(), entry.live);
        }
    }

    /// Starts to wait for those of the member's proxies that no other replica has.
    pub(super) fn await_proxies_of(&mut self, id: &Arc<str>, ledger: &Ledger, now: Instant) {
        let table = self.assignments.0.entry(id.clone()).or_default();
        let until = now + self.settings.patience;
        self.inherited
            .extend(table.shared.iter().map(|(proxy, instances)| (proxy.clone(), (*instances, until))));
        table.is_relayed = false;
        table.age();
        let back: Vec<_> =
            table.proxies.keys().filter(|proxy| table.has_reappeared(ledger, proxy)).cloned().collect();
        for proxy in back {
            table.set(&proxy, None);
        }
        if let Some(member) = self.members.get_mut(id) {
            member.disconnected_deadline = Some(now + self.settings.proxy_grace);
        }
        self.announce_table(id, None);
        self.stale = None;
    }

    pub(super) fn follow_streams(&mut self, ledger: &mut Ledger, streams: &BTreeMap<StreamId, Arc<str>>) {
        let (me, unheard) = (self.me.clone(), self.unheard());
        for proxy in streams.values() {
            self.set_entry(&me, proxy, own_entry(ledger, proxy));
            let namespace = proxy.split('/').next().unwrap_or_default();
            if let Some((instances, _)) = self.inherited.get(proxy) {
                ledger.restore_instances(proxy, *instances as usize);
            }
            let instances = ledger.instances(proxy).try_into().unwrap_or(u32::MAX);
            for id in self.assignments.0.keys().cloned().collect::<Vec<_>>() {
                if !unheard.contains(&id) {
                    if self.table(&id).set_instances(proxy, instances) {
                        self.announce_table(&id, Some(proxy));
                    }
                } else if self.table(&id).has_reappeared(ledger, proxy)
                    && self.set_entry(&id, proxy, None)
                    && !self.table(&id).has_namespace(namespace)
                {
                    self.stale = None;
                }
            }
        }
    }

    pub(super) fn expire_entries(&mut self, now: Instant) {
        for id in self.unheard() {
            let Some((member, table)) = self.members.get_mut(&id).zip(self.assignments.0.get_mut(&id)) else {
                continue;
            };
            let is_due = |end: &mut Option<Instant>| end.take_if(|end| *end <= now).is_some();
            if is_due(&mut member.answer_due) {
                self.stale = None;
            }
            let [all, closed, unknown] = [
                &mut member.connected_deadline,
                &mut member.disconnected_deadline,
                &mut member.unreported_deadline,
            ]
            .map(is_due);
            let mut is_changed = all || closed || unknown;
            if all || closed {
                table.proxies.retain(|_, live| *live && !all);
            }
            if all || unknown {
                table.heard = Some(now);
            }
            if member.presence.is_none() && member.absence(&id, table, None).is_none() {
                self.members.remove(&id);
                self.assignments.0.remove(&id);
                is_changed = true;
            }
            if is_changed {
                self.announce_table(&id, None);
                self.stale = None;
            }
        }
    }

    pub(in crate::replication) fn deadline(&self) -> Option<Instant> {
        let unheard = self.members.values().filter(|member| member.mirror.is_none());
        unheard
            .flat_map(|member| {
                [
                    member.answer_due,
                    member.disconnected_deadline,
                    member.connected_deadline,
                    member.unreported_deadline,
                ]
            })
            .flatten()
            .min()
    }
}
