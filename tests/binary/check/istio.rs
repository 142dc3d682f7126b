//! `rollcall check` on Istio's objects, as people keep them.

use rollcall::{
    cli::{
        check,
        check::{Cluster, DryRun, Format, InputFile, Report, Setting},
    },
    model::resource::ResourceType,
    validation::{
        analysis::{Id, Object},
        manifest,
    },
};
use serde_json::json;

use crate::{
    check::{
        SCHEMA,
        command::{codes, run},
        filtered,
    },
    support::istio_cases::manifest as manifest_of,
};

const ROUTE: &str = "\
apiVersion: networking.istio.io/v1alpha3
kind: VirtualService
metadata:
  name: cart
spec:
  hosts: [cart]
  http:
  - route:
    - destination:
        host: cart
        subset: blue
";
const RULE: &str = "{apiVersion: networking.istio.io/v1beta1, kind: DestinationRule, metadata: {name: cart}, \
                    spec: {host: cart, subsets: [{name: blue, labels: {track: blue}}]}}";
const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {ports: [{port: 80}]}}";
const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: cart}, \
                          spec: {template: {metadata: {creationTimestamp: null, labels: {track: blue}}}}}";

fn offline(flags: &[&str], documents: &[&str]) -> Report {
    run(&[&["-"], flags].concat(), &documents.join("\n---\n")).unwrap()
}

fn laid_over(cluster: Cluster, documents: &[&str]) -> Report {
    let source = InputFile {
        file: "new.yaml".into(),
        documents: manifest::parse(documents.join("\n---\n").as_bytes()),
    };
    let setting = Setting {
        namespace: "shop",
        root_namespace: "rollcall-system",
        istio_namespace: "istio-system",
        cluster_domain: "cluster.local",
    };
    check::review(&SCHEMA, &[source], setting, Some(cluster))
}

fn holding(documents: &[&str]) -> Cluster {
    let documents = manifest::parse(documents.join("\n---\n").as_bytes()).unwrap();
    let objects = documents.iter().map(|document| Object::read(&document.value, "shop").unwrap().unwrap());
    Cluster { objects: objects.collect(), ..Cluster::default() }
}

#[test]
fn a_finding_is_printed_with_its_kind_and_the_line_of_its_field() {
    let report = offline(&["-n", "shop"], &[ROUTE, SERVICE]);
    assert_eq!(report.exit_status(), 3);
    assert_eq!(
        report.render(Format::Text),
        "<stdin>:11: error[IST0101]: VirtualService shop/cart: spec.http[0].route[0].destination.subset: \
         no DestinationRule defines the subset \"blue\" of \"cart\"; add one that does\n\
         Checked 1 Istio object in 1 file: 1 error, 0 warnings. \
         Not checked: the rest of what Istio's webhook refuses (add --cluster).\n"
    );
}

#[test]
fn whatever_makes_pods_stands_in_for_them() {
    assert_eq!(codes(&offline(&[], &[ROUTE, RULE, SERVICE])), ["IST0173"]);
    let cron = "{apiVersion: batch/v1, kind: CronJob, metadata: {name: cart}, \
                spec: {jobTemplate: {spec: {template: {metadata: {labels: {track: blue}}}}}}}";
    for maker in [DEPLOYMENT, &DEPLOYMENT.replace("Deployment", "StatefulSet"), cron] {
        assert_eq!(offline(&[], &[ROUTE, RULE, SERVICE, maker]).entries, [], "{maker}");
    }
}

#[test]
fn a_namesake_kind_from_another_group_is_skipped() {
    let gateway = "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge}, spec: {selector: 1}}";
    let report = offline(&[], &[gateway, &SERVICE.replace("v1", "serving.knative.dev/v1")]);
    assert_eq!((codes(&report), report.istio_objects, report.skipped), (vec![], 0, 2));
}

fn gateway(label: &str, port: u16) -> String {
    let server = json!({"port": {"number": port, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]});
    manifest_of("Gateway", "shop/edge", &json!({"selector": {"istio": label}, "servers": [server]}))
        .to_string()
}

#[test]
fn the_usual_gateways_are_assumed_only_without_a_cluster() {
    for (label, port) in
        [("ingressgateway", 443), ("ingressgateway", 8080), ("egressgateway", 80), ("ingress", 80)]
    {
        assert_eq!(offline(&[], &[&gateway(label, port)]).entries, []);
    }
    assert_eq!(codes(&offline(&[], &[&gateway("ingressgateway", 444)])), ["IST0162"]);
    assert_eq!(codes(&laid_over(holding(&[]), &[&gateway("ingressgateway", 443)])), ["IST0101"]);
}

#[test]
fn a_gateway_in_the_files_takes_the_place_of_the_assumed_one() {
    let pods = DEPLOYMENT.replace("track: blue", "istio: ingressgateway");
    let service = SERVICE.replace("ports:", "selector: {istio: ingressgateway}, ports:");
    assert_eq!(offline(&[], &[&gateway("ingressgateway", 80), &pods, &service]).entries, []);
    assert_eq!(codes(&offline(&[], &[&gateway("ingressgateway", 443), &pods, &service])), ["IST0162"]);
}

#[test]
fn an_assumed_gateway_may_run_in_any_namespace_but_the_services_own() {
    let route = ROUTE.replace("subset: blue", "").replace("  http:", "  gateways: [edge]\n  http:");
    let with = |exports: &str| {
        let annotations = format!("name: cart, annotations: {{networking.istio.io/exportTo: '{exports}'}}");
        offline(
            &["-n", "shop"],
            &[&gateway("ingressgateway", 80), &route, &SERVICE.replace("name: cart", &annotations)],
        )
    };
    assert_eq!((codes(&with("gateways")), codes(&with("."))), (vec![], vec!["IST0101"]));
}

#[test]
fn a_cluster_that_accepts_an_unknown_field_overrules_the_built_in_schema() {
    let route = ROUTE.replace("subset: blue", "newField: 1");
    let with = |dry_run| {
        let dry_runs = [(Id::new("VirtualService", "shop", "cart"), dry_run)].into();
        laid_over(Cluster { dry_runs, ..holding(&[SERVICE]) }, &[&route])
    };
    assert_eq!(with(DryRun::Accepted).entries, []);
    assert_eq!(codes(&with(DryRun::Skipped("it is down".into()))), ["IST0106"]);
}

#[test]
fn a_namespace_in_use_is_taken_to_be_in_the_mesh_unless_the_files_say_otherwise() {
    let policy = "{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: own}, \
                  spec: {rules: [{from: [{source: {namespaces: [shop]}}]}]}}";
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}";
    assert_eq!(offline(&["-n", "shop"], &[policy, DEPLOYMENT]).entries, []);
    assert_eq!(codes(&offline(&["-n", "shop"], &[policy, DEPLOYMENT, namespace])), ["IST0127"]);
    assert_eq!(offline(&["-n", "shop", "--istio-namespace", "shop"], &[policy, namespace]).entries, []);
}

#[test]
fn of_two_definitions_the_last_is_checked_and_the_first_gets_a_warning() {
    let report = offline(&[], &[ROUTE, &ROUTE.replace("subset: blue", ""), SERVICE]);
    assert_eq!(
        (codes(&report), report.entries[0].line, report.exit_status()),
        (vec!["DuplicateObject"], 4, 0)
    );
}

#[test]
fn a_service_that_cannot_be_read_is_not_left_out_in_silence() {
    let report = offline(&[], &[&SERVICE.replace("80", "http")]);
    assert_eq!(codes(&report), ["UnreadableObject"]);
    assert!(report.entries[0].message.starts_with("spec.ports[0].port: must be a port number"), "{report:?}");
}

#[test]
fn a_cluster_supplies_what_the_files_lack_and_its_old_faults_are_not_reported() {
    let broken = RULE.replace("cart", "gone");
    assert_eq!(laid_over(holding(&[RULE, SERVICE, DEPLOYMENT, &broken]), &[ROUTE]).entries, []);
}

#[test]
fn what_the_files_would_break_in_a_cluster_is_reported() {
    let report = laid_over(
        holding(&[ROUTE, RULE, SERVICE, DEPLOYMENT]),
        &[&RULE.replace("name: blue", "name: green")],
    );
    assert_eq!(report.exit_status(), 3);
    assert!(
        report.render(Format::Text).starts_with("<cluster>: error[IST0101]: VirtualService shop/cart: "),
        "{report:?}"
    );
}

#[test]
fn a_clusters_xdsconfig_meets_a_reference_unless_the_files_replace_it() {
    let url = "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy";
    let config = |name: &str, resource| {
        let metadata = json!({"name": name, "namespace": "shop"});
        json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "XdsConfig", "metadata": metadata, "spec": {"resources": [resource]}})
    };
    let user =
        config("web", filtered(&json!({"@type": url, "stat_prefix": "s", "cluster": "c"}))).to_string();
    for (name, expected) in [("base", vec![]), ("web", vec!["MissingReference"])] {
        let xdsconfigs = vec![config(name, json!({"@type": ResourceType::Cluster.url(), "name": "c"}))];
        assert_eq!(codes(&laid_over(Cluster { xdsconfigs, ..Cluster::default() }, &[&user])), expected);
    }
}

#[test]
fn a_misspelt_istio_kind_does_not_pass_as_checked() {
    let report = offline(&[], &[&ROUTE.replace("VirtualService", "Virtualservice")]);
    assert_eq!((codes(&report), report.istio_objects), (vec!["UnknownKind"], 0));
    assert!(report.entries[0].message.ends_with("did you mean VirtualService?"), "{report:?}");
}

#[test]
fn a_misspelt_service_kind_and_a_name_that_kubernetes_refuses_are_reported() {
    let report =
        offline(&[], &[&SERVICE.replace("Service", "SERVICE"), &RULE.replace("name: cart", "name: Cart")]);
    assert_eq!(codes(&report), ["UnknownKind", "IST0106", "IST0174"]);
}

#[test]
fn a_whole_number_may_have_a_point() {
    let route = ROUTE.replace("subset: blue", "port: {number: 80.0}");
    assert_eq!(offline(&[], &[&route, SERVICE]).entries, []);
}
