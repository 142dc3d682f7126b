//! The model proxies, their streams, and which of them a True has to cover.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use envoy_types::pb::envoy::service::discovery::v3::{DeltaDiscoveryRequest, DiscoveryRequest};
use rollcall::{
    ads::{Protocol, request::Message},
    ledger::StreamId,
    resource::{Key, ResourceType},
    sim::{self, Ask, Fault, Proxy, Update},
};

use super::{
    Generation, Lane, Plant, Sim,
    specs::{REFUSED_BY_NAME, REFUSED_NAMELESS},
};
use crate::world::{BOTH, decode};

/// Each proxy's namespace and zone.
const HOMES: [(&str, &str); super::PROXIES] =
    [("default", "east"), ("default", "west"), ("shop", "east"), ("default", "east")];
/// A proxy that is away for less than this is within its grace, however late its new stream is heard of.
const BRIEF_ABSENCE: Duration = Duration::from_secs(4);
/// Only a renewal that comes later than this after a replica's last word shows that it has run on.
const TELLING_RENEWAL: Duration = Duration::from_secs(3);

struct Connection {
    slot: usize,
    /// One, unless the fault of counting each type is planted.
    streams: BTreeMap<Option<ResourceType>, StreamId>,
    requests: VecDeque<Ask>,
    responses: VecDeque<Update>,
}

pub(super) struct Member {
    index: usize,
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
    /// The documented limit: generations that were True when it moved to a replica that had yet to see them.
    pub(super) set_back: BTreeSet<Generation>,
}

impl Member {
    pub(super) fn new(index: usize, is_delta: bool, now: Instant) -> Self {
        let mut proxy = Proxy::new(BOTH[usize::from(is_delta)]);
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
            set_back: BTreeSet::new(),
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.connection.is_some()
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
            ..Member::new(index, member.proxy.protocol() == Protocol::Delta, self.now)
        };
    }

    /// The documented assumption: a replica that is out of touch, and fails before its Lease shows that it
    /// has run on, got no proxy in between.
    pub(super) fn excuse_the_unheard(&mut self, slot: usize, renewed: Instant) {
        // The others read the Leases once in a tick, and so miss a renewal that is deleted within it.
        let is_seen = renewed < self.now || self.slots[slot].is_some();
        for member in &mut self.fleet {
            let is_unheard = |(at, since)| at == slot && !(is_seen && renewed > since + TELLING_RENEWAL);
            member.serving_since.take_if(|_| member.unheard.is_some_and(is_unheard));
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
    }

    fn connect(&mut self, index: usize) {
        let slot = self.rng.usize(..self.slots.len());
        let Some(process) =
            self.running(slot).filter(|process| process.is_admitted && process.leaving.is_none())
        else {
            return;
        };
        // The documented assumption: a replica that is cut off from everything gets no new proxy.
        if self.now < process.without_api_until && !self.is_heard(slot) {
            return;
        }
        let id = process.id.clone();
        let unseen: Vec<_> = self.been_true.iter().filter(|it| !process.has_seen(it)).cloned().collect();
        let is_unheard = self.slots.iter().flatten().any(|any| self.now < any.without_peers_until);
        self.note(format_args!("p{index} connects to {id}"));
        if self.fleet[index].hides_something() {
            self.restart_proxy(index);
        }
        let member = &mut self.fleet[index];
        member.has_moved = Some(self.now);
        member.unheard = is_unheard.then_some((slot, self.now));
        member.set_back.extend(unseen);
        member.serving_since.get_or_insert(self.now);
        let requests = member.proxy.connect().into();
        member.connection =
            Some(Connection { slot, streams: BTreeMap::new(), requests, responses: VecDeque::new() });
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
        let Member { namespace, zone, proxy, connection, .. } = &mut self.fleet[index];
        let connection = connection.as_mut().unwrap();
        let (slot, mut ask) = (connection.slot, connection.requests.pop_front().unwrap());
        if self.is_verbose {
            println!("  p{index} -> {} {:?} {} {:?}", ask.ty, ask.names, ask.nonce, ask.error);
        }
        ask.error.take_if(|_| self.plant == Some(Plant::NackCountsAsAck));
        let ty = Some(ask.ty).filter(|_| self.plant == Some(Plant::CountPerType));
        let engine = &mut self.slots[slot].as_mut().unwrap().engine;
        let stream = *connection.streams.entry(ty).or_insert_with(|| {
            let id = format!("p{index}{}", ty.map(|ty| ty.to_string()).unwrap_or_default());
            let node = Some(sim::node(namespace, &id, &[("zone", zone)])).try_into().unwrap();
            engine.ads.open(&mut engine.ledger, node, proxy.protocol(), self.rng.u64(..), self.now).unwrap()
        });
        let message: Message = match proxy.protocol() {
            Protocol::StateOfTheWorld => DiscoveryRequest::from(ask).try_into().unwrap(),
            Protocol::Delta => DeltaDiscoveryRequest::from(ask).try_into().unwrap(),
        };
        engine.ads.handle(stream, &message.request.unwrap(), self.now).unwrap();
        self.settle(slot);
    }

    pub(super) fn deliver_response(&mut self, index: usize) {
        let Member { proxy, connection, .. } = &mut self.fleet[index];
        let connection = connection.as_mut().unwrap();
        connection.requests.extend(proxy.handle(connection.responses.pop_front().unwrap()));
    }

    /// Settles the engine, and polls the streams that it wakes.
    pub(super) fn send_responses(&mut self, slot: usize) {
        let engine = &mut self.slots[slot].as_mut().unwrap().engine;
        loop {
            engine.settle(self.now);
            let ready = engine.ads.take_ready();
            if ready.is_empty() {
                return;
            }
            for Member { index, proxy, connection, .. } in &mut self.fleet {
                let Some(connection) = connection.as_mut().filter(|connection| connection.slot == slot)
                else {
                    continue;
                };
                for stream in connection.streams.values().filter(|stream| ready.contains(stream)) {
                    while let Some(response) = engine.ads.poll(*stream, self.now) {
                        let update = decode(proxy.protocol(), &response.into_frames().concat());
                        if self.is_verbose {
                            println!(
                                "  p{index} <- {} {:?} removing {:?} {}",
                                update.ty,
                                crate::world::names(&update),
                                update.removed,
                                update.nonce
                            );
                        }
                        connection.responses.push_back(update);
                        engine.settle(self.now);
                    }
                }
            }
        }
    }
}
