//! Reads the parts of an Envoy bootstrap that served config must agree with.

use std::collections::HashSet;

use serde_json::Value as Json;

use super::{Schema, is_bootstrap, message::Message, read::Reader, sources};
use crate::model::{
    finding::{Finding, describe},
    resource::{Key, ResourceType},
};

const BOOTSTRAP: &str = "envoy.config.bootstrap.v3.Bootstrap";

#[derive(Clone, Debug, Default)]
pub struct Bootstrap {
    /// Its static clusters and listeners.
    pub statics: HashSet<Key>,
    /// The clusters through which it reaches its ADS server.
    pub ads_clusters: Vec<String>,
}

impl Bootstrap {
    /// Fails on the first fault that could hide a name. The rest is for Envoy to judge, which may know
    /// fields and extensions that we do not.
    pub fn read(schema: &Schema, json: &Json) -> Result<Self, Finding> {
        let refuse = |cause| Finding::error("Bootstrap", "", cause);
        if !json.is_object() {
            return Err(refuse(format!("expected a mapping, found {}", describe(json))));
        }
        if json.get("kind").is_some() {
            return Err(refuse("it is a Kubernetes object".to_owned()));
        }
        if !is_bootstrap(json) {
            return Err(refuse(
                "it has none of node, static_resources, dynamic_resources and admin".to_owned(),
            ));
        }
        let descriptor = schema.by_url(BOOTSTRAP).ok_or_else(|| refuse(format!("{BOOTSTRAP} is unknown")))?;
        let (outline, mut reader) = (outline(json, &[]), Reader::new(schema));
        let message = reader.plain(&descriptor, &outline, "").unwrap_or_else(|| Message::new(&descriptor));
        if let Some(fault) = reader.findings.into_iter().find(Finding::is_error) {
            return Err(fault);
        }
        let named = |ty, field| {
            let all = message.children("static_resources").flat_map(move |statics| statics.children(field));
            all.map(move |resource| Key::new(ty, resource.text("name")))
        };
        let ads = message.children("dynamic_resources").flat_map(|dynamic| dynamic.children("ads_config"));
        Ok(Self {
            statics: named(ResourceType::Cluster, "clusters")
                .chain(named(ResourceType::Listener, "listeners"))
                .collect(),
            ads_clusters: ads.flat_map(sources::clusters_of).collect(),
        })
    }
}

/// The paths of the fields that are read, in lower case and without underscores so that either spelling fits.
const READ: [&[&str]; 3] = [
    &["staticresources", "clusters", "name"],
    &["staticresources", "listeners", "name"],
    &["dynamicresources", "adsconfig", "grpcservices", "envoygrpc", "clustername"],
];

/// Keeps only the fields that lead to a name, and keys that look like misspellings of those fields.
fn outline(json: &Json, at: &[&str]) -> Json {
    match json {
        Json::Array(items) => items.iter().map(|item| outline(item, at)).collect(),
        Json::Object(entries) => {
            let kept = entries.iter().filter_map(|(key, value)| {
                let plain = key.replace('_', "").to_ascii_lowercase();
                let mut paths = READ.iter().filter_map(|path| path.get(..=at.len()));
                let path = paths
                    .find(|path| path.starts_with(at) && strsim::osa_distance(path[at.len()], &plain) <= 1)?;
                Some((key.clone(), outline(value, path)))
            });
            kept.collect()
        }
        other => other.clone(),
    }
}
