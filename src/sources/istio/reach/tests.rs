use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::*;
use crate::model::object::Kind;

/// `what` is `KIND NAMESPACE/NAME`.
fn name(what: &str) -> Name {
    let (kind, (namespace, name)) =
        what.split_once(' ').map(|(kind, at)| (kind, at.split_once('/').unwrap())).unwrap();
    Name { kind: Kind::find(kind).unwrap(), namespace: namespace.to_owned(), name: name.to_owned() }
}

struct Mesh {
    index: Index,
    listed: Specs,
    now: Instant,
}

impl Mesh {
    /// The sidecars of `a` and `b` import only their own namespace, and those of `open` everything.
    fn new() -> Self {
        let mut mesh = Self { index: Index::default(), listed: Specs::new(), now: Instant::now() };
        mesh.settled("sidecar a/default", &imports("./*"));
        mesh.settled("sidecar b/default", &imports("./*"));
        mesh
    }

    fn put(&mut self, what: &str, spec: &Value) {
        let spec = Spec::parse(&name(what), spec);
        self.listed.extend(spec.clone().map(|spec| (name(what), Arc::new(spec))));
        self.index.watch(&name(what), spec, self.now);
        self.index.list(&"istiod".into(), self.listed.clone(), self.now);
    }

    fn settled(&mut self, what: &str, spec: &Value) {
        self.put(what, spec);
        self.index.settle(&name(what));
    }

    fn reaches(&self, what: &str, proxy_type: ProxyType, namespace: &str, labels: Option<&Labels>) -> bool {
        let rule = Rule::new(&self.index, "root");
        rule.reaches(
            &rule.subject(&self.index, &name(what)),
            &rule.view(rule.class(proxy_type, namespace, labels)),
        )
    }

    /// The namespaces whose sidecars the object reaches, and `edge` for a gateway.
    fn reach(&self, what: &str) -> String {
        let proxy_type = |namespace| if namespace == "edge" { ProxyType::Router } else { ProxyType::Sidecar };
        let all = ["a", "b", "open", "edge"].into_iter();
        all.filter(|&at| self.reaches(what, proxy_type(at), at, None)).collect::<Vec<_>>().join(" ")
    }
}

fn imports(host: &str) -> Value {
    json!({"egress": [{"hosts": [host]}]})
}

fn route(host: &str, to: &str) -> Value {
    json!({"hosts": [host], "http": [{"route": [{"destination": {"host": to}}]}]})
}

#[test]
fn each_kind_reaches_the_proxies_that_istiod_may_send_it_to() {
    for (what, spec, expected) in [
        ("ap a/x", json!({}), "a"),
        ("ap root/x", json!({}), "a b open edge"),
        ("gw a/x", json!({}), "edge"),
        ("pa a/x", json!({}), "a open edge"),
        ("we b/x", json!({}), "b open edge"),
        ("vs a/x", route("web", "web"), "a open"),
        ("vs a/x", json!({"hosts": ["web"], "exportTo": ["."]}), "a"),
        ("vs a/x", json!({"hosts": ["web"], "gateways": ["edge/gw"]}), "edge"),
        ("vs root/x", route("web", "web"), "open"),
        ("dr a/x", json!({"host": "web", "exportTo": ["."]}), "a edge"),
        ("dr a/x", json!({"host": "web", "exportTo": ["b"]}), "a open edge"),
        ("se a/x", json!({"hosts": ["x.test"], "exportTo": ["b"]}), "a edge"),
    ] {
        let mut mesh = Mesh::new();
        mesh.put(what, &spec);
        assert_eq!(mesh.reach(what), expected, "{what}: {spec}");
    }
}

#[test]
fn a_route_or_its_delegate_brings_in_the_service_that_it_sends_to() {
    let mut mesh = Mesh::new();
    mesh.settled("dr b/db", &json!({"host": "db"}));
    mesh.settled("dr b/other", &json!({"host": "other"}));
    mesh.settled("vs c/part", &json!({"tcp": [{"route": [{"destination": {"host": "db.b.svc.example"}}]}]}));
    assert_eq!([mesh.reach("dr b/db"), mesh.reach("vs c/part")], ["b open edge", ""]);

    mesh.settled(
        "vs a/web",
        &json!({"hosts": ["web"], "http": [{"delegate": {"name": "part", "namespace": "c"}}]}),
    );
    let reached = ["dr b/db", "dr b/other", "pa b/x", "vs c/part"].map(|what| mesh.reach(what));
    assert_eq!(reached, ["a b open edge", "b open edge", "a b open edge", "a open"]);
}

#[test]
fn an_old_version_counts_until_its_object_is_settled() {
    let mut mesh = Mesh::new();
    mesh.settled("vs a/web", &route("web", "web"));
    mesh.settled("sidecar b/default", &imports("*/web.a.svc.cluster.local"));
    mesh.put("sidecar b/default", &imports("*/other.a.svc.cluster.local"));
    mesh.put("sidecar open/new", &imports("./*"));
    assert_eq!(mesh.reach("vs a/web"), "a b open");
    mesh.index.settle(&name("sidecar b/default"));
    assert_eq!(mesh.reach("vs a/web"), "a open");
    mesh.index.expire(|_| true, mesh.now + Duration::from_hours(1));
    assert_eq!(mesh.reach("vs a/web"), "a open");
    mesh.index.expire(|_| false, mesh.now + Duration::from_hours(1));
    assert_eq!(mesh.reach("vs a/web"), "a");
}

#[test]
fn a_sidecar_that_some_istiod_does_not_read_narrows_nothing() {
    let mut mesh = Mesh::new();
    mesh.settled("vs a/web", &route("web", "web"));
    mesh.index.list(&"canary".into(), Specs::new(), mesh.now);
    mesh.index.settle(&name("sidecar b/default"));
    assert_eq!(mesh.reach("vs a/web"), "a b open");
}

#[test]
fn a_sidecar_with_a_selector_applies_unless_the_pods_labels_rule_it_out() {
    let mut mesh = Mesh::new();
    mesh.settled("vs a/web", &route("web", "web"));
    for (namespace, host) in [("b", "a/*"), ("open", "./*")] {
        let spec = json!({"workloadSelector": {"labels": {"app": "x"}}, "egress": [{"hosts": [host]}]});
        mesh.settled(&format!("sidecar {namespace}/x"), &spec);
    }
    let pods = [Some(("app", "x")), Some(("app", "y")), Some(("v", "1")), None];
    let reached = |namespace| {
        let labels = pods.map(|label| label.map(|label| [label].into_iter().collect::<Labels>()));
        labels.map(|labels| mesh.reaches("vs a/web", ProxyType::Sidecar, namespace, labels.as_ref()))
    };
    assert_eq!([reached("b"), reached("open")], [[true, false, true, true], [false, true, true, true]]);
}

#[test]
fn entries_that_share_a_host_share_their_reach() {
    let mut mesh = Mesh::new();
    mesh.settled("se a/private", &json!({"hosts": ["x.test"], "exportTo": ["."]}));
    assert_eq!(mesh.reach("se a/private"), "a edge");
    mesh.settled("se a/public", &json!({"hosts": ["x.test"]}));
    assert_eq!(mesh.reach("se a/private"), "a open edge");
}
