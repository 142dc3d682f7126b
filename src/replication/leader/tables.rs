//! Keeping the seating true. The table of a member that is not heard holds the proxies that have yet
//! to reappear.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::Merge;
use crate::{
    ledger::{Ledger, StreamId},
    proto::replica::Seat,
    replica::seating::{Table, is_present, own_seat},
};

impl Merge {
    pub(super) fn announce_table(&mut self, table: &Arc<str>, seat: Option<&Arc<str>>) {
        for outbox in self.outboxes() {
            outbox.note_table(table, seat);
        }
    }

    fn table(&mut self, id: &Arc<str>) -> &mut Table {
        self.seating.0.entry(id.clone()).or_default()
    }

    fn set_seat(&mut self, table: &Arc<str>, proxy: &Arc<str>, live: Option<bool>) -> bool {
        let is_changed = self.table(table).set(proxy, live);
        if is_changed {
            self.announce_table(table, Some(proxy));
        }
        is_changed
    }

    fn unheard(&self) -> Vec<Arc<str>> {
        self.members.iter().filter(|(_, member)| member.mirror.is_none()).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn copy_seats(&mut self, id: &Arc<str>, seats: Vec<Seat>, are_all: bool, now: Instant) {
        if are_all {
            *self.table(id) = Table { is_relayed: true, ..Table::default() };
            self.announce_table(id, None);
        }
        self.table(id).heard = Some(now);
        for seat in seats {
            self.set_seat(id, &seat.proxy.into(), seat.live);
        }
    }

    /// Starts to wait for those of the member's proxies that are nowhere else.
    pub(super) fn await_proxies_of(&mut self, id: &Arc<str>, ledger: &Ledger, now: Instant) {
        let table = self.table(id);
        table.is_relayed = false;
        table.age();
        table.seats.retain(|proxy, _| !is_present(ledger, proxy));
        if let Some(member) = self.members.get_mut(id) {
            member.closed_seats_end = Some(now + self.settings.proxy_grace);
        }
        self.announce_table(id, None);
        self.stale = None;
    }

    pub(super) fn follow_streams(&mut self, ledger: &Ledger, streams: &BTreeMap<StreamId, Arc<str>>) {
        let (me, unheard) = (self.me.clone(), self.unheard());
        for proxy in streams.values() {
            self.set_seat(&me, proxy, own_seat(ledger, proxy));
            let namespace = proxy.split('/').next().unwrap_or_default();
            for id in unheard.iter().filter(|_| is_present(ledger, proxy)) {
                if self.set_seat(id, proxy, None) && !self.table(id).has_namespace(namespace) {
                    self.stale = None;
                }
            }
        }
    }

    pub(super) fn expire_seats(&mut self, now: Instant) {
        for id in self.unheard() {
            let Some((member, table)) = self.members.get_mut(&id).zip(self.seating.0.get_mut(&id)) else {
                continue;
            };
            let is_due = |end: &mut Option<Instant>| end.take_if(|end| *end <= now).is_some();
            if is_due(&mut member.answer_due) {
                self.stale = None;
            }
            let [all, closed, unknown] =
                [&mut member.seats_end, &mut member.closed_seats_end, &mut member.unknown_seats_end]
                    .map(is_due);
            let mut is_changed = all || closed || unknown;
            if all || closed {
                table.seats.retain(|_, live| *live && !all);
            }
            if all || unknown {
                table.heard = Some(now);
            }
            if member.presence.is_none() && member.absence(&id, table, None).is_none() {
                self.members.remove(&id);
                self.seating.0.remove(&id);
                is_changed = true;
            }
            if is_changed {
                self.announce_table(&id, None);
                self.stale = None;
            }
        }
    }

    pub(in crate::replica) fn deadline(&self) -> Option<Instant> {
        let unheard = self.members.values().filter(|member| member.mirror.is_none());
        unheard
            .flat_map(|member| {
                [member.answer_due, member.closed_seats_end, member.seats_end, member.unknown_seats_end]
            })
            .flatten()
            .min()
    }
}
