//! The leader's side: every member's streams go into its ledger, and no count is published while some
//! may be missing.

mod member;
mod tables;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use self::member::Member;
use super::{
    Malformed, Members, Presence,
    assignments::{ProxyAssignments, Table},
    configs::{Config, Configs},
    marks, name_of,
    outbox::Outbox,
};
use crate::{
    model::{
        proto::replica::{LeaderUpdate, Update},
        text,
    },
    rollout::ledger::{Ledger, ObjectId, StreamId, UnknownReason},
    sources::ads,
};

/// How long a new leader waits for a member whose Lease has lapsed. A member that has only lost the API server still
/// has proxies, and answers at once.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub(super) struct Leader {
    me: Arc<str>,
    settings: ads::Settings,
    /// Another replica may take over after this.
    pub(super) until: Instant,
    members: BTreeMap<Arc<str>, Member>,
    /// It has a table for this replica, and for each of `members`.
    assignments: ProxyAssignments,
    /// How many proxies share a name according to the table of a member that has not answered yet, and until when that
    /// is believed.
    inherited: BTreeMap<Arc<str>, (u32, Instant)>,
    /// The objects whose [`UnknownReason`] has to be worked out again. `None` stands for all.
    stale: Option<BTreeSet<ObjectId>>,
}

impl Leader {
    pub(super) fn new(
        me: Arc<str>,
        settings: ads::Settings,
        assignments: ProxyAssignments,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Self {
        let mut leader = Self {
            me,
            settings,
            until: now,
            members: BTreeMap::new(),
            assignments,
            inherited: BTreeMap::new(),
            stale: None,
        };
        for id in leader.assignments.0.keys().cloned().collect::<Vec<_>>() {
            // A member is assumed to be alive until the Leases say otherwise.
            let (presence, answer_due) = (Some(Presence::Fresh), Some(now + TIME_TO_ANSWER));
            leader.members.insert(id.clone(), Member { presence, answer_due, ..Member::default() });
            leader.await_proxies_of(&id, ledger, now);
        }
        leader.assignments.0.insert(leader.me.clone(), Table { heard: Some(now), ..Table::default() });
        let own = ledger.streams_from(ads::SOURCE);
        leader.follow_streams(ledger, &own);
        leader
    }

    pub(super) fn end(mut self, ledger: &mut Ledger) -> ProxyAssignments {
        for mirror in self.members.into_values().filter_map(|member| member.mirror) {
            mirror.end(ledger);
        }
        self.assignments.0.remove(&self.me);
        self.assignments
    }

    pub(super) fn set_members(&mut self, leases: &Members, now: Instant) {
        self.assignments.note_renewals(leases);
        let ids: BTreeSet<_> = self.members.keys().chain(leases.keys()).cloned().collect();
        for id in ids {
            let (member, lease) = (self.members.entry(id.clone()).or_default(), leases.get(&id));
            let table = self.assignments.0.entry(id.clone()).or_default();
            let lost_track = member.mirror.is_none() && table.age();
            let presence = lease.map(|lease| lease.presence);
            if mem::replace(&mut member.presence, presence) == presence && !lost_track {
                continue;
            }
            member.connected_deadline = match presence {
                Some(Presence::Fresh | Presence::Lapsed) => None,
                Some(Presence::Abandoned) => Some(now),
                None => Some(now + self.settings.patience),
            };
            // Its proxies are not known by name, so they get the usual grace period of a disconnected proxy.
            member.unreported_deadline = presence.is_none().then(|| now + self.settings.proxy_grace);
            self.stale = None;
            self.announce_table(&id, None);
        }
    }

    pub(super) fn call(&mut self, id: &str, configs: &Configs) -> bool {
        let Some(member) = self.members.get_mut(id).filter(|member| member.presence.is_some()) else {
            return false;
        };
        member.outbox = Some(Outbox::new(id.into(), &self.assignments, configs));
        true
    }

    pub(super) fn poll(&mut self, id: &str, ledger: &Ledger) -> Option<LeaderUpdate> {
        Some(self.members.get_mut(id)?.outbox.as_mut()?.take(&self.assignments, ledger.census().is_some()))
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
        // After this process was frozen, another replica may have led and made these tables out of date.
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
        self.copy_entries(&id.into(), update.proxies, is_first, now);
        Ok(())
    }

    pub(super) fn end_call(&mut self, ledger: &mut Ledger, id: &str, now: Instant) {
        let Some(member) = self.members.get_mut(id) else { return };
        (member.outbox, member.answer_due) = (None, None);
        if !mem::replace(&mut member.has_failed, true) {
            self.stale = None;
        }
        if let Some(mirror) = member.mirror.take() {
            mirror.end(ledger);
            member.connected_deadline = member.connected_deadline.map(|_| now + self.settings.patience);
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

    pub(super) fn announce_marks(&mut self, config: &Config) {
        for outbox in self.outboxes() {
            outbox.marks.insert(config.uid.clone(), marks::encode(&config.uid, &config.marks));
        }
    }

    /// Lets the members forget a deleted object. They keep it until then, in case one of them becomes the leader.
    pub(super) fn release(&mut self, uid: &str) {
        for Member { outbox, mirror, .. } in self.members.values_mut() {
            let Some(outbox) = outbox else { continue };
            outbox.converged.remove(uid);
            outbox.marks.remove(uid);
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
        self.inherited.retain(|_, (_, until)| now < *until);
        self.follow_streams(ledger, streams);
        self.expire_entries(now);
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
            let unknown_reason = match &mut member.mirror {
                Some(mirror) => (!mirror.report(ledger, id, config)).then(|| {
                    let name = text::line(name_of(member_id), 260);
                    UnknownReason::Awaiting(
                        format!("Waiting for replica {name} to process this generation.").into(),
                    )
                }),
                None => member.absence(member_id, &self.assignments.0[member_id], namespace),
            };
            if unknown_reason.is_some() && !matches!(worst, Some(UnknownReason::Silent(_))) {
                worst = unknown_reason;
            }
        }
        ledger.set_unknown(id, worst);
    }

    pub(super) fn is_whole(&self) -> bool {
        self.members.iter().all(|(id, member)| member.absence(id, &self.assignments.0[id], None).is_none())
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
