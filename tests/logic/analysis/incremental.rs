//! An edit re-examines little, and still gives what a fresh analysis would.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rollcall::validation::analysis::Analysis;
use serde_json::{Value as Json, json};

use crate::analysis::{analysed, annotated, labelled, manifest, pod, read, route, service};

const NAMESPACES: [&str; 3] = ["shop", "bank", "mesh-root"];
const HOSTS: [&str; 8] =
    ["a", "b", "a.shop.svc.cluster.local", "a.shop", "x.test", "*.test", "*.cluster.local", "*"];
const NAMES: [&str; 2] = ["a", "b"];
const EXPORTS: [&str; 5] = ["*", "*", ".", "shop", "bank"];

/// Draws from so few values that objects often meet.
struct Dice(Rng);

impl Dice {
    fn one<T: Copy>(&mut self, of: &[T]) -> T {
        of[self.0.usize(..of.len())]
    }

    fn few(&mut self, mut item: impl FnMut(&mut Self) -> Json) -> Json {
        (0..self.0.usize(..3)).map(|_| item(self)).collect()
    }

    fn some(&mut self, of: &[&str]) -> Json {
        self.few(|dice| dice.one(of).into())
    }

    fn labels(&mut self) -> Json {
        let keys = ["app", "track"].map(|key| (key, self.one(&["", "a", "b"])));
        keys.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    fn port(&mut self) -> Json {
        json!({"number": self.one(&[80, 81])})
    }

    fn rule(&mut self) -> Json {
        let mut rule = json!({
            "match": self.few(|dice| json!({"uri": {"prefix": dice.one(&["/", "/a"])}})),
            "mirror": {"host": self.one(&HOSTS), "subset": self.one(&["", "a", "b"])},
            "delegate": {"name": self.one(&NAMES), "namespace": self.one(&NAMESPACES)},
        });
        if self.0.bool() {
            rule["mirror"]["port"] = self.port();
        }
        rule
    }

    fn manifest(&mut self) -> Json {
        let place = format!("{}/{}", self.one(&NAMESPACES), self.one(&NAMES));
        let (hosts, exports, labels) = (self.some(&HOSTS), self.some(&EXPORTS), self.labels());
        let (kind, spec) = match self.0.u8(..14) {
            0 => {
                let key = self.one(&["istio.io/rev", "istio.io/dataplane-mode", "team"]);
                return labelled("Namespace", self.one(&NAMESPACES), json!({key: "ambient"}));
            }
            1..=3 => return pod(&place, labels),
            4 => {
                let spec = json!({"selector": labels, "ports": self.few(|dice| json!({"port": dice.one(&[80, 81])}))});
                return annotated(
                    manifest("Service", &place, spec),
                    "networking.istio.io/exportTo",
                    self.one(&EXPORTS),
                );
            }
            5 => {
                let gateways = self.some(&["mesh", "a", "shop/b"]);
                (
                    "VirtualService",
                    json!({"hosts": hosts, "exportTo": exports, "gateways": gateways, "http": self.few(Self::rule)}),
                )
            }
            6 => {
                let subsets = self.few(|dice| json!({"name": dice.one(&NAMES), "labels": dice.labels()}));
                let tls = json!({"mode": self.one(&["SIMPLE", "DISABLE"])});
                let policy = json!({"tls": tls, "portLevelSettings": [{"tls": tls}]});
                (
                    "DestinationRule",
                    json!({"host": self.one(&HOSTS), "exportTo": exports, "subsets": subsets, "trafficPolicy": policy}),
                )
            }
            7 => ("Gateway", json!({"selector": labels, "servers": [{"port": self.port(), "hosts": hosts}]})),
            8 => {
                ("ServiceEntry", json!({"hosts": hosts, "exportTo": exports, "ports": self.few(Self::port)}))
            }
            9 => ("Sidecar", json!({"workloadSelector": {"labels": labels}})),
            10 => ("Telemetry", json!({"selector": self.0.bool().then(|| json!({"matchLabels": labels}))})),
            11 => {
                let source = json!({"namespaces": self.some(&["shop", "b*"])});
                (
                    "AuthorizationPolicy",
                    json!({"selector": {"matchLabels": labels}, "rules": [{"from": [{"source": source}]}]}),
                )
            }
            12 => ("WorkloadEntry", json!({"labels": labels})),
            _ => (self.one(&["Gateway", "VirtualService", "ServiceEntry", "Sidecar"]), json!("malformed")),
        };
        manifest(kind, &place, spec)
    }
}

#[test]
fn any_series_of_edits_gives_the_findings_of_a_fresh_analysis_and_names_each_that_changed() {
    let mut codes = BTreeSet::new();
    for seed in 0..24 {
        let mut dice = Dice(Rng::with_seed(seed));
        let (mut analysis, mut manifests, mut told) = (analysed([]), BTreeMap::new(), BTreeMap::new());
        for step in 0..60 {
            for _ in 0..dice.0.usize(1..5) {
                let manifest = dice.manifest();
                let object = read(&manifest);
                if dice.0.u8(..4) == 0 {
                    analysis.remove(&object.id);
                    manifests.remove(&object.id);
                } else {
                    manifests.insert(object.id.clone(), manifest);
                    analysis.apply(object);
                }
            }
            told.extend(
                analysis.examine().changed.into_iter().map(|id| (id.clone(), analysis.findings(&id))),
            );
            let fresh = analysed(manifests.values());
            for id in manifests.keys() {
                let expected = fresh.findings(id);
                assert_eq!(
                    told.get(id).unwrap_or(&Vec::new()),
                    &expected,
                    "seed {seed}, step {step}, {id:?}"
                );
                codes.extend(expected.iter().map(|finding| finding.code));
            }
        }
    }
    assert_eq!(codes.len(), 18, "the edits should provoke every code: {codes:?}");
}

/// A hundred applications, each with a Service, a Pod, a `DestinationRule` and a `VirtualService`.
fn estate() -> Analysis {
    let manifests = (0..100).map(|number| format!("app-{number}")).flat_map(|app| {
        let subsets = json!([{"name": "blue", "labels": {"track": "blue"}}]);
        [
            service(&app, &[80]),
            pod(&app, json!({"app": app, "track": "blue"})),
            manifest("DestinationRule", &app, json!({"host": app, "subsets": subsets})),
            route(&app, json!({"host": app, "subset": "blue"})),
        ]
    });
    analysed(&manifests.collect::<Vec<_>>())
}

#[test]
fn a_service_edit_repeats_only_the_analyzers_that_looked_for_its_host() {
    let mut analysis = estate();
    analysis.apply(read(&service("app-7", &[80, 81])));
    let examined = analysis.examine();
    assert_eq!((examined.runs, examined.changed), (3, vec![read(&route("app-7", json!({}))).id]));
}

#[test]
fn pods_come_and_go_unexamined_while_a_shared_label_keeps_some_pod() {
    let mut analysis = estate();
    analysis.apply(read(&pod("extra", json!({"app": "new", "track": "blue"}))));
    analysis.remove(&read(&pod("app-0", json!({}))).id);
    assert_eq!(analysis.examine().runs, 0);
}

#[test]
fn a_new_version_of_a_gateway_repeats_no_analyzer_of_its_routes() {
    let mut analysis = estate();
    analysis.apply(read(&manifest("Gateway", "edge", json!({"selector": {"app": "edge"}}))));
    let mut bound = route("app-7", json!({"host": "app-7", "subset": "blue"}));
    (bound["spec"]["hosts"], bound["spec"]["gateways"]) = (json!(["x.test"]), json!(["edge"]));
    analysis.apply(read(&bound));
    analysis.examine();
    analysis.apply(read(&pod("edge-2", json!({"app": "edge", "version": "2"}))));
    assert_eq!(analysis.examine().runs, 1, "only the check of the Gateway's ports should run");
}

#[test]
fn a_status_write_repeats_no_analyzer() {
    let mut analysis = estate();
    let mut written = route("app-7", json!({"host": "app-7", "subset": "blue"}));
    written["status"] = json!({"conditions": [{"type": "Reconciled"}]});
    analysis.apply(read(&written));
    assert_eq!(analysis.examine().runs, 0);
}
