//! The ledger with its sources and its outputs, still free of I/O and clocks.
//!
//! Whoever changes anything calls [`Engine::settle`] before letting anybody read. That is what keeps
//! an old ACK from ever being paired with a new generation.

mod census;
mod configs;
pub mod deletions;
mod discarded;
mod exclusivity;
pub mod freshness;
mod gateway;
mod grace;
pub mod history;
mod last_good;
mod missed;
mod no_proxies;
mod object_index;
pub mod other_servers;
pub mod query;
mod replica;
mod secrets;
mod sources;
mod tracked;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem, ptr,
    time::{Duration, Instant},
};

pub use self::{
    census::CensusInputs,
    exclusivity::Exclusivity,
    last_good::{Kept, LastGoodUpdate},
    object_index::Record,
};
use self::{
    deletions::Deletions, discarded::DiscardedConfigs, grace::Graces, no_proxies::NoProxies,
    object_index::ObjectIndex,
};
use crate::{
    model::{
        object::{Kind, Meta, Name, SECRET},
        source::Source,
        status::{Reason, Validation, message},
    },
    replication::Replicas,
    rollout::{
        ledger::{Hold, Ledger, ObjectId, RolloutEvent},
        verdict::{Claim, NAMED_PROXIES, Verdict},
        writes,
        writes::Queue,
    },
    sources::{ads, gateway::GatewayApi, report::Reports},
};

/// An event about an object, for the log and the metrics.
#[derive(Debug)]
pub struct ObjectEvent {
    pub object: Name,
    pub generation: i64,
    pub event: RolloutEvent,
    /// For a rejection: whether it is the first one of this generation.
    pub first: bool,
}

/// First ACKs of a generation that took equally long, for the metrics. A proxy that connects makes one for each object.
#[derive(Debug, PartialEq, Eq)]
pub struct Acks {
    pub kind: &'static Kind,
    pub after: Duration,
    pub count: u32,
}

pub struct Engine {
    ledger: Ledger,
    ads: ads::Server,
    /// `None` in a server that runs alone.
    replicas: Option<Replicas>,
    reports: Reports,
    gateway_api: GatewayApi,
    /// `None` with status off.
    writes: Option<Queue>,
    objects: ObjectIndex,
    deletions: Deletions,
    graces: Graces,
    discarded: DiscardedConfigs,
    no_proxies: NoProxies,
    /// With `--dir`: the errors of the files that do not parse and have no object.
    unreadable_files: Vec<String>,
    exclusivity: Exclusivity,
    /// The hold that `exclusivity` puts on the verdict of every `XdsConfig`.
    hold: Option<Hold>,
    events: Vec<ObjectEvent>,
    acks: Vec<Acks>,
    /// By UID. `None` where nothing is stored.
    last_good_updates: Option<BTreeMap<String, LastGoodUpdate>>,
    /// On a follower: the UIDs of the objects whose last good generation the leader may have missed.
    fallbacks: BTreeSet<String>,
    /// The watch has listed again after an outage, during which a restore may have changed the stored revisions.
    is_relisted: bool,
    relistings: u64,
    are_configs_loaded: bool,
}

impl Engine {
    pub fn new(settings: ads::Settings, status: Option<&writes::Settings>, keep_last_good: bool) -> Self {
        Self {
            ledger: Ledger::new(settings.patience),
            reports: Reports::new(settings.patience, settings.proxy_grace),
            gateway_api: GatewayApi::default(),
            ads: ads::Server::new(settings),
            replicas: None,
            writes: status.map(|status| Queue::new(status.update_interval)),
            objects: ObjectIndex::default(),
            deletions: Deletions::default(),
            graces: Graces::default(),
            discarded: DiscardedConfigs::default(),
            no_proxies: NoProxies::default(),
            unreadable_files: Vec::new(),
            exclusivity: Exclusivity::default(),
            hold: None,
            events: Vec::new(),
            acks: Vec::new(),
            last_good_updates: keep_last_good.then(BTreeMap::new),
            fallbacks: BTreeSet::new(),
            is_relisted: false,
            relistings: 0,
            are_configs_loaded: false,
        }
    }

    /// Takes in a version of an object of any kind. Its source must tell the ledger of a new
    /// generation before the engine next settles.
    pub fn observe(&mut self, mut meta: Meta, now: Instant) -> ObjectId {
        let known = self.objects.id_of(&meta.uid);
        let id = known.unwrap_or_else(|| self.ledger.add_object(meta.name.kind.source));
        if self.objects.get(id).is_none_or(|record| record.deleted) {
            self.deletions.note_created(&meta);
            self.ledger.hold(id, self.hold.clone().filter(|_| meta.name.kind.source == Source::Ads));
        }
        if self.is_rewound(&meta) {
            self.ledger.rewind(id, !meta.name.kind.source.compares_content());
            self.objects.rewind(id, &meta);
        } else if self
            .objects
            .get(id)
            .is_some_and(|it| it.is_relisted && it.meta.generation < meta.generation)
        {
            // Across an outage, a restore followed by several edits looks the same as edits alone.
            self.ledger.distrust_earlier_generations(id);
        } else if self.has_lost_true(id, &meta) {
            self.ledger.reopen(id);
        }
        let restored = self.objects.get(id).and_then(|record| record.restored_version.as_ref());
        if restored.is_some() && restored == meta.resource_version.as_ref() {
            // Proxies have had other content since this status was written.
            meta.status.disown(meta.created, |_| true);
        } else if known.is_none() || self.is_following() {
            self.ledger.restore_reached(id, meta.status.reached_generation());
        }
        if let Some(writes) = &mut self.writes {
            writes.observe(id, &meta, now);
        }
        let is_following = self.is_following();
        // The watch shows a stored True before the next edit. The leader's message about it may come later.
        if is_following && meta.status.reason_at(meta.generation) == Some(Reason::UpToDate) {
            self.restore_converged(id, meta.generation);
        }
        self.ads.set_allow_empty(id, meta.allow_empty);
        self.objects.observe(id, meta, is_following);
        id
    }

    /// Whether a list after an outage shows no True on an `XdsConfig` that had one. After a restore, proxies that
    /// connect may come with later config that this server never saw.
    fn has_lost_true(&self, id: ObjectId, meta: &Meta) -> bool {
        let is_written = meta.name.kind.source == Source::Ads && self.writes.is_some() && !meta.opted_out;
        is_written
            && meta.status.reason_at(meta.generation) != Some(Reason::UpToDate)
            && self.objects.get(id).is_some_and(|it| it.is_relisted && it.reason() == Reason::UpToDate)
    }

    /// Whether the object's store has lost edits, or a deletion, that it showed earlier.
    pub fn is_rewound(&self, meta: &Meta) -> bool {
        let record = self.objects.id_of(&meta.uid).and_then(|id| self.objects.get(id));
        record.is_some_and(|record| record.deleted || meta.is_rewound_from(&record.meta, record.is_relisted))
    }

    /// Notes that a fresh list of this kind's objects follows. After a restore, it may show older versions.
    pub fn start_listing(&mut self, kind: &Kind) {
        let ids = self.objects.ids_of(|other| other == kind);
        if kind.source == Source::Ads && self.are_configs_loaded {
            (self.is_relisted, self.relistings) = (true, self.relistings + 1);
        }
        for id in ids {
            if let Some(record) = self.objects.get_mut(id) {
                record.is_relisted = true;
            }
            if let Some(writes) = &mut self.writes {
                writes.distrust_versions(id);
            }
        }
    }

    /// Notes that the object is no longer in its store. Its source must tell the ledger.
    pub fn mark_deleted(&mut self, id: ObjectId) {
        self.deletions.started.push(id);
        self.objects.mark_deleted(id);
        self.stop_writing(id);
    }

    /// Notes why what is served may not be what the store says.
    pub fn set_source_error(&mut self, uid: &str, error: Option<String>) {
        let Some(id) = self.objects.id_of(uid) else { return };
        if let Some(record) = self.objects.get_mut(id).filter(|record| record.source_error != error) {
            record.source_error = error;
            self.objects.note_changed(id);
        }
    }

    pub fn set_unreadable_files(&mut self, errors: Vec<String>) {
        self.unreadable_files = errors;
    }

    pub fn unreadable_files(&self) -> &[String] {
        &self.unreadable_files
    }

    /// Takes the findings about a generation from a source that validates asynchronously.
    pub fn set_validation(&mut self, uid: &str, generation: i64, validation: Validation) {
        let Some(id) = self.objects.id_of(uid) else { return };
        if let Some(record) = self.objects.get_mut(id).filter(|record| record.meta.generation == generation) {
            record.validation = Some(validation);
            self.objects.stale.insert(id);
        }
    }

    /// Drops an object at once, even if proxies still hold it.
    pub fn forget(&mut self, id: ObjectId) {
        self.stop_writing(id);
        self.objects.remove(id);
        self.ledger.remove_object(id);
    }

    /// Drops a source that only the leader follows: its streams, and the objects of its kinds.
    pub fn forget_source(&mut self, source: Source) {
        for id in self.objects.ids_from(source) {
            self.forget(id);
        }
        self.ledger.remove_source(source.name());
        match source {
            Source::Report => self.reports.reset(),
            Source::GatewayApi => self.gateway_api.reset(None),
            Source::Ads | Source::Istio => {}
        }
    }

    fn stop_writing(&mut self, id: ObjectId) {
        if let Some(writes) = &mut self.writes {
            writes.forget(id);
        }
    }

    /// Applies all input since the last call, and all timeouts that are due.
    pub fn settle(&mut self, now: Instant) {
        self.review_exclusivity(now);
        self.review_deletions(now);
        self.end_graces(now);
        self.expire_discarded(now);
        loop {
            self.hear_marks();
            self.ads.flush(&mut self.ledger, now);
            self.announce_marks();
            self.flush_reports(now);
            self.flush_gateway_api(now);
            if self.is_following() {
                self.ledger.record_backlog_of_changed_streams();
            }
            let streams = self.ledger.take_changed_streams();
            if let Some(replicas) = &mut self.replicas {
                replicas.settle(&mut self.ledger, streams, now);
            }
            self.ledger.advance(now);
            let changed = self.ledger.take_changed();
            if let Some(replicas) = &mut self.replicas {
                replicas.note_changed(&changed);
            }
            self.objects.recounted |= &changed;
            for (id, event) in self.ledger.take_events() {
                self.take_event(id, event, now);
            }
            if !(self.ads.needs_flush() || self.ledger.has_changed_streams()) {
                return self.review_no_proxies(now);
            }
        }
    }

    fn take_event(&mut self, id: ObjectId, event: RolloutEvent, now: Instant) {
        let Some(record) = self.objects.get_mut(id) else { return };
        if let RolloutEvent::Acked { after } = event {
            let kind = record.meta.name.kind;
            match self.acks.last_mut().filter(|acks| acks.after == after && ptr::eq(acks.kind, kind)) {
                Some(acks) => acks.count += 1,
                None => self.acks.push(Acks { kind, after, count: 1 }),
            }
            return;
        }
        let (object, generation) = (record.meta.name.clone(), record.meta.generation);
        let mut first = true;
        match event {
            RolloutEvent::Acked { .. } => {}
            RolloutEvent::Converged { .. } => self.mark_converged(id, generation),
            RolloutEvent::Rejected(_) => {
                first = record.rejected_generation.replace(generation) != Some(generation);
            }
            RolloutEvent::Gone | RolloutEvent::Dropped => {
                let meta = record.meta.clone();
                self.reports.forget(&meta.uid);
                self.gateway_api.forget(id);
                if let Some(replicas) = &mut self.replicas {
                    replicas.forget(id);
                }
                self.discard_config(id, &meta, now);
                self.objects.remove(id);
                self.deletions.end(&meta, event == RolloutEvent::Gone, self.objects.is_live(&meta.name), now);
            }
        }
        if !self.is_following() {
            self.events.push(ObjectEvent { object, generation, event, first });
        }
    }

    /// Recomputes the verdicts and the queue of status writes from the ledger. Unlike [`Engine::settle`], this can wait
    /// until somebody reads them. `time` is the wall clock, in RFC 3339.
    pub fn publish(&mut self, now: Instant, time: &str) {
        if self.ledger.record_backlog() {
            self.settle(now);
        }
        self.publish_only(&self.stale_objects(), now, time);
    }

    /// The objects whose verdicts are due to be recomputed.
    pub fn stale_objects(&self) -> Vec<ObjectId> {
        let mut objects = self.objects.stale.clone();
        objects |= &self.objects.recounted;
        objects.iter().collect()
    }

    /// Like [`Engine::publish`], for only these objects.
    pub fn publish_only(&mut self, objects: &[ObjectId], now: Instant, time: &str) {
        for id in objects {
            self.publish_one(*id, now, time);
        }
    }

    /// Returns false if the verdict was up to date.
    fn publish_one(&mut self, id: ObjectId, now: Instant, time: &str) -> bool {
        let (is_stale, is_recounted) = (self.objects.stale.remove(id), self.objects.recounted.remove(id));
        if !(is_stale || is_recounted) {
            return false;
        }
        self.objects.note_changed(id);
        if self.is_following() {
            return true;
        }
        if is_stale {
            self.check_references(id);
            self.note_kept(id);
        }
        let has_changed = self.renew_verdict(id, now, time);
        if let Some(record) = self.objects.get_mut(id).filter(|_| is_stale || has_changed)
            && let Some(claim) = record.claim()
        {
            if let Some(writes) = &mut self.writes {
                writes.consider(id, claim, now);
            }
            record.shown =
                record.shown.unpack().with(Claim { owned: true, counts: true, ..claim }, time).pack();
        }
        true
    }

    /// Returns whether it has changed.
    fn renew_verdict(&mut self, id: ObjectId, now: Instant, time: &str) -> bool {
        let Some((record, mut rollout)) = self.objects.get(id).zip(self.ledger.rollout(id, NAMED_PROXIES))
        else {
            return false;
        };
        rollout.unknown_reason = self.graces.unknown_reason(id).or(rollout.unknown_reason);
        let Meta { name, kstatus, holds_counts, .. } = &record.meta;
        let mut verdict =
            Verdict { applies: name.kind.pushed, ..Verdict::new(&rollout, *kstatus && *holds_counts) };
        if *name.kind == SECRET && verdict.reason == Reason::Invalid {
            "It is not served, so proxies keep what they have.".clone_into(&mut verdict.message);
        }
        let cause = (verdict.reason == Reason::NoProxies).then(|| self.why_no_proxies(id)).flatten();
        verdict.message.extend(cause.iter().flat_map(|cause| [" ", cause]));
        self.no_proxies.set(id, cause);
        let Some(record) = self.objects.get_mut(id) else { return false };
        if record.meta.name.kind.source == Source::Istio {
            verdict.message = message::metadata(&verdict.message, record.meta.metadata_hash.as_deref());
        }
        let notes = record.meta.caveat.iter().chain(self.gateway_api.notes(id));
        verdict.message.extend(notes.flat_map(|note| [" ", note]));
        record.history.note(&rollout, &verdict, record.reason() == Reason::UpToDate, now, time);
        record.verdict.replace(verdict) != record.verdict
    }

    pub fn needs_publishing(&self) -> bool {
        !(self.objects.stale.is_empty() && self.objects.recounted.is_empty())
    }

    /// When [`Engine::settle`] next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        [
            self.ledger.deadline(),
            self.ads.deadline(),
            self.graces.deadline(),
            self.discarded.deadline(),
            self.no_proxies.deadline,
            self.reports.deadline(),
            self.gateway_api.deadline(),
            self.replicas.as_ref().and_then(Replicas::deadline),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// The objects that have a new version or verdict since the last call, or that are gone.
    pub fn take_changed_objects(&mut self) -> BTreeSet<Name> {
        mem::take(&mut self.objects.changed)
    }

    pub fn take_events(&mut self) -> Vec<ObjectEvent> {
        mem::take(&mut self.events)
    }

    /// A follower returns none, since the leader counts its proxies too.
    pub fn take_acks(&mut self) -> Vec<Acks> {
        let acks = mem::take(&mut self.acks);
        if self.is_following() { Vec::new() } else { acks }
    }

    pub fn take_last_good_updates(&mut self) -> BTreeMap<String, LastGoodUpdate> {
        self.last_good_updates.as_mut().map(mem::take).unwrap_or_default()
    }

    pub fn has_last_good_updates(&self) -> bool {
        !self.is_following()
            && self
                .last_good_updates
                .as_ref()
                .is_some_and(|last_good_updates| self.is_relisted || !last_good_updates.is_empty())
    }

    /// How often the `XdsConfig` objects have been listed again, each time after an outage.
    pub fn relistings(&self) -> u64 {
        self.relistings
    }

    /// Whether the stored generations have to be read again, and given to [`Engine::resume_keeping`].
    pub fn take_relisted(&mut self) -> bool {
        mem::take(&mut self.is_relisted)
    }

    /// Notes that every `XdsConfig` of the store is in.
    pub fn set_configs_loaded(&mut self) {
        self.are_configs_loaded = true;
        self.ads.set_loaded();
    }

    pub fn writes(&self) -> Option<&Queue> {
        self.writes.as_ref()
    }

    /// The next status write that is due, computed now. `may_recount` is asked before one that only
    /// changes the count under True.
    pub fn next_write(
        &mut self,
        now: Instant,
        time: &str,
        may_recount: impl FnOnce() -> bool,
    ) -> Option<writes::Write> {
        self.publish(now, time);
        self.next_queued_write(now, time, may_recount)
    }

    /// Like [`Engine::next_write`], but only among the writes that the last [`Engine::publish`] queued. It computes one
    /// verdict instead of all.
    pub fn next_queued_write(
        &mut self,
        now: Instant,
        time: &str,
        may_recount: impl FnOnce() -> bool,
    ) -> Option<writes::Write> {
        if self.replicas.as_ref().is_some_and(|replicas| !replicas.may_write(now)) {
            return None;
        }
        while self.writes.as_ref()?.next_due(now, || true).is_some_and(|id| self.publish_one(id, now, time)) {
        }
        let writes = self.writes.as_mut()?;
        let id = writes.next_due(now, may_recount)?;
        let record = self.objects.get(id)?;
        writes.start(id, &record.meta, record.claim()?, time)
    }

    pub fn finish_write(&mut self, write: &writes::Write, mut outcome: writes::Outcome, now: Instant) {
        self.trim_written(write.id, &mut outcome);
        if let Some(writes) = &mut self.writes {
            writes.finish(write, outcome, now);
            self.objects.stale.insert(write.id);
        }
    }

    pub fn find(&self, name: &Name) -> Option<ObjectId> {
        self.objects.find(name)
    }

    /// Every object, in order of name.
    pub fn records(&self) -> impl Iterator<Item = (ObjectId, &Record)> {
        self.objects.records()
    }
}
