//! Random edits, each compared byte for byte on every proxy with the proxies that count for it.

mod manifests;

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use bytes::Bytes;
use fastrand::Rng;
use rollcall::{
    model::{
        object::{Kind, Name},
        resource::{Key, Protocol, ResourceType},
    },
    sources::istio::{
        labels::Labels,
        reach::{Index, Rule, Spec},
        reply::{Listing, ProxyType},
    },
};
use serde_json::{Value, json};

use self::manifests::{NAMESPACES, ROOT};
use crate::{
    istio::{
        Kube,
        harness::pod,
        istiod::{DEFAULTS, Istiod, Options},
        object,
        sidecar::{Sidecar, new_ip, new_mark, node},
        teams::await_proxies,
    },
    support::{PATIENCE, process::Server},
};

const EVENTS: &str = r#"pilot_inbound_updates{type="config"}"#;

struct Proxy {
    sidecar: Sidecar,
    sort: &'static str,
    namespace: &'static str,
    app: &'static str,
}

type Config = BTreeMap<Key, Bytes>;

struct Series {
    proxies: Vec<Proxy>,
    istiod: Istiod,
    kube: Kube,
    rng: Rng,
    /// Fed as the server feeds its own.
    index: Index,
    /// By kind, namespace and name.
    objects: BTreeMap<[String; 3], Value>,
    configs: Vec<Config>,
}

/// An edit of one of Istio's objects, with how many proxies count for it and how many it changed.
struct Outcome {
    name: Name,
    is_deletion: bool,
    counted: usize,
    changed: usize,
}

/// Looks more often than `until`, and says whether it came to hold.
fn holds_within(timeout: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > timeout {
            return false;
        }
        sleep(Duration::from_millis(4));
    }
    true
}

fn key(manifest: &Value) -> [String; 3] {
    [&manifest["kind"], &manifest["metadata"]["namespace"], &manifest["metadata"]["name"]]
        .map(|part| part.as_str().unwrap().to_owned())
}

/// `None` for a Service.
fn name([kind, namespace, name]: [String; 3]) -> Option<Name> {
    Some(Name { kind: Kind::find(&kind)?, namespace, name })
}

fn what(name: &Name) -> String {
    format!("{}.{}/{}.{}", name.kind.plural, name.kind.group, name.name, name.namespace)
}

impl Series {
    /// Two sidecars in each of four namespaces, and a gateway. `REACH_SEED` gives another series.
    fn start(seed: u64) -> Self {
        let kube = Kube::start_for_istiod();
        for namespace in NAMESPACES.into_iter().chain(["edge"]) {
            kube.create_namespace(namespace);
        }
        let istiod = Istiod::start(&kube, 0, Options { env: &[("PILOT_DEBOUNCE_AFTER", "2ms")], ..DEFAULTS });
        let sidecars = NAMESPACES.into_iter().flat_map(|at| ["web", "db"].map(|app| ("sidecar", at, app)));
        let start = |(sort, namespace, app)| {
            let (pod, ip) = (pod(namespace, app, app), new_ip());
            kube.apply(&pod);
            kube.set_phase(&pod, "Running", &ip);
            let node = node(sort, (namespace, app, &ip), &[("app", app)]);
            Proxy {
                sidecar: Sidecar::start(&kube, &istiod, node, Protocol::Delta, false),
                sort,
                namespace,
                app,
            }
        };
        let proxies = sidecars.chain([("router", "edge", "edge")]).map(start).collect();
        let rng = Rng::with_seed(std::env::var("REACH_SEED").map_or(seed, |seed| seed.parse().unwrap()));
        let (index, objects, configs) = Default::default();
        let mut series = Self { proxies, istiod, kube, rng, index, objects, configs };
        for manifest in manifests::first(&mut series.rng) {
            if let Some(name) = series.change(&manifest, false) {
                series.index.settle(&name);
            }
        }
        series.configs = series.settled_configs();
        series
    }

    /// Returns once istiod has the change.
    fn change(&mut self, manifest: &Value, is_deletion: bool) -> Option<Name> {
        let (events, name) = (self.istiod.total(EVENTS), name(key(manifest)));
        let uid = |name| self.kube.get(&what(name))["metadata"]["uid"].as_str().unwrap().to_owned();
        let (uid, generation) = if is_deletion {
            let uid = name.as_ref().map(uid);
            self.kube.delete(manifest);
            self.objects.remove(&key(manifest));
            (uid, None)
        } else {
            let generation = self.kube.apply(manifest);
            self.objects.insert(key(manifest), manifest.clone());
            (name.as_ref().map(uid), Some(generation))
        };
        if let Some((name, uid)) = name.as_ref().zip(uid) {
            if let Some(spec) = Spec::parse(name, &manifest["spec"]) {
                self.index.watch(name, (!is_deletion).then_some(spec), Instant::now());
            }
            let mut listing = Listing::default();
            let is_listed = holds_within(PATIENCE, || {
                listing = Listing::parse(self.istiod.page("/debug/configz").as_bytes()).unwrap();
                listing.versions.get(&uid).map(|listed| listed.generation) == generation
            });
            assert!(is_listed, "istiod never listed {manifest}");
            self.index.list(&"istiod".into(), listing.specs, Instant::now());
        }
        // An edit that changes nothing for istiod is no event.
        holds_within(Duration::from_millis(300), || self.istiod.total(EVENTS) > events);
        name
    }

    /// Has istiod build and send everything again, until that changes nothing more. So this also shows a change
    /// that istiod would have sent only with some later push.
    fn settled_configs(&self) -> Vec<Config> {
        let config = |proxy: &Proxy| {
            let proxy = proxy.sidecar.client.proxy();
            let running = proxy.all_running().filter(|(key, _)| &*key.name != "barrier");
            running.map(|(key, loaded)| (key, loaded.body.clone())).collect()
        };
        let mut before = Vec::new();
        for _ in 0..20 {
            let mark = new_mark();
            let cluster = json!({"name": "barrier", "type": "STATIC", "alt_stat_name": mark});
            let patches = json!([{"applyTo": "CLUSTER", "patch": {"operation": "ADD", "value": cluster}}]);
            self.kube.apply(&object("envoyfilter/barrier.istio-system", json!({"configPatches": patches})));
            let has_it = |proxy: &Proxy| proxy.sidecar.accepted(&mark, ResourceType::Cluster).is_some();
            assert!(holds_within(PATIENCE, || self.proxies.iter().all(has_it)), "the barrier never came");
            let configs: Vec<_> = self.proxies.iter().map(config).collect();
            if configs == before {
                return configs;
            }
            before = configs;
        }
        panic!("the proxies' config keeps changing");
    }

    /// Makes edits until one is of Istio's kinds, and fails if that changed a proxy that does not count for it.
    fn next(&mut self) -> Outcome {
        loop {
            let mut manifest = manifests::random(&mut self.rng);
            let old = self.objects.get(&key(&manifest)).cloned();
            let is_deletion = old.is_some() && self.rng.u8(..6) == 0;
            manifest = old.clone().filter(|_| is_deletion).unwrap_or(manifest);
            let name = self.change(&manifest, is_deletion);
            let configs = self.settled_configs();
            let before = std::mem::replace(&mut self.configs, configs);
            let Some(name) = name else { continue };

            let rule = Rule::new(&self.index, ROOT);
            let (subject, mut counted, mut changed) = (rule.subject(&self.index, &name), 0, 0);
            for (proxy, (before, after)) in self.proxies.iter().zip(before.iter().zip(&self.configs)) {
                let labels: Labels = [("app", proxy.app)].into_iter().collect();
                let class = rule.class(ProxyType::named(proxy.sort), proxy.namespace, Some(&labels));
                let counts = name.kind.pushed && rule.reaches(&subject, &rule.view(class));
                let differing: Vec<_> = before
                    .keys()
                    .chain(after.keys())
                    .filter(|key| before.get(*key) != after.get(*key))
                    .collect();
                assert!(
                    counts || differing.is_empty(),
                    "{}/{} does not count, but got other {differing:?} from {manifest} (deleted: {is_deletion}, was {old:?}) among {}",
                    proxy.namespace,
                    proxy.app,
                    json!(self.objects.values().collect::<Vec<_>>()),
                );
                (counted, changed) =
                    (counted + usize::from(counts), changed + usize::from(!differing.is_empty()));
            }
            self.index.settle(&name);
            return Outcome { name, is_deletion, counted, changed };
        }
    }

    fn serve(&self) -> Server {
        let server = self.kube.cluster.serve(&format!("{} --istio-round-interval 0s", self.istiod.flag()));
        await_proxies(&server, self.proxies.len());
        for name in self.objects.keys().cloned().filter_map(name) {
            self.kube.await_verdict(&what(&name), "1 UpToDate");
        }
        server
    }
}

/// A round takes over a second, so this asks the server's rule directly.
#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn no_changed_proxy_is_left_out_in_five_hundred_edits_and_few_others_count() {
    let (mut series, mut kinds) = (Series::start(1), BTreeMap::<_, [usize; 3]>::new());
    for _ in 0..500 {
        let Outcome { name, counted, changed, .. } = series.next();
        let sums = kinds.entry(name.kind.name).or_default();
        *sums = [sums[0] + 1, sums[1] + counted, sums[2] + changed];
    }
    let [counted, changed] = [1, 2].map(|at| kinds.values().map(|sums| sums[at]).sum::<usize>());
    println!("{counted} counted, {changed} changed; edits, counted and changed by kind: {kinds:?}");
    assert_eq!(kinds.len(), 15);
    assert!(counted * 10 <= changed * 16, "{counted} counted for {changed} changed: {kinds:?}");
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn the_servers_totals_are_those_of_the_rule() {
    let mut series = Series::start(2);
    let server = series.serve();
    for _ in 0..25 {
        let Outcome { name, is_deletion, counted, .. } = series.next();
        if is_deletion {
            let Name { kind, namespace, name } = name;
            let words = format!("wait {}.{}/{name} -n {namespace}", kind.plural, kind.group);
            server.ask(&format!("{words} --for delete --timeout 90s")).ok();
        } else if name.kind.pushed {
            let generation = &series.kube.get(&what(&name))["metadata"]["generation"];
            let said = series.kube.await_verdict(&what(&name), &format!("{generation} UpToDate"));
            super::assert_has(&said, &format!(" {counted}/{counted} "));
        }
    }
}
