//! The report source: control planes that tell rollcall what their proxies have ACKed.
//!
//! [`Reports`] turns their requests into ACK states for the ledger. The server's gRPC service carries the requests.

mod fleet;
mod grace_queue;
pub mod limits;
mod members;
mod objects;
mod position;
mod reporter;
pub(crate) mod request;
mod version;
mod versions;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    fleet::Fleet,
    grace_queue::GraceQueue,
    limits::{Limits, ReportError},
    objects::TrackedObject,
    reporter::Reporter,
    request::{Batch, Hello},
};
pub use self::{members::Ending, objects::ObservedObject};
use crate::{
    model::{proto::report::ReportRequest, source::Source, status::Validation, timers::Timers},
    rollout::ledger::{Ledger, ObjectId},
};

pub const SOURCE: &str = Source::Report.name();

type Uid = Arc<str>;
/// The name of a reporter, a proxy or a kind.
type Id = Arc<str>;

/// One stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReporterId(u64);

#[derive(Default)]
pub struct Reports {
    pub limits: Limits,
    patience: Duration,
    grace: Duration,
    last_id: u64,
    /// The streams that may still send.
    open: BTreeSet<ReporterId>,
    reporters: BTreeMap<ReporterId, Reporter>,
    grace_queue: GraceQueue,
    /// One for each tracked kind, by `plural.group`.
    fleets: BTreeMap<Id, Fleet>,
    objects: HashMap<Uid, TrackedObject>,
    /// The objects of each kind, and which of them are deleted.
    uids: HashMap<Id, BTreeSet<Uid>>,
    deleted: HashMap<Id, BTreeSet<ObjectId>>,
    /// Objects that `flush` has yet to judge.
    stale: BTreeSet<Uid>,
    timers: Timers<Uid>,
    validations: Vec<(Uid, i64, Validation)>,
}

impl Reports {
    pub fn new(patience: Duration, grace: Duration) -> Self {
        Self { patience, grace, ..Self::default() }
    }

    /// Takes reports on a kind from now on, whether or not its CRD is installed.
    pub fn track(&mut self, kind: &str) {
        self.fleets.entry(kind.into()).or_default().is_dirty = true;
    }

    /// Each tracked kind, and whether its objects have been listed.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, bool)> {
        self.fleets.iter().map(|(kind, fleet)| (&**kind, fleet.is_loaded))
    }

    pub fn set_loaded(&mut self, kind: &str) {
        if let Some(fleet) = self.fleets.get_mut(kind) {
            fleet.is_dirty |= !mem::replace(&mut fleet.is_loaded, true);
        }
    }

    /// The objects of a kind, deleted ones too.
    pub fn uids(&self, kind: &str) -> impl Iterator<Item = &Arc<str>> {
        self.uids.get(kind).into_iter().flatten()
    }

    /// Forgets all but which kinds are tracked. The caller takes objects and streams out of the ledger.
    pub fn reset(&mut self) {
        let fresh =
            Self { limits: self.limits, last_id: self.last_id, ..Self::new(self.patience, self.grace) };
        let Self { fleets, .. } = mem::replace(self, fresh);
        for kind in fleets.keys() {
            self.track(kind);
        }
    }

    /// Adds a stream, which must be ended with [`Reports::end`].
    pub fn open(&mut self) -> Result<ReporterId, ReportError> {
        limits::within(self.open.len() + 1, limits::MAX_REPORTERS, "streams")?;
        self.last_id += 1;
        self.open.insert(ReporterId(self.last_id));
        Ok(ReporterId(self.last_id))
    }

    /// Applies all of a request, or else none of it and ends the stream. Returns the streams that this
    /// one has replaced.
    pub fn handle(
        &mut self,
        id: ReporterId,
        request: &ReportRequest,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Result<Vec<ReporterId>, ReportError> {
        let (hello, batch) =
            self.read(id, request).inspect_err(|_| self.end(id, Ending::Broken, ledger, now))?;
        let replaced = hello.map(|hello| self.handle_hello(id, &hello, ledger, now)).unwrap_or_default();
        self.apply(id, batch, request.synced, ledger, now);
        Ok(replaced)
    }

    fn read(
        &mut self,
        id: ReporterId,
        request: &ReportRequest,
    ) -> Result<(Option<Hello>, Batch), ReportError> {
        if !self.open.contains(&id) {
            return Err(ReportError::Replaced);
        }
        let hello = request.hello.as_ref().map(Hello::read).transpose()?;
        let malformed = |why: &str| Err(ReportError::Malformed(why.to_owned()));
        let batch = match (self.reporters.get_mut(&id), &hello) {
            (None, None) => return malformed("the first request has no hello"),
            (None, Some(hello)) => {
                let mut reporter = self.candidate(hello)?;
                let batch = Batch::read(request, &mut reporter, &self.limits)?;
                self.reporters.insert(id, reporter);
                batch
            }
            (Some(known), Some(hello)) if known.name != hello.name || known.kinds != hello.kinds => {
                return malformed("a later hello may change only the peers; open a new stream");
            }
            (Some(reporter), _) => Batch::read(request, reporter, &self.limits)?,
        };
        Ok((hello, batch))
    }

    fn apply(&mut self, id: ReporterId, batch: Batch, synced: bool, ledger: &mut Ledger, now: Instant) {
        let Some(reporter) = self.reporters.get_mut(&id) else { return };
        let (kinds, was_synced) = (reporter.kinds.clone(), reporter.is_synced());
        let object = |uid: &str| self.objects.get(uid).filter(|object| kinds.contains(&object.kind));
        for (uid, observed) in batch.observed {
            let is_known = object(&uid).is_some();
            self.stale.extend((is_known && was_synced).then(|| uid.clone()));
            // Nothing would ever remove the record of a deletion of an object that we do not follow.
            if is_known || observed.generation.is_some() {
                reporter.observed.insert(uid, observed);
            } else {
                reporter.observed.remove(&uid);
            }
        }

        let positions = reporter.admit(batch.positions, &batch.gone, synced);
        for (_, fleet) in self.fleets.iter_mut().filter(|(kind, _)| kinds.contains(*kind)) {
            positions
                .iter()
                .filter(|(_, position)| position.has_target())
                .for_each(|(proxy, _)| fleet.note_reconnected(proxy));
        }
        let answered = positions.iter().filter(|(_, position)| position.has_answered());
        let mut answered: Vec<_> = answered.map(|(proxy, _)| proxy.clone()).collect();
        reporter.position(positions, ledger, now, |ledger, uid, state, streams| {
            let Some(object) = object(uid) else { return };
            object.report(state, streams, ledger);
            if object.is_served_by(state) || self.fleets[&object.kind].short.contains_key(uid) {
                self.stale.insert(uid.clone());
            }
        });
        if synced && !was_synced {
            self.note_synced(id);
        }
        self.note_shared_ids(id, &batch.gone, ledger, now);
        self.start_grace(id, batch.gone, now + self.grace, ledger);
        // Where proxies share an id, the one that has answered may not be the one that left.
        answered.retain(|proxy| !ledger.lacks_streams(proxy));
        let released =
            self.grace_queue.reclaim(&answered, |other| self.reporters[&other].kinds.is_subset(&kinds));
        self.release(released, ledger);
    }

    /// Tells the ledger what follows from all that has come in, and from the time. Returns the new
    /// findings, each with its UID and generation.
    pub fn flush(&mut self, ledger: &mut Ledger, now: Instant) -> Vec<(Arc<str>, i64, Validation)> {
        let expired = self.grace_queue.expire(now);
        self.release(expired, ledger);
        while let Some((_, uid)) = self.timers.pop_due(now) {
            self.stale.insert(uid);
        }
        let mut stale = mem::take(&mut self.stale);
        for uid in &stale {
            self.recount(uid, ledger);
        }
        for (kind, fleet) in &mut self.fleets {
            if fleet.is_dirty || fleet.wake.is_some_and(|at| at <= now) {
                fleet.review(kind, self.patience, now);
                stale.extend(self.uids.get(kind).into_iter().flatten().cloned());
            }
        }
        for uid in &stale {
            self.judge(uid, ledger, now);
        }
        mem::take(&mut self.validations)
    }

    /// When `flush` next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        let fleets = self.fleets.values().filter_map(|fleet| fleet.wake);
        fleets.chain(self.grace_queue.deadline()).chain(self.timers.deadline()).min()
    }
}
