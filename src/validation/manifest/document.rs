//! Recognises Kubernetes objects, and says what to do about documents that are not.

use serde_json::Value as Json;

use super::{
    ParseError,
    node::{Content, Node},
    template::RENDER_ADVICE,
};
use crate::{
    model::finding::{describe, nearest, path, quote},
    validation::{envoy, envoy::BOOTSTRAP_ADVICE},
};

const API_VERSION: &str = "rollcall.dev/v1alpha1";
const GROUP_PREFIX: &str = "rollcall.dev/";
const KIND: &str = "XdsConfig";
const TOP_LEVEL_KEYS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA_KEYS: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// One Kubernetes object from a file.
#[derive(Clone, Debug)]
pub struct Document {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    /// Never empty for an `XdsConfig`. Other kinds, such as a Kustomization, may have none.
    pub name: String,
    /// The whole object.
    pub value: Json,
    pub line: usize,
    source: Node,
}

impl Document {
    pub fn is_xdsconfig(&self) -> bool {
        self.api_version == API_VERSION && self.kind == KIND
    }

    /// The line of a finding's path. For a field that is missing, the line of what should hold it.
    pub fn line_of(&self, path: &str) -> usize {
        self.source.line_of(path)
    }

    fn error(&self, code: &'static str, path: &str, cause: impl Into<String>) -> ParseError {
        ParseError::new(code, self.line_of(path), cause)
    }

    /// Refuses a misspelt `kind` or `apiVersion`. The object would otherwise be skipped silently as some other kind.
    fn check_identity(&self) -> Result<(), ParseError> {
        if self.kind.eq_ignore_ascii_case(KIND) && self.api_version != API_VERSION {
            let cause = format!("an {KIND} has apiVersion {API_VERSION}, not {}", quote(&self.api_version));
            return Err(self.error("InvalidObject", "apiVersion", cause));
        }
        if self.api_version.starts_with(GROUP_PREFIX) && self.kind != KIND {
            let cause = format!("unknown kind {}; did you mean {KIND}?", quote(&self.kind));
            return Err(self.error("InvalidObject", "kind", cause));
        }
        Ok(())
    }

    fn check_keys(&self, parent: &str, json: &Json, known: &[&str]) -> Result<(), ParseError> {
        let mut keys = json.as_object().into_iter().flat_map(|entries| entries.keys());
        let Some(key) = keys.find(|key| !known.contains(&key.as_str())) else { return Ok(()) };
        let hint = match (key.as_str(), nearest(key, known)) {
            ("resources" | "selector" | "endpointsFrom" | "secretsFrom", _) => {
                "it belongs under spec".to_owned()
            }
            ("spec", _) => "it belongs at the top level".to_owned(),
            (key, _) if METADATA_KEYS.contains(&key) => "it belongs under metadata".to_owned(),
            (_, Some(near)) => format!("did you mean {near:?}?"),
            (_, None) => format!("the fields here include {}", known[..4].join(", ")),
        };
        let path = path::key(parent, key);
        Err(self.error("UnknownField", &path, format!("an {KIND} has no field {path}; {hint}")))
    }

    fn check_xdsconfig(&self) -> Result<(), ParseError> {
        let metadata = &self.value["metadata"];
        self.check_keys("", &self.value, &TOP_LEVEL_KEYS)?;
        self.check_keys("metadata", metadata, &METADATA_KEYS)?;
        let refuse = |path: &str, what: &str, found| {
            Err(self.error(
                "InvalidObject",
                path,
                format!("{path} must be {what}, found {}", describe(found)),
            ))
        };
        if self.name.len() > 253 || !self.name.split('.').all(is_dns_label) {
            return refuse(
                "metadata.name",
                "a name of lower-case letters, digits, \"-\" and \".\"",
                &metadata["name"],
            );
        }
        let is_namespace = |name: &str| name.is_empty() || (name.len() <= 63 && is_dns_label(name));
        let namespace = &metadata["namespace"];
        if !namespace.is_null() && !namespace.as_str().is_some_and(is_namespace) {
            return refuse("metadata.namespace", "a name of lower-case letters, digits and \"-\"", namespace);
        }
        Ok(())
    }

    /// Refuses the last object of a file if the file looks cut short, because serving what is left
    /// would take every resource away.
    pub(super) fn check_complete(&self) -> Result<(), ParseError> {
        let spec = &self.value["spec"];
        if self.is_xdsconfig() && (spec.is_null() || spec.get("resources").is_some_and(Json::is_null)) {
            let cause = "the file stops before this object's resources; if it is meant to have none, write \
                         \"resources: []\" under spec";
            return Err(self.error("Incomplete", "spec.resources", cause));
        }
        Ok(())
    }
}

pub(crate) fn is_dns_label(label: &str) -> bool {
    label.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && !label.is_empty()
        && label.trim_matches('-') == label
}

/// Adds the objects that `node` stands for: none, itself, or the items of a list.
pub(super) fn collect(node: &Node, documents: &mut Vec<Document>) -> Result<(), ParseError> {
    let text = |key| match &*node.get(key)?.content {
        Content::Scalar(Json::String(text)) if !text.is_empty() => Some(text.clone()),
        _ => None,
    };
    if matches!(*node.content, Content::Scalar(Json::Null)) {
        return Ok(());
    }
    let (Some(api_version), Some(kind)) = (text("apiVersion"), text("kind")) else {
        return Err(not_an_object(node));
    };
    if kind == "List" || (kind.ends_with("List") && node.get("items").is_some()) {
        return match node.get("items").map(|items| &*items.content) {
            Some(Content::List(items)) => items.iter().try_for_each(|item| collect(item, documents)),
            _ => Err(ParseError::new("InvalidObject", node.line_of("items"), "a List needs a list of items")),
        };
    }
    let value = node.to_json();
    let metadata = |key| value["metadata"][key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let (namespace, name) = (metadata("namespace"), metadata("name").unwrap_or_default());
    let document =
        Document { api_version, kind, namespace, name, value, line: node.line, source: node.clone() };
    document.check_identity()?;
    if document.is_xdsconfig() {
        document.check_xdsconfig()?;
    }
    documents.push(document);
    Ok(())
}

fn not_an_object(node: &Node) -> ParseError {
    let json = node.to_json();
    let is_typed = |json: &Json| json.get("@type").is_some();
    let cause = if envoy::is_bootstrap(&json) {
        return ParseError::new("Bootstrap", node.line, BOOTSTRAP_ADVICE);
    } else if is_typed(&json) || is_typed(&json[0]) || is_typed(&json["resources"][0]) {
        format!(
            "Envoy resources must be listed under spec.resources of an object with apiVersion {API_VERSION}, \
             kind {KIND} and a metadata.name"
        )
    } else if ["apiVersion", "name", "version"].iter().all(|key| json.get(key).is_some()) {
        format!("this describes a Helm chart, so {RENDER_ADVICE}")
    } else if json.is_object() {
        let missing = if json["kind"].is_string() { "apiVersion" } else { "kind" };
        format!(
            "not a Kubernetes object: it has no {missing}; an {KIND} starts with \"apiVersion: {API_VERSION}\" and \"kind: {KIND}\""
        )
    } else {
        format!("expected a Kubernetes object, found {}", describe(&json))
    };
    ParseError::new("InvalidObject", node.line, cause)
}
