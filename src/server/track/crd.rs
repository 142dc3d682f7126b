//! Which version of a CRD to use, and whether its schema can hold our conditions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use serde_json::Value;

use crate::model::{
    object::{Definition, Kind},
    status::{PASSED_VALIDATION, RECONCILED, RECONCILING, Reason, STALLED},
};

const FIELDS: [&str; 6] = ["type", "status", "reason", "message", "observedGeneration", "lastTransitionTime"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Installed {
    pub(super) kind: &'static Kind,
    /// `kind` has it too, but kinds are equal whatever their versions.
    pub(super) version: &'static str,
    /// A CRD that is created again has other objects.
    uid: Option<String>,
    /// Why no status can be written.
    pub(super) flaw: Option<String>,
    pub(super) holds_counts: bool,
}

impl Installed {
    /// `None` while it serves no version.
    pub(super) fn read(crd: &CustomResourceDefinition, kstatus: bool) -> anyhow::Result<Option<Self>> {
        let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_established = conditions.any(|c| c.type_ == "Established" && c.status == "True");
        let served = crd.spec.versions.iter().filter(|version| version.served && is_established);
        // The stored version needs no conversion webhook.
        let best = served.map(|v| (v, flaw(v, kstatus))).max_by_key(|(v, flaw)| (flaw.is_none(), v.storage));
        let Some((version, flaw)) = best else { return Ok(None) };
        let names = &crd.spec.names;
        let singular = names.singular.iter().filter(|singular| !singular.eq_ignore_ascii_case(&names.kind));
        let kind = Definition {
            kind: names.kind.clone(),
            plural: names.plural.clone(),
            short_names: names.short_names.iter().flatten().chain(singular).cloned().collect(),
            group: crd.spec.group.clone(),
            version: version.name.clone(),
            namespaced: crd.spec.scope == "Namespaced",
        }
        .learn_tracked()?;
        Ok(Some(Self {
            kind,
            version: kind.version,
            uid: crd.metadata.uid.clone(),
            flaw,
            holds_counts: check_counts(&schema(version)).is_ok(),
        }))
    }
}

fn schema(version: &CustomResourceDefinitionVersion) -> Value {
    let schema = version.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref());
    serde_json::to_value(schema).unwrap_or_default()
}

fn flaw(version: &CustomResourceDefinitionVersion, kstatus: bool) -> Option<String> {
    if version.subresources.as_ref().is_none_or(|subresources| subresources.status.is_none()) {
        return Some("it has no status subresource".to_owned());
    }
    check(&schema(version), kstatus).err()
}

/// Whether the status keeps the counts that come with `--kstatus`.
fn check_counts(root: &Value) -> Result<(), String> {
    let status = field(root, "status", "")?;
    for (name, ty) in
        [("progress", "object"), ("proxies", "string"), ("waitingFor", "array"), ("rejections", "array")]
    {
        expect_type(field(status, name, "")?, &[ty], "")?;
    }
    field(field(status, "progress", "")?, "acked", "").map(drop)
}

/// The schema of an object's field, which is null if anything goes.
fn field<'a>(schema: &'a Value, name: &str, path: &str) -> Result<&'a Value, String> {
    let (stated, others) = (&schema["properties"][name], &schema["additionalProperties"]);
    if stated.is_object() {
        Ok(stated)
    } else if others.is_object() {
        Ok(others)
    } else if schema.is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true {
        Ok(&Value::Null)
    } else {
        Err(format!("its schema has no {path}"))
    }
}

fn expect_type(schema: &Value, types: &[&str], path: &str) -> Result<(), String> {
    match schema["type"].as_str() {
        Some(other) if !types.contains(&other) => {
            Err(format!("{path} has the type {other}, not {}", types[0]))
        }
        _ => Ok(()),
    }
}

fn check(root: &Value, kstatus: bool) -> Result<(), String> {
    let status = field(root, "status", "status")?;
    let mut types = vec![RECONCILED, PASSED_VALIDATION];
    if kstatus {
        types.extend([RECONCILING, STALLED]);
        let generation = &status["properties"]["observedGeneration"];
        expect_type(generation, &["integer", "number"], "status.observedGeneration")?;
    }
    let conditions = field(status, "conditions", "status.conditions")?;
    expect_type(conditions, &["array"], "status.conditions")?;
    let item = &conditions["items"];
    expect_type(item, &["object"], "status.conditions[]")?;
    let reasons = Reason::ALL.map(Reason::as_str);
    // Without observedGeneration, `kubectl wait` would take the True of one generation for the next's.
    let needed: [(&str, &[&str], &[&str]); 4] = [
        ("type", &["string"], &types),
        ("status", &["string"], &["True", "False", "Unknown"]),
        ("reason", &["string"], &reasons),
        ("observedGeneration", &["integer", "number"], &[]),
    ];
    for (name, types, values) in needed {
        let path = format!("status.conditions[].{name}");
        let schema = field(item, name, &path)?;
        expect_type(schema, types, &path)?;
        let is_barred =
            |value| schema["enum"].as_array().is_some_and(|all| !all.iter().any(|one| one == value));
        if let Some(value) = values.iter().find(|value| is_barred(**value)) {
            return Err(format!("{path} may not be {value}"));
        }
    }
    let message = &item["properties"]["message"];
    if let Some(length) = message["maxLength"].as_u64().filter(|length| *length < 1024) {
        return Err(format!("status.conditions[].message may have only {length} characters, not 1024"));
    }
    let mut required = item["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !FIELDS.contains(name) && item["properties"][name]["default"].is_null()) {
        Some(name) => Err(format!("its schema requires status.conditions[].{name}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(root: &Value) -> Result<(), String> {
        super::check(root, false)
    }

    fn object(properties: &Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    fn with_item(change: impl FnOnce(&mut Value)) -> Result<(), String> {
        let text = json!({"type": "string"});
        let fields =
            json!({"type": text, "status": text, "reason": text, "observedGeneration": {"type": "integer"}});
        let mut item = object(&fields);
        change(&mut item);
        check(&object(&json!({"status": object(&json!({"conditions": {"type": "array", "items": item}}))})))
    }

    #[test]
    fn a_schema_holds_conditions_if_it_names_their_fields_or_keeps_unknown_ones() {
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        assert_eq!(with_item(|_| ()), Ok(()));
        assert_eq!(with_item(|item| *item = open.clone()), Ok(()));
        assert_eq!(check(&object(&json!({"status": open}))), Ok(()));
        assert_eq!((check(&open), check_counts(&open)), (Ok(()), Ok(())));
        let foreign = object(&json!({"status": object(&json!({"progress": {"type": "string"}}))}));
        assert!(check_counts(&foreign).is_err());
    }

    #[test]
    fn each_flaw_is_named() {
        let flaw = |change: fn(&mut Value)| with_item(change).unwrap_err();
        assert_eq!(check(&object(&json!({}))).unwrap_err(), "its schema has no status");
        let closed = json!({"x-kubernetes-preserve-unknown-fields": true, "properties": {"status": {"type": "object"}}});
        assert_eq!(check(&closed).unwrap_err(), "its schema has no status.conditions");
        assert_eq!(
            flaw(|item| item["properties"]["observedGeneration"] = Value::Null),
            "its schema has no status.conditions[].observedGeneration"
        );
        assert_eq!(
            flaw(|item| item["properties"]["observedGeneration"]["type"] = "string".into()),
            "status.conditions[].observedGeneration has the type string, not integer"
        );
        assert_eq!(
            flaw(|item| item["properties"]["type"]["enum"] = json!(["Ready"])),
            "status.conditions[].type may not be Reconciled"
        );
        assert_eq!(
            flaw(|item| item["required"] = json!(["type", "severity"])),
            "its schema requires status.conditions[].severity"
        );
    }
}
