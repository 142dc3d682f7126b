//! One run of one replica: the real engine and election, driven as the server's tasks drive them.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use rollcall::{
    ads::{self, Past},
    engine::Engine,
    ledger::StreamId,
    object::Meta,
    replica::{
        Presence, Replicas,
        election::{self, Election, MEMBER_PREFIX},
    },
    status::{self, Outcome, Write},
    store::revisions::REVIEW_DELAY,
};

use super::{
    Generation, Lane, Plant, Sim,
    api::{Api, Change, Object},
    specs::validated,
};

const RETRY_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Process {
    pub(super) id: Arc<str>,
    pub(super) lease: String,
    pub(super) engine: Engine,
    pub(super) election: Election,
    /// The generation of each object that the watch has shown.
    known: BTreeMap<String, i64>,
    /// Its place in the log; `None` if it has to list.
    pub(super) cursor: Option<usize>,
    is_loaded: bool,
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
    /// When it exits, after SIGTERM.
    pub(super) leaving: Option<Instant>,
}

impl Process {
    fn new(name: &str, run: i64, now: Instant) -> Self {
        let (id, lease) = (Arc::<str>::from(format!("{name}_{run}")), format!("{MEMBER_PREFIX}{name}"));
        let settings = ads::Settings::default();
        Self {
            election: Election::new(id.clone(), lease.clone(), settings.patience * 10, now),
            engine: Engine::new(settings.clone(), Some(&status::Settings::default()), true)
                .into_replica(id.clone(), settings),
            id,
            lease,
            known: BTreeMap::new(),
            cursor: None,
            is_loaded: false,
            joined: None,
            renewed: now,
            is_admitted: false,
            review_at: Some(now),
            writes: Vec::new(),
            paused_until: now,
            closed: Vec::new(),
            frozen_until: now,
            without_api_until: now,
            without_peers_until: now,
            watch_stalled_until: now,
            leaving: None,
        }
    }

    pub(super) fn replicas(&self) -> &Replicas {
        self.engine.replicas.as_ref().unwrap()
    }

    pub(super) fn reaches(&self, api: &Api, now: Instant) -> bool {
        now >= self.without_api_until.max(api.down_until)
    }

    pub(super) fn has_seen(&self, (uid, generation): &Generation) -> bool {
        self.known.get(uid) >= Some(generation)
    }

    fn take(&mut self, Object { meta, spec, .. }: Object, past: Past, now: Instant) {
        if self.known.insert(meta.uid.clone(), meta.generation) == Some(meta.generation) {
            self.engine.observe(meta, now);
        } else {
            let validated = validated(spec, meta.generation);
            self.engine.put_config(meta, validated, past, now);
        }
    }

    fn list(&mut self, api: &Api, now: Instant) {
        let is_first = !mem::replace(&mut self.is_loaded, true);
        let past = |uid: &str| {
            let stored = api.revisions.get(uid).filter(|_| is_first);
            Past { good: stored.map(|stored| (stored.content.clone(), stored.converged)), unknown: false }
        };
        for object in api.objects.iter().flatten() {
            self.take(object.clone(), past(&object.meta.uid), now);
        }
        for (uid, stored) in api.revisions.iter().filter(|_| is_first) {
            if !self.known.contains_key(uid) {
                self.known.insert(uid.clone(), stored.content.generation);
                let meta =
                    Meta::new(stored.name.clone(), uid.clone(), stored.content.generation, stored.created);
                self.engine.put_config(meta, stored.content.clone().into(), past(uid), now);
            }
        }
        let is_gone =
            |uid: &String, _: &mut i64| api.objects.iter().flatten().all(|object| object.meta.uid != *uid);
        for (uid, _) in self.known.extract_if(.., is_gone) {
            self.engine.delete_config(&uid);
        }
        if is_first {
            let totals = api
                .objects
                .iter()
                .flatten()
                .filter_map(|object| object.meta.status.field("progress")["total"].as_u64());
            self.engine.ledger.expect_proxies(totals.fold(api.census, u64::max), now);
        }
        self.cursor = Some(api.log.len());
    }

    fn follow_leases(&mut self, api: &mut Api, now: Instant, stamp: i64) {
        for is_echo in [false, true] {
            for lease in self.election.known_leases().iter().filter(|lease| !api.leases.contains_key(*lease))
            {
                self.election.forget(lease, now);
            }
            for (lease, record) in &api.leases {
                self.election.observe(lease, record.clone(), now, stamp);
            }
            while let Some(write) = (!is_echo).then(|| self.election.poll(now, stamp)).flatten() {
                if matches!(write, election::Write::Member) {
                    self.renewed = now;
                }
                api.write_lease(&self.id, &self.lease, write, stamp);
            }
        }
    }

    fn keep_state(&mut self, api: &mut Api, now: Instant) {
        if self.review_at.is_some_and(|at| at <= now) {
            let stored = api
                .revisions
                .iter()
                .map(|(uid, stored)| (uid.clone(), (stored.content.generation, stored.converged)));
            let unknown = self.engine.resume_keeping(&stored.collect());
            let exists = |uid: &String| api.objects.iter().flatten().any(|object| object.meta.uid == *uid);
            self.review_at = unknown.iter().any(exists).then(|| now + REVIEW_DELAY);
            return api.revisions.retain(|uid, _| !unknown.contains(uid) || exists(uid));
        }
        for (uid, keepsake) in self.engine.take_keepsakes() {
            api.keep(uid, keepsake);
        }
        api.census = self.engine.census(api.census);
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
            self.slots[slot] = Some(Process::new(&name, run, now));
        }
        let Some(process) = self.slots[slot].as_mut().filter(|process| now >= process.frozen_until) else {
            return;
        };
        for stream in mem::take(&mut process.closed) {
            process.engine.ads.close(&mut process.engine.ledger, stream, now);
        }
        let was_following = process.engine.is_following();
        if process.election.is_blind(now) {
            // It wakes to its old view before any news comes.
            process.engine.follow_leases(&process.election.outlook(now), now);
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
        let mut outlook = process.election.outlook(now);
        let term = outlook.term_end;
        let linked = process.replicas().linked();
        if self.plant == Some(Plant::SilentReplicaLeftOut) {
            let silent = outlook.members.iter_mut().filter(|(id, _)| !linked.contains(id));
            silent.for_each(|(_, member)| member.presence = Presence::Abandoned);
        }
        process.engine.follow_leases(&outlook, now);
        process.engine.settle(now);
        process.election.vouch_for(&linked, now);
        if term.is_some() && reaches_api {
            process.keep_state(&mut self.api, now);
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
        self.restarts[slot] = self.soon(0..12);
        if self.rng.bool() || !process.lease.ends_with(&format!("r{slot}")) {
            // Now and then nothing collects it.
            let collected = if self.rng.u8(..30) == 0 { self.soon(9000..9001) } else { self.soon(0..20) };
            self.api.garbage.push((collected, process.lease));
        }
        self.excuse_the_unheard(slot, process.renewed);
        self.lose_connections(slot);
        self.excuse_the_uncounted();
    }

    /// What the hub and the tasks that it wakes do after any change.
    pub(super) fn settle(&mut self, slot: usize) {
        self.send_responses(slot);
        self.send_on_links(slot);
        let (now, time) = (self.now, format!("T+{}", (self.now - self.start).as_millis()));
        let process = self.process(slot);
        process.engine.take_happenings();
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
                let outcome = self.store_status(&write);
                // The reply may be lost.
                (write, Some(if self.rng.u8(..20) == 0 { Outcome::Failed } else { outcome }))
            }
        };
        self.process(slot).writes.push(outcome);
    }

    fn store_status(&mut self, write: &Write) -> Outcome {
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
        self.check_status(index);
        let Meta { resource_version, status, .. } = self.api.objects[index].clone().unwrap().meta;
        Outcome::Written { resource_version: resource_version.unwrap(), status }
    }
}
