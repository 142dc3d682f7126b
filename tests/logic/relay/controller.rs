//! Envoy Gateway: informers that lag each by itself, a queue of translations, and go-control-plane's delta server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rollcall::sources::relay::messages::Type;

pub(super) const OBJECTS: usize = 2;
pub(super) const BEACON: &str = "httproute/shop/rollcall-beacon-1/rule/0";
/// In the order in which go-control-plane pushes them.
pub(super) const TYPES: [Type; 4] = [Type::Clusters, Type::Endpoints, Type::Listeners, Type::Routes];

/// The generation of each object, and the beacon's number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Objects {
    pub(super) generations: [i64; OBJECTS],
    pub(super) beacon: i64,
}

/// Each resource is a number. That of a listener or a cluster says which table or endpoints it needs.
pub(super) type Resources = BTreeMap<String, i64>;

/// Envoy refuses a response that has this route table.
pub(super) fn is_refused(generation: i64) -> bool {
    generation % 7 == 0
}

pub(super) fn needs(name: &str, number: i64) -> String {
    if name == BEACON { name.to_owned() } else { format!("{name}-{number}") }
}

impl Objects {
    pub(super) fn translate(self, ty: Type) -> Resources {
        let resource = |(object, generation): (usize, i64)| {
            let (listener, cluster) =
                ((format!("l{object}"), generation / 3), (format!("c{object}"), generation / 2));
            match ty {
                Type::Listeners => listener,
                Type::Routes => (needs(&listener.0, listener.1), generation),
                Type::Clusters => cluster,
                _ => (needs(&cluster.0, cluster.1), generation),
            }
        };
        let beacon = match ty {
            Type::Clusters => Some(0),
            Type::Endpoints => Some(self.beacon),
            _ => None,
        };
        let beacon = beacon.filter(|_| self.beacon > 0).map(|number| (BEACON.to_owned(), number));
        self.generations.into_iter().enumerate().map(resource).chain(beacon).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Request {
    pub(super) ty: Type,
    pub(super) subscribe: Vec<String>,
    pub(super) unsubscribe: Vec<String>,
    pub(super) initial: Resources,
    pub(super) nonce: Option<u64>,
    pub(super) is_nack: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Response {
    pub(super) ty: Type,
    pub(super) nonce: u64,
    pub(super) resources: Resources,
    pub(super) removed: Vec<String>,
}

pub(super) struct Controller {
    pub(super) informers: Objects,
    /// What the admin port lists.
    pub(super) published: Objects,
    queue: VecDeque<Objects>,
    pub(super) snapshot: Objects,
}

impl Controller {
    pub(super) fn start(from: Objects) -> Self {
        Self { informers: from, published: from, queue: VecDeque::new(), snapshot: from }
    }

    pub(super) fn reconcile(&mut self) {
        if self.published != self.informers {
            self.published = self.informers;
            self.queue.push_back(self.published);
        }
    }

    pub(super) fn translate(&mut self) {
        self.snapshot = self.queue.pop_front().unwrap_or(self.snapshot);
    }
}

#[derive(Default)]
struct Watch {
    names: BTreeSet<String>,
    sent: Resources,
    is_open: bool,
}

/// The server's side of one stream.
#[derive(Default)]
pub(super) struct Session {
    watches: BTreeMap<Type, Watch>,
    last_nonce: u64,
    pub(super) responses: VecDeque<Response>,
}

impl Session {
    pub(super) fn handle(&mut self, request: Request, snapshot: Objects) {
        if request.ty == Type::Probe {
            return self.responses.push_back(Response { ty: Type::Probe, ..Response::default() });
        }
        let watch =
            self.watches.entry(request.ty).or_insert(Watch { sent: request.initial, ..Watch::default() });
        watch.names.extend(request.subscribe);
        for name in &request.unsubscribe {
            watch.names.remove(name);
            watch.sent.remove(name);
        }
        watch.is_open = true;
        self.respond(request.ty, snapshot);
    }

    pub(super) fn push(&mut self, snapshot: Objects) {
        for ty in TYPES {
            self.respond(ty, snapshot);
        }
    }

    /// A response closes the watch until the next request of its type.
    fn respond(&mut self, ty: Type, snapshot: Objects) {
        let Some(watch) = self.watches.get_mut(&ty).filter(|watch| watch.is_open) else { return };
        let mut wanted = snapshot.translate(ty);
        wanted.retain(|name, _| matches!(ty, Type::Clusters | Type::Listeners) || watch.names.contains(name));
        if wanted == watch.sent {
            return;
        }
        let removed = watch.sent.keys().filter(|name| !wanted.contains_key(*name)).cloned().collect();
        let mut resources = wanted.clone();
        resources.retain(|name, number| watch.sent.get(name) != Some(number));
        (watch.sent, watch.is_open, self.last_nonce) = (wanted, false, self.last_nonce + 1);
        self.responses.push_back(Response { ty, nonce: self.last_nonce, resources, removed });
    }
}
