//! The `XdsConfig` custom resource definition.
//!
//! The server reads specs as raw JSON, so that a malformed one is called invalid and does not break
//! the watch. These types exist to generate the schema, and their doc comments are what
//! `kubectl explain` shows.

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, LabelSelector},
    util::intstr::IntOrString,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::status::{Progress, Rejection};

/// Envoy resources, and the proxies that get them.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "rollcall.dev",
    version = "v1alpha1",
    kind = "XdsConfig",
    shortname = "xds",
    namespaced,
    status = "XdsConfigStatus",
    doc = "Envoy resources to serve over ADS. The status says whether they have reached the proxies.",
    printcolumn = r#"{"name":"Valid","type":"string","jsonPath":".status.conditions[?(@.type==\"PassedValidation\")].status"}"#,
    printcolumn = r#"{"name":"Reconciled","type":"string","jsonPath":".status.conditions[?(@.type==\"Reconciled\")].status"}"#,
    printcolumn = r#"{"name":"Proxies","type":"string","jsonPath":".status.proxies"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Reconciled\")].reason"}"#,
    printcolumn = r#"{"name":"Warnings","type":"string","jsonPath":".status.conditions[?(@.reason==\"Warnings\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Generation","type":"integer","priority":1,"jsonPath":".metadata.generation"}"#,
    printcolumn = r#"{"name":"Observed","type":"integer","priority":1,"jsonPath":".status.observedGeneration"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Reconciled\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
struct XdsConfigSpec {
    /// Which proxies get the resources, by their node metadata LABELS. Absent means all in reach:
    /// those of this namespace or, from the root namespace, every proxy.
    selector: Option<LabelSelector>,
    /// Listeners, route tables, clusters, endpoint sets, runtime layers and extension configs in
    /// Envoy's own YAML, each with its "@type".
    #[serde(default)]
    #[schemars(schema_with = "any_objects")]
    resources: Vec<Value>,
    /// Endpoint sets that follow Services of this namespace.
    endpoints_from: Option<Vec<EndpointsFrom>>,
    /// Certificates and CAs that follow Secrets of this namespace.
    secrets_from: Option<Vec<SecretsFrom>>,
}

/// The endpoints of one port of a Service.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EndpointsFrom {
    /// The name by which an EDS cluster asks for them.
    cluster_name: String,
    /// The name of the Service.
    service: String,
    /// The name or number of one of its ports. It may be left out if there is only one.
    port: Option<IntOrString>,
}

/// A Secret that has the label rollcall.dev/serve: "true".
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct SecretsFrom {
    /// The name by which proxies ask for it over SDS.
    name: String,
    /// The name of the Secret.
    secret: String,
    /// Serve the CA certificates under this key. Absent means tls.crt and tls.key, or else ca.crt.
    key: Option<String>,
}

/// How far the present generation has got.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct XdsConfigStatus {
    /// The generation that this status is about.
    observed_generation: Option<i64>,
    progress: Option<Progress>,
    /// The progress as "acked/total".
    proxies: Option<String>,
    /// The first three proxies that are behind.
    waiting_for: Option<Vec<String>>,
    /// The first three proxies that refused it.
    rejections: Option<Vec<Rejection>>,
    #[expect(clippy::doc_markdown, reason = "kubectl shows this as plain text")]
    /// Reconciled and PassedValidation; and Reconciling or Stalled while one applies.
    conditions: Option<Vec<Condition>>,
}

fn any_objects(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}})
}

/// With `status_defaults`, Helm and Flux take a new object as in progress until its status is
/// written. That never happens with status off, so they would then wait for ever.
pub fn definition(status_defaults: bool) -> Value {
    let mut crd = json!(XdsConfig::crd());
    let fields = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    // If the API server pruned a misspelt selector, the object would reach every proxy. So it is kept, and reported.
    let keep = "x-kubernetes-preserve-unknown-fields";
    fields["spec"][keep] = json!(true);
    fields["spec"]["properties"]["selector"][keep] = json!(true);
    for list in ["endpointsFrom", "secretsFrom"] {
        fields["spec"]["properties"][list]["items"][keep] = json!(true);
    }
    if status_defaults {
        fields["status"]["default"] = json!({});
        fields["status"]["properties"]["observedGeneration"]["default"] = json!(-1);
    }
    crd
}
