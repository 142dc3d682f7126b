//! Reads the tables in `tests/cases/istio`. One set of tests holds `check` to them, and another holds a real istiod to them.

use std::collections::BTreeMap;

use rollcall::{model::object::Kind, validation::manifest};
use serde::Deserialize;
use serde_json::{Value, json};

/// Who else notices that an object is wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Judge {
    #[default]
    Cluster,
    Envoy,
    Nobody,
}

#[derive(Debug)]
pub struct Single {
    pub object: Value,
    /// The path of its error. `None` if it is valid.
    pub at: Option<String>,
    pub judge: Judge,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mesh {
    #[serde(default)]
    pub works: bool,
    #[serde(default)]
    pub findings: Vec<String>,
    #[serde(default = "shop")]
    pub clients: Vec<String>,
    objects: BTreeMap<String, Value>,
}

fn shop() -> Vec<String> {
    vec!["shop".to_owned()]
}

/// A table is read as the spec of a manifest, which resolves its aliases and merge keys.
fn table(text: &str) -> Value {
    let wrapped = format!("apiVersion: v1\nkind: Table\nspec:\n  {}", text.replace('\n', "\n  "));
    manifest::parse(wrapped.as_bytes()).unwrap().remove(0).value["spec"].take()
}

/// `place` is `NAMESPACE/NAME`.
pub fn manifest(kind: &str, place: &str, spec: &Value) -> Value {
    let (namespace, name) = place.split_once('/').unwrap();
    let version = if kind == "Service" {
        "v1".to_owned()
    } else {
        Kind::find(kind).unwrap().api_resource().api_version
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// A route on the Gateway `edge`. Its first rule answers `/mark` with `mark`.
pub fn marked_route(name: &str, mark: &str, more: &[Value]) -> Value {
    let first = json!({"match": [{"uri": {"exact": "/mark"}}], "directResponse": {"status": 200, "body": {"string": mark}}});
    let spec = json!({"hosts": ["*"], "gateways": ["edge"], "http": ([&[first], more].concat())});
    manifest("VirtualService", &format!("default/{name}"), &spec)
}

/// Each object has a name of its own.
pub fn singles() -> Vec<Single> {
    let table = table(include_str!("../cases/istio/objects.yaml"));
    let mut all = Vec::new();
    for (group, cases) in table.as_object().unwrap() {
        for (index, case) in cases.as_array().unwrap().iter().enumerate() {
            let (name, value) = (format!("{group}-{index}"), &case["value"]);
            let place = format!("default/{name}");
            let (object, root) = match group.as_str() {
                "rules" => (marked_route(&name, &name, std::slice::from_ref(value)), "spec.http[1]"),
                "patches" => {
                    let mut patch = json!({"operation": case["operation"], "value": value});
                    patch.as_object_mut().unwrap().retain(|_, field| !field.is_null());
                    let spec = json!({"configPatches": [{"applyTo": case["applyTo"], "patch": patch}]});
                    (manifest("EnvoyFilter", &place, &spec), "spec.configPatches[0].patch.value")
                }
                _ => (manifest(case["kind"].as_str().unwrap(), &place, value), ""),
            };
            let at = case["at"].as_str().map(|at| format!("{root}.{at}").trim_matches('.').to_owned());
            all.push(Single {
                object,
                at,
                judge: Option::deserialize(&case["judge"]).unwrap().unwrap_or_default(),
            });
        }
    }
    all
}

pub fn meshes() -> BTreeMap<String, Mesh> {
    let cases: BTreeMap<String, Value> =
        serde_json::from_value(table(include_str!("../cases/istio/meshes.yaml"))).unwrap();
    let read = |(name, case): (String, Value)| {
        let mesh = serde_json::from_str(&case.to_string().replace('$', &name)).unwrap();
        (name, mesh)
    };
    cases.into_iter().map(read).collect()
}

/// The Gateway that the meshes share. Its Pods have the label `app=edge`.
pub fn gateway() -> Value {
    let server = json!({"port": {"number": 8080, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]});
    manifest("Gateway", "edge/in", &json!({"selector": {"app": "edge"}, "servers": [server]}))
}

impl Mesh {
    /// The rule of each `VirtualService` has that object's name.
    pub fn manifests(&self) -> Vec<Value> {
        let expand = |(key, spec): (&String, &Value)| {
            let (kind, place) = key.split_once(' ').unwrap();
            let mut object = manifest(kind, place, spec);
            let mut take = |key: &str| object["spec"].as_object_mut().unwrap().remove(key);
            if let Some(to) = take("to") {
                let matches = take("match").unwrap_or(json!([]));
                let rule = json!({"name": object["metadata"]["name"], "match": matches, "route": [{"destination": to}]});
                object["spec"]["http"] = json!([rule]);
            } else if kind == "Service"
                && let Some(exports) = take("exportTo")
            {
                object["metadata"]["annotations"] = json!({"networking.istio.io/exportTo": exports});
            }
            object
        };
        self.objects.iter().map(expand).collect()
    }
}
