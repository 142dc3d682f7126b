//! Random objects of every kind. Most are about a service of their own namespace, as a team's are.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    istio::{harness::service, object, sidecar::new_mark},
    support::config::with,
};

pub(super) const NAMESPACES: [&str; 4] = ["a", "b", "c", "d"];
pub(super) const ROOT: &str = "istio-system";
/// In each namespace, the first two are Services, the third is a `ServiceEntry` and the last an `ExternalName`.
const SERVICES: [&str; 4] = ["web", "db", "outside", "alias"];

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, times: u8) -> bool {
    rng.u8(..times) == 0
}

fn host(name: &str, namespace: &str) -> String {
    if name == "outside" {
        format!("{name}.{namespace}.test")
    } else {
        format!("{name}.{namespace}.svc.cluster.local")
    }
}

fn any_host(rng: &mut Rng) -> String {
    if one_in(rng, 10) {
        "shared.test".to_owned()
    } else {
        host(pick(rng, &SERVICES), pick(rng, &NAMESPACES))
    }
}

fn export(rng: &mut Rng, spec: Value) -> Value {
    match rng.u8(..8) {
        0 => with(spec, "exportTo", json!(["."])),
        1 => with(spec, "exportTo", json!([pick(rng, &NAMESPACES)])),
        2 => with(spec, "exportTo", json!(["*"])),
        _ => spec,
    }
}

fn kubernetes_service(rng: &mut Rng, namespace: &str, name: &str) -> Value {
    let manifest = service(namespace, name, 80);
    let ports = json!([{"name": "http", "port": 80}, {"name": "tcp", "port": rng.u16(9000..9100)}]);
    let manifest = match name {
        "alias" => with(
            manifest,
            "spec",
            json!({"type": "ExternalName", "externalName": any_host(rng), "ports": ports}),
        ),
        _ => with(manifest, "spec.ports", ports),
    };
    let export_to = if one_in(rng, 8) { "." } else { "*" };
    with(manifest, "metadata.annotations", json!({"networking.istio.io/exportTo": export_to}))
}

fn service_entry(rng: &mut Rng, namespace: &str) -> Value {
    let hosts: Vec<_> = [host("outside", namespace)]
        .into_iter()
        .chain(one_in(rng, 4).then(|| "shared.test".to_owned()))
        .collect();
    let ports =
        json!([{"number": 80, "name": "http", "protocol": "HTTP", "targetPort": rng.u16(8000..9000)}]);
    let spec = json!({"hosts": hosts, "ports": ports, "resolution": "STATIC", "location": "MESH_INTERNAL"});
    let spec = if rng.bool() {
        with(spec, "workloadSelector.labels.app", "web")
    } else {
        with(spec, "endpoints", json!([{"address": "127.2.0.1", "locality": new_mark()}]))
    };
    object(&format!("se/outside.{namespace}"), export(rng, spec))
}

fn virtual_service(rng: &mut Rng, namespace: &str) -> Value {
    let name = pick(rng, &["web", "db", "outside", "part"]);
    let own = host(if name == "part" { "web" } else { name }, namespace);
    let to = if rng.bool() { own.clone() } else { any_host(rng) };
    let mut rule =
        json!({"name": new_mark(), "route": [{"destination": {"host": to, "port": {"number": 80}}}]});
    if one_in(rng, 6) {
        rule["mirror"] = json!({"host": any_host(rng), "port": {"number": 80}});
    }
    if name == "part" {
        return object(&format!("vs/part.{namespace}"), json!({"http": [rule]}));
    }
    let delegate = json!({"match": [{"uri": {"prefix": "/part"}}], "delegate": {"name": "part", "namespace": pick(rng, &NAMESPACES)}});
    let http: Vec<_> = one_in(rng, 3).then_some(delegate).into_iter().chain([rule]).collect();
    let hosts = match rng.u8(..12) {
        0 => any_host(rng),
        1 => "*.test".to_owned(),
        _ => own,
    };
    let gateways = match rng.u8(..6) {
        0 => json!(["edge/edge"]),
        1 => json!(["edge/edge", "mesh"]),
        _ => json!([]),
    };
    object(
        &format!("vs/{name}.{namespace}"),
        export(rng, json!({"hosts": [hosts], "gateways": gateways, "http": http})),
    )
}

fn destination_rule(rng: &mut Rng, namespace: &str) -> Value {
    let name = pick(rng, &SERVICES[..3]);
    let host = match rng.u8(..12) {
        0 => any_host(rng),
        1 => pick(rng, &["*.test", "*.local"]).to_owned(),
        _ if namespace == ROOT => any_host(rng),
        _ => host(name, namespace),
    };
    let spec = json!({"host": host, "subsets": [{"name": new_mark(), "labels": {"app": "web"}}]});
    object(&format!("dr/{name}.{namespace}"), export(rng, spec))
}

fn sidecar(rng: &mut Rng, namespace: &str, name: &str) -> Value {
    let mut hosts = vec!["./*".to_owned()];
    for _ in 0..rng.u8(..3) {
        hosts.push(match rng.u8(..6) {
            0 => format!("*/{}", any_host(rng)),
            1 => "*/*.test".to_owned(),
            2 => format!("~{}/*", pick(rng, &NAMESPACES)),
            _ => format!("{}/*", pick(rng, &NAMESPACES)),
        });
    }
    let mut spec = json!({"egress": [{"hosts": hosts}]});
    if name != "default" {
        spec["workloadSelector"] = json!({"labels": {"app": name}});
    }
    object(&format!("sidecar/{name}.{namespace}"), spec)
}

fn gateway(rng: &mut Rng) -> Value {
    let server = |port: u16| json!({"port": {"number": port, "name": format!("http-{port}"), "protocol": "HTTP"}, "hosts": ["*"]});
    object(
        "gw/edge.edge",
        json!({"selector": {"app": "edge"}, "servers": [server(8080), server(rng.u16(8100..8200))]}),
    )
}

/// A kind that applies to the workloads of its namespace, or to some of them.
fn policy(rng: &mut Rng, namespace: &str) -> Value {
    let mark = new_mark();
    let (kind, spec) = match rng.u8(..7) {
        0 => ("ap", json!({"action": "DENY", "rules": [{"from": [{"source": {"namespaces": [mark]}}]}]})),
        1 => ("ra", json!({"jwtRules": [{"issuer": mark, "jwks": r#"{"keys":[]}"#}]})),
        2 => ("pa", json!({"mtls": {"mode": pick(rng, &["STRICT", "PERMISSIVE", "DISABLE"])}})),
        3 => {
            let filter = json!({"expression": format!("request.host != '{mark}'")});
            ("telemetry", json!({"accessLogging": [{"providers": [{"name": "envoy"}], "filter": filter}]}))
        }
        4 => ("wasmplugin", json!({"url": format!("file:///{mark}.wasm")})),
        5 => ("trafficextension", json!({"lua": {"inlineCode": format!("-- {mark}")}})),
        _ => {
            let patch = json!({"operation": "MERGE", "value": {"response_headers_to_remove": [mark]}});
            ("envoyfilter", json!({"configPatches": [{"applyTo": "ROUTE_CONFIGURATION", "patch": patch}]}))
        }
    };
    let selector =
        if kind == "envoyfilter" { "workloadSelector.labels.app" } else { "selector.matchLabels.app" };
    let spec = if one_in(rng, 4) { with(spec, selector, pick(rng, &SERVICES[..2])) } else { spec };
    object(&format!("{kind}/one.{namespace}"), spec)
}

/// The services of every namespace, a Sidecar for all but the last, and a Gateway.
pub(super) fn first(rng: &mut Rng) -> Vec<Value> {
    let mut manifests = vec![gateway(rng)];
    for namespace in NAMESPACES {
        manifests.extend(["web", "db", "alias"].map(|name| kubernetes_service(rng, namespace, name)));
        manifests.push(service_entry(rng, namespace));
        manifests.extend((namespace != "d").then(|| sidecar(rng, namespace, "default")));
    }
    manifests
}

pub(super) fn random(rng: &mut Rng) -> Value {
    let team = pick(rng, &NAMESPACES);
    let anywhere = if one_in(rng, 10) { ROOT } else { team };
    match rng.u8(..44) {
        0..4 => {
            let name = pick(rng, &["web", "db", "alias"]);
            kubernetes_service(rng, team, name)
        }
        4..8 => service_entry(rng, team),
        8..16 => virtual_service(rng, team),
        16..22 => destination_rule(rng, anywhere),
        22..26 => {
            let name = if anywhere != ROOT && one_in(rng, 3) { "web" } else { "default" };
            sidecar(rng, anywhere, name)
        }
        26..28 => object(
            &format!("we/vm.{team}"),
            json!({"address": "127.2.0.9", "labels": {"app": "web"}, "locality": new_mark()}),
        ),
        28 => gateway(rng),
        29 if rng.bool() => {
            object(&format!("wg/one.{team}"), json!({"template": {"serviceAccount": new_mark()}}))
        }
        29 => object(&format!("proxyconfig/one.{team}"), json!({"concurrency": rng.u8(1..)})),
        _ => policy(rng, anywhere),
    }
}
