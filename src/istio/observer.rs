//! Works out from outside which proxies have an edit, with no I/O and no clock.
//!
//! istiod does not say which push holds which generation, and a proxy that it skipped looks like one
//! that it has yet to reach. But it handles each connection's pushes in order. So once an edit must
//! be in a push, a *round* causes a later one that reaches everybody (the *beacon*), and notes its
//! version (the *fence*). A proxy that accepts that version and then catches up on every type has
//! *passed* the round, and all earlier ones.

mod drain;
mod fence;
mod pace;
mod replica;
mod report;
mod roster;
mod rounds;
mod store;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use self::{replica::Replica, roster::Roster, rounds::Rounds, store::Version};
use super::reply::Reading;
use crate::ledger::{Doubt, Ledger, ObjectId, Phase};

/// The `source` of Istio's proxies in the ledger and in metrics.
pub const SOURCE: &str = "istiod";
/// How long a deletion is followed.
const DELETION_MEMORY: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub patience: Duration,
    /// The least time between the beacons of two rounds.
    pub round_interval: Duration,
    /// Write no beacon, and wait for istiod to fall idle instead.
    pub read_only: bool,
    /// Have istiod resend everything when a refusal may have been erased.
    pub resend: bool,
}

/// The objects of our own whose edits make istiod push.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Beacon {
    /// Reaches every Envoy.
    Telemetry,
    /// Reaches ztunnels too.
    AuthorizationPolicy,
    /// Makes istiod resend every type.
    EnvoyFilter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Answer with [`Observer::handle_reading`]. Each replica has one at a time.
    Read { replica: Arc<str>, connections: bool, listing: bool },
    /// Answer with [`Observer::handle_written`]. `proxies` is for the next start to expect.
    Write { beacon: Beacon, proxies: u64 },
}

/// A generation that has yet to be confirmed.
#[derive(Clone, Debug)]
pub struct Edit {
    pub uid: String,
    pub generation: i64,
    pub deleted: bool,
    /// It was found rejected at the start, so the errors that show may be its own.
    pub was_rejected: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    /// For every replica to have it and to fall quiet.
    Waiting,
    /// For the resend to be written.
    Resend,
    InRound(u64),
}

struct Object {
    version: Version,
    generation: i64,
    arrived: Instant,
    stage: Stage,
    /// The resend that replicas must have as well.
    resent: Option<Version>,
    resends_left: u8,
    /// Errors that first showed before this are not its doing. `None` excuses none.
    blamed_from: Option<Instant>,
    rejected: bool,
    /// The round and the suspicion under which every proxy was last reported.
    reported: Option<(u64, bool)>,
}

pub struct Observer {
    settings: Settings,
    replicas: BTreeMap<Arc<str>, Replica>,
    /// Why the list of replicas cannot be trusted.
    discovery_fault: Option<Arc<str>>,
    roster: Roster,
    rounds: Rounds,
    /// Only the unfinished ones.
    objects: BTreeMap<ObjectId, Object>,
    /// When a rollout last moved.
    stirred: Instant,
}

impl Observer {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            replicas: BTreeMap::new(),
            discovery_fault: None,
            roster: Roster::new(settings.patience),
            rounds: Rounds::default(),
            objects: BTreeMap::new(),
            stirred: now,
        }
    }

    /// Publishes no count until as many proxies are connected as before the start, or the patience is over.
    pub fn expect_proxies(&mut self, proxies: u64, now: Instant) {
        self.roster.expect(proxies, now);
    }

    pub fn handle_replicas(&mut self, found: Result<Vec<Arc<str>>, String>, now: Instant) {
        self.discovery_fault = match &found {
            Ok(names) => names.is_empty().then(|| "it has no replicas".into()),
            Err(cause) => Some(cause.as_str().into()),
        };
        let Ok(names) = found else { return };
        let before = self.replicas.len();
        for (name, _) in self.replicas.extract_if(.., |name, _| !names.contains(name)) {
            self.roster.disconnect(&name, now);
        }
        if self.replicas.len() < before {
            self.begin_again(now);
        }
        for name in names {
            if let Entry::Vacant(place) = self.replicas.entry(name) {
                place.insert(Replica::default());
                self.begin_again(now);
            }
        }
    }

    pub fn handle_reading(&mut self, name: &Arc<str>, reading: Result<Reading, String>, now: Instant) {
        let Some(replica) = self.replicas.get_mut(name) else { return };
        let news = replica.take(reading, now);
        self.rounds.again |= news.needs_beacon;
        if let Some(connections) = news.connections {
            let moved = self.roster.take(name, connections, &replica.fences, news.asked, now);
            self.stirred = if moved { now } else { self.stirred };
        }
        if news.restarted {
            self.roster.disconnect(name, now);
            self.begin_again(now);
        }
    }

    /// Starts following a generation, or a deletion, in place of whatever came before.
    pub fn handle_edit(&mut self, ledger: &mut Ledger, id: ObjectId, edit: Edit, now: Instant) {
        let Edit { uid, generation, deleted, was_rejected } = edit;
        ledger.observe(id, generation, if deleted { Phase::Deleted } else { Phase::Served });
        ledger.confirm(id, generation);
        ledger.doubt(id, Some(Doubt::Unprocessed));
        // A second bad generation draws the same error, which then looks older than it.
        let inherited =
            self.objects.get(&id).filter(|before| before.rejected).map(|before| before.blamed_from);
        let object = Object {
            version: Version { uid, generation: (!deleted).then_some(generation) },
            generation,
            arrived: now,
            stage: Stage::Waiting,
            resent: None,
            resends_left: rounds::RESENDS,
            blamed_from: inherited.unwrap_or((!was_rejected).then_some(now)),
            rejected: false,
            reported: None,
        };
        self.objects.insert(id, object);
        self.stirred = now;
    }

    /// Forgives the refusals so far, and puts an unfinished object through another round.
    pub fn handle_recheck(&mut self, id: ObjectId, now: Instant) {
        let Some(object) = self.objects.get_mut(&id) else { return };
        for replica in self.replicas.values_mut() {
            replica.store.acquit(&object.version.uid);
        }
        object.stage = if self.settings.resend { Stage::Resend } else { Stage::Waiting };
        (object.resends_left, self.stirred) = (rounds::RESENDS, now);
    }

    /// Stops following an object, with no verdict.
    pub fn forget(&mut self, id: ObjectId) {
        self.objects.remove(&id);
    }

    /// `proxy` is `namespace/pod`.
    pub fn handle_pod_deleted(&mut self, proxy: &str, now: Instant) {
        self.roster.note_pod_deleted(proxy, now);
    }

    /// Tells the ledger what follows from all that has come in, and says what to do next. It must run
    /// after every `handle_*`, before the ledger advances.
    pub fn advance(&mut self, ledger: &mut Ledger, now: Instant) -> Vec<Action> {
        let expired = |_: &_, object: &mut Object| {
            object.version.is_deletion() && now > object.arrived + DELETION_MEMORY
        };
        for (id, _) in self.objects.extract_if(.., expired) {
            ledger.remove_object(id);
        }
        let write = self.next_write(now);
        self.report(ledger, now);
        write.into_iter().chain(self.due_reads(now)).collect()
    }

    /// A process that we have not followed may have served anything so far, and one that has gone
    /// takes its count of refusals with it.
    fn begin_again(&mut self, now: Instant) {
        for object in self.objects.values_mut().filter(|object| object.stage != Stage::Resend) {
            object.stage = Stage::Waiting;
        }
        self.stirred = now;
    }
}
