//! Envoy on a delta stream. It ACKs a listener before it has its table, and a cluster only once it has its endpoints.

use std::collections::{BTreeMap, BTreeSet};

use rollcall::sources::relay::messages::Type;

use super::controller::{Request, Resources, Response, is_refused, needs};

#[derive(Default)]
pub(super) struct Envoy {
    running: BTreeMap<Type, Resources>,
    /// For each listener and cluster, the generation that it serves. One that is replaced serves until the new one works.
    serving: Resources,
    /// The names that it has asked for on this stream. A type is missing until its first request.
    asked: BTreeMap<Type, BTreeSet<String>>,
    /// The response of clusters that it has yet to ACK.
    warming: Option<u64>,
}

impl Envoy {
    pub(super) fn disconnect(&mut self) {
        (self.asked, self.warming) = Default::default();
    }

    /// The oldest generation that the object's listener and cluster serve.
    pub(super) fn generation(&self, object: usize) -> i64 {
        ["l", "c"]
            .map(|root| self.serving.get(&format!("{root}{object}")))
            .into_iter()
            .min()
            .flatten()
            .copied()
            .unwrap_or(0)
    }

    fn activate(&mut self) {
        for (root, dependent) in [(Type::Clusters, Type::Endpoints), (Type::Listeners, Type::Routes)] {
            for (name, number) in self.running.get(&root).into_iter().flatten() {
                let used = self.running.get(&dependent).and_then(|it| it.get(&needs(name, *number)));
                self.serving.extend(used.map(|generation| (name.clone(), *generation)));
            }
        }
    }

    /// The first requests of a stream, one more type each time.
    pub(super) fn ask(&mut self) -> Vec<Request> {
        let order = [(Type::Clusters, Type::Endpoints), (Type::Listeners, Type::Routes)];
        let Some((root, dependent)) = order.into_iter().find(|(root, _)| !self.asked.contains_key(root))
        else {
            return Vec::new();
        };
        self.asked.insert(root, BTreeSet::new());
        let initial = self.running.entry(root).or_default().clone();
        [Request { ty: root, initial, ..Request::default() }]
            .into_iter()
            .chain(self.subscribe(root, dependent))
            .collect()
    }

    fn subscribe(&mut self, root: Type, ty: Type) -> Option<Request> {
        let needed: BTreeSet<_> =
            self.running[&root].iter().map(|(name, number)| needs(name, *number)).collect();
        let running = self.running.entry(ty).or_default();
        running.retain(|name, _| needed.contains(name));
        let initial = if self.asked.contains_key(&ty) { Resources::new() } else { running.clone() };
        let before = self.asked.get(&ty).cloned().unwrap_or_default();
        let [subscribe, unsubscribe] = [&needed - &before, &before - &needed].map(Vec::from_iter);
        (needed != before).then(|| {
            self.asked.insert(ty, needed);
            Request { ty, subscribe, unsubscribe, initial, ..Request::default() }
        })
    }

    pub(super) fn handle(&mut self, Response { ty, nonce, mut resources, .. }: Response) -> Vec<Request> {
        assert_ne!(ty, Type::Probe, "a probe's reply reached the proxy");
        let answer = |ty, nonce| Request { ty, nonce: Some(nonce), ..Request::default() };
        resources.retain(|name, _| {
            matches!(ty, Type::Clusters | Type::Listeners) || self.asked[&ty].contains(name)
        });
        if ty == Type::Routes && resources.values().copied().any(is_refused) {
            return vec![Request { is_nack: true, ..answer(ty, nonce) }];
        }
        self.running.entry(ty).or_default().extend(resources);
        self.activate();
        let mut requests = Vec::from_iter(match ty {
            Type::Clusters => self.subscribe(ty, Type::Endpoints),
            Type::Listeners => self.subscribe(ty, Type::Routes),
            _ => None,
        });
        if ty == Type::Clusters {
            self.warming = Some(nonce);
        } else {
            requests.push(answer(ty, nonce));
        }
        requests.extend(self.end_warming(false));
        requests
    }

    /// `has_timed_out` stands for Envoy's timeout, which ends the wait for endpoints that no longer exist.
    pub(super) fn end_warming(&mut self, has_timed_out: bool) -> Option<Request> {
        let has_endpoints = |name| self.running.get(&Type::Endpoints).is_some_and(|it| it.contains_key(name));
        let is_warm = self.asked.get(&Type::Endpoints).into_iter().flatten().all(has_endpoints);
        let nonce = self.warming.take_if(|_| is_warm || has_timed_out)?;
        Some(Request { ty: Type::Clusters, nonce: Some(nonce), ..Request::default() })
    }

    /// The endpoints that its clusters wait for.
    pub(super) fn lacked_endpoints(&self) -> impl Iterator<Item = &String> {
        let asked = self.asked.get(&Type::Endpoints).into_iter().flatten();
        asked.filter(|name| !self.running[&Type::Endpoints].contains_key(*name))
    }
}
