//! Turns one entry of `spec.resources` into a resource.

use serde_json::Value as Json;

use super::compile::expected;
use crate::{
    model::{
        finding::{Finding, nearest, path, quote},
        resource::{Resource, ResourceType},
    },
    validation::{
        envoy,
        envoy::{BOOTSTRAP_ADVICE, ConfigSource, Schema},
    },
};

/// Gives the resource whenever it has a type and a name, even if some findings are errors.
pub(super) fn read(
    schema: &Schema,
    json: &Json,
    at: &str,
    findings: &mut Vec<Finding>,
) -> Option<(Resource, Vec<ConfigSource>)> {
    let ty = resource_type(schema, json, at).map_err(|finding| findings.push(finding)).ok()?;
    let (body, mut found, sources) = schema.encode(ty, json, at);
    let resource = schema.inspect(ty, body);
    let name_at = path::key(at, name_key(ty, json));
    match &resource {
        // Our own encoding fails to decode only at the recursion limit, which Envoy shares.
        Err(_) => found.push(Finding::error("TooDeep", at, "nested more than 100 protobuf messages deep")),
        Ok(resource) if &*resource.key.name == "*" => {
            found.push(Finding::error(
                "ReservedName",
                name_at,
                "in xDS, \"*\" means every resource; choose another name",
            ));
        }
        Ok(resource) if resource.key.name.is_empty() => {
            found.retain(|finding| finding.path != name_at || finding.code == "InvalidValue");
            // A name that is misspelt or of the wrong type has been reported already.
            let keys = json.as_object().into_iter().flat_map(|entries| entries.keys());
            let written_at = nearest(envoy::name_field(ty), keys).map(|key| path::key(at, key));
            if !found.iter().any(|finding| Some(&finding.path) == written_at.as_ref()) {
                let cause = format!("a {ty} needs a {}, by which proxies know it", envoy::name_field(ty));
                found.push(Finding::error("MissingName", name_at, cause));
            }
        }
        Ok(_) => {}
    }
    findings.append(&mut found);
    resource.ok().filter(|resource| !resource.key.name.is_empty()).map(|resource| (resource, sources))
}

/// The key that holds the resource's name, as the user spelt it.
pub(super) fn name_key(ty: ResourceType, json: &Json) -> &'static str {
    if ty == ResourceType::Endpoints && json.get("clusterName").is_some() {
        "clusterName"
    } else {
        envoy::name_field(ty)
    }
}

fn resource_type(schema: &Schema, json: &Json, at: &str) -> Result<ResourceType, Finding> {
    if !json.is_object() {
        return Err(expected("InvalidValue", at, "an Envoy resource with an \"@type\"", json));
    }
    let type_at = path::key(at, "@type");
    let url = match &json["@type"] {
        Json::String(url) => url,
        Json::Null if envoy::is_bootstrap(json) => {
            return Err(Finding::error("Bootstrap", at, BOOTSTRAP_ADVICE));
        }
        Json::Null => {
            let cause = format!("a resource needs an \"@type\", such as {}", likely_type(json).url());
            return Err(Finding::error("MissingType", at, cause));
        }
        other => return Err(expected("InvalidValue", &type_at, "a type URL", other)),
    };
    let descriptor = schema.by_url(url).ok_or_else(|| schema.unknown_type(url, type_at.clone()))?;
    let canonical = format!("type.googleapis.com/{}", descriptor.full_name());
    let (code, cause) = match (ResourceType::from_url(&canonical), descriptor.full_name()) {
        (Some(ResourceType::Secret), _) => (
            "SecretRefused",
            "keys don't belong in this object; put them in a Kubernetes Secret, and name that in secretsFrom"
                .to_owned(),
        ),
        (Some(ty), _) if url.contains('/') => return Ok(ty),
        (Some(_), _) => ("UnknownType", format!("{} is not a URL; write {canonical}", quote(url))),
        (None, "envoy.config.bootstrap.v3.Bootstrap") => ("Bootstrap", BOOTSTRAP_ADVICE.to_owned()),
        (None, name) => {
            let served = ResourceType::ALL.iter().filter(|ty| **ty != ResourceType::Secret);
            let served = served.map(ToString::to_string).collect::<Vec<_>>().join(", ");
            ("UnsupportedType", format!("{name} is not served; a resource is one of {served}"))
        }
    };
    Err(Finding::error(code, type_at, cause))
}

/// Guesses from its fields what an entry without a type was meant to be.
fn likely_type(json: &Json) -> ResourceType {
    let has = |keys: &[&str]| keys.iter().any(|key| json.get(key).is_some());
    if has(&["address", "filter_chains", "filterChains", "api_listener", "apiListener"]) {
        ResourceType::Listener
    } else if has(&["virtual_hosts", "virtualHosts"]) {
        ResourceType::Routes
    } else if has(&["endpoints"]) {
        ResourceType::Endpoints
    } else if has(&["typed_config", "typedConfig"]) {
        ResourceType::Extension
    } else if has(&["layer"]) {
        ResourceType::Runtime
    } else {
        ResourceType::Cluster
    }
}
