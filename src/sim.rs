//! A simulated Envoy, for the demo, the tests and benchmarks. [`Proxy`] has no I/O; [`client`] puts one on real gRPC.
//!
//! It shares no logic with the server, and follows what Envoy does: it asks for listeners once its clusters are warm,
//! withholds a cluster's ACK until the endpoints have come, applies the sound parts and the removals of a response
//! that it rejects, and declares only what it has ACKed. It honours `validate_clusters`, and drains old listeners if
//! it is given a drain time.

pub mod client;
mod decode;
mod drain;
mod messages;
mod routing;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;

pub use self::{
    decode::Loaded,
    messages::{Ask, Update, node},
    routing::Route,
};
use crate::model::resource::{
    Key, Protocol, ResourceType,
    ResourceType::{Cluster, Endpoints, Extension, Listener, Routes, Secret},
};

/// How a proxy rejects a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It applies the rest of the response, and its error names the resource.
    Named(String),
    /// It applies none of the response, and its error is just this text.
    Unnamed(String),
}

pub type Judge = Arc<dyn Fn(&Key, &Loaded) -> Option<Fault> + Send + Sync>;

#[derive(Default)]
struct Slot {
    running: BTreeMap<String, Loaded>,
    /// The subscribed names. `None` until the proxy has asked for this type, and empty for a wildcard.
    names: Option<BTreeSet<String>>,
    version: String,
    nonce: String,
    declared: HashMap<String, String>,
    /// The last response was NACKed, so the proxy may run more than it declares.
    has_refused: bool,
    /// Whether this stream has had a request of this type.
    asked: bool,
}

pub struct Proxy {
    protocol: Protocol,
    judge: Judge,
    slots: [Slot; ResourceType::ALL.len()],
    /// The endpoint sets that new or changed clusters wait for.
    warming: BTreeSet<String>,
    /// Answers to cluster responses, which go once nothing is warming.
    withheld: Vec<Ask>,
    static_clusters: Vec<Key>,
    drains: Option<Box<drain::Drains>>,
    refused: Vec<Bytes>,
}

impl Proxy {
    /// A proxy that rejects only what every Envoy rejects.
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            judge: Arc::new(|_, _| None),
            slots: Default::default(),
            warming: BTreeSet::new(),
            withheld: Vec::new(),
            static_clusters: Vec::new(),
            drains: None,
            refused: Vec::new(),
        }
    }

    /// Sets the rule by which the proxy rejects further resources.
    pub fn set_judge(&mut self, judge: Judge) {
        self.judge = judge;
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn running(&self, key: &Key) -> Option<&Loaded> {
        self.slots[key.ty as usize].running.get(&*key.name)
    }

    pub fn all_running(&self) -> impl Iterator<Item = (Key, &Loaded)> {
        let of = |ty: ResourceType| {
            self.slots[ty as usize]
                .running
                .iter()
                .map(move |(name, loaded)| (Key::new(ty, name.as_str()), loaded))
        };
        ResourceType::ALL.into_iter().flat_map(of)
    }

    pub fn is_warming(&self, endpoints: &str) -> bool {
        self.warming.contains(endpoints)
    }

    /// The resources that the proxy rejected in the last response.
    pub fn refused(&self) -> &[Bytes] {
        &self.refused
    }

    /// Whether the proxy may run parts of a response that it NACKed.
    pub fn has_applied_in_part(&self) -> bool {
        self.slots.iter().any(|slot| slot.has_refused)
    }

    /// The opening requests of a new stream.
    pub fn connect(&mut self) -> Vec<Ask> {
        self.withheld.clear();
        self.slot(Cluster).names.get_or_insert_default();
        for slot in &mut self.slots {
            slot.asked = false;
        }
        let paused = !self.warming.is_empty();
        let types = ResourceType::ALL.into_iter().filter(|ty| !(paused && *ty == Cluster));
        types.filter_map(|ty| self.open(ty)).collect()
    }

    pub fn handle(&mut self, update: Update) -> Vec<Ask> {
        let ty = update.ty;
        let (version, nonce) = (update.version.clone(), update.nonce.clone());
        let error = self.apply(update);
        self.start_drains();
        let slot = self.slot(ty);
        slot.nonce.clone_from(&nonce);
        slot.has_refused = error.is_some();
        if error.is_none() {
            slot.version = version;
        } else if ty == Endpoints {
            // After a NACK of endpoints, Envoy stops waiting for them and puts their clusters into use.
            self.warming.clear();
        }
        let mut asks = self.follow_references();
        let answer = Ask { nonce, error, ..self.ask(ty) };
        if ty == Cluster {
            // In state-of-the-world a paused type keeps only its latest request.
            self.withheld.retain(|_| self.protocol == Protocol::Delta);
            self.withheld.push(answer);
        } else {
            asks.push(answer);
        }
        if self.warming.is_empty() {
            asks.extend(self.open(Cluster));
            asks.append(&mut self.withheld);
            self.slot(Listener).names.get_or_insert_default();
            asks.extend(self.open(Listener));
        }
        asks
    }

    /// Returns the error of a NACK.
    fn apply(&mut self, update: Update) -> Option<String> {
        let Update { ty, resources, mut removed, .. } = update;
        self.refused.clear();
        let slot = &self.slots[ty as usize];
        let mut changes = Vec::new();
        let mut versions = Vec::new();
        let mut faults = Vec::new();
        for (version, body) in resources {
            let (name, loaded) = match decode::load(ty, body) {
                Ok(decoded) => decoded,
                Err(error) => return Some(error.to_string()),
            };
            let wanted = ty.is_root() || slot.names.as_ref().is_some_and(|names| names.contains(&name));
            let is_new = slot.running.get(&name) != Some(&loaded);
            let fault = || {
                let fault = loaded.fault.clone().or_else(|| self.unknown_cluster(&loaded));
                fault.or_else(|| (self.judge)(&Key::new(ty, name.as_str()), &loaded))
            };
            let fault = (wanted && is_new).then(fault).flatten();
            self.refused.extend(fault.is_some().then(|| loaded.body.clone()));
            match fault {
                Some(Fault::Unnamed(error)) => return Some(error),
                Some(Fault::Named(error)) => faults.push((name.clone(), error)),
                None if wanted => changes.push((name.clone(), loaded, is_new)),
                None => continue,
            }
            versions.push((name, version));
        }
        if self.protocol == Protocol::StateOfTheWorld {
            let listed: BTreeSet<_> = versions.iter().map(|(name, _)| name).collect();
            removed = slot.running.keys().filter(|name| !listed.contains(name)).cloned().collect();
        }
        removed.retain(|_| ty.is_root());

        let slot = &mut self.slots[ty as usize];
        let mut replaced: Vec<_> =
            removed.iter().filter_map(|name| slot.running.remove_entry(name)).collect();
        if ty == Endpoints {
            self.warming.retain(|awaited| !versions.iter().any(|(name, _)| name == awaited));
        }
        for (name, loaded, _) in changes.into_iter().filter(|(.., is_new)| *is_new) {
            let taken = |(other, running): (&String, &Loaded)| {
                *other != name && loaded.address.is_some() && running.address == loaded.address
            };
            if slot.running.iter().any(taken) {
                self.refused.push(loaded.body);
                faults.push((
                    name.clone(),
                    format!("error adding listener: '{name}' has duplicate address as existing listener"),
                ));
                continue;
            }
            self.warming.extend(
                loaded.references.iter().filter(|key| key.ty == Endpoints).map(|key| key.name.to_string()),
            );
            let retiring = (ty == Listener).then(|| name.clone());
            replaced.extend(retiring.zip(slot.running.insert(name, loaded)));
        }
        for (name, loaded) in replaced.into_iter().filter(|_| ty == Listener) {
            self.retire(&name, loaded);
        }
        if faults.is_empty() {
            let slot = self.slot(ty);
            slot.declared.retain(|name, _| !removed.contains(name));
            slot.declared.extend(versions);
            return None;
        }
        let faults: Vec<_> = faults.into_iter().map(|(name, error)| format!("{name}: {error}")).collect();
        Some(format!("Error adding/updating {}(s) {}", ty.to_string().to_lowercase(), faults.join(", ")))
    }

    /// Subscribes to the resources that the running ones refer to, and unsubscribes from the rest.
    fn follow_references(&mut self) -> Vec<Ask> {
        let mut asks = Vec::new();
        for ty in [Secret, Endpoints, Extension, Routes] {
            let users = self.all_running().map(|(_, loaded)| loaded).chain(self.draining());
            let references = users.flat_map(|loaded| &loaded.references);
            let names: BTreeSet<_> =
                references.filter(|key| key.ty == ty).map(|key| key.name.to_string()).collect();
            if ty == Endpoints {
                self.warming.retain(|name| names.contains(name));
            }
            let slot = self.slot(ty);
            let before = slot.names.clone().unwrap_or_default();
            if before == names {
                continue;
            }
            slot.running.retain(|name, _| names.contains(name));
            slot.declared.retain(|name, _| names.contains(name));
            let (subscribe, unsubscribe) = (&names - &before, &before - &names);
            slot.names = Some(names);
            let change = Ask {
                subscribe: subscribe.into_iter().collect(),
                unsubscribe: unsubscribe.into_iter().collect(),
                ..self.ask(ty)
            };
            asks.push(self.open(ty).unwrap_or(change));
        }
        asks
    }

    /// The stream's first request of a type, if that is due.
    fn open(&mut self, ty: ResourceType) -> Option<Ask> {
        let slot = self.slot(ty);
        if slot.names.is_none() || std::mem::replace(&mut slot.asked, true) {
            return None;
        }
        let declared = slot.declared.clone();
        let ask = self.ask(ty);
        Some(Ask { subscribe: ask.names.clone(), declared, ..ask })
    }

    fn ask(&self, ty: ResourceType) -> Ask {
        let slot = &self.slots[ty as usize];
        let nonce = if self.protocol == Protocol::Delta { String::new() } else { slot.nonce.clone() };
        Ask {
            version: slot.version.clone(),
            nonce,
            names: slot.names.iter().flatten().cloned().collect(),
            ..Ask::new(ty)
        }
    }

    fn slot(&mut self, ty: ResourceType) -> &mut Slot {
        &mut self.slots[ty as usize]
    }
}
