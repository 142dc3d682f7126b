//! The built-in schema against Istio's own CRDs.

use rollcall::validation::{istio, manifest};
use serde_json::{Value, json};

/// Values that between them set every field of the schema to a value of its type, and use every word of each enum.
fn samples(schema: &Value) -> Vec<Value> {
    if let Some(words) = schema["enum"].as_array() {
        return words.clone();
    }
    let within = |key: &str, schema| {
        samples(schema).into_iter().map(|sample| json!({key: sample})).collect::<Vec<_>>()
    };
    match (schema["type"].as_str().unwrap(), schema["properties"].as_object()) {
        ("array", _) => samples(&schema["items"]).into_iter().map(|sample| json!([sample])).collect(),
        (_, Some(fields)) => fields.iter().flat_map(|(key, field)| within(key, field)).collect(),
        ("object", _) if schema["additionalProperties"].is_object() => {
            within("80", &schema["additionalProperties"])
        }
        ("object", _) => vec![json!({})],
        ("boolean", _) => vec![json!(true)],
        ("string", _) => vec![json!("1s")],
        _ => vec![json!(schema["minimum"].as_i64().unwrap_or(0).max(1))],
    }
}

#[test]
#[ignore = "needs Istio's CRDs: run tests/real.sh"]
fn every_field_of_istios_crds_is_known_with_its_type() {
    let file = std::env::var("ISTIO_CRDS").expect("ISTIO_CRDS is not set: run tests/real.sh");
    let signs = [
        "has no field",
        "is served as",
        "must be one of",
        "must be text,",
        "a list,",
        "a mapping,",
        "true or",
        "must be a number",
        "a whole number",
    ];
    let (mut tried, mut wrong) = (0, Vec::new());
    for crd in manifest::read(file.as_ref()).unwrap() {
        let crd = &crd.value["spec"];
        for version in crd["versions"].as_array().unwrap() {
            let api_version =
                format!("{}/{}", crd["group"].as_str().unwrap(), version["name"].as_str().unwrap());
            for spec in samples(&version["schema"]["openAPIV3Schema"]["properties"]["spec"]) {
                let object = json!({"apiVersion": api_version, "kind": crd["names"]["kind"], "spec": spec});
                let mut findings = istio::check(&object).into_iter();
                wrong.extend(findings.find(|finding| signs.iter().any(|sign| finding.cause.contains(sign))));
                tried += 1;
            }
        }
    }
    assert!(tried > 1000 && wrong.is_empty(), "{tried} samples: {wrong:#?}");
}
