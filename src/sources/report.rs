//! The third source: control planes that say by themselves what their proxies have acknowledged.
//!
//! [`Reports`] turns their requests into what the ledger takes, with no I/O and no clock. [`service`]
//! carries the bytes.

mod fleet;
pub mod limits;
mod members;
mod objects;
mod parking;
mod place;
mod reporter;
mod request;
pub mod service;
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
    limits::{Limits, Refusal},
    objects::Object,
    parking::Parking,
    reporter::Reporter,
    request::{Batch, Hello},
};
pub use self::{members::Ending, objects::Sighting};
use crate::{
    ledger::{Ledger, ObjectId},
    proto::report::ReportRequest,
    verdict::Validation,
};

pub const SOURCE: &str = "report";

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
    parking: Parking,
    /// One for each tracked kind, by `plural.group`.
    fleets: BTreeMap<Id, Fleet>,
    objects: HashMap<Uid, Object>,
    /// The objects of each kind, and which of them are deleted.
    uids: HashMap<Id, BTreeSet<Uid>>,
    deleted: HashMap<Id, BTreeSet<ObjectId>>,
    /// Objects that `flush` has yet to judge, now or at some time.
    stale: BTreeSet<Uid>,
    timers: BTreeSet<(Instant, Uid)>,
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

    /// Makes room for a stream, which must be ended with [`Reports::end`].
    pub fn open(&mut self) -> Result<ReporterId, Refusal> {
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
    ) -> Result<Vec<ReporterId>, Refusal> {
        let (hello, batch) =
            self.read(id, request).inspect_err(|_| self.end(id, Ending::Broken, ledger, now))?;
        let replaced = hello.map(|hello| self.greet(id, &hello, ledger, now)).unwrap_or_default();
        self.apply(id, batch, request.synced, ledger, now);
        Ok(replaced)
    }

    fn read(&mut self, id: ReporterId, request: &ReportRequest) -> Result<(Option<Hello>, Batch), Refusal> {
        if !self.open.contains(&id) {
            return Err(Refusal::Replaced);
        }
        let hello = request.hello.as_ref().map(Hello::read).transpose()?;
        let malformed = |why: &str| Err(Refusal::Malformed(why.to_owned()));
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
            // Nothing would ever clear away the deletion of an object that we do not follow.
            if is_known || observed.generation.is_some() {
                reporter.observed.insert(uid, observed);
            } else {
                reporter.observed.remove(&uid);
            }
        }

        let places = reporter.admit(batch.places, &batch.gone, synced);
        for (_, fleet) in self.fleets.iter_mut().filter(|(kind, _)| kinds.contains(*kind)) {
            places.iter().filter(|(_, place)| place.has_target()).for_each(|(proxy, _)| fleet.welcome(proxy));
        }
        let answered = places.iter().filter(|(_, place)| place.has_answered());
        let answered: Vec<_> = answered.map(|(proxy, _)| proxy.clone()).collect();
        reporter.place(places, ledger, now, |ledger, uid, hold, streams| {
            let Some(object) = object(uid) else { return };
            object.report(hold, streams, ledger);
            if object.is_served_by(hold) || self.fleets[&object.kind].short.contains_key(uid) {
                self.stale.insert(uid.clone());
            }
        });
        if synced && !was_synced {
            self.note_synced(id);
        }
        self.park(id, batch.gone, now + self.grace, ledger);
        let released =
            self.parking.reclaim(&answered, |other| self.reporters[&other].kinds.is_subset(&kinds));
        self.release(released, ledger);
    }

    /// Tells the ledger what follows from all that has come in, and from the time. Returns the new
    /// findings, each with its UID and generation.
    pub fn flush(&mut self, ledger: &mut Ledger, now: Instant) -> Vec<(Arc<str>, i64, Validation)> {
        let expired = self.parking.expire(now);
        self.release(expired, ledger);
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            self.stale.extend(self.timers.pop_first().map(|(_, uid)| uid));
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
        fleets.chain(self.parking.deadline()).chain(self.timers.first().map(|(at, _)| *at)).min()
    }
}
