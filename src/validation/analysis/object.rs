//! Reduces a whole Kubernetes object to what analysis needs of it.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::{
    istio::{DestinationRule, Gateway, Labelled, Policy, ServiceEntry, VirtualService},
    kubernetes::{Dataplane, Manifest, Service, Workload},
    labels::Labels,
};
use crate::model::{finding::Finding, istio_kinds::KINDS, text};

const SUPPRESS: &str = "galley.istio.io/analyze-suppress";

/// The namespace of a Namespace or a Node is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// Identifies a whole object. One that names no namespace is in `namespace`.
    pub fn of(json: &Json, namespace: &str) -> Self {
        let field = |key: &str| json["metadata"][key].as_str().filter(|text| !text.is_empty());
        let name = field("name").or(field("generateName")).unwrap_or_default();
        Self::new(string(&json["kind"]), field("namespace").unwrap_or(namespace), name)
    }
}

#[derive(Debug)]
pub struct Object {
    pub id: Id,
    pub(super) spec: Spec,
    /// Present for Istio's kinds, which alone get findings.
    pub(super) header: Option<Box<Header>>,
}

#[derive(Debug)]
pub(super) struct Header {
    pub(super) uid: String,
    pub(super) generation: i64,
    suppressed: String,
    /// The findings of the checks that look at this object alone.
    pub(super) faults: Vec<Finding>,
    /// The message of the `PassedValidation` condition that the object came with.
    pub(super) published: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Spec {
    VirtualService(Box<VirtualService>),
    DestinationRule(Box<DestinationRule>),
    Gateway(Box<Gateway>),
    ServiceEntry(Box<ServiceEntry>),
    Policy(Box<Policy>),
    Service(Box<Service>),
    /// A Pod, something that makes Pods, or a `WorkloadEntry`.
    Workload(Arc<Workload>),
    Namespace(Dataplane),
    Node(Labels),
    Malformed(Box<Unreadable>),
    /// An Istio kind that no analyzer reads.
    Opaque,
}

/// A field whose value has the wrong type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub path: String,
    pub cause: String,
}

impl Object {
    /// Reads an object of any kind, and gives `None` for a kind that has no part in analysis. One
    /// that names no namespace is in `namespace`.
    pub fn read(json: &Json, namespace: &str) -> Result<Option<Self>, Unreadable> {
        let group = string(&json["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group);
        if KINDS.iter().any(|kind| kind.group == group) {
            return Ok(Some(Self::istio(json, namespace)));
        }
        let mut id = Id::of(json, namespace);
        let template = |path: &str| {
            let template = path.split('.').fold(json, |json, field| &json[field]);
            parse::<Manifest>(template, path)
        };
        let spec = match (group, id.kind.as_str()) {
            _ if id.name.is_empty() => return Ok(None),
            ("", "Service") => parse::<Manifest>(json, "")?.service(),
            ("", "Namespace") => parse::<Manifest>(json, "")?.namespace(),
            ("", "Node") => parse::<Manifest>(json, "")?.node(),
            ("", "Pod") => parse::<Manifest>(json, "")?.pod(&id.namespace),
            ("batch", "CronJob") => template("spec.jobTemplate.spec.template")?.pod(&id.namespace),
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job")
            | ("", "ReplicationController")
            | ("argoproj.io", "Rollout")
            | ("apps.openshift.io", "DeploymentConfig") => template("spec.template")?.pod(&id.namespace),
            _ => return Ok(None),
        };
        if matches!(spec, Spec::Namespace(_) | Spec::Node(_)) {
            id.namespace.clear();
        }
        Ok(Some(Self { id, spec, header: None }))
    }

    /// Reads an object that is known to be Istio's. If it is malformed, that becomes its finding.
    pub fn istio(json: &Json, namespace: &str) -> Self {
        let (id, metadata) = (Id::of(json, namespace), &json["metadata"]);
        let spec = istio_spec(&id, json).unwrap_or_else(|fault| Spec::Malformed(Box::new(fault)));
        let mut conditions = json["status"]["conditions"].as_array().into_iter().flatten();
        let condition = conditions.find(|condition| condition["type"] == "PassedValidation");
        let header = Header {
            uid: string(&metadata["uid"]).to_owned(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            suppressed: string(&metadata["annotations"][SUPPRESS]).to_owned(),
            faults: Vec::new(),
            published: condition.map_or("", |condition| string(&condition["message"])).to_owned(),
        };
        Self { id, spec, header: Some(Box::new(header)) }
    }

    /// Adds what `validation::istio` found, so that it is reported and suppressed like any other finding.
    #[must_use]
    pub fn with_faults(mut self, faults: Vec<Finding>) -> Self {
        if let Some(header) = &mut self.header {
            header.faults = faults;
        }
        self
    }

    /// Marks a Pod as one that is only assumed to exist, and so may really be in another namespace.
    #[must_use]
    pub fn assumed(mut self) -> Self {
        if let Spec::Workload(workload) = &mut self.spec {
            Arc::make_mut(workload).is_assumed = true;
        }
        self
    }

    /// The value of a label on a Pod, or on the Pods that this object makes.
    pub fn pod_label(&self, key: &str) -> Option<&str> {
        let Spec::Workload(workload) = &self.spec else { return None };
        workload.labels.get(key)
    }

    pub fn is_istio(&self) -> bool {
        self.header.is_some()
    }

    pub(super) fn suppresses(&self, code: &str) -> bool {
        let mut codes = self.header.iter().flat_map(|header| header.suppressed.split(','));
        codes.any(|listed| ["*", code].contains(&listed.trim()))
    }
}

fn string(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

fn istio_spec(id: &Id, json: &Json) -> Result<Spec, Unreadable> {
    let spec = &json["spec"];
    Ok(match id.kind.as_str() {
        "VirtualService" => Spec::VirtualService(parse(spec, "spec")?),
        "DestinationRule" => Spec::DestinationRule(parse(spec, "spec")?),
        "Gateway" => Spec::Gateway(parse(spec, "spec")?),
        "ServiceEntry" => Spec::ServiceEntry(parse(spec, "spec")?),
        "Sidecar" | "Telemetry" | "AuthorizationPolicy" => Spec::Policy(parse(spec, "spec")?),
        "WorkloadEntry" => {
            let outer: Labelled = parse(&json["metadata"], "metadata")?;
            Spec::Workload(Arc::new(Workload {
                namespace: id.namespace.clone(),
                labels: parse::<Labelled>(spec, "spec")?.labels.overlaid(&outer.labels),
                ports: Box::default(),
                dataplane: Some(Dataplane::Sidecar),
                is_assumed: false,
            }))
        }
        _ => Spec::Opaque,
    })
}

fn parse<T: DeserializeOwned>(json: &Json, root: &str) -> Result<T, Unreadable> {
    serde_path_to_error::deserialize(as_stored(json)).map_err(|error| {
        let path = format!("{root}.{}", error.path()).trim_matches('.').to_owned();
        let cause = error.inner().to_string();
        let (found, wanted) = cause.rsplit_once(", expected ").unwrap_or((&cause, "another value"));
        let found = found.split_once(": ").map_or(found, |(_, found)| found);
        let wanted = match wanted {
            "u32" => "a port number",
            "a sequence" => "a list",
            wanted if wanted == "a map" || wanted.starts_with("struct ") => "a mapping",
            wanted => wanted,
        };
        Unreadable {
            path: text::line(&path, 200),
            cause: format!("must be {wanted}, found {}", text::line(found, 100)),
        }
    })
}

/// The API server drops a field that is null, and takes `80.0` for 80. Any other null is read
/// as an empty mapping.
fn as_stored(json: &Json) -> Json {
    match json {
        Json::Null => Json::Object(serde_json::Map::new()),
        Json::Array(items) => items.iter().map(as_stored).collect(),
        Json::Object(fields) => (fields.iter().filter(|(_, value)| !value.is_null()))
            .map(|(key, value)| (key.clone(), as_stored(value)))
            .collect(),
        Json::Number(number) => match number.to_string().strip_suffix(".0").map(str::parse::<i64>) {
            Some(Ok(whole)) => whole.into(),
            _ => json.clone(),
        },
        scalar => scalar.clone(),
    }
}
