//! The memory that analysis takes in a large cluster, and the time that it takes for each kind of edit.

use std::{
    fs,
    time::{Duration, Instant},
};

use rollcall::validation::analysis::{DEFAULT_ISTIO_NAMESPACE, Object, Publisher};
use serde_json::{Value as Json, json};

/// Each has a Service, a `VirtualService`, a `DestinationRule` and its Pods. The first is the gateway.
const APPS: usize = 2_000;
const REPLICAS: usize = 10;
const NAMESPACES: usize = 100;
/// There are this many each of Gateways, `ServiceEntries`, Sidecars and Telemetries, and six times
/// as many `AuthorizationPolicies`.
const GATEWAYS: usize = 100;
const EDITS: usize = 200;

fn name(app: usize) -> String {
    format!("application-{app}")
}

fn namespace(app: usize) -> String {
    format!("team-{}", app % NAMESPACES)
}

fn object(version: &str, kind: &str, app: usize, spec: &Json) -> Json {
    let metadata =
        json!({"name": name(app), "namespace": namespace(app), "uid": format!("{kind}-{app:032}")});
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn networking(kind: &str, app: usize, spec: &Json) -> Json {
    object("networking.istio.io/v1", kind, app, spec)
}

// Each of the following makes one object. Edition 0 has no findings, and edition 1 changes what analysis reads.

fn team(app: usize, edition: usize) -> Json {
    let metadata =
        json!({"name": namespace(app), "labels": {"istio-injection": (["enabled", "disabled"][edition])}});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

/// One application in ten is a `StatefulSet`, whose Pods differ in their labels.
fn pod(app: usize, replica: usize, edition: usize) -> Json {
    let container = json!({"name": "main", "ports": [{"name": "http", "containerPort": 8080}]});
    let mut pod = object("v1", "Pod", app, &json!({"containers": [container]}));
    let pod_name = format!("{}-{replica}", name(app));
    pod["metadata"]["labels"] = json!({
        "app": name(app),
        "version": format!("v{}", replica % 2 + 1),
        "pod-template-hash": format!("{app:08x}{}{edition}", replica % 2),
        "app.kubernetes.io/part-of": namespace(app),
        "app.kubernetes.io/managed-by": "Helm",
        "security.istio.io/tlsMode": "istio",
        "service.istio.io/canonical-name": name(app),
        "statefulset.kubernetes.io/pod-name": (app % 10 == 9).then_some(&pod_name),
    });
    pod["metadata"]["name"] = pod_name.into();
    pod
}

fn service(app: usize, edition: usize) -> Json {
    object(
        "v1",
        "Service",
        app,
        &json!({"selector": {"app": name(app)}, "ports": [{"port": 80 + edition, "targetPort": "http"}]}),
    )
}

/// One in four is bound to the first Gateway, and as many are spread over the others.
fn virtual_service(app: usize, edition: usize) -> Json {
    let to = |subset: usize| json!({"destination": {"host": name(app), "subset": format!("v{subset}"), "port": {"number": 80}}});
    let rules = json!([
        {"match": [{"uri": {"prefix": "/api"}, "headers": {"canary": {"exact": "yes"}}}], "route": [to(2 + edition)]},
        {"match": [{"uri": {"prefix": "/static"}}, {"uri": {"exact": "/"}}], "route": [to(1)]},
        {"route": [to(1), to(2)]},
    ]);
    let mut spec = json!({"hosts": [name(app)], "http": rules});
    if app % 4 < 2 {
        let gateway = app % 4 * (1 + app / 4 % (GATEWAYS - 1));
        spec["hosts"] = json!([name(app), format!("{}.site-{gateway}.test", name(app))]);
        spec["gateways"] = json!(["mesh", format!("{}/{}", namespace(gateway), name(gateway))]);
    }
    networking("VirtualService", app, &spec)
}

fn destination_rule(app: usize, edition: usize) -> Json {
    let subsets = [1, 2 + edition]
        .map(|number| format!("v{number}"))
        .map(|version| json!({"name": version, "labels": {"version": version}}));
    networking("DestinationRule", app, &json!({"host": name(app), "subsets": subsets}))
}

fn gateway(app: usize, edition: usize) -> Json {
    let server = json!({"port": {"number": 80}, "hosts": [format!("*.site-{}.test", app + edition)]});
    networking("Gateway", app, &json!({"selector": {"app": name(0)}, "servers": [server]}))
}

fn service_entry(app: usize, edition: usize) -> Json {
    networking(
        "ServiceEntry",
        app,
        &json!({"hosts": [format!("*.partner-{app}.test")], "ports": [{"number": 443 + edition}]}),
    )
}

fn selected(app: usize, edition: usize) -> Json {
    json!({"app": name(app + edition)})
}

fn sidecar(app: usize, edition: usize) -> Json {
    networking("Sidecar", app, &json!({"workloadSelector": {"labels": selected(app, edition)}}))
}

fn telemetry(app: usize, edition: usize) -> Json {
    object(
        "telemetry.istio.io/v1",
        "Telemetry",
        app,
        &json!({"selector": {"matchLabels": selected(app, edition)}}),
    )
}

fn authorization(app: usize, edition: usize) -> Json {
    let rules = json!([{"from": [{"source": {"namespaces": [namespace(app + 1)]}}]}]);
    let spec = json!({"selector": {"matchLabels": selected(app, edition)}, "rules": rules});
    object("security.istio.io/v1", "AuthorizationPolicy", app, &spec)
}

type Make = fn(usize, usize) -> Json;

const KINDS: [(&str, usize, Make); 9] = [
    ("VirtualService", APPS, virtual_service),
    ("DestinationRule", APPS, destination_rule),
    ("Gateway", GATEWAYS, gateway),
    ("ServiceEntry", GATEWAYS, service_entry),
    ("Sidecar", GATEWAYS, sidecar),
    ("Telemetry", GATEWAYS, telemetry),
    ("AuthorizationPolicy", 6 * GATEWAYS, authorization),
    ("Service", APPS, service),
    ("Namespace", NAMESPACES, team),
];

fn read(json: &Json) -> Object {
    Object::read(json, "default").expect("it is well formed").expect("its kind is analysed")
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Leaves out the time that it takes to make the objects up.
fn load(publisher: &mut Publisher) -> Duration {
    let others = KINDS.iter().flat_map(|(_, count, make)| (0..*count).map(|app| make(app, 0)));
    let pods = (0..APPS * REPLICAS).map(|number| pod(number / REPLICAS, number % REPLICAS, 0));
    let reading: Duration = others.chain(pods).map(|json| timed(|| publisher.apply(read(&json)))).sum();
    reading
        + timed(|| {
            let outcomes = publisher.poll(Instant::now());
            assert_eq!(
                (outcomes.len(), outcomes.iter().find(|outcome| !outcome.findings.is_empty())),
                (5_000, None)
            );
            assert_eq!(publisher.next_wake(), None);
        })
}

fn peak_memory() -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(format!("{} MiB", line.split_whitespace().next()?.parse::<u64>().ok()? / 1024))
}

fn main() {
    let mut publisher = Publisher::new(DEFAULT_ISTIO_NAMESPACE, "cluster.local", Duration::from_secs(30));
    let from_scratch = load(&mut publisher);
    println!("5,000 Istio objects, 2,000 Services and 20,000 Pods from scratch: {from_scratch:.2?}\n");
    println!("{:<24}{:>10}{:>10}{:>22}", "edit", "median", "worst", "from scratch / worst");
    let more: [(&str, usize, Make); 4] = [
        ("Gateway of 500 routes", 1, gateway),
        ("Pod, labels unchanged", APPS, |app, _| pod(app, 0, 0)),
        ("Pod, new labels", APPS, |app, edition| pod(app.max(1), 0, edition)),
        ("Pod of 100 Gateways", 1, |app, edition| pod(app, 0, edition)),
    ];
    for (label, count, make) in KINDS.into_iter().chain(more) {
        // Each edit is undone by the next. The stride is a prime, so that they spread over the objects.
        let edits = (0..EDITS).map(|edit| make(edit / 2 * 37 % count, 1 - edit % 2));
        let mut times: Vec<_> = edits
            .map(|json| {
                timed(|| {
                    publisher.apply(read(&json));
                    publisher.poll(Instant::now());
                })
            })
            .collect();
        times.sort();
        let (median, worst) = (times[EDITS / 2], times[EDITS - 1]);
        println!("{label:<24}{median:>10.2?}{worst:>10.2?}{:>22.0}", from_scratch.div_duration_f64(worst));
    }
    println!("\npeak resident memory: {}", peak_memory().as_deref().unwrap_or("not known on this system"));
}
