//! Finds out which other servers may have proxies, from readings of one Lease and from the local clock.
//!
//! Each run of a server has an [`Entry`] in the Lease. Another run is *uncounted* if this server cannot count its
//! proxies, which is so unless both are replicas. A server gives verdicts only while a recent reading shows no
//! uncounted server. A new server accepts proxies only after every uncounted server has seen its entry, or after
//! their earlier readings have expired.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::{
    engine::{Engine, Exclusivity},
    model::text,
    sources::ads,
};

/// How long a reading is valid, counted from when its request was sent.
pub const VALIDITY: Duration = Duration::from_secs(12);
/// An uncounted server has lapsed once its entry has not changed for this long.
pub const LAPSE: Duration = Duration::from_secs(15);
const READ_EVERY: Duration = Duration::from_secs(5);
const BEAT_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_GAP: Duration = Duration::from_millis(100);
/// A gap between our own readings adds at most this much to another server's silence.
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// In multiples of the patience. A server that is cut off has ended its streams by `SHED_AFTER`, and other servers
/// stop waiting for its proxies at `ABANDON_AFTER`.
const SHED_AFTER: u32 = 5;
const ABANDON_AFTER: u32 = 10;

/// A run's entry in the Lease. Every later release must be able to read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// The host's name and the xDS address.
    pub name: String,
    pub replica: bool,
    /// It grows with each write.
    pub beat: u64,
    /// Zero while the server runs alone, because it does not write then. The census has the number.
    pub proxies: u64,
    /// The uncounted servers that this one has seen, and for which it has stopped giving verdicts.
    pub seen: BTreeSet<String>,
    pub left: bool,
}

/// The Lease's entries, by the id of their run.
pub type Reading = BTreeMap<String, Entry>;

/// Either is answered with a [`Reading`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Read,
    /// Sets these entries, and removes those that are `None`.
    Patch(BTreeMap<String, Option<Entry>>),
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// An id that is unique to this run.
    pub run: String,
    pub name: String,
    pub is_replica: bool,
    pub patience: Duration,
    /// The stored census at the start.
    pub census: u64,
}

/// How many proxies to wait for, and until when.
#[derive(Clone, Copy)]
struct Expectation {
    proxies: u64,
    /// When they were counted. A proxy that first connected later is not among them.
    counted: Instant,
    until: Instant,
}

impl Expectation {
    fn and(self, other: Self) -> Self {
        Self {
            proxies: self.proxies.max(other.proxies),
            counted: self.counted.min(other.counted),
            until: self.until.max(other.until),
        }
    }
}

struct UncountedServer {
    entry: Entry,
    /// How many proxies were on other servers at this server's last beat. Any that arrived later may have come from
    /// it.
    elsewhere: u64,
    /// When the request that showed that beat was sent.
    counted: Instant,
    /// The census, from before this server had seen us.
    at_least: u64,
    silence: Duration,
    /// Set once it has lapsed.
    abandon_at: Option<Instant>,
}

impl UncountedServer {
    fn fleet(&self) -> u64 {
        self.elsewhere.saturating_add(self.entry.proxies).max(self.at_least)
    }

    fn expect(&self, until: Instant) -> Expectation {
        Expectation { proxies: self.fleet(), counted: self.counted, until }
    }
}

/// When a request was sent, and how many proxies we had then.
#[derive(Clone, Copy)]
struct Sent {
    at: Instant,
    proxies: u64,
    is_last: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Joining,
    Serving,
    /// With the final number of proxies.
    Leaving(u64),
    Left,
}

pub struct Servers {
    settings: Settings,
    stage: Stage,
    beat: u64,
    due: Instant,
    in_flight: Option<Sent>,
    /// When the last request that showed our entry was sent.
    contact: Option<Instant>,
    /// When the last reading came.
    read_at: Option<Instant>,
    /// Since when every reading of the Lease has shown our entry, as far as we know.
    listed_since: Option<Instant>,
    /// The last contact, while we are cut off.
    cut_off: Option<Instant>,
    /// Our entry has a proxy count or `seen` runs, which would go stale if we stopped writing.
    has_details: bool,
    uncounted: BTreeMap<String, UncountedServer>,
    /// If we are a replica: the other replicas' entries, each with the time since which it has had no member Lease.
    other_replicas: BTreeMap<String, (Entry, Option<Instant>)>,
    /// Runs whose entries are to be removed.
    ended: BTreeSet<String>,
    /// The proxies of runs that have ended.
    orphans: Option<Expectation>,
    /// The ledger has yet to be told how many proxies to wait for.
    has_news: bool,
    started: Instant,
}

impl Servers {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            stage: Stage::Joining,
            beat: 0,
            due: now,
            in_flight: None,
            contact: None,
            read_at: None,
            listed_since: None,
            cut_off: None,
            has_details: false,
            uncounted: BTreeMap::new(),
            other_replicas: BTreeMap::new(),
            ended: BTreeSet::new(),
            orphans: None,
            has_news: false,
            started: now,
        }
    }

    /// Applies the conclusions to the engine, and returns the request to send now, if any. Call it after each
    /// other change, and at the [deadline](Self::deadline). The engine must settle between two calls.
    pub fn step(&mut self, engine: &mut Engine, now: Instant) -> Option<Request> {
        self.await_proxies(engine, now);
        engine.set_exclusivity(self.exclusivity());
        let cut_off = self.cut_off;
        if self.known_at().is_some_and(|at| at <= now) && self.contact.is_some_and(|at| now < at + VALIDITY) {
            self.cut_off = None;
            if self.stage == Stage::Joining {
                self.stage = Stage::Serving;
            }
        } else if self.cut_off_at().is_some_and(|at| at <= now) {
            self.cut_off = self.contact;
        }
        if self.cut_off != cut_off {
            let shed_within = self.settings.patience * SHED_AFTER;
            engine.ads.set_cut_off(
                self.cut_off.map(|last_contact| ads::ApiServerOutage { last_contact, shed_within }),
                now,
            );
        }
        (self.in_flight.is_none() && self.stage != Stage::Left && self.due <= now)
            .then(|| self.request(engine, now))
    }

    /// Takes the answer to the last request; `None` if it failed.
    pub fn handle(&mut self, reading: Option<Reading>, now: Instant) {
        let Some(sent) = self.in_flight.take() else { return };
        self.due = sent.at + BEAT_EVERY;
        let Some(mut reading) = reading else { return };
        if sent.is_last {
            self.stage = Stage::Left;
        }
        let own = reading.remove(&self.settings.run);
        // After a long gap, our entry may have been removed and put back by this very request.
        let is_unbroken = own.is_some() && self.contact.is_some_and(|contact| now < contact + LAPSE);
        self.listed_since = self.listed_since.filter(|_| is_unbroken).or(own.as_ref().map(|_| now));
        self.contact = own.as_ref().map(|_| sent.at).or(self.contact);
        self.has_details = own.as_ref().is_some_and(|own| own.proxies > 0 || !own.seen.is_empty());
        self.take_others(&reading, sent, now);

        let has_seen_all = own.is_some_and(|own| own.seen.iter().eq(self.uncounted.keys()));
        if matches!(self.stage, Stage::Leaving(_)) {
            self.due = now;
        } else if !has_seen_all || !self.ended.is_empty() {
            self.due = sent.at + SHORTEST_GAP;
        } else if self.uncounted.is_empty() {
            self.due = sent.at + READ_EVERY;
        }
    }

    /// Takes the stored census. It is the only record of the proxies of a server that has yet to see us.
    pub fn note_census(&mut self, census: u64) {
        let is_unaware = |server: &&mut UncountedServer| {
            server.abandon_at.is_none() && !server.entry.seen.contains(&self.settings.run)
        };
        for server in self.uncounted.values_mut().filter(is_unaware) {
            server.at_least = server.at_least.max(census);
        }
    }

    /// Notes which runs have a member Lease. The entries of the others are removed after a while, because a replica
    /// that died cannot remove its own.
    pub fn note_members(&mut self, is_member: impl Fn(&str) -> bool, now: Instant) {
        for (run, (_, absent_since)) in &mut self.other_replicas {
            *absent_since = (!is_member(run)).then(|| absent_since.unwrap_or(now));
            if self.uncounted.is_empty() && absent_since.is_some_and(|since| now >= since + LAPSE) {
                self.ended.insert(run.clone());
            }
        }
    }

    /// Call it once no new proxy can connect, and before any stream is ended.
    pub fn leave(&mut self, engine: &Engine, now: Instant) {
        if matches!(self.stage, Stage::Joining | Stage::Serving) {
            (self.stage, self.due) = (Stage::Leaving(own_proxies(engine)), now);
        }
    }

    pub fn has_left(&self) -> bool {
        self.stage == Stage::Left
    }

    /// Whether xDS streams may be answered.
    pub fn may_serve(&self) -> bool {
        self.stage == Stage::Serving
    }

    pub fn has_uncounted(&self) -> bool {
        !self.uncounted.is_empty()
    }

    /// What the stored census must not drop below, while other servers have proxies or just had them.
    pub fn census_floor(&self) -> Option<u64> {
        self.uncounted
            .values()
            .map(UncountedServer::fleet)
            .chain(self.orphans.map(|orphans| orphans.proxies))
            .max()
    }

    pub fn exclusivity(&self) -> Exclusivity {
        match self.warning() {
            Some(warning) => Exclusivity::Shared(warning.into()),
            None => Exclusivity::Until(self.contact.map_or(self.started, |contact| contact + VALIDITY)),
        }
    }

    /// Why no verdict is given, if there are uncounted servers. All live servers produce the same text, so they do
    /// not overwrite each other's status.
    pub fn warning(&self) -> Option<String> {
        let uncounted = self.uncounted.values().map(|server| &server.entry.name);
        if self.uncounted.is_empty() {
            None
        } else if self.uncounted.values().all(|server| server.abandon_at.is_some()) {
            Some(format!(
                "Another server has gone silent, and may still have proxies: {}. Waiting for them to connect here.",
                list(uncounted)
            ))
        } else {
            let other_replicas =
                self.other_replicas.values().filter(|(entry, _)| !entry.left).map(|(entry, _)| &entry.name);
            Some(format!(
                "Several servers are running, and each counts only its own proxies: {}. \
                 Stop all but one, or give each --advertise-addr.",
                list(uncounted.chain(other_replicas).chain([&self.settings.name]))
            ))
        }
    }

    /// When [`Servers::step`] next has something to do by itself.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let request = (self.in_flight.is_none() && self.stage != Stage::Left).then_some(self.due);
        [self.known_at(), self.cut_off_at()].into_iter().flatten().filter(|at| *at > now).chain(request).min()
    }

    /// The time from which no other server can give a verdict without knowing of us.
    fn known_at(&self) -> Option<Instant> {
        let is_seen = self.uncounted.values().all(|server| server.entry.seen.contains(&self.settings.run));
        self.listed_since.map(|since| if is_seen { since } else { since + VALIDITY })
    }

    /// When we count as cut off. Replicas learn that from the election instead.
    fn cut_off_at(&self) -> Option<Instant> {
        let contact = self.contact.filter(|_| !self.settings.is_replica && self.cut_off.is_none())?;
        Some(contact + VALIDITY)
    }

    fn take_others(&mut self, reading: &Reading, sent: Sent, now: Instant) {
        let Settings { name, is_replica, patience, census, .. } = self.settings.clone();
        let last_read = self.read_at.replace(now);
        let gap = last_read.map_or(Duration::ZERO, |last| (now - last).min(LONGEST_GAP));
        let fleet = reading.values().fold(sent.proxies, |sum, entry| sum.saturating_add(entry.proxies));
        self.ended.retain(|run| reading.contains_key(run));
        self.other_replicas.retain(|run, _| reading.contains_key(run));
        let mut orphans: Vec<_> = self
            .uncounted
            .extract_if(.., |run, _| !reading.contains_key(run))
            .map(|(_, gone)| gone.expect(now + patience))
            .collect();
        for (run, entry) in reading {
            if self.ended.contains(run) {
                continue;
            }
            // We have that server's port now, so it has ended. If it is alive after all, it writes its entry again.
            let is_replaced = last_read.is_none() && entry.name == name;
            let elsewhere = fleet - entry.proxies;
            if is_replica && entry.replica && !is_replaced {
                self.other_replicas.entry(run.clone()).or_default().0.clone_from(entry);
            } else if entry.left || is_replaced {
                let (elsewhere, counted) =
                    self.uncounted.remove(run).map_or((elsewhere, sent.at), |it| (it.elsewhere, it.counted));
                let proxies = elsewhere.saturating_add(entry.proxies);
                orphans.push(Expectation { proxies, counted, until: now + patience });
                self.ended.insert(run.clone());
            } else if let Some(server) = self.uncounted.get_mut(run).filter(|server| server.entry == *entry) {
                server.silence += gap;
                if server.silence >= LAPSE && server.abandon_at.is_none() {
                    (server.abandon_at, self.has_news) = (Some(now + patience * ABANDON_AFTER), true);
                }
            } else {
                let earlier = self.uncounted.get(run).map(|server| server.at_least);
                let at_least = earlier.unwrap_or(if last_read.is_none() { census } else { 0 });
                let (entry, silence) = (entry.clone(), Duration::ZERO);
                self.uncounted.insert(
                    run.clone(),
                    UncountedServer {
                        entry,
                        elsewhere,
                        counted: sent.at,
                        at_least,
                        silence,
                        abandon_at: None,
                    },
                );
            }
        }
        if let Some(new) = orphans.into_iter().reduce(Expectation::and) {
            self.orphans = Some(self.orphans.map_or(new, |earlier| earlier.and(new)));
            self.has_news = true;
        }
    }

    /// Makes the ledger wait for the proxies of servers that have ended or lapsed, and notices when that wait is
    /// over.
    fn await_proxies(&mut self, engine: &mut Engine, now: Instant) {
        self.orphans.take_if(|orphans| orphans.until <= now);
        if engine.is_following() {
            // Only the leader counts the proxies of all replicas.
            self.has_news = true;
        } else if std::mem::take(&mut self.has_news) {
            let lapsed = self.uncounted.values().filter_map(|server| Some(server.expect(server.abandon_at?)));
            if let Some(Expectation { proxies, counted, until }) =
                lapsed.chain(self.orphans).reduce(Expectation::and)
            {
                engine.ledger.expect_proxies_until(proxies, Some(counted), until);
            }
        } else if engine.ledger.census().is_some() {
            self.orphans = None;
            // It may have gained proxies after its last beat, so their number does not end the first patience.
            let is_over = |at| at <= now + self.settings.patience * (ABANDON_AFTER - 1);
            let lapsed = self.uncounted.extract_if(.., |_, server| server.abandon_at.is_some_and(is_over));
            self.ended.extend(lapsed.map(|(run, _)| run));
        }
    }

    fn request(&mut self, engine: &Engine, now: Instant) -> Request {
        let is_quiet = self.uncounted.is_empty() && self.ended.is_empty();
        let (proxies, is_last) = match self.stage {
            Stage::Leaving(proxies) => (proxies, true),
            // This count is cheaper to get. If another server appears, the next beat has the exact one.
            _ if is_quiet => (engine.ledger.connected(ads::SOURCE), false),
            _ => (own_proxies(engine), false),
        };
        self.in_flight = Some(Sent { at: now, proxies, is_last });
        if is_quiet && !is_last && !self.has_details && self.listed_since.is_some() {
            return Request::Read;
        }
        self.beat += 1;
        let own = Entry {
            name: self.settings.name.clone(),
            replica: self.settings.is_replica,
            beat: self.beat,
            proxies: if self.uncounted.is_empty() && !is_last { 0 } else { proxies },
            seen: self.uncounted.keys().cloned().collect(),
            left: is_last,
        };
        // Among replicas alone, nobody would read a last entry or remove it.
        let own = (!(is_last && own.replica && self.uncounted.is_empty())).then_some(own);
        let removals = self.ended.iter().map(|run| (run.clone(), None));
        Request::Patch(removals.chain([(self.settings.run.clone(), own)]).collect())
    }
}

/// Includes disconnected proxies that are still in their grace period.
fn own_proxies(engine: &Engine) -> u64 {
    let mut streams = BTreeMap::<_, usize>::new();
    for name in engine.ledger.streams_from(ads::SOURCE).into_values() {
        *streams.entry(name).or_default() += 1;
    }
    streams.iter().map(|(name, streams)| engine.ledger.instances(name).min(*streams) as u64).sum()
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let mut names: Vec<_> = names.map(|name| text::line(name, 120)).collect();
    names.sort();
    text::names(&names[..names.len().min(5)], names.len() as u64)
}
