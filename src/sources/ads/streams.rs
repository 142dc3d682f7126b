//! The server's streams: opening and closing them, their timers, and their reports to the ledger.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;
use kube::core::SelectorExt;

use super::{
    ResourceStatus, Response, Revision, SOURCE, Server,
    freshness::Freshness,
    request::{Node, Request, StreamError},
    session::{Session, SessionCache},
};
use crate::{
    model::{
        resource::{Key, Protocol},
        timers::Timers,
    },
    rollout::ledger::{Ledger, ObjectId, StreamId},
};

/// A closed stream's grace period is extended in steps of this length while the proxy's next stream is starting.
const GRACE_EXTENSION: Duration = Duration::from_secs(1);
/// More than an Envoy opens within the default grace period, given its backoff.
const CLOSED_PER_INSTANCE: usize = 8;

struct Stream {
    session: Session,
    opened: Instant,
    /// The end of a closed stream's grace period. It is still evaluated until then, so that its proxy still counts.
    expires: Option<Instant>,
    deadline: Option<Instant>,
    has_started: bool,
    /// The ledger has been told that the stream has made all its opening requests.
    is_introduced: bool,
}

#[derive(Default)]
pub(super) struct Streams {
    all: HashMap<StreamId, Box<Stream>>,
    live: usize,
    by_namespace: HashMap<Arc<str>, BTreeSet<StreamId>>,
    /// Oldest first.
    by_proxy: HashMap<Arc<str>, Vec<StreamId>>,
    /// The streams that hold some object at an earlier generation.
    falling_back: BTreeSet<StreamId>,
    timers: Timers<StreamId>,
    /// The streams whose ACK states or deadline may have changed.
    dirty: BTreeSet<StreamId>,
    /// The streams that have just had their turn to start. By then, the end of a proxy's last stream has been seen.
    started: Vec<StreamId>,
    /// The streams that may have something to send.
    ready: BTreeSet<StreamId>,
    /// The streams that the server has closed, and whose proxies have yet to be told.
    pub(super) evicted: Vec<StreamId>,
    pub(super) cache: SessionCache,
    /// `None` if no other server can have seen later edits.
    pub(super) freshness: Option<Freshness>,
}

impl Streams {
    pub(super) fn any_fall_back(&self) -> bool {
        !self.falling_back.is_empty()
    }

    pub(super) fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.all.keys());
        self.ready.extend(self.all.keys());
    }

    pub(super) fn is_recent_with_config(&self, id: StreamId, since: Instant) -> bool {
        self.all.get(&id).is_some_and(|stream| stream.opened >= since && stream.session.has_config())
    }

    /// Extends the grace period of every closed stream.
    pub(super) fn extend_grace_until(&mut self, until: Instant) {
        for (id, stream) in self.all.iter_mut().filter(|(_, stream)| stream.expires.is_some()) {
            stream.expires = Some(until);
            self.dirty.insert(*id);
        }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.all.values().map(|stream| &stream.session.node)
    }

    pub(super) fn of_namespace(&self, namespace: &str) -> impl Iterator<Item = StreamId> + use<'_> {
        self.by_namespace.get(namespace).into_iter().flatten().copied()
    }

    /// Changes the session of each stream of a namespace, or with `None` of all.
    pub(super) fn change_each(
        &mut self,
        namespace: Option<&str>,
        change: impl Fn(&mut Session, &mut SessionCache),
    ) {
        let ids: Vec<_> = namespace
            .map_or_else(|| self.all.keys().copied().collect(), |it| self.of_namespace(it).collect());
        for id in ids {
            self.all.entry(id).and_modify(|stream| change(&mut stream.session, &mut self.cache));
            self.mark_dirty(id);
        }
    }

    pub(super) fn mark_dirty(&mut self, id: StreamId) {
        self.dirty.insert(id);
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
        if let Some(at) = deadline {
            self.timers.cancel(at, id);
        }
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
    /// The stream counts from now on, even if its first request has to wait. `salt` must differ from stream to stream,
    /// across restarts too.
    pub fn open(
        &mut self,
        ledger: &mut Ledger,
        node: Node,
        protocol: Protocol,
        salt: u64,
        now: Instant,
    ) -> Result<StreamId, StreamError> {
        let limit = self.settings.max_streams;
        // Closed streams cost as much as live ones, and a fleet that reconnects has one of each.
        if self.streams.live >= limit || self.streams.all.len() >= limit.saturating_mul(2).max(1000) {
            return Err(StreamError::TooManyStreams(limit));
        }
        self.note_node(&node);
        let streams = &mut self.streams;
        let id = ledger.open_stream(SOURCE, &node.name, now);
        if let Some(cut_off) = &mut self.cut_off {
            // End the stream eventually, even if it is a new pod's that never gets all of its config.
            cut_off.evictions.set(now + self.settings.patience, id);
        }
        streams.by_namespace.entry(node.namespace.clone()).or_default().insert(id);
        let siblings = streams.by_proxy.entry(node.name.clone()).or_default();
        let mut session =
            Session::new(&self.catalog, &mut streams.cache, node, protocol, salt, &self.settings, now);
        if let Some(earlier) = siblings.last() {
            session.succeed(&streams.all[earlier].session);
        }
        siblings.push(id);
        streams.all.insert(
            id,
            Box::new(Stream {
                session,
                opened: now,
                expires: None,
                deadline: None,
                has_started: false,
                is_introduced: false,
            }),
        );
        streams.live += 1;
        streams.mark_dirty(id);
        Ok(id)
    }

    /// Returns how many names the request adds while the proxy still has unsettled names of that type. The caller
    /// rate-limits that.
    pub fn handle(&mut self, id: StreamId, request: &Request, now: Instant) -> Result<usize, StreamError> {
        let streams = &mut self.streams;
        let has_asked = |stream: &Stream| stream.session.has_asked_for(request.ty);
        let is_first = streams.all.get(&id).is_some_and(|stream| !has_asked(stream));
        if is_first && request.interest.declares_config() {
            if self.cut_off.as_ref().is_some_and(|cut_off| streams.all[&id].opened >= cut_off.since) {
                return Err(StreamError::CutOff);
            }
            self.earlier_run.iter_mut().for_each(|(_, is_shown)| *is_shown = true);
        }
        let earlier = is_first
            .then(|| streams.siblings(id).find(|(_, other)| has_asked(other)))
            .flatten()
            .map(|(id, _)| id);
        streams.mark_dirty(id);
        let (stream, earlier) = match earlier {
            Some(earlier) => streams.all.get_disjoint_mut([&id, &earlier]).into(),
            None => (streams.all.get_mut(&id), None),
        };
        let Some(stream) = stream.filter(|stream| stream.expires.is_none()) else {
            return Err(StreamError::CutOff);
        };
        streams.started.extend((!mem::replace(&mut stream.has_started, true)).then_some(id));
        let mut freshness = streams.freshness.as_mut().filter(|freshness| !freshness.covers(stream.opened));
        if let Some(freshness) = freshness.take_if(|freshness| freshness.is_waiting(id, stream.opened)) {
            return freshness.postpone(id, stream.opened, request).map(|()| 0);
        }
        let before = (is_first && freshness.is_some()).then(|| stream.session.clone());
        let added_to_backlog = stream.session.handle(
            &self.catalog,
            &mut streams.cache,
            request,
            earlier.map(|earlier| &earlier.session),
            now,
        )?;
        if let Some((freshness, before)) =
            freshness.zip(before).filter(|_| stream.session.has_unknown_config())
        {
            stream.session = before;
            stream.session.postpone(&self.catalog);
            freshness.postpone(id, stream.opened, request)?;
        }
        Ok(added_to_backlog)
    }

    /// Notes a request of a type that is not served.
    pub fn ignore_request(&mut self, id: StreamId, now: Instant) {
        self.streams.all.entry(id).and_modify(|stream| stream.session.hear(now));
        self.streams.mark_dirty(id);
    }

    /// The stream's next response. Call it only when the response can be sent at once: a proxy
    /// that is slow to read then skips the generations in between.
    pub fn poll(&mut self, id: StreamId, now: Instant) -> Option<Response> {
        let streams = &mut self.streams;
        let stream = streams.all.get_mut(&id).filter(|stream| stream.expires.is_none())?;
        if streams.freshness.as_ref().is_some_and(|freshness| freshness.is_waiting(id, stream.opened)) {
            return None;
        }
        let response = stream.session.poll(&self.catalog, &mut streams.cache, now);
        let session = &stream.session;
        if !(response.is_some() && session.only_awaits_answer() && session.deadline() == stream.deadline) {
            streams.dirty.insert(id);
        } else if streams.cache.is_audited {
            let mut copy = session.clone();
            let ack_states = copy.evaluate(&self.catalog, &mut SessionCache::default(), now);
            assert!(ack_states.is_empty() && copy.only_awaits_answer(), "a response changed an ACK state");
        }
        response
    }

    pub fn close(&mut self, ledger: &mut Ledger, id: StreamId, now: Instant) {
        let streams = &mut self.streams;
        let earlier = streams.closed_siblings(id);
        let Some(stream) = streams.all.get_mut(&id).filter(|stream| stream.expires.is_none()) else { return };
        stream.expires = Some(now + self.settings.proxy_grace);
        if let Some(freshness) = &mut streams.freshness {
            freshness.forget(id, stream.opened);
        }
        let is_introduced = stream.session.is_introduced();
        let instances = ledger.instances(&stream.session.node.name);
        streams.live -= 1;
        ledger.close_stream(id);
        streams.dirty.insert(id);
        // A proxy in a crash loop keeps at most two closed streams: the last one, and one that made all its opening
        // requests. If proxies share a name, more are kept, because any of them may be another proxy's last.
        let kept = if instances > 1 { instances * CLOSED_PER_INSTANCE } else { usize::from(!is_introduced) };
        for other in earlier.iter().rev().skip(kept) {
            streams.remove(ledger, *other);
        }
    }

    /// False once the server itself has closed the stream, as it does while it is cut off.
    pub fn is_open(&self, id: StreamId) -> bool {
        self.streams.all.get(&id).is_some_and(|stream| stream.expires.is_none())
    }

    /// The streams to poll.
    pub fn take_ready(&mut self) -> Vec<StreamId> {
        let Streams { all, ready, evicted, .. } = &mut self.streams;
        let has_work = |id: &StreamId| all.get(id).is_some_and(|stream| stream.session.has_work());
        iter::from_fn(|| ready.pop_first()).filter(has_work).chain(mem::take(evicted)).collect()
    }

    /// Whether the object's selector matches one of this server's streams, or would match any.
    pub fn selects_some_stream(&self, id: ObjectId) -> bool {
        self.serving(id).is_some_and(|revision| {
            revision.selector.selects_all() || self.selected_streams(id, revision).next().is_some()
        })
    }

    /// The streams, open or closed, that this generation of the object selects.
    fn selected_streams(&self, id: ObjectId, revision: &Revision) -> impl Iterator<Item = StreamId> {
        let is_root = self.catalog.is_root(id);
        let all = is_root.then(|| self.streams.all.keys().copied());
        let own =
            self.catalog.get(id).filter(|_| !is_root).map(|it| self.streams.of_namespace(&it.namespace));
        let reached = all.into_iter().flatten().chain(own.into_iter().flatten());
        reached
            .filter(|stream| self.node(*stream).is_some_and(|node| revision.selector.matches(&node.labels)))
    }

    /// The streams that are open.
    pub(crate) fn live_streams(&self) -> Vec<StreamId> {
        self.streams.all.iter().filter(|(_, stream)| stream.expires.is_none()).map(|(id, _)| *id).collect()
    }

    pub(crate) fn node(&self, id: StreamId) -> Option<&Node> {
        Some(&self.session(id)?.node)
    }

    /// What CSDS says of each of the stream's resources.
    pub(crate) fn resources(&self, id: StreamId) -> Option<BTreeMap<Key, ResourceStatus>> {
        Some(self.session(id)?.resources(&self.catalog))
    }

    pub(super) fn session(&self, id: StreamId) -> Option<&Session> {
        self.streams.all.get(&id).map(|stream| &stream.session)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let eviction = self.cut_off.as_ref().and_then(|cut_off| cut_off.evictions.deadline());
        let timers = self.streams.timers.deadline().into_iter().chain(eviction);
        let others = [
            self.streams.cache.expires,
            self.retirement.deadline(),
            self.catalog.resolver.deadline(),
            self.catalog.discarded.deadline(),
        ];
        timers.chain(others.into_iter().flatten()).min()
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
                    stream.session.reconsider(&self.catalog, &mut streams.cache, &objects, size);
                });
            }
            streams.dirty.extend(ids);
            streams.ready.extend(ids);
        }
    }

    pub(super) fn fire_timers(&mut self, ledger: &mut Ledger, now: Instant) {
        let streams = &mut self.streams;
        while let Some((_, id)) = streams.timers.pop_due(now) {
            let is_needed =
                streams.siblings(id).any(|(_, other)| other.expires.is_none() && !other.is_introduced);
            match streams.all.get_mut(&id) {
                Some(stream) if stream.expires.is_none() => {
                    stream.deadline = None;
                    stream.session.tick(&self.catalog, now);
                    streams.mark_dirty(id);
                }
                // This timer was set before the stream closed. The grace period is not over yet.
                Some(stream) if stream.expires > Some(now) => stream.deadline = None,
                // Extend the grace period in two cases. The proxy's next stream has not asked for every type yet, and
                // only this stream knows what the proxy may have. Or the server is cut off, so the proxy cannot come
                // back.
                Some(stream) if is_needed || self.cut_off.is_some() => {
                    (stream.expires, stream.deadline) = (Some(now + GRACE_EXTENSION), None);
                    streams.dirty.insert(id);
                }
                _ => streams.remove(ledger, id),
            }
        }
    }

    pub(super) fn report(&mut self, ledger: &mut Ledger, now: Instant) {
        for id in self.streams.started.drain(..) {
            ledger.count_instances(id);
        }
        while let Some(id) = self.streams.dirty.pop_first() {
            let Some(stream) = self.streams.all.get_mut(&id) else { continue };
            let reports = stream.session.evaluate(&self.catalog, &mut self.streams.cache, now);
            let proxy = stream.session.node.name.clone();
            let is_shared =
                !reports.is_empty() && self.streams.siblings(id).any(|(_, it)| it.expires.is_none());
            self.report_secrets(ledger, id, &reports);
            for report in &reports {
                self.note_report(&proxy, is_shared, report);
            }
            let states = reports.into_iter().map(|it| (it.object, it.generation, it.ack_state));
            ledger.report_soon(id, states.collect(), now);
            let streams = &mut self.streams;
            let Some(stream) = streams.all.get_mut(&id) else { continue };
            if stream.session.falls_back() {
                streams.falling_back.insert(id);
            } else {
                streams.falling_back.remove(&id);
            }
            let deadline = stream.expires.or_else(|| stream.session.deadline());
            if stream.deadline != deadline {
                if let Some(at) = mem::replace(&mut stream.deadline, deadline) {
                    streams.timers.cancel(at, id);
                }
                streams.timers.extend(deadline.map(|at| (at, id)));
            }
            if stream.expires.is_none() && stream.session.is_introduced() {
                if !mem::replace(&mut stream.is_introduced, true) {
                    if !stream.session.is_resumed() {
                        ledger.note_new_proxy(id, stream.opened);
                    }
                    ledger.introduce_stream(id);
                }
                if let Some(cut_off) =
                    self.cut_off.as_mut().filter(|cut_off| stream.opened >= cut_off.last_contact)
                {
                    cut_off.evictions.extend(stream.session.has_config().then_some((now, id)));
                }
                let may_replace = streams.live < streams.all.len() && {
                    let session = &streams.all[&id].session;
                    !session.has_work() && !ledger.lacks_streams(&session.node.name)
                };
                if may_replace {
                    for earlier in streams.closed_siblings(id) {
                        streams.remove(ledger, earlier);
                    }
                }
            }
        }
    }
}
