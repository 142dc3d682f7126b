//! `rollcall check` on the inputs in `tests/cases/istio`.

use rollcall::{
    cli::check::{Format, Report},
    model::finding::Level,
};
use serde_json::{Value as Json, json};

use crate::{
    check::command::{codes, run},
    support::istio_cases::{self, Single},
};

fn check(objects: &[Json]) -> Report {
    run(&["-"], &objects.iter().map(Json::to_string).collect::<Vec<_>>().join("\n")).unwrap()
}

/// Each finding's level, code, object and path.
fn file(name: &str, flags: &[&str]) -> Vec<String> {
    let path = format!("{}/tests/cases/istio/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    let entries = run(&[&[&*path], flags].concat(), "").unwrap().entries.into_iter();
    entries
        .map(|it| {
            format!("{:?} {} {} {}", it.level, it.code, it.name, it.message.split(": ").next().unwrap())
        })
        .collect()
}

#[test]
fn each_single_object_gets_just_the_error_that_it_should() {
    let cases = istio_cases::singles();
    let report = check(&cases.iter().map(|case| case.object.clone()).collect::<Vec<_>>());
    // The objects refer to a Gateway and to hosts that are not there.
    let own = report.entries.iter().filter(|entry| entry.code == "IST0106" || !entry.code.starts_with("IST"));
    let wrong = cases.iter().filter_map(|Single { object, at, .. }| {
        let found: Vec<_> = own.clone().filter(|entry| object["metadata"]["name"] == entry.name).collect();
        let paths: Vec<_> =
            found.iter().map(|entry| (entry.level, entry.message.split(": ").next().unwrap())).collect();
        (paths != Vec::from_iter(at.as_deref().map(|at| (Level::Error, at))))
            .then(|| format!("{object}: {found:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn each_mesh_gets_the_findings_that_it_should() {
    let labels = json!({"app": "edge"});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "edge", "namespace": "edge", "labels": labels}});
    let service = istio_cases::manifest(
        "Service",
        "edge/edge",
        &json!({"selector": labels, "ports": [{"port": 8080}]}),
    );
    for (name, mesh) in istio_cases::meshes() {
        let report =
            check(&[mesh.manifests(), vec![pod.clone(), service.clone(), istio_cases::gateway()]].concat());
        let mut found: Vec<_> =
            report.entries.iter().map(|entry| format!("{:?} {}", entry.level, entry.code)).collect();
        found.sort();
        assert_eq!(found, mesh.findings, "{name}: {}", report.render(Format::Text));
    }
}

#[test]
fn what_the_webhook_would_refuse_is_an_error() {
    let expected = [
        "no-action spec.http[0]",
        "no-weights spec.http[0].route",
        "misspelt spec.http[0].retires",
        "misspelt spec.http[0].timeout",
    ];
    let errors: Vec<_> =
        file("webhook-faults", &[]).into_iter().filter(|found| found.starts_with("Error")).collect();
    assert_eq!(errors, expected.map(|place| format!("Error IST0106 {place}")));
}

#[test]
fn a_patch_that_istiod_would_drop_is_an_error() {
    let expected =
        "Error InvalidValue hops spec.configPatches[0].patch.value.typed_config.xff_num_trusted_hops";
    assert_eq!(file("envoyfilter-dropped", &[]), [expected]);
}

#[test]
fn the_cluster_domain_completes_the_names_of_services() {
    assert_eq!(file("cluster-domain", &[]), ["Error IST0101 cart spec.http[0].route[0].destination.host"]);
    assert_eq!(file("cluster-domain", &["--cluster-domain", "site.internal"]), [""; 0]);
}

#[test]
fn a_patch_is_merged_into_the_workload_of_its_name() {
    assert_eq!(
        file("patch-hides-workload", &[]),
        ["Warning DuplicateObject door metadata.name", "Warning IST0162 door spec.servers[0].port"]
    );
}

#[test]
fn wildcards_and_ports_are_read_as_istiod_reads_them() {
    assert_eq!(
        file("wildcard-destination", &[]),
        ["Error IST0101 pool spec.http[0].route[0].destination.host"]
    );
    assert_eq!([file("wildcard-rule", &[]), file("same-port-route", &[])], [[""; 0]; 2]);
}

#[test]
fn the_summary_names_the_types_of_patches_that_were_not_checked() {
    let patches = istio_cases::singles().into_iter().map(|case| case.object);
    let alpn: Vec<_> = patches.filter(|object| object.to_string().contains(".alpn.")).collect();
    assert_eq!(
        check(&alpn).render(Format::Text),
        "Checked 1 Istio object in 1 file: 0 errors, 0 warnings. Not checked: the rest of what Istio's webhook refuses \
         (add --cluster); patches' content of type \"istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig\".\n"
    );
}

#[test]
fn a_version_that_is_not_served_and_a_field_beside_the_spec_are_errors() {
    let mut filter = istio_cases::manifest("EnvoyFilter", "shop/a", &json!({}));
    (filter["apiVersion"], filter["configPatches"]) = ("networking.istio.io/v1".into(), json!([]));
    let messages: Vec<_> = check(&[filter]).entries.into_iter().map(|entry| entry.message).collect();
    assert_eq!(
        messages,
        [
            r#"apiVersion: EnvoyFilter is served as networking.istio.io/v1alpha3, not "networking.istio.io/v1""#,
            r#"configPatches: an object has no field "configPatches"; it belongs under spec"#,
        ]
    );
}

#[test]
fn a_helm_template_gets_the_advice_to_render_it() {
    let rule = "apiVersion: networking.istio.io/v1\nkind: DestinationRule\nmetadata:\n  name: cart\nspec:\n  host: HOST\n";
    let templates = [
        rule.replace("HOST", "{{ .Values.host }}"),
        rule.replace("HOST", "\"{{ .Values.host }}\""),
        format!("{{{{- if .Values.enabled }}}}\n{rule}{{{{- end }}}}\n"),
        "apiVersion: v2\nname: shop\nversion: 1.0.0\n".to_owned(),
    ];
    for template in templates {
        let report = run(&["-"], &template).unwrap();
        assert!(report.entries[0].message.ends_with("helm template CHART | rollcall check -"), "{report:?}");
    }
    let slip = run(&["-"], "# {{ .Values.host }}\na: b: c\n").unwrap();
    assert!(codes(&slip) == ["Syntax"] && !slip.entries[0].message.contains("Helm"), "{slip:?}");
}
