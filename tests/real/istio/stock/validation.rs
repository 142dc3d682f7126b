//! `check` and `PassedValidation` against what istiod, its webhook and Envoy really do with the same objects.

mod schema;

use std::collections::{BTreeSet, HashSet};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use rollcall::model::resource::Protocol;
use serde_json::{Value, json};

use super::router::router;
use crate::{
    istio::{
        Kube,
        istiod::{DEFAULTS, Istiod, Options},
        object,
        sidecar::{Sidecar, new_ip, node},
    },
    nesting::deepened,
    support::{
        config::with,
        eventually, free_port, http_as,
        istio_cases::{self, Judge, Single, marked_route},
        pki::{Ca, Volume},
        process::{condition, run},
        until,
    },
};

/// Every value in the JSON, at any depth.
fn walk(json: &Value) -> Vec<&Value> {
    let children = json
        .as_array()
        .into_iter()
        .flatten()
        .chain(json.as_object().into_iter().flat_map(|map| map.values()));
    children.flat_map(walk).chain([json]).collect()
}

/// The names of a proxy's routes that lead only to clusters which it has.
fn working_routes(istiod: &Istiod, namespace: &str) -> HashSet<String> {
    let dump = istiod.page(&format!("/debug/config_dump?proxyID=client.{namespace}"));
    let dump: Value = serde_json::from_str(&dump).unwrap_or_default();
    let values = walk(&dump);
    let clusters: HashSet<_> = values.iter().filter_map(|value| value["cluster"]["name"].as_str()).collect();
    // istiod also routes port 80 of a Service that has no such port, which nothing can call.
    let can_be_called = |host: &&&Value| match host["name"].as_str().and_then(|name| name.split_once(':')) {
        Some((name, port)) if name.ends_with(".cluster.local") => {
            clusters.contains(&*format!("outbound|{port}||{name}"))
        }
        _ => true,
    };
    let routes = values.iter().filter(can_be_called).filter_map(|host| host["routes"].as_array()).flatten();
    let routes =
        routes.filter_map(|route| Some((route["name"].as_str()?, route["route"]["cluster"].as_str()?)));
    let (working, broken): (Vec<_>, Vec<_>) = routes.partition(|(_, cluster)| clusters.contains(cluster));
    let working = working.iter().filter(|(name, _)| broken.iter().all(|(other, _)| other != name));
    working.map(|(name, _)| (*name).to_owned()).collect()
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn istiod_serves_just_the_routes_that_the_table_of_meshes_says_work() {
    let (kube, meshes) = (Kube::start_for_istiod(), istio_cases::meshes());
    let mut objects: Vec<_> = meshes.values().flat_map(istio_cases::Mesh::manifests).collect();
    objects.push(istio_cases::gateway());
    let namespaces: BTreeSet<_> =
        objects.iter().filter_map(|object| object["metadata"]["namespace"].as_str()).collect();
    for namespace in namespaces {
        kube.create_namespace(namespace);
    }
    for object in &objects {
        kube.apply(object);
    }
    let istiod = Istiod::start(&kube, 0, DEFAULTS);
    let _proxies = [("sidecar", "shop"), ("sidecar", "bank"), ("router", "edge")].map(|(sort, namespace)| {
        let node = node(sort, (namespace, "client", &new_ip()), &[("app", namespace)]);
        Sidecar::start(&kube, &istiod, node, Protocol::StateOfTheWorld, false)
    });

    let wrong = || {
        let routes =
            ["shop", "bank", "edge"].map(|namespace| (namespace, working_routes(&istiod, namespace)));
        let is_served = |name: &String, clients: &[String]| {
            routes.iter().all(|(namespace, working)| {
                working.contains(name) || clients.iter().all(|it| it != namespace)
            })
        };
        let wrong = meshes.iter().filter(|(name, mesh)| is_served(name, &mesh.clients) != mesh.works);
        // A proxy that has no routes yet would agree with every case that does not work.
        routes
            .iter()
            .all(|(_, working)| !working.is_empty())
            .then(|| wrong.map(|(name, _)| name).collect::<Vec<_>>())
    };
    until("agreement with istiod", wrong, |wrong| wrong.as_ref().is_some_and(Vec::is_empty));
}

/// An istiod whose webhook the API server calls.
fn start_with_webhook(kube: &Kube) -> (Istiod, Volume) {
    let (ca, port) = (Ca::generate(), free_port());
    let volume = ca.server_volume();
    let [cert, key, root] =
        ["tls.crt", "tls.key", "ca.crt"].map(|name| volume.path(name).display().to_string());
    let flags =
        format!("--httpsAddr=127.0.0.1:{port} --tlsCertFile={cert} --tlsKeyFile={key} --caCertFile={root}");
    // This Envoy has no istio-agent to give it certificates.
    let istiod = Istiod::start(kube, 0, Options { flags: &flags, mesh: "enableAutoMtls: false", ..DEFAULTS });
    let groups =
        ["networking", "security", "telemetry", "extensions"].map(|group| format!("{group}.istio.io"));
    kube.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "istio"},
        "webhooks": [{
            "name": "validation.istio.io",
            "clientConfig": {"url": format!("https://127.0.0.1:{port}/validate"), "caBundle": STANDARD.encode(ca.pem())},
            "rules": [{"operations": ["CREATE", "UPDATE"], "apiGroups": groups, "apiVersions": ["*"], "resources": ["*"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }],
    }));
    (istiod, volume)
}

/// The objects that the cluster refuses in the dry run of `check --cluster`. `None` if some had no dry run.
fn refused(kube: &Kube, cases: &[Single]) -> Option<BTreeSet<String>> {
    let input: Vec<_> = cases.iter().map(|case| case.object.to_string()).collect();
    let ran = run(&mut kube.cluster.rollcall("admin", "check --cluster -o json -"), &input.join("\n"));
    let findings: Vec<Value> =
        serde_json::from_str(&ran.out).ok().filter(|_| !ran.err.contains("by dry run"))?;
    Some(findings.iter().filter(|it| it["code"] == "Refused").map(|it| name(it).to_owned()).collect())
}

fn name(holder: &Value) -> &str {
    holder["name"].as_str().unwrap()
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn the_webhook_and_envoy_refuse_just_what_the_table_of_objects_says() {
    let (kube, cases, port) = (Kube::start_for_istiod(), istio_cases::singles(), free_port());
    // An object that exists already must be judged too.
    kube.apply(&cases.iter().rfind(|case| case.object["kind"] == "VirtualService").unwrap().object);
    kube.apply(&cases.iter().find(|case| case.object["kind"] == "WorkloadGroup").unwrap().object);
    let (istiod, _volume) = start_with_webhook(&kube);
    let invalid = cases.iter().filter(|case| case.at.is_some() && case.judge == Judge::Cluster);
    let expected: BTreeSet<_> = invalid.map(|case| name(&case.object["metadata"]).to_owned()).collect();
    let differing = || refused(&kube, &cases).map(|refused| &refused ^ &expected);
    until("agreement with the webhook", differing, |names| names.as_ref().is_some_and(BTreeSet::is_empty));
    let stored = kube.cluster.kubectl("get virtualservices,envoyfilters,workloadgroups -o name");
    assert_eq!(stored.lines().count(), 2, "a dry run stores nothing: {stored}");
    kube.cluster.kubectl("delete virtualservices --all");

    let _envoy = router(istiod.xds, "default");
    let servers = json!([{"port": {"number": port, "name": "http", "protocol": "HTTP"}, "bind": "127.0.0.1", "hosts": ["*"]}]);
    kube.apply(&object("gw/edge", json!({"selector": {"app": "edge"}, "servers": servers})));
    let await_mark = |mark: &str| {
        eventually(mark, || {
            http_as("localhost", port, "/mark").is_ok_and(|(_, reply)| reply.ends_with(mark))
        });
    };
    let nacks = || istiod.total("pilot_total_xds_rejects");
    for Single { object, at, judge } in &cases {
        let (mark, is_route) = (name(&object["metadata"]), object["spec"]["gateways"].is_array());
        let object = with(object.clone(), "metadata.name", "edge");
        if *judge == Judge::Envoy {
            // Once Envoy serves this, it has answered all that came before.
            kube.apply(&marked_route("edge", &format!("before {mark}."), &[]));
            await_mark(&format!("before {mark}."));
            let before = nacks();
            kube.apply(&object);
            eventually(mark, || nacks() > before);
            kube.delete(&object);
        } else if is_route && at.is_none() {
            kube.apply(&object);
            await_mark(mark);
        }
    }
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_dropped_or_deep_patch_fails_validation_and_holds_up_nothing_else() {
    let (kube, port) = (Kube::start_for_istiod(), free_port());
    let filter = |name: &str, app: &str, value: Value| {
        let patch = json!({"applyTo": "HTTP_ROUTE", "patch": {"operation": "MERGE", "value": value}});
        let spec = json!({"workloadSelector": {"labels": {"app": app}}, "configPatches": [patch]});
        deepened(&object(&format!("envoyfilter/{name}"), spec))
    };
    let deep = || json!({"metadata": {"filter_metadata": {"deep": "DEEP"}}});
    kube.cluster.apply(filter("listed", "none", deep()));
    kube.cluster.apply(filter("dropped", "none", json!({"per_request_buffer_limit_bytes": -1})));
    let servers = json!([{"port": {"number": port, "name": "http", "protocol": "HTTP"}, "bind": "127.0.0.1", "hosts": ["*"]}]);
    kube.apply(&object("gw/edge", json!({"selector": {"app": "edge"}, "servers": servers})));
    let istiod = Istiod::start(&kube, 0, Options { mesh: "enableAutoMtls: false", ..DEFAULTS });
    let _envoy = router(istiod.xds, "default");
    kube.apply(&marked_route("edge", "one", &[]));
    eventually("the first route", || http_as("localhost", port, "/mark").is_ok());
    let _server = kube.cluster.serve(&format!("{} --cluster-domain site.test --patience 5s", istiod.flag()));
    let await_validation = |what: &str, expected: &str, saying: &str| {
        let passed = || condition(&kube.status(what)["conditions"], "PassedValidation").clone();
        until(what, passed, |passed| {
            passed["status"] == expected && passed["message"].to_string().contains(saying)
        });
    };

    await_validation("envoyfilter/listed", "False", "TooDeep");
    await_validation("envoyfilter/dropped", "False", "istiod drops this patch");
    assert!(istiod.process.log().contains("default/dropped failed to build envoy filter value"));
    kube.apply(&istio_cases::manifest("Service", "default/cart", &json!({"ports": [{"port": 80}]})));
    let to_cart = json!({"route": [{"destination": {"host": "cart.default.svc.site.test"}}]});
    kube.apply(&marked_route("edge", "two", &[to_cart]));
    kube.cluster.run("wait vs/edge --timeout 90s").ok();
    assert!(http_as("localhost", port, "/mark").unwrap().1.ends_with("two"));
    await_validation("vs/edge", "True", "");
    assert!(kube.cluster.run("status envoyfilters").ok().contains("listed"));
    assert_eq!(kube.cluster.run("wait envoyfilter/listed --strict --timeout 90s").code, 3);

    // Envoy cannot parse a route that is this deep.
    kube.cluster.apply(filter("watched", "edge", deep()));
    await_validation("envoyfilter/watched", "False", "TooDeep");
    kube.await_verdict("envoyfilter/watched", "1 Rejected");
}
