//! An engine on a fake clock, with simulated proxies whose requests can be tampered with.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::LazyLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use envoy_types::pb::envoy::service::discovery::v3::{DeltaDiscoveryResponse, DiscoveryResponse};
use fastrand::Rng;
use prost::Message as _;
use rollcall::{
    engine::Engine,
    model::{
        generation::{Content, Generation},
        object::{Meta, Name, XDS_CONFIG},
        resource::{Protocol, Resource, ResourceType},
    },
    rollout::{
        ledger::{StreamId, fleet::FleetSnapshot},
        writes,
    },
    server::store::Stored,
    sim,
    sim::{Ask, Proxy, Update},
    sources::{
        ads,
        ads::{
            Past,
            request::{Message, Node},
        },
    },
    validation::{envoy::Schema, xdsconfig, xdsconfig::Validated},
};
use serde_json::json;

use crate::{
    fuzz::mangle,
    support::{config, process::verdict},
};

pub(crate) static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::load(&[]).unwrap());
pub(crate) const OBJECTS: [&str; 2] = ["front", "back"];

/// Two variants of each of `OBJECTS`.
static VARIANTS: LazyLock<[[Vec<Resource>; 2]; 2]> = LazyLock::new(|| {
    let front = |to| {
        json!([
            config::extended_listener("l", 80, "r", "e"),
            config::routes("r", to),
            config::extension("e", to)
        ])
    };
    let back = |n| {
        json!([
            config::eds_cluster("a", n),
            config::endpoints("a", 80),
            config::cluster("b", n),
            config::runtime("t", "x")
        ])
    };
    let compile = |resources| xdsconfig::compile(&SCHEMA, &json!({"resources": resources})).resources;
    [["a", "b"].map(front).map(compile), [1, 2].map(back).map(compile)]
});

pub(crate) struct Peer {
    proxy: Proxy,
    stream: Option<StreamId>,
    pub(crate) outbox: VecDeque<Ask>,
}

pub(crate) struct Rig {
    pub(crate) engine: Engine,
    pub(crate) now: Instant,
    pub(crate) peers: BTreeMap<String, Peer>,
    /// Names, type URLs, versions and nonces.
    pub(crate) known: Vec<String>,
    generations: BTreeMap<String, i64>,
}

fn name(object: &str) -> Name {
    Name { kind: &XDS_CONFIG, namespace: "default".to_owned(), name: object.to_owned() }
}

impl Rig {
    pub(crate) fn alone() -> Self {
        let engine = Engine::new(ads::Settings::default(), Some(&writes::Settings::default()), true);
        let names = ["*", "a", "b", "e", "l", "r", "t", "front", "back"].into_iter();
        let known = names.chain(ResourceType::ALL.map(ResourceType::url)).map(str::to_owned).collect();
        Self { engine, now: Instant::now(), peers: BTreeMap::new(), known, generations: BTreeMap::new() }
    }

    pub(crate) fn replica(id: &str, now: Instant) -> Self {
        let alone = Self::alone();
        Self { engine: alone.engine.into_replica(id.into(), ads::Settings::default()), now, ..alone }
    }

    pub(crate) fn put(&mut self, object: &str, validated: Validated) {
        let generation = self.generations.entry(object.to_owned()).or_default();
        *generation += 1;
        let meta = Meta::new(name(object), object.to_owned(), *generation, 1);
        self.engine.put_config(meta, validated, Past::default(), self.now);
        self.engine.settle(self.now);
    }

    /// Gives one of `OBJECTS` its other variant.
    pub(crate) fn edit(&mut self, object: usize) {
        let generation = self.generations.get(OBJECTS[object]).map_or(1, |last| last + 1);
        let resources = VARIANTS[object][usize::from(generation % 2 == 0)].clone();
        let content = Content {
            generation,
            selector: kube::core::Selector::default(),
            resources,
            ..Content::default()
        };
        self.put(OBJECTS[object], content.into());
    }

    /// As after a restart with an invalid edit, when the stored generation is what is served.
    pub(crate) fn restore(&mut self, stored: Stored) {
        let generation = Generation::Invalid { selector: kube::core::Selector::default() };
        let past = Past { generations: stored.generations, unknown: false };
        let invalid = Validated { generation, errors: vec!["a typo".to_owned()] };
        self.engine.put_config(
            Meta::new(stored.name, stored.uid, 2, stored.created),
            invalid,
            past,
            self.now,
        );
        self.engine.settle(self.now);
    }

    /// A client that asks for everything, and takes its responses unread.
    pub(crate) fn listen_to(&mut self, id: &str, protocol: Protocol) {
        let node = Some(sim::node("default", id, &[])).try_into().unwrap();
        let stream = self.engine.open_ads_stream(node, protocol, 1, self.now).unwrap();
        for ty in ResourceType::ALL {
            let ask = Ask { names: vec!["*".to_owned()], subscribe: vec!["*".to_owned()], ..Ask::new(ty) };
            let Ok(Message::Request(request)) = Message::decode(protocol, ask.encode(protocol)) else {
                panic!("{ty} is not served")
            };
            self.engine.ads_mut().handle(stream, &request, self.now).unwrap();
            self.engine.settle(self.now);
            while self.engine.ads_mut().poll(stream, self.now).is_some() {}
        }
    }

    /// Starts a proxy, or has one that there is connect anew.
    pub(crate) fn connect(&mut self, id: &str, protocol: Protocol) {
        self.disconnect(id);
        let new = || Peer { proxy: Proxy::new(protocol), stream: None, outbox: VecDeque::new() };
        let peer = self.peers.entry(id.to_owned()).or_insert_with(new);
        peer.outbox = peer.proxy.connect().into();
        peer.outbox[0].node = Some(sim::node("default", id, &[("app", "web")]));
    }

    pub(crate) fn disconnect(&mut self, id: &str) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        peer.outbox.clear();
        if let Some(stream) = peer.stream.take() {
            self.engine.close_ads_stream(stream, self.now);
            self.engine.settle(self.now);
        }
    }

    fn encode(&self, ask: Ask, protocol: Protocol, rng: Option<&mut Rng>) -> Bytes {
        let encoded = ask.encode(protocol);
        rng.map_or(encoded.clone(), |rng| mangle::encoded(encoded.to_vec(), &self.known, rng).into())
    }

    /// Mangles the request if given `rng`. False if the server ends the stream over it.
    pub(crate) fn send(&mut self, id: &str, ask: Ask, rng: Option<&mut Rng>) -> bool {
        let protocol = self.peers[id].proxy.protocol();
        let encoded = self.encode(ask, protocol, rng);
        let is_taken = Message::decode(protocol, encoded.clone()).ok().and_then(|message| {
            let (engine, stream) = (&mut self.engine, &mut self.peers.get_mut(id)?.stream);
            if stream.is_none() {
                let node = Node::decode(protocol, &encoded).ok()?;
                *stream = engine
                    .open_ads_stream(node.try_into().ok()?, protocol, self.known.len() as u64, self.now)
                    .ok();
            }
            match message {
                Message::Request(request) => {
                    _ = engine.ads_mut().handle((*stream)?, &request, self.now).ok()?;
                }
                Message::UnknownType(_) => engine.ads_mut().ignore_request((*stream)?, self.now),
            }
            Some(())
        });
        if is_taken.is_none() {
            self.disconnect(id);
        }
        self.respond();
        is_taken.is_some()
    }

    fn respond(&mut self) {
        self.engine.settle(self.now);
        self.engine.ads_mut().take_ready();
        for Peer { proxy, stream, outbox } in self.peers.values_mut() {
            while let Some(response) = stream.and_then(|stream| self.engine.ads_mut().poll(stream, self.now))
            {
                let message = &response.into_frames().concat()[rollcall::model::resource::GRPC_PREFIX..];
                let update: Update = match proxy.protocol() {
                    Protocol::StateOfTheWorld => {
                        DiscoveryResponse::decode(message).unwrap().try_into().unwrap()
                    }
                    Protocol::Delta => DeltaDiscoveryResponse::decode(message).unwrap().try_into().unwrap(),
                };
                self.known.extend([update.nonce.clone(), update.version.clone()]);
                outbox.extend(proxy.handle(update));
                self.engine.settle(self.now);
            }
        }
    }

    /// Lets time pass, and then one proxy say all that it has to.
    pub(crate) fn pass(&mut self, seconds: u64, honest: &str) {
        self.now += Duration::from_secs(seconds);
        self.respond();
        while let Some(ask) = self.peers.get_mut(honest).and_then(|peer| peer.outbox.pop_front()) {
            assert!(self.send(honest, ask, None));
        }
    }

    /// Reads all that the status writer and the API would, and returns the verdicts.
    pub(crate) fn look(&mut self) -> Vec<String> {
        self.engine.settle(self.now);
        self.engine.publish(self.now, "2026-01-01T00:00:00Z");
        let roll = FleetSnapshot::new(self.engine.ledger().snapshot());
        for (_, member) in roll.members() {
            self.engine.ledger().holdings(member.id());
        }
        let views = self.engine.records().filter_map(|(id, _)| self.engine.view(id, 10, Some("honest")));
        let verdicts: Vec<_> = views.map(|view| verdict(&view.conditions.into())).collect();
        assert!(!verdicts.concat().contains(char::is_control), "a terminal would act on {verdicts:?}");
        verdicts
    }
}
