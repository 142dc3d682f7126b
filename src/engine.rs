//! The ledger with its sources and its outputs, still free of I/O and clocks.
//!
//! Whoever changes anything calls [`Engine::settle`] before letting anybody read. That is what keeps
//! an old ACK from ever being paired with a new generation.

mod board;
mod configs;
pub mod history;
pub mod query;
mod terms;
mod tracked;

use std::{collections::BTreeMap, mem, time::Instant};

use self::board::Board;
pub use self::board::Record;
use crate::{
    ads::{self, LastGood},
    ledger::{Ledger, Notice, ObjectId, Phase, Standing},
    object::{Kind, Meta, Name},
    replica::Replicas,
    report::Reports,
    status::{self, Queue},
    verdict::{NAMED_PROXIES, Reason, Validation, Verdict},
    view::{ProxyView, View},
};

/// Something to log or count.
#[derive(Debug)]
pub struct Happening {
    pub object: Name,
    pub generation: i64,
    pub notice: Notice,
    /// For a rejection: it is this generation's first.
    pub first: bool,
}

/// What should now be stored for an object: its last good generation, or nothing.
#[derive(Clone, Debug)]
pub struct Keepsake {
    pub name: Name,
    pub created: i64,
    pub good: Option<LastGood>,
}

pub struct Engine {
    pub ledger: Ledger,
    pub ads: ads::Server,
    /// `None` in a server that runs alone.
    pub replicas: Option<Replicas>,
    pub reports: Reports,
    /// `None` with status off.
    writes: Option<Queue>,
    board: Board,
    happenings: Vec<Happening>,
    /// By UID. `None` where nothing is stored.
    keepsakes: Option<BTreeMap<String, Keepsake>>,
}

impl Engine {
    pub fn new(settings: ads::Settings, status: Option<&status::Settings>, keep_last_good: bool) -> Self {
        Self {
            ledger: Ledger::new(settings.patience),
            reports: Reports::new(settings.patience, settings.proxy_grace),
            ads: ads::Server::new(settings),
            replicas: None,
            writes: status.map(|status| Queue::new(status.update_interval)),
            board: Board::default(),
            happenings: Vec::new(),
            keepsakes: keep_last_good.then(BTreeMap::new),
        }
    }

    /// Takes in a version of an object of any kind. Its source must tell the ledger of a new
    /// generation before the engine next settles.
    pub fn observe(&mut self, meta: Meta, now: Instant) -> ObjectId {
        let id = self.board.id_of(&meta.uid).unwrap_or_else(|| self.ledger.add_object());
        if let Some(writes) = &mut self.writes {
            writes.observe(id, &meta, now);
        }
        let is_following = self.is_following();
        // The watch shows this before the next edit, which the leader's own word might not precede.
        if is_following && meta.status.reason_at(meta.generation) == Some(Reason::UpToDate) {
            self.restore_converged(id, meta.generation);
        }
        self.board.observe(id, meta, is_following);
        id
    }

    /// Notes that the object is no longer in its store. Its source must tell the ledger.
    pub fn mark_deleted(&mut self, id: ObjectId) {
        self.board.mark_deleted(id);
        self.stop_writing(id);
    }

    /// Notes why what is served may not be what the store says.
    pub fn set_source_error(&mut self, uid: &str, error: Option<String>) {
        if let Some(record) = self.board.id_of(uid).and_then(|id| self.board.get_mut(id)) {
            record.source_error = error;
        }
    }

    /// Takes the findings about a generation, from a source that works them out in its own time.
    pub fn set_validation(&mut self, uid: &str, generation: i64, validation: Validation) {
        let Some(id) = self.board.id_of(uid) else { return };
        if let Some(record) = self.board.get_mut(id).filter(|record| record.meta.generation == generation) {
            record.validation = Some(validation);
            self.board.stale.insert(id);
        }
    }

    /// Drops an object at once, whoever holds it.
    pub fn forget(&mut self, id: ObjectId) {
        self.stop_writing(id);
        self.board.remove(id);
        self.ledger.remove_object(id);
    }

    /// Drops a source that only the leader follows: its streams, and the objects of its kinds.
    pub fn forget_source(&mut self, source: &str, is_its_kind: impl Fn(&Kind) -> bool) {
        for id in self.board.ids_of(is_its_kind) {
            self.forget(id);
        }
        self.ledger.remove_source(source);
    }

    fn stop_writing(&mut self, id: ObjectId) {
        if let Some(writes) = &mut self.writes {
            writes.forget(id);
        }
    }

    /// Draws every conclusion from what has come in, and from the time.
    pub fn settle(&mut self, now: Instant) {
        loop {
            self.ads.flush(&mut self.ledger, now);
            self.flush_reports(now);
            let streams = self.ledger.take_changed_streams();
            if let Some(replicas) = &mut self.replicas {
                replicas.settle(&mut self.ledger, streams, now);
            }
            self.ledger.advance(now);
            let changed = self.ledger.take_changed();
            if let Some(replicas) = &mut self.replicas {
                replicas.note_changed(&changed);
            }
            self.board.stale.extend(changed);
            for (id, notice) in self.ledger.take_notices() {
                self.take_notice(id, notice);
            }
            if !self.ads.needs_flush() {
                return;
            }
        }
    }

    fn take_notice(&mut self, id: ObjectId, notice: Notice) {
        let Some(record) = self.board.get_mut(id) else { return };
        let (object, generation) = (record.meta.name.clone(), record.meta.generation);
        let mut first = true;
        match notice {
            Notice::Acked { .. } => {}
            Notice::Converged { .. } => self.mark_converged(id, generation),
            Notice::Rejected(_) => first = record.rejected_generation.replace(generation) != Some(generation),
            Notice::Gone | Notice::Dropped => {
                self.reports.forget(&record.meta.uid);
                self.ads.forget(id);
                if let Some(replicas) = &mut self.replicas {
                    replicas.forget(id);
                }
                self.note_last_good(id);
                self.board.remove(id);
            }
        }
        if !self.is_following() {
            self.happenings.push(Happening { object, generation, notice, first });
        }
    }

    /// Brings verdicts and the queue of writes up to the ledger. Unlike settling, this can wait
    /// until somebody looks. `time` is the wall clock, in RFC 3339.
    pub fn publish(&mut self, now: Instant, time: &str) {
        let stale = mem::take(&mut self.board.stale);
        self.publish_these(stale, now, time);
    }

    fn publish_these(&mut self, stale: impl IntoIterator<Item = ObjectId>, now: Instant, time: &str) {
        if self.is_following() {
            return;
        }
        for id in stale {
            self.check_references(id);
            self.note_last_good(id);
            let Some((record, rollout)) = self.board.get_mut(id).zip(self.ledger.rollout(id, NAMED_PROXIES))
            else {
                continue;
            };
            let mut verdict = Verdict { applies: record.meta.name.kind.pushed, ..Verdict::of(&rollout) };
            verdict.message.extend(record.meta.caveat.iter().flat_map(|caveat| [" ", caveat]));
            record.history.note(&rollout, &verdict, record.reason() == Reason::UpToDate, now, time);
            record.verdict = Some(verdict);
            let Some(claim) = record.claim() else { continue };
            if let Some(writes) = &mut self.writes {
                writes.consider(id, claim, now);
            }
            record.shown =
                record.shown.unpack().with(status::Claim { owned: true, counts: true, ..claim }, time).pack();
        }
    }

    pub fn needs_publishing(&self) -> bool {
        !self.board.stale.is_empty()
    }

    /// When [`Engine::settle`] next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        [
            self.ledger.deadline(),
            self.ads.deadline(),
            self.reports.deadline(),
            self.replicas.as_ref().and_then(Replicas::deadline),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn take_happenings(&mut self) -> Vec<Happening> {
        mem::take(&mut self.happenings)
    }

    pub fn take_keepsakes(&mut self) -> BTreeMap<String, Keepsake> {
        self.keepsakes.as_mut().map(mem::take).unwrap_or_default()
    }

    pub fn has_keepsakes(&self) -> bool {
        !self.is_following() && self.keepsakes.as_ref().is_some_and(|keepsakes| !keepsakes.is_empty())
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
    ) -> Option<status::Write> {
        self.publish(now, time);
        self.next_queued_write(now, time, may_recount)
    }

    /// The same, but among the writes that the last [`Engine::publish`] queued. It costs one verdict, not all.
    pub fn next_queued_write(
        &mut self,
        now: Instant,
        time: &str,
        may_recount: impl FnOnce() -> bool,
    ) -> Option<status::Write> {
        if self.replicas.as_ref().is_some_and(|replicas| !replicas.may_write(now)) {
            return None;
        }
        while let Some(id) =
            self.writes.as_ref()?.next_due(now, || true).filter(|id| self.board.stale.remove(id))
        {
            self.publish_these([id], now, time);
        }
        let writes = self.writes.as_mut()?;
        let id = writes.next_due(now, may_recount)?;
        let record = self.board.get(id)?;
        writes.start(id, &record.meta, record.claim()?, time)
    }

    pub fn finish_write(&mut self, write: &status::Write, mut outcome: status::Outcome, now: Instant) {
        self.trim_written(write.id, &mut outcome);
        if let Some(writes) = &mut self.writes {
            writes.finish(write, outcome, now);
            self.board.stale.insert(write.id);
        }
    }

    pub fn find(&self, name: &Name) -> Option<ObjectId> {
        self.board.find(name)
    }

    /// Every object, in order of name.
    pub fn records(&self) -> impl Iterator<Item = (ObjectId, &Record)> {
        self.board.records()
    }

    /// The object as of the last [`Engine::publish`], naming at most `names` proxies in each list.
    pub fn view(&self, id: ObjectId, names: usize, proxy: Option<&str>) -> Option<View> {
        let (record, rollout) = (self.board.get(id)?, self.ledger.rollout(id, names)?);
        let proxy = proxy.map(|proxy| {
            let names = [proxy.to_owned(), format!("{}/{proxy}", record.meta.name.namespace)];
            let standing = names.iter().find_map(|name| self.ledger.standing_of(id, name));
            let standing = standing.filter(|_| !matches!(rollout.phase, Phase::Invalid { .. }));
            ProxyView {
                counts: standing.is_some(),
                up_to_date: standing == Some(Standing::Acked),
                error: if let Some(Standing::Rejected(error)) = standing {
                    Some(error.to_string())
                } else {
                    None
                },
            }
        });
        let mut view = View {
            deleted: record.deleted,
            source_error: record.source_error.clone(),
            proxy,
            ..View::new(&record.meta, &record.shown.unpack())
        };
        if record.verdict.as_ref().is_some_and(|verdict| verdict.progress.is_some()) {
            (view.waiting_for, view.rejections) = (rollout.waiting_for, rollout.rejections);
        }
        Some(view)
    }
}
