//! Both ends of every stream, and a clock that moves only when told to.

pub(crate) mod monitor;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use envoy_types::pb::envoy::{
    config::core::v3::Node,
    service::discovery::v3::{DeltaDiscoveryResponse, DiscoveryResponse},
};
use parking_lot::Mutex;
use prost::Message as _;
use rollcall::{
    engine::{Engine, ObjectEvent},
    model::{
        generation::{Content, Generation},
        object::{Meta, Name, XDS_CONFIG},
        resource::{Digest, Key, Protocol, Resource, ResourceType},
        view::View,
    },
    rollout::{ledger::StreamId, writes},
    sim,
    sim::{Ask, Fault, Proxy, Update},
    sources::{
        ads,
        ads::{
            Past,
            request::{Message, Request},
        },
    },
    validation::{envoy::Schema, xdsconfig, xdsconfig::Validated},
};
use serde_json::{Value, json};

use crate::support::process::verdict;

pub(crate) const BOTH: [Protocol; 2] = [Protocol::StateOfTheWorld, Protocol::Delta];
pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// Envoy's default, and the server's.
pub(crate) const DRAIN_TIME: Duration = Duration::from_mins(10);
pub(crate) static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::load(&[]).unwrap());

pub(crate) fn compiled(resource: &Value) -> Resource {
    static CACHE: LazyLock<Mutex<HashMap<Value, Resource>>> = LazyLock::new(Mutex::default);
    let compile = || {
        let mut compiled = xdsconfig::compile(&SCHEMA, &json!({"resources": [resource]}));
        assert!(compiled.is_valid(), "{:?}", compiled.findings);
        compiled.resources.remove(0)
    };
    CACHE.lock().entry(resource.clone()).or_insert_with(compile).clone()
}

pub(crate) fn spec_digest(labels: &[(&str, &str)], resources: &[Value]) -> Digest {
    Digest::of_json(&json!([labels, resources]))
}

pub(crate) fn request(protocol: Protocol, ask: Ask) -> Request {
    match Message::decode(protocol, ask.encode(protocol)).unwrap() {
        Message::Request(request) => request,
        Message::UnknownType(url) => panic!("{url} is not served"),
    }
}

pub(crate) fn invalid() -> Validated {
    let generation = Generation::Invalid { selector: kube::core::Selector::default() };
    Validated { generation, errors: vec!["a typo".to_owned()] }
}

/// `name` is in the default namespace unless it is `namespace/name`.
pub(crate) fn name(name: &str) -> Name {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    Name { kind: &XDS_CONFIG, namespace: namespace.to_owned(), name: name.to_owned() }
}

/// A proxy and its stream.
pub(crate) struct Peer {
    pub(crate) proxy: Proxy,
    pub(crate) node: Node,
    pub(crate) stream: Option<StreamId>,
    /// Responses that it has yet to act on.
    pub(crate) inbox: VecDeque<Update>,
    /// Requests that the server has yet to read.
    pub(crate) outbox: VecDeque<Ask>,
    /// [`World::run`] leaves its inbox alone.
    pub(crate) stalled: bool,
    pub(crate) received: Vec<Update>,
    /// It has a client certificate.
    pub(crate) is_trusted: bool,
}

pub(crate) struct World {
    pub(crate) engine: Engine,
    pub(crate) now: Instant,
    pub(crate) peers: Vec<Peer>,
    pub(crate) objects: BTreeMap<Name, Meta>,
    pub(crate) events: Vec<ObjectEvent>,
    start: Instant,
    counter: u64,
    is_audited: bool,
}

impl World {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        let settings =
            ads::Settings { secret_namespaces: vec!["default".to_owned()], ..ads::Settings::default() };
        let engine = Engine::new(settings, Some(&writes::Settings::default()), true);
        Self {
            engine,
            now,
            peers: Vec::new(),
            objects: BTreeMap::new(),
            events: Vec::new(),
            start: now,
            counter: 0,
            is_audited: false,
        }
    }

    /// One whose streams share even their smallest steps, and check each.
    pub(crate) fn audited() -> Self {
        let mut world = Self { is_audited: true, ..Self::new() };
        world.engine.ads_mut().audit_sharing();
        world
    }

    /// A new engine, with every proxy cut off and keeping what it has.
    pub(crate) fn crash(&mut self) {
        self.engine = if self.is_audited { Self::audited() } else { Self::new() }.engine;
        for peer in &mut self.peers {
            (peer.stream, peer.inbox, peer.outbox) = Default::default();
        }
    }

    pub(crate) fn time(&self) -> String {
        format!("T+{:?}", self.now - self.start)
    }

    /// The next generation of an object, with a stored status only if a test has put one in `objects`.
    pub(crate) fn next_meta(&mut self, object: &str) -> Meta {
        self.counter += 1;
        let created = i64::try_from(self.counter).unwrap();
        let meta = self
            .objects
            .entry(name(object))
            .or_insert_with(|| Meta::new(name(object), format!("uid-{created}"), 0, created));
        meta.generation += 1;
        meta.resource_version = meta.resource_version.as_ref().map(|_| format!("edit-{created}"));
        meta.clone()
    }

    pub(crate) fn put(&mut self, object: &str, resources: &[Value]) {
        self.put_for(object, &[], resources);
    }

    pub(crate) fn put_for(
        &mut self,
        object: &str,
        labels: &[(&'static str, &'static str)],
        resources: &[Value],
    ) {
        let meta = Meta { spec_digest: spec_digest(labels, resources), ..self.next_meta(object) };
        let (selector, resources) =
            (labels.iter().copied().collect(), resources.iter().map(compiled).collect());
        let content = Content {
            generation: meta.generation,
            spec_digest: meta.spec_digest,
            selector,
            resources,
            warnings: Vec::new(),
        };
        self.engine.put_config(meta, content.into(), Past::default(), self.now);
        self.settle();
    }

    pub(crate) fn put_invalid(&mut self, object: &str) {
        let meta = self.next_meta(object);
        self.engine.put_config(meta, invalid(), Past::default(), self.now);
        self.settle();
    }

    pub(crate) fn delete(&mut self, object: &str) {
        self.engine.delete_config(&self.objects.remove(&name(object)).unwrap().uid);
        self.settle();
    }

    /// A proxy that is not connected yet. `id` may start with a namespace.
    pub(crate) fn add(&mut self, id: &str, protocol: Protocol, labels: &[(&str, &str)]) -> usize {
        let Name { namespace, name: id, .. } = name(id);
        let (proxy, node) = (Proxy::new(protocol), sim::node(&namespace, &id, labels));
        self.peers.push(Peer {
            proxy,
            node,
            stream: None,
            inbox: VecDeque::new(),
            outbox: VecDeque::new(),
            stalled: false,
            received: Vec::new(),
            is_trusted: false,
        });
        self.peers.len() - 1
    }

    /// An Envoy that has connected and answered all that it could.
    pub(crate) fn join(&mut self, id: &str, protocol: Protocol) -> usize {
        self.join_as(id, protocol, &[])
    }

    pub(crate) fn join_as(&mut self, id: &str, protocol: Protocol, labels: &[(&str, &str)]) -> usize {
        let peer = self.add(id, protocol, labels);
        self.connect(peer);
        self.run();
        peer
    }

    /// A client other than Envoy, which says only what the test tells it to.
    pub(crate) fn script(&mut self, id: &str, protocol: Protocol) -> usize {
        let peer = self.add(id, protocol, &[]);
        self.peers[peer].node.user_agent_name.clear();
        self.peers[peer].stalled = true;
        self.open(peer);
        peer
    }

    /// Makes the proxy refuse exactly these resources.
    pub(crate) fn refuse(&mut self, peer: usize, resources: &[Value], fault: Fault) {
        let bodies: Vec<_> = resources.iter().map(|resource| compiled(resource).body).collect();
        self.peers[peer]
            .proxy
            .set_judge(Arc::new(move |_, loaded| bodies.contains(&loaded.body).then(|| fault.clone())));
    }

    pub(crate) fn open(&mut self, peer: usize) {
        self.counter += 1;
        let Peer { proxy, node, stream, is_trusted, .. } = &mut self.peers[peer];
        let mut node = ads::request::Node::try_from(Some(node.clone())).unwrap();
        node.is_trusted = *is_trusted;
        *stream = Some(self.engine.open_ads_stream(node, proxy.protocol(), self.counter, self.now).unwrap());
    }

    /// Opens a stream, which the server learns of with its first request.
    pub(crate) fn connect(&mut self, peer: usize) {
        self.open(peer);
        self.peers[peer].outbox = self.peers[peer].proxy.connect().into();
        self.deliver_request(peer);
    }

    pub(crate) fn disconnect(&mut self, peer: usize) {
        let Peer { stream, inbox, outbox, .. } = &mut self.peers[peer];
        self.engine.close_ads_stream(stream.take().unwrap(), self.now);
        inbox.clear();
        outbox.clear();
        self.settle();
    }

    pub(crate) fn send(&mut self, peer: usize, ask: Ask) {
        // A failing test shows the conversation.
        println!(
            "{} {} -> {} {:?} {} {:?}",
            self.time(),
            self.peers[peer].node.id,
            ask.ty,
            ask.names,
            ask.nonce,
            ask.error
        );
        let Peer { proxy, stream, .. } = &self.peers[peer];
        self.engine.ads_mut().handle(stream.unwrap(), &request(proxy.protocol(), ask), self.now).unwrap();
        self.settle();
    }

    pub(crate) fn deliver_request(&mut self, peer: usize) -> bool {
        self.peers[peer].outbox.pop_front().map(|ask| self.send(peer, ask)).is_some()
    }

    pub(crate) fn deliver_response(&mut self, peer: usize) -> bool {
        let Peer { proxy, inbox, outbox, .. } = &mut self.peers[peer];
        inbox.pop_front().map(|update| outbox.extend(proxy.handle(update))).is_some()
    }

    /// The scripted client's next response.
    #[track_caller]
    pub(crate) fn take(&mut self, peer: usize) -> Update {
        self.peers[peer].inbox.pop_front().expect("a response")
    }

    /// Settles the engine and polls the streams that it wakes, as the server's tasks do.
    pub(crate) fn settle(&mut self) {
        loop {
            self.engine.settle(self.now);
            self.events.extend(self.engine.take_events());
            let ready = self.engine.ads_mut().take_ready();
            if ready.is_empty() {
                return;
            }
            for peer in self
                .peers
                .iter_mut()
                .filter(|peer| peer.stream.is_some_and(|stream| ready.binary_search(&stream).is_ok()))
            {
                while let Some(response) = self.engine.ads_mut().poll(peer.stream.unwrap(), self.now) {
                    let is_last = !response.more_may_follow;
                    let update = decode(peer.proxy.protocol(), &response.into_frames().concat());
                    println!(
                        "{} <- {} {:?} removing {:?} {}",
                        peer.node.id,
                        update.ty,
                        names(&update),
                        update.removed,
                        update.nonce
                    );
                    peer.received.push(update.clone());
                    peer.inbox.push_back(update);
                    self.engine.settle(self.now);
                    if is_last {
                        break;
                    }
                }
            }
        }
    }

    /// Delivers one message in each direction of each stream. False if there was none.
    pub(crate) fn step(&mut self) -> bool {
        let mut moved = false;
        for peer in 0..self.peers.len() {
            moved |= !self.peers[peer].stalled && self.deliver_response(peer);
            moved |= self.deliver_request(peer);
        }
        moved
    }

    /// Delivers messages until there are none, with no time passing.
    pub(crate) fn run(&mut self) {
        assert!((0..500).any(|_| !self.step()), "the conversation never ends");
    }

    /// Lets time pass, with everybody who is not stalled answering at once.
    pub(crate) fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.run();
        while self.now < end {
            self.advance(self.next_deadline(end));
            self.run();
        }
    }

    /// When the engine or a proxy next has something to do, or else `end`.
    pub(crate) fn next_deadline(&self, end: Instant) -> Instant {
        let drains = self.peers.iter().filter_map(|peer| peer.proxy.deadline());
        drains.chain(self.engine.deadline()).min().map_or(end, |due| due.clamp(self.now, end))
    }

    /// Moves every clock, and delivers nothing.
    pub(crate) fn advance(&mut self, now: Instant) {
        self.now = now;
        for Peer { proxy, stream, outbox, .. } in &mut self.peers {
            outbox.extend(proxy.advance(now).into_iter().filter(|_| stream.is_some()));
        }
        self.settle();
    }

    pub(crate) fn stall(&mut self, peer: usize, stalled: bool) {
        self.peers[peer].stalled = stalled;
        self.run();
    }

    pub(crate) fn view(&mut self, object: &str) -> Option<View> {
        self.engine.publish(self.now, &self.time());
        self.engine.view(self.engine.find(&name(object))?, usize::MAX, None)
    }

    /// As in `2 UpToDate: 1/1 proxies up to date.`
    pub(crate) fn verdict(&mut self, object: &str) -> String {
        self.view(object).map_or("gone".to_owned(), |view| verdict(&view.conditions.into()))
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, object: &str, start: &str) {
        let verdict = self.verdict(object);
        assert!(verdict.starts_with(start), "{object} is {verdict:?}, not {start:?}");
    }

    pub(crate) fn runs(&self, peer: usize, resource: &Value) -> bool {
        let resource = compiled(resource);
        self.peers[peer].proxy.running(&resource.key).is_some_and(|loaded| loaded.is(&resource))
    }

    /// Whether a request to the proxy would get from a listener to some endpoints.
    pub(crate) fn serves(&self, peer: usize) -> bool {
        fn works(proxy: &Proxy, key: &Key) -> bool {
            proxy.running(key).is_some_and(|loaded| loaded.references.iter().all(|next| works(proxy, next)))
        }
        let proxy = &self.peers[peer].proxy;
        proxy.all_running().any(|(key, _)| key.ty == ResourceType::Listener && works(proxy, &key))
    }
}

pub(crate) fn decode(protocol: Protocol, framed: &[u8]) -> Update {
    let (prefix, message) = framed.split_at(5);
    assert_eq!(prefix, [&[0], &u32::try_from(message.len()).unwrap().to_be_bytes()[..]].concat());
    match protocol {
        Protocol::StateOfTheWorld => DiscoveryResponse::decode(message).unwrap().try_into().unwrap(),
        Protocol::Delta => DeltaDiscoveryResponse::decode(message).unwrap().try_into().unwrap(),
    }
}

/// The names of a response's resources.
pub(crate) fn names(update: &Update) -> Vec<String> {
    update
        .resources
        .iter()
        .map(|(_, body)| SCHEMA.inspect(update.ty, body.clone()).unwrap().key.name.to_string())
        .collect()
}

/// A first request, or in state-of-the-world any change of names.
pub(crate) fn subscribe(ty: ResourceType, names: &[&str]) -> Ask {
    let names: Vec<_> = names.iter().map(|name| (*name).to_owned()).collect();
    Ask { subscribe: names.clone(), names, ..Ask::new(ty) }
}

pub(crate) fn ack(update: &Update, names: &[&str]) -> Ask {
    Ask {
        nonce: update.nonce.clone(),
        version: update.version.clone(),
        subscribe: Vec::new(),
        ..subscribe(update.ty, names)
    }
}

pub(crate) fn nack(update: &Update, names: &[&str], error: &str) -> Ask {
    Ask { error: Some(error.to_owned()), ..ack(update, names) }
}
