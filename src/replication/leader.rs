//! The leader's side: every member's streams go into its ledger, and no count is published while some
//! may be missing.

mod member;
mod seats;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use self::member::Member;
use super::{
    Malformed, Members, Presence,
    configs::{Config, Configs},
    name_of,
    outbox::Outbox,
    seating::{Seating, Table},
};
use crate::{
    ads,
    ledger::{Doubt, Ledger, ObjectId, StreamId},
    proto::replica::{Guidance, Update},
    text,
};

/// A member that has only lost the API server goes on taking proxies while nobody leads, and says so at once.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub(super) struct Merge {
    me: Arc<str>,
    settings: ads::Settings,
    /// Another replica may take over after this.
    pub(super) until: Instant,
    members: BTreeMap<Arc<str>, Member>,
    /// It has a table for this replica, and for each of `members`.
    seating: Seating,
    /// Objects whose doubt has to be worked out again; `None` for all.
    stale: Option<BTreeSet<ObjectId>>,
}

impl Merge {
    pub(super) fn new(
        me: Arc<str>,
        settings: ads::Settings,
        seating: Seating,
        ledger: &Ledger,
        now: Instant,
    ) -> Self {
        let mut merge = Self { me, settings, until: now, members: BTreeMap::new(), seating, stale: None };
        for id in merge.seating.0.keys().cloned().collect::<Vec<_>>() {
            // Until the Leases say otherwise.
            let (presence, answer_due) = (Some(Presence::Fresh), Some(now + TIME_TO_ANSWER));
            merge.members.insert(id.clone(), Member { presence, answer_due, ..Member::default() });
            merge.await_proxies_of(&id, ledger, now);
        }
        merge.seating.0.insert(merge.me.clone(), Table { heard: Some(now), ..Table::default() });
        merge.follow_streams(ledger, &ledger.streams_from(ads::SOURCE));
        merge
    }

    pub(super) fn end(mut self, ledger: &mut Ledger) -> Seating {
        for mirror in self.members.into_values().filter_map(|member| member.mirror) {
            mirror.end(ledger);
        }
        self.seating.0.remove(&self.me);
        self.seating
    }

    pub(super) fn set_members(&mut self, leases: &Members, now: Instant) {
        self.seating.note_renewals(leases);
        let ids: BTreeSet<_> = self.members.keys().chain(leases.keys()).cloned().collect();
        for id in ids {
            let (member, lease) = (self.members.entry(id.clone()).or_default(), leases.get(&id));
            let table = self.seating.0.entry(id.clone()).or_default();
            let lost_track = member.mirror.is_none() && table.age();
            let presence = lease.map(|lease| lease.presence);
            if mem::replace(&mut member.presence, presence) == presence && !lost_track {
                continue;
            }
            member.seats_end = match presence {
                Some(Presence::Fresh | Presence::Lapsed) => None,
                Some(Presence::Abandoned) => Some(now),
                None => Some(now + self.settings.patience),
            };
            // With no names to wait for, the wait is that for any proxy that has disconnected.
            member.unknown_seats_end = presence.is_none().then(|| now + self.settings.proxy_grace);
            self.stale = None;
            self.announce_table(&id, None);
        }
    }

    pub(super) fn call(&mut self, id: &str, configs: &Configs) -> bool {
        let Some(member) = self.members.get_mut(id).filter(|member| member.presence.is_some()) else {
            return false;
        };
        member.outbox = Some(Outbox::new(id.into(), &self.seating, configs));
        true
    }

    pub(super) fn poll(&mut self, id: &str, ledger: &Ledger) -> Option<Guidance> {
        Some(self.members.get_mut(id)?.outbox.as_mut()?.take(&self.seating, ledger.census().is_some()))
    }

    pub(super) fn handle(
        &mut self,
        ledger: &mut Ledger,
        configs: &Configs,
        id: &str,
        update: Update,
        now: Instant,
    ) -> Result<(), Malformed> {
        let member = self.members.get_mut(id).ok_or(Malformed::NoLink)?;
        let outbox = member.outbox.as_mut().ok_or(Malformed::NoLink)?;
        // After a freeze, somebody else may have led since these tables were true.
        if now < self.until {
            outbox.note_stamp(update.stamp);
        }
        let is_first = member.mirror.is_none();
        let mirror = member.mirror.get_or_insert_default();
        for stream in &update.streams {
            mirror.put_stream(ledger, stream, now);
        }
        for object in &update.objects {
            mirror.put_object(object)?;
            match (configs.find(&object.uid), &mut self.stale) {
                (Some((id, _)), Some(stale)) => _ = stale.insert(id),
                (None, _) if object.generation.is_none() => _ = outbox.released.insert(object.uid.clone()),
                _ => {}
            }
        }
        for stream in update.removed_streams {
            mirror.remove_stream(ledger, stream);
        }
        for uid in &update.forgotten_objects {
            let known = configs.find(uid);
            mirror.forget_object(ledger, uid, known);
            self.stale.as_mut().zip(known).map(|(stale, (id, _))| stale.insert(id));
        }
        if is_first {
            self.stale = None;
        }
        self.copy_seats(&id.into(), update.seats, is_first, now);
        Ok(())
    }

    pub(super) fn hang_up(&mut self, ledger: &mut Ledger, id: &str, now: Instant) {
        let Some(member) = self.members.get_mut(id) else { return };
        (member.outbox, member.answer_due) = (None, None);
        if !mem::replace(&mut member.has_failed, true) {
            self.stale = None;
        }
        if let Some(mirror) = member.mirror.take() {
            mirror.end(ledger);
            member.seats_end = member.seats_end.map(|_| now + self.settings.patience);
            self.await_proxies_of(&id.into(), ledger, now);
        }
    }

    pub(super) fn restart(&mut self, id: ObjectId, uid: &str) {
        for mirror in self.members.values_mut().filter_map(|member| member.mirror.as_mut()) {
            mirror.restart(uid);
        }
        self.stale.as_mut().map(|stale| stale.insert(id));
    }

    pub(super) fn announce_converged(&mut self, uid: &str, generation: i64) {
        for outbox in self.outboxes() {
            outbox.converged.insert(uid.to_owned(), generation);
        }
    }

    /// Lets the members forget a deleted object. They keep it until then, in case one has to lead.
    pub(super) fn release(&mut self, uid: &str) {
        for Member { outbox, mirror, .. } in self.members.values_mut() {
            let Some(outbox) = outbox else { continue };
            outbox.converged.remove(uid);
            outbox
                .released
                .extend(mirror.as_ref().filter(|mirror| mirror.is_deleted(uid)).map(|_| uid.to_owned()));
        }
    }

    pub(super) fn settle(
        &mut self,
        ledger: &mut Ledger,
        configs: &Configs,
        streams: &BTreeMap<StreamId, Arc<str>>,
        now: Instant,
    ) {
        self.follow_streams(ledger, streams);
        self.expire_seats(now);
        match self.stale.replace(BTreeSet::new()) {
            None => configs.iter().for_each(|(id, config)| self.review(ledger, id, config)),
            Some(stale) => {
                for (id, config) in stale.into_iter().filter_map(|id| Some((id, configs.get(id)?))) {
                    self.review(ledger, id, config);
                }
            }
        }
    }

    fn review(&mut self, ledger: &mut Ledger, id: ObjectId, config: &Config) {
        let namespace =
            Some(config.namespace.as_str()).filter(|namespace| *namespace != self.settings.root_namespace);
        let mut worst = None;
        for (member_id, member) in &mut self.members {
            let doubt = match &mut member.mirror {
                Some(mirror) => (!mirror.report(ledger, id, config)).then(|| {
                    let name = text::line(name_of(member_id), 260);
                    Doubt::Awaiting(format!("Waiting for replica {name} to process this generation.").into())
                }),
                None => member.absence(member_id, &self.seating.0[member_id], namespace),
            };
            if doubt.is_some() && !matches!(worst, Some(Doubt::Silent(_))) {
                worst = doubt;
            }
        }
        ledger.doubt(id, worst);
    }

    pub(super) fn is_whole(&self) -> bool {
        self.members.iter().all(|(id, member)| member.absence(id, &self.seating.0[id], None).is_none())
    }

    pub(super) fn linked(&self) -> impl Iterator<Item = &Arc<str>> {
        self.members.iter().filter(|(_, member)| member.mirror.is_some()).map(|(id, _)| id)
    }

    pub(super) fn has_news(&self, only: Option<&str>) -> bool {
        let mut members = self.members.iter().filter(|(id, _)| only.is_none_or(|only| only == &***id));
        members.any(|(_, member)| member.outbox.as_ref().is_some_and(Outbox::has_news))
    }

    fn outboxes(&mut self) -> impl Iterator<Item = &mut Outbox> {
        self.members.values_mut().filter_map(|member| member.outbox.as_mut())
    }
}
