//! One run of one replica: the real engine and election, driven as the server's tasks drive them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use rollcall::{
    engine::{Engine, other_servers::Servers},
    model::{
        object::{Meta, XDS_CONFIG},
        resource::Digest,
    },
    replication::{
        Presence, Replicas, election,
        election::{Election, MEMBER_PREFIX},
    },
    rollout::{
        ledger::StreamId,
        writes,
        writes::{Outcome, Write},
    },
    server::store::{Stored, revisions::REVIEW_DELAY},
    sources::{ads, ads::Past},
};

use super::{
    Lane, Plant, Sim,
    api::{Api, Change, Object},
    lone::{NEVER, SECOND_SERVER},
    specs::validated,
};

const RETRY_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Process {
    pub(super) id: Arc<str>,
    pub(super) lease: String,
    pub(super) engine: Engine,
    pub(super) election: Election,
    /// The generation of each object that the watch has shown.
    known: BTreeMap<String, (i64, Digest)>,
    /// The objects of which it has seen a restore lose edits.
    pub(super) rewound: BTreeSet<String>,
    /// Its place in the log; `None` if it has to list.
    pub(super) cursor: Option<usize>,
    pub(super) is_loaded: bool,
    /// It has not listed the objects since etcd was restored.
    pub(super) has_lost_edits: bool,
    /// For a server that is no replica, once it has loaded.
    pub(super) servers: Option<Servers>,
    joined: Option<Instant>,
    /// When it last wrote its own Lease.
    pub(super) renewed: Instant,
    pub(super) is_admitted: bool,
    /// When it next reads what is stored, as it does at the start of each term.
    review_at: Option<Instant>,
    /// Each with its reply, once the API server has had it.
    writes: Vec<(Write, Option<Outcome>)>,
    paused_until: Instant,
    /// Streams that closed while it was frozen.
    pub(super) closed: Vec<StreamId>,
    pub(super) frozen_until: Instant,
    pub(super) without_api_until: Instant,
    pub(super) without_peers_until: Instant,
    pub(super) watch_stalled_until: Instant,
    pub(super) lease_watch_stalled_until: Instant,
    /// Until then, a restore may have erased all record of it and of its proxies.
    pub(super) unrecorded_until: Instant,
    /// When it exits, after SIGTERM.
    pub(super) leaving: Option<Instant>,
    /// The objects whose last good generation it stores at the next tick, unless the leader has that.
    fallbacks: BTreeSet<String>,
}

impl Process {
    fn new(name: &str, run: i64, is_lone: bool, now: Instant) -> Self {
        let (id, lease) = (Arc::<str>::from(format!("{name}_{run}")), format!("{MEMBER_PREFIX}{name}"));
        let settings = ads::Settings::default();
        let mut engine = Engine::new(settings.clone(), Some(&writes::Settings::default()), true);
        engine.ads_mut().require_confirmation();
        Self {
            election: Election::new(id.clone(), lease.clone(), settings.patience * 10, now),
            engine: if is_lone { engine } else { engine.into_replica(id.clone(), settings) },
            id,
            lease,
            known: BTreeMap::new(),
            rewound: BTreeSet::new(),
            cursor: None,
            is_loaded: false,
            has_lost_edits: false,
            servers: None,
            joined: None,
            renewed: now,
            is_admitted: false,
            review_at: (!is_lone).then_some(now),
            writes: Vec::new(),
            paused_until: now,
            closed: Vec::new(),
            frozen_until: now,
            without_api_until: now,
            without_peers_until: now,
            watch_stalled_until: now,
            lease_watch_stalled_until: now,
            unrecorded_until: now,
            leaving: None,
            fallbacks: BTreeSet::new(),
        }
    }

    pub(super) fn replicas(&self) -> &Replicas {
        self.engine.replicas().unwrap()
    }

    pub(super) fn is_leading(&self, now: Instant) -> bool {
        self.engine.replicas().is_none_or(|all| all.may_write(now)) && now >= self.frozen_until
    }

    pub(super) fn is_whole(&self) -> bool {
        let has_uncounted = self.servers.as_ref().is_some_and(Servers::has_uncounted);
        self.engine.replicas().map_or(self.is_admitted && !has_uncounted, Replicas::is_whole)
    }

    pub(super) fn reaches(&self, api: &Api, now: Instant) -> bool {
        now >= self.without_api_until.max(api.down_until)
    }

    pub(super) fn has_seen(&self, meta: &Meta) -> bool {
        self.known.get(&meta.uid) == Some(&(meta.generation, meta.spec_digest))
    }

    fn take(&mut self, Object { meta, spec, .. }: Object, past: Past, now: Instant) {
        let version = (meta.generation, meta.spec_digest);
        self.rewound.extend(self.engine.is_rewound(&meta).then(|| meta.uid.clone()));
        if self.known.insert(meta.uid.clone(), version) == Some(version) {
            self.engine.observe(meta, now);
        } else {
            let validated = validated(spec, meta.generation);
            self.engine.put_config(meta, validated, past, now);
        }
    }

    pub(super) fn list(&mut self, api: &Api, now: Instant) {
        let is_first = !mem::replace(&mut self.is_loaded, true);
        self.has_lost_edits = false;
        self.engine.start_listing(&XDS_CONFIG);
        for object in api.objects.iter().flatten() {
            let Meta { uid, generation, .. } = &object.meta;
            let has_missed = *generation > self.known.get(uid).map_or(0, |(known, _)| *known) + 1;
            let stored = api.revisions.get(uid).filter(|_| is_first || has_missed);
            self.take(object.clone(), stored.cloned().map(Stored::into_past).unwrap_or_default(), now);
        }
        for (uid, stored) in api.revisions.iter().filter(|_| is_first) {
            if self.known.contains_key(uid) {
                continue;
            }
            if stored.was_deleted() {
                stored.clone().recall(&mut self.engine, now);
            } else {
                let (meta, validated, past) = stored.clone().into_object();
                self.known.insert(uid.clone(), (meta.generation, meta.spec_digest));
                self.engine.put_config(meta, validated, past, now);
            }
        }
        let is_gone =
            |uid: &String, _: &mut _| api.objects.iter().flatten().all(|object| object.meta.uid != *uid);
        for (uid, _) in self.known.extract_if(.., is_gone) {
            self.engine.delete_config(&uid);
        }
        if is_first {
            let totals = api
                .objects
                .iter()
                .flatten()
                .filter_map(|object| object.meta.status.field("progress")["total"].as_u64());
            self.engine.ledger_mut().expect_proxies(totals.fold(api.census, u64::max), now);
        }
        self.engine.set_configs_loaded();
        self.cursor = Some(api.log.len());
    }

    /// Compares the watch with a fresh list, if some stream waits for that.
    pub(super) fn check_freshness(&mut self, api: &Api, now: Instant) {
        if self.engine.ads().awaits_confirmation() && self.reaches(api, now) {
            self.recall_missed(api, now);
            let listed = api.objects.iter().flatten().map(|it| (it.meta.uid.clone(), it.meta.generation));
            self.engine.finish_check(&self.engine.start_check(now), &listed.collect());
        }
    }

    fn recall_missed(&mut self, api: &Api, now: Instant) {
        let missed = self.engine.missed(&api.kept());
        for stored in api.revisions.values().filter(|stored| missed.contains(&stored.uid)) {
            stored.clone().recall(&mut self.engine, now);
        }
    }

    fn follow_leases(&mut self, api: &mut Api, now: Instant, stamp: i64) {
        for is_echo in [false, true] {
            if now >= self.lease_watch_stalled_until {
                for lease in
                    self.election.known_leases().iter().filter(|lease| !api.leases.contains_key(*lease))
                {
                    self.election.forget(lease, now);
                }
                for (lease, record) in &api.leases {
                    self.election.observe(lease, record.clone(), now);
                }
            }
            while let Some(write) = (!is_echo).then(|| self.election.poll(now, stamp)).flatten() {
                if matches!(write, election::Write::Member) {
                    self.renewed = now;
                }
                api.write_lease(&self.id, &self.lease, write, stamp);
            }
        }
    }

    fn store_fallbacks(&mut self, api: &mut Api) {
        for uid in mem::replace(&mut self.fallbacks, self.engine.take_fallbacks()) {
            let exists = api.objects.iter().flatten().any(|object| object.meta.uid == uid);
            if let Some(last_good) = self.engine.fallback_to_store(&uid).filter(|_| exists) {
                api.add(uid, last_good);
            }
        }
    }

    pub(super) fn keep_state(&mut self, api: &mut Api, now: Instant) {
        if self.engine.take_relisted() || self.review_at.is_some_and(|at| at <= now) {
            self.recall_missed(api, now);
            let unknown = self.engine.resume_keeping(&api.kept());
            let exists = |uid: &String| api.objects.iter().flatten().any(|object| object.meta.uid == *uid);
            self.review_at = unknown.iter().any(exists).then(|| now + REVIEW_DELAY);
            return api.revisions.retain(|uid, _| !unknown.contains(uid) || exists(uid));
        }
        for (uid, last_good) in self.engine.take_last_good_updates() {
            api.keep(uid, last_good);
        }
        let floor = self.servers.as_ref().and_then(Servers::census_floor);
        api.census = self.engine.census(api.census).max(floor.unwrap_or(0));
    }
}

impl Sim {
    /// The process in that slot, unless there is none or it is frozen.
    pub(super) fn running(&self, slot: usize) -> Option<&Process> {
        self.slots[slot].as_ref().filter(|process| self.now >= process.frozen_until)
    }

    pub(super) fn process(&mut self, slot: usize) -> &mut Process {
        self.slots[slot].as_mut().unwrap()
    }

    pub(super) fn tick_process(&mut self, slot: usize) {
        let now = self.now;
        if self.slots[slot].is_none() && now >= self.restarts[slot] {
            // A container that restarts keeps its Pod's name. A Pod that is replaced leaves its Lease behind.
            let (run, own) = (self.api.next_number(), format!("{MEMBER_PREFIX}r{slot}"));
            let name = if self.api.garbage.iter().any(|(_, lease)| *lease == own) {
                format!("r{slot}-{run}")
            } else {
                format!("r{slot}")
            };
            self.note(format_args!("{name} starts"));
            let process = self.slots[slot].insert(Process::new(&name, run, self.are_lone, now));
            if self.delays_reports {
                process.engine.ledger_mut().delay_all_reports();
            }
        }
        let Some(process) = self.slots[slot].as_mut().filter(|process| now >= process.frozen_until) else {
            return;
        };
        for stream in mem::take(&mut process.closed) {
            process.engine.close_ads_stream(stream, now);
        }
        process.check_freshness(&self.api, now);
        let stored = self.is_verbose.then(|| self.api.describe_stored());
        if self.are_lone {
            self.tick_lone_server(slot);
        } else {
            self.tick_replica(slot);
        }
        if stored.is_some_and(|stored| stored != self.api.describe_stored()) {
            self.explain(|| format!("stored: {}", self.api.describe_stored()));
        }
    }

    fn tick_replica(&mut self, slot: usize) {
        let (now, process) = (self.now, self.slots[slot].as_mut().unwrap());
        let was_following = process.engine.is_following();
        if process.election.is_stale(now) {
            // It wakes to its old view before any news comes.
            process.engine.follow_leases(&process.election.lease_view(now), now);
        }
        if process.engine.is_following() {
            process.review_at = Some(now);
        }
        let reaches_api = process.reaches(&self.api, now);
        if reaches_api && process.cursor.is_none() && now >= process.watch_stalled_until {
            process.list(&self.api, now);
        }
        if reaches_api && process.is_loaded {
            process.follow_leases(&mut self.api, now, (now - self.start).as_micros().try_into().unwrap());
        }
        let mut lease_view = process.election.lease_view(now);
        let term = lease_view.term_end;
        let linked = process.replicas().linked();
        if self.plant == Some(Plant::SilentReplicaLeftOut) {
            let silent = lease_view.members.iter_mut().filter(|(id, _)| !linked.contains(id));
            silent.for_each(|(_, member)| member.presence = Presence::Abandoned);
        }
        process.engine.follow_leases(&lease_view, now);
        process.engine.settle(now);
        process.election.note_linked(&linked, now);
        if term.is_some() && reaches_api {
            process.keep_state(&mut self.api, now);
        }
        if reaches_api {
            process.store_fallbacks(&mut self.api);
        }
        if process.election.has_joined() {
            let has_waited = now > *process.joined.get_or_insert(now) + Duration::from_secs(2);
            process.is_admitted |= has_waited || process.replicas().has_leader();
        }
        let (id, has_left) = (process.id.clone(), process.leaving.is_some_and(|exit| now >= exit));
        if was_following != term.is_none() {
            self.note(format_args!("{id} {}", if was_following { "leads" } else { "steps down" }));
        }
        self.settle(slot);
        if has_left {
            let lease = self.process(slot).lease.clone();
            self.api.leases.retain(|other, _| !reaches_api || *other != lease);
            self.end_process(slot);
        }
    }

    pub(super) fn end_process(&mut self, slot: usize) {
        let Some(process) = self.slots[slot].take() else { return };
        self.note(format_args!("{} ends", process.id));
        self.restarts[slot] =
            if self.are_lone && slot == SECOND_SERVER { self.now + NEVER } else { self.soon(0..12) };
        if self.rng.bool() || !process.lease.ends_with(&format!("r{slot}")) {
            // Now and then nothing collects it.
            let collected = if self.rng.u8(..30) == 0 { self.soon(9000..9001) } else { self.soon(0..20) };
            self.api.garbage.push((collected, process.lease));
        }
        self.excuse_the_unheard(slot, process.renewed);
        if self.now < process.unrecorded_until {
            self.excuse_the_unrecorded(slot);
        }
        self.lose_connections(slot);
        self.excuse_the_uncounted();
    }

    /// What the shared engine and the tasks that it wakes do after any change.
    pub(super) fn settle(&mut self, slot: usize) {
        self.send_responses(slot);
        if !self.are_lone {
            self.send_on_links(slot);
        }
        let (now, time) = (self.now, format!("T+{}", (self.now - self.start).as_millis()));
        let process = self.process(slot);
        process.engine.take_events();
        process.engine.publish(now, &time);
        while let Some(write) = self.process(slot).engine.next_write(now, &time, || true) {
            let process = self.process(slot);
            let is_hasty =
                now < process.paused_until || process.writes.iter().any(|(other, _)| other.uid == write.uid);
            process.writes.push((write, None));
            self.check_patience(is_hasty);
        }
    }

    pub(super) fn process_lanes(&self, lanes: &mut Vec<Lane>) {
        for (slot, process) in (0..self.slots.len()).filter_map(|slot| Some((slot, self.running(slot)?))) {
            let is_watching = process.reaches(&self.api, self.now) && self.now >= process.watch_stalled_until;
            if is_watching && process.cursor.is_some_and(|cursor| cursor < self.api.log.len()) {
                lanes.push(Lane::Watch(slot));
            }
            lanes.extend((0..process.writes.len()).map(|at| Lane::Write(slot, at)));
        }
    }

    pub(super) fn deliver_change(&mut self, slot: usize) {
        let process = self.slots[slot].as_mut().unwrap();
        let cursor = process.cursor.unwrap();
        process.cursor = Some(cursor + 1);
        match self.api.log[cursor].clone() {
            Change::Apply(object) => process.take(*object, Past::default(), self.now),
            Change::Delete(uid) => {
                process.known.remove(&uid);
                process.engine.delete_config(&uid);
            }
        }
        self.settle(slot);
    }

    /// First to the API server, and the next time its reply back.
    pub(super) fn deliver_write(&mut self, slot: usize, at: usize) {
        let (now, process) = (self.now, self.slots[slot].as_mut().unwrap());
        let outcome = match process.writes.remove(at) {
            (write, Some(outcome)) => {
                if let Outcome::Throttled { retry_after } = outcome {
                    process.paused_until = now + retry_after;
                }
                process.engine.finish_write(&write, outcome, now);
                return self.settle(slot);
            }
            (write, None) if !process.reaches(&self.api, now) => (write, Some(Outcome::Failed)),
            (write, None) if now < self.api.throttled_until => {
                (write, Some(Outcome::Throttled { retry_after: RETRY_AFTER }))
            }
            (write, None) => {
                let outcome = self.store_status(slot, &write);
                // The reply may be lost.
                (write, Some(if self.rng.u8(..20) == 0 { Outcome::Failed } else { outcome }))
            }
        };
        self.process(slot).writes.push(outcome);
    }

    fn store_status(&mut self, slot: usize, write: &Write) -> Outcome {
        let version = write.patch["metadata"]["resourceVersion"].as_str();
        let is_target = |object: &Option<Object>| {
            object.as_ref().is_some_and(|object| {
                object.meta.name == write.name
                    && version.is_none_or(|version| object.meta.resource_version.as_deref() == Some(version))
            })
        };
        let Some(index) = self.api.objects.iter().position(is_target) else { return Outcome::Conflict };
        self.api.status_writes += 1;
        self.api.patch_status(index, &write.patch["status"]);
        self.check_status(slot, index);
        let Meta { resource_version, status, .. } = self.api.objects[index].clone().unwrap().meta;
        Outcome::Written { resource_version: resource_version.unwrap(), status }
    }
}
