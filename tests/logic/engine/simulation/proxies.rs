//! The model proxies, their streams, and which of them a True has to cover.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use rollcall::{
    model::resource::{Digest, Key, Protocol, ResourceType},
    rollout::ledger::StreamId,
    sim,
    sim::{Ask, Fault, Proxy, Update},
    sources::ads::request::StreamError,
};

use super::{
    Lane, Plant, Sim, TWINS,
    harm::Record,
    specs::{REFUSED_BY_NAME, REFUSED_NAMELESS},
};
use crate::engine::world::{BOTH, DRAIN_TIME, decode, monitor::Monitor, names, request};

/// Each proxy's namespace and zone.
const HOMES: [(&str, &str); super::PROXIES] =
    [("default", "east"), ("default", "west"), ("shop", "east"), ("default", "east")];
/// A proxy that is away for less than this is within its grace, however late its new stream is heard of.
const BRIEF_ABSENCE: Duration = Duration::from_secs(4);
/// Only a renewal that comes later than this after a replica's last word shows that it has run on.
const TELLING_RENEWAL: Duration = Duration::from_secs(3);

/// Two proxies are known to share an id once both have been connected for this long.
const TELLING_OVERLAP: Duration = Duration::from_secs(3);

struct Connection {
    slot: usize,
    /// Since when the leader can have known of it.
    known_since: Instant,
    was_served: bool,
    /// One, unless the fault of counting each type is planted.
    streams: BTreeMap<Option<ResourceType>, StreamId>,
    requests: VecDeque<Ask>,
    responses: VecDeque<Update>,
}

pub(super) struct Member {
    index: usize,
    pub(super) node_id: usize,
    pub(super) namespace: &'static str,
    pub(super) zone: &'static str,
    pub(super) proxy: Proxy,
    connection: Option<Connection>,
    /// Where and when it last connected, if a partition kept that from the other replicas.
    unheard: Option<(usize, Instant)>,
    pub(super) away_until: Instant,
    pub(super) stalled_until: Instant,
    left: Instant,
    /// Since when it has been part of the fleet without a break. It must have any generation made after that.
    pub(super) serving_since: Option<Instant>,
    /// It has come to a replica with config of which that replica cannot know the owner.
    pub(super) has_moved: Option<Instant>,
    pub(super) monitor: Monitor,
    pub(super) record: Record,
}

impl Member {
    pub(super) fn new(index: usize, is_delta: bool, now: Instant) -> Self {
        let mut proxy = Proxy::new(BOTH[usize::from(is_delta)]);
        proxy.set_drain_time(DRAIN_TIME, now);
        // The last takes anything, so that some generations are refused by only part of the fleet.
        proxy.set_judge(Arc::new(move |_, loaded| {
            let has = |mark: &str| {
                index < 3 && loaded.body.windows(mark.len()).any(|bytes| bytes == mark.as_bytes())
            };
            let named = has(REFUSED_BY_NAME).then(|| Fault::Named("no".into()));
            named.or(has(REFUSED_NAMELESS).then(|| Fault::Unnamed("no".into())))
        }));
        let (namespace, zone) = HOMES[index];
        Self {
            index,
            node_id: index,
            namespace,
            zone,
            proxy,
            connection: None,
            unheard: None,
            away_until: now,
            stalled_until: now,
            left: now,
            serving_since: None,
            has_moved: None,
            monitor: Monitor::new(index),
            record: Record::new(),
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Its server, if that has served it and neither has anything left to read.
    pub(super) fn quiet_slot(&self) -> Option<usize> {
        let Connection { slot, was_served, requests, responses, .. } = self.connection.as_ref()?;
        (*was_served && requests.is_empty() && responses.is_empty()).then_some(*slot)
    }

    /// Whether it runs something that it has not ACKed. Delta gives a new server no way to ask for that.
    fn hides_something(&mut self) -> bool {
        let asks = self.proxy.connect();
        let is_declared =
            |key: &Key| asks.iter().any(|ask| ask.ty == key.ty && ask.declared.contains_key(&*key.name));
        self.proxy.protocol() == Protocol::Delta
            && self.proxy.all_running().any(|(key, _)| key.ty.is_root() && !is_declared(&key))
    }
}

/// Each name with the start of its content's digest.
fn versioned_names(update: &Update) -> Vec<String> {
    let digests = update.resources.iter().map(|(_, body)| Digest::of(body).to_string());
    names(update).iter().zip(digests).map(|(name, digest)| format!("{name}@{}", &digest[..2])).collect()
}

impl Sim {
    pub(super) fn disconnect(&mut self, index: usize) {
        self.fleet[index].away_until = self.soon(0..2);
        let Some(connection) = self.fleet[index].connection.take() else { return };
        self.fleet[index].left = self.now;
        self.note(format_args!("p{index} disconnects"));
        if let Some(process) = &mut self.slots[connection.slot] {
            process.closed.extend(connection.streams.into_values());
        }
    }

    /// Its process is replaced by an empty one.
    pub(super) fn restart_proxy(&mut self, index: usize) {
        self.disconnect(index);
        let member = &mut self.fleet[index];
        *member = Member {
            away_until: member.away_until,
            node_id: member.node_id,
            ..Member::new(index, member.proxy.protocol() == Protocol::Delta, self.now)
        };
    }

    /// The documented assumption: a replica that has lost its peers, and dies or freezes before its Lease shows
    /// that it has run on, got no proxy in between.
    pub(super) fn excuse_the_unheard(&mut self, slot: usize, renewed: Instant) {
        // The others read the Leases once in a tick, and so miss a renewal that is deleted within it.
        let is_seen = renewed < self.now || self.slots[slot].is_some();
        for member in &mut self.fleet {
            let is_unheard = |(at, since)| at == slot && !(is_seen && renewed > since + TELLING_RENEWAL);
            member.serving_since.take_if(|_| member.unheard.is_some_and(is_unheard));
        }
    }

    /// The documented assumption: each server runs through a restore, and reaches the API server once that is back.
    pub(super) fn excuse_the_unrecorded(&mut self, slot: usize) {
        for member in &mut self.fleet {
            member.serving_since.take_if(|_| member.connection.as_ref().is_none_or(|it| it.slot == slot));
        }
    }

    /// When the last replica goes, only the stored number of proxies is left to wait for.
    pub(super) fn excuse_the_uncounted(&mut self) {
        if !self.slots.iter().flatten().any(|process| process.is_admitted)
            && self.api.census < self.fleet.len() as u64
        {
            self.fleet.iter_mut().for_each(|member| member.serving_since = None);
        }
    }

    pub(super) fn lose_connections(&mut self, slot: usize) {
        for index in 0..self.fleet.len() {
            if self.fleet[index].connection.as_ref().is_some_and(|connection| connection.slot == slot) {
                self.disconnect(index);
            }
        }
    }

    pub(super) fn tick_proxies(&mut self) {
        for index in 0..self.fleet.len() {
            let Member { proxy, connection, .. } = &mut self.fleet[index];
            // The end of a drain changes an object's message.
            self.write_budget += usize::from(proxy.deadline().is_some_and(|end| end <= self.now));
            let asks = proxy.advance(self.now);
            if let Some(connection) = connection {
                connection.requests.extend(asks);
            }
            match self.fleet[index].connection.as_ref().map(|connection| connection.slot) {
                Some(slot)
                    if self.running(slot).is_some_and(|process| process.leaving.is_some())
                        && self.rng.bool() =>
                {
                    self.disconnect(index);
                }
                Some(_) => {}
                None => {
                    let member = &mut self.fleet[index];
                    member.serving_since.take_if(|_| self.now >= member.left + BRIEF_ABSENCE);
                    if self.now >= member.away_until {
                        self.connect(index);
                    }
                }
            }
        }
        self.review_obligations();
    }

    /// Whether the leader can know of the process's proxies by now.
    fn is_in_touch(&self, slot: usize) -> bool {
        self.running(slot).is_some_and(|process| {
            !process.engine.ads().is_cut_off() && self.now >= process.without_api_until
        })
    }

    fn review_obligations(&mut self) {
        for slot in 0..self.slots.len() {
            let is_unrecorded = self.slots[slot].as_ref().is_some_and(|it| self.now < it.unrecorded_until);
            let is_away = self.running(slot).is_none_or(|process| !process.reaches(&self.api, self.now));
            if is_unrecorded && is_away && self.now >= self.api.down_until {
                self.excuse_the_unrecorded(slot);
            }
        }
        let is_calm = self.now >= self.api.down_until
            && self.slots.iter().flatten().any(|process| process.is_leading(self.now) && process.is_whole());
        self.note_what_is_stored(is_calm);
        for index in 0..self.fleet.len() {
            let slot = self.fleet[index].connection.as_ref().map(|connection| connection.slot);
            let is_in_touch = slot.is_some_and(|slot| self.is_in_touch(slot));
            let has_twin = self.has_twin(index);
            let member = &mut self.fleet[index];
            let Some(connection) = &mut member.connection else { continue };
            if !is_calm {
                connection.known_since = self.now;
            }
            if is_in_touch && !has_twin {
                member.serving_since.get_or_insert(self.now);
            }
        }
        if self.has_twin(TWINS[0]) {
            self.review_twins();
        }
    }

    fn has_twin(&self, index: usize) -> bool {
        TWINS.contains(&index) && self.fleet[TWINS[1]].node_id == TWINS[0]
    }

    /// The documented assumption: two proxies with one id are told apart only once both are connected.
    fn review_twins(&mut self) {
        let have_overlapped = TWINS.iter().all(|twin| {
            let connection = self.fleet[*twin].connection.as_ref();
            connection.is_some_and(|connection| self.now >= connection.known_since + TELLING_OVERLAP)
        });
        let are_known = TWINS.iter().all(|twin| self.fleet[*twin].serving_since.is_some());
        for twin in TWINS.into_iter().filter(|_| !are_known) {
            self.fleet[twin].serving_since = have_overlapped.then_some(self.now);
        }
    }

    fn connect(&mut self, index: usize) {
        let slot = self.rng.usize(..self.slots.len());
        let Some(process) =
            self.running(slot).filter(|process| process.is_admitted && process.leaving.is_none())
        else {
            return;
        };
        let is_cut_off = process.engine.ads().is_cut_off()
            || (self.now < process.without_api_until && !self.is_heard(slot));
        let id = process.id.clone();
        let is_unheard =
            !self.are_lone && self.slots.iter().flatten().any(|any| self.now < any.without_peers_until);
        let protocol = self.fleet[index].proxy.protocol();
        self.note(format_args!("p{index} connects to {id} ({protocol:?})"));
        if self.fleet[index].hides_something() {
            self.restart_proxy(index);
        }
        self.note_move(index);
        let has_twin = self.has_twin(index);
        let member = &mut self.fleet[index];
        member.has_moved = Some(self.now);
        member.unheard = is_unheard.then_some((slot, self.now));
        let requests: VecDeque<_> = member.proxy.connect().into();
        // The documented assumption: a replica that is cut off serves new pods, of which nobody else knows.
        if is_cut_off && requests.iter().all(|ask| ask.declared.is_empty()) {
            member.serving_since = None;
        } else if !is_cut_off && !has_twin {
            member.serving_since.get_or_insert(self.now);
        }
        member.connection = Some(Connection {
            slot,
            known_since: self.now,
            was_served: false,
            streams: BTreeMap::new(),
            requests,
            responses: VecDeque::new(),
        });
        self.deliver_request(index);
    }

    fn has_request(&self, member: &Member) -> bool {
        member.connection.as_ref().is_some_and(|connection| {
            !connection.requests.is_empty() && self.running(connection.slot).is_some()
        })
    }

    pub(super) fn proxy_lanes(&self, lanes: &mut Vec<Lane>) {
        for member in &self.fleet {
            let has_response =
                member.connection.as_ref().is_some_and(|connection| !connection.responses.is_empty());
            lanes.extend(self.has_request(member).then_some(Lane::Request(member.index)));
            lanes.extend(
                (has_response && self.now >= member.stalled_until).then_some(Lane::Response(member.index)),
            );
        }
    }

    pub(super) fn deliver_all_requests(&mut self) {
        while let Some(index) = self.fleet.iter().position(|member| self.has_request(member)) {
            self.deliver_request(index);
        }
    }

    pub(super) fn deliver_request(&mut self, index: usize) {
        let Member { node_id, namespace, zone, proxy, connection, .. } = &mut self.fleet[index];
        let connection = connection.as_mut().unwrap();
        let (slot, mut ask) = (connection.slot, connection.requests.pop_front().unwrap());
        if self.is_verbose {
            println!("  p{index} -> {} {:?} {} {:?}", ask.ty, ask.names, ask.nonce, ask.error);
        }
        ask.error.take_if(|_| self.plant == Some(Plant::NackCountsAsAck));
        let ty = Some(ask.ty).filter(|_| self.plant == Some(Plant::CountPerType));
        let engine = &mut self.slots[slot].as_mut().unwrap().engine;
        let stream = *connection.streams.entry(ty).or_insert_with(|| {
            let id = format!("p{node_id}{}", ty.map(|ty| ty.to_string()).unwrap_or_default());
            let node = Some(sim::node(namespace, &id, &[("zone", zone)])).try_into().unwrap();
            engine.open_ads_stream(node, proxy.protocol(), self.rng.u64(..), self.now).unwrap()
        });
        if let Err(refusal) = engine.ads_mut().handle(stream, &request(proxy.protocol(), ask), self.now) {
            assert_eq!(refusal, StreamError::CutOff);
            self.turn_away(index);
        }
        self.settle(slot);
        self.note_acceptance(index);
    }

    /// A proxy that is turned away has not left the fleet. But with another replica to go to, it has to get there in time.
    fn turn_away(&mut self, index: usize) {
        let Member { left, connection, .. } = &self.fleet[index];
        let (left, was_served) = (*left, connection.as_ref().is_some_and(|it| it.was_served));
        self.disconnect(index);
        if !was_served && self.now >= self.api.down_until {
            self.fleet[index].left = left;
        }
    }

    pub(super) fn deliver_response(&mut self, index: usize) {
        let Member { proxy, connection, .. } = &mut self.fleet[index];
        let connection = connection.as_mut().unwrap();
        connection.requests.extend(proxy.handle(connection.responses.pop_front().unwrap()));
        self.check_for_harm(index);
    }

    /// Settles the engine, and polls the streams that it wakes.
    pub(super) fn send_responses(&mut self, slot: usize) {
        let engine = &mut self.slots[slot].as_mut().unwrap().engine;
        loop {
            engine.settle(self.now);
            let ready = engine.ads_mut().take_ready();
            if ready.is_empty() {
                break;
            }
            for Member { index, proxy, connection, .. } in &mut self.fleet {
                let Some(connection) = connection.as_mut().filter(|connection| connection.slot == slot)
                else {
                    continue;
                };
                for stream in connection.streams.values().filter(|stream| ready.contains(stream)) {
                    while let Some(response) = engine.ads_mut().poll(*stream, self.now) {
                        let update = decode(proxy.protocol(), &response.into_frames().concat());
                        if self.is_verbose {
                            println!(
                                "  p{index} <- {} {:?} removing {:?} {}",
                                update.ty,
                                versioned_names(&update),
                                update.removed,
                                update.nonce
                            );
                        }
                        connection.was_served = true;
                        connection.responses.push_back(update);
                        engine.settle(self.now);
                    }
                }
            }
        }
        let is_evicted = |member: &&Member| {
            let connection = member.connection.as_ref().filter(|connection| connection.slot == slot);
            connection.is_some_and(|it| it.streams.values().any(|stream| !engine.ads().is_open(*stream)))
        };
        for index in self.fleet.iter().filter(is_evicted).map(|member| member.index).collect::<Vec<_>>() {
            self.turn_away(index);
        }
    }
}
