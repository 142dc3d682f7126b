//! The server's streams: opening and closing them, their timers, and their reports to the ledger.

use std::{
    collections::BTreeSet,
    iter, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;

use super::{
    Protocol, Response, SOURCE, Server,
    request::{Node, Refusal, Request},
    session::{Commons, Session},
};
use crate::ledger::{Ledger, ObjectId, Standing, StreamId};

/// How much longer a closed stream is kept, each time, while its successor is starting.
const REPRIEVE: Duration = Duration::from_secs(1);

struct Stream {
    session: Session,
    /// Set once it has closed. It is still evaluated until then, to keep its proxy's place.
    expires: Option<Instant>,
    deadline: Option<Instant>,
    /// The ledger has been told so.
    is_introduced: bool,
}

#[derive(Default)]
pub(super) struct Streams {
    all: HashMap<StreamId, Box<Stream>>,
    live: usize,
    by_namespace: HashMap<Arc<str>, BTreeSet<StreamId>>,
    /// Oldest first.
    by_proxy: HashMap<Arc<str>, Vec<StreamId>>,
    /// Those that keep some object at its last good generation.
    falling_back: BTreeSet<StreamId>,
    timers: BTreeSet<(Instant, StreamId)>,
    /// Those whose standings or deadline may have changed.
    stirred: BTreeSet<StreamId>,
    /// Those that may have something to send.
    ready: BTreeSet<StreamId>,
    pub(super) commons: Commons,
}

impl Streams {
    pub(super) fn any_fall_back(&self) -> bool {
        !self.falling_back.is_empty()
    }

    pub(super) fn stir_all(&mut self) {
        self.stirred.extend(self.all.keys());
        self.ready.extend(self.all.keys());
    }

    fn stir(&mut self, id: StreamId) {
        self.stirred.insert(id);
        self.ready.insert(id);
    }

    /// The proxy's other streams, newest first.
    fn siblings(&self, id: StreamId) -> impl Iterator<Item = (StreamId, &Stream)> {
        let ids = self.all.get(&id).and_then(|stream| self.by_proxy.get(&stream.session.node.name));
        ids.into_iter()
            .flatten()
            .rev()
            .filter(move |other| **other != id)
            .map(|other| (*other, &*self.all[other]))
    }

    fn closed_siblings(&self, id: StreamId) -> Vec<StreamId> {
        if self.all.len() == self.live {
            return Vec::new();
        }
        self.siblings(id).filter(|(_, stream)| stream.expires.is_some()).map(|(id, _)| id).collect()
    }

    fn remove(&mut self, ledger: &mut Ledger, id: StreamId) {
        let Some(stream) = self.all.remove(&id) else { return };
        let Stream { session, deadline, .. } = *stream;
        deadline.map(|at| self.timers.remove(&(at, id)));
        self.falling_back.remove(&id);
        let Node { name, namespace, .. } = &session.node;
        if self.by_namespace.get_mut(namespace).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_namespace.remove(namespace);
        }
        if let Some(ids) = self.by_proxy.get_mut(name) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.by_proxy.remove(name);
            }
        }
        ledger.remove_stream(id);
    }
}

impl Server {
    /// `salt` must differ from stream to stream, across restarts too.
    pub fn open(
        &mut self,
        ledger: &mut Ledger,
        node: Node,
        protocol: Protocol,
        salt: u64,
        now: Instant,
    ) -> Result<StreamId, Refusal> {
        let (streams, limit) = (&mut self.streams, self.settings.max_streams);
        // Closed streams cost as much as live ones, and a fleet that reconnects has one of each.
        if streams.live >= limit || streams.all.len() >= limit.saturating_mul(2).max(1000) {
            return Err(Refusal::TooManyStreams(limit));
        }
        let id = ledger.open_stream(SOURCE, &node.name, now);
        streams.by_namespace.entry(node.namespace.clone()).or_default().insert(id);
        let siblings = streams.by_proxy.entry(node.name.clone()).or_default();
        // Well short of the patience, after which a newcomer that is still pending turns True to False.
        let warm_up = self.settings.patience * 2 / 3;
        let mut session = Session::new(&self.catalog, node, protocol, salt, warm_up, now);
        if let Some(earlier) = siblings.last() {
            session.succeed(&streams.all[earlier].session);
        }
        siblings.push(id);
        streams
            .all
            .insert(id, Box::new(Stream { session, expires: None, deadline: None, is_introduced: false }));
        streams.live += 1;
        streams.stir(id);
        Ok(id)
    }

    /// Returns how many names the request piles onto those of its type that the proxy has yet to get.
    pub fn handle(&mut self, id: StreamId, request: &Request, now: Instant) -> Result<usize, Refusal> {
        let streams = &mut self.streams;
        let has_asked = |stream: &Stream| stream.session.has_asked_for(request.ty);
        let is_first = streams.all.get(&id).is_some_and(|stream| !has_asked(stream));
        let earlier = is_first
            .then(|| streams.siblings(id).find(|(_, other)| has_asked(other)))
            .flatten()
            .map(|(id, _)| id);
        streams.stir(id);
        let (stream, earlier) = match earlier {
            Some(earlier) => streams.all.get_disjoint_mut([&id, &earlier]).into(),
            None => (streams.all.get_mut(&id), None),
        };
        let Some(stream) = stream else { return Ok(0) };
        stream.session.handle(
            &self.catalog,
            &mut streams.commons,
            request,
            earlier.map(|earlier| &earlier.session),
            now,
        )
    }

    /// The stream's next response. Call it only when the response can be sent at once: a proxy
    /// that is slow to read then skips the generations in between.
    pub fn poll(&mut self, id: StreamId, now: Instant) -> Option<Response> {
        let streams = &mut self.streams;
        let stream = streams.all.get_mut(&id).filter(|stream| stream.expires.is_none())?;
        let response = stream.session.poll(&self.catalog, &mut streams.commons, now);
        let session = &stream.session;
        if !(response.is_some() && session.only_awaits_answer() && session.deadline() == stream.deadline) {
            streams.stirred.insert(id);
        } else if streams.commons.is_audited {
            let mut copy = session.clone();
            let standings = copy.evaluate(&self.catalog, &mut Commons::default());
            assert!(standings.is_empty() && copy.only_awaits_answer(), "a response changed a standing");
        }
        response
    }

    pub fn close(&mut self, ledger: &mut Ledger, id: StreamId, now: Instant) {
        let streams = &mut self.streams;
        let earlier = streams.closed_siblings(id);
        let Some(stream) = streams.all.get_mut(&id).filter(|stream| stream.expires.is_none()) else { return };
        stream.expires = Some(now + self.settings.proxy_grace);
        let knows_best = stream.session.is_introduced();
        streams.live -= 1;
        ledger.close_stream(id);
        streams.stirred.insert(id);
        // A proxy in a crash loop keeps two closed streams at most: the last, and one that got far
        // enough to say all that it wants.
        for (at, other) in earlier.iter().rev().enumerate() {
            if knows_best || at > 0 {
                streams.remove(ledger, *other);
            }
        }
    }

    /// The streams to poll.
    pub fn take_ready(&mut self) -> Vec<StreamId> {
        let Streams { all, ready, .. } = &mut self.streams;
        let has_work = |id: &StreamId| all.get(id).is_some_and(|stream| stream.session.has_work());
        iter::from_fn(|| ready.pop_first()).filter(has_work).collect()
    }

    /// The streams that are open.
    pub(super) fn live_streams(&self) -> Vec<StreamId> {
        self.streams.all.iter().filter(|(_, stream)| stream.expires.is_none()).map(|(id, _)| *id).collect()
    }

    pub(super) fn session(&self, id: StreamId) -> Option<&Session> {
        self.streams.all.get(&id).map(|stream| &stream.session)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.streams.timers.first().map(|(at, _)| *at).into_iter().chain(self.streams.commons.expires).min()
    }

    pub(super) fn reconsider(&mut self, changed: &BTreeSet<ObjectId>) {
        let mut by_namespace: HashMap<&str, Vec<ObjectId>> = HashMap::default();
        for (id, object) in changed.iter().filter_map(|id| Some((*id, self.catalog.get(*id)?))) {
            by_namespace.entry(&object.namespace).or_default().push(id);
        }
        let streams = &mut self.streams;
        let everywhere = by_namespace.remove(&*self.catalog.root).unwrap_or_default();
        let namespaces: Vec<_> = if everywhere.is_empty() {
            by_namespace
                .keys()
                .filter_map(|namespace| streams.by_namespace.get_key_value(*namespace))
                .collect()
        } else {
            streams.by_namespace.iter().collect()
        };
        for (namespace, ids) in namespaces {
            let objects =
                [&everywhere[..], by_namespace.get(&**namespace).map_or(&[], Vec::as_slice)].concat();
            let size = objects
                .iter()
                .filter_map(|id| self.catalog.get(*id)?.serving())
                .map(|served| served.items.len())
                .sum();
            for id in ids {
                streams.all.entry(*id).and_modify(|stream| {
                    stream.session.reconsider(&self.catalog, &mut streams.commons, &objects, size);
                });
            }
            streams.stirred.extend(ids);
            streams.ready.extend(ids);
        }
    }

    pub(super) fn fire_timers(&mut self, ledger: &mut Ledger, now: Instant) {
        let streams = &mut self.streams;
        while let Some(&(at, id)) = streams.timers.first()
            && at <= now
        {
            streams.timers.pop_first();
            let is_needed =
                streams.siblings(id).any(|(_, other)| other.expires.is_none() && !other.is_introduced);
            match streams.all.get_mut(&id) {
                Some(stream) if stream.expires.is_none() => {
                    stream.deadline = None;
                    stream.session.tick(&self.catalog, now);
                    streams.stir(id);
                }
                // A timer from before it closed is not the end of its grace.
                Some(stream) if stream.expires > Some(now) => stream.deadline = None,
                // Only it knows what the proxy may have of a type that the next stream has yet to ask for.
                Some(stream) if is_needed => {
                    (stream.expires, stream.deadline) = (Some(now + REPRIEVE), None);
                    streams.stirred.insert(id);
                }
                _ => streams.remove(ledger, id),
            }
        }
    }

    pub(super) fn report(&mut self, ledger: &mut Ledger) {
        let streams = &mut self.streams;
        while let Some(id) = streams.stirred.pop_first() {
            let Some(stream) = streams.all.get_mut(&id) else { continue };
            for (object_id, standing) in stream.session.evaluate(&self.catalog, &mut streams.commons) {
                let Some(object) = self.catalog.marks(object_id) else { continue };
                object.accepted |= standing == Some(Standing::Acked);
                object.refused |= matches!(standing, Some(Standing::Rejected(_)));
                ledger.report(id, object_id, object.generation, standing);
            }
            if stream.session.falls_back() {
                streams.falling_back.insert(id);
            } else {
                streams.falling_back.remove(&id);
            }
            let deadline = stream.expires.or_else(|| stream.session.deadline());
            if stream.deadline != deadline {
                mem::replace(&mut stream.deadline, deadline).map(|at| streams.timers.remove(&(at, id)));
                streams.timers.extend(deadline.map(|at| (at, id)));
            }
            if stream.expires.is_none() && stream.session.is_introduced() {
                if !mem::replace(&mut stream.is_introduced, true) {
                    ledger.introduce_stream(id);
                }
                if !stream.session.has_work() {
                    for earlier in streams.closed_siblings(id) {
                        streams.remove(ledger, earlier);
                    }
                }
            }
        }
    }
}
