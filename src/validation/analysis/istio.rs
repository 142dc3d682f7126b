//! The fields of Istio's kinds that analysis reads. They are the same in every served version.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::{host::Exports, labels::Labels};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VirtualService {
    pub(super) hosts: Vec<String>,
    pub(super) gateways: Vec<String>,
    pub(super) export_to: Exports,
    pub(super) http: Vec<Rule>,
    pub(super) tls: Vec<Rule>,
    pub(super) tcp: Vec<Rule>,
}

/// Among a `VirtualService`'s gateways, this name stands for all sidecars.
pub(super) const MESH: &str = "mesh";

impl VirtualService {
    pub(super) fn is_for_sidecars(&self) -> bool {
        self.gateways.is_empty() || self.gateways.iter().any(|gateway| gateway == MESH)
    }

    pub(super) fn rules(&self) -> [(&'static str, &[Rule]); 3] {
        [("http", &self.http), ("tls", &self.tls), ("tcp", &self.tcp)]
    }

    /// Every place that traffic is sent or mirrored to.
    pub(super) fn destinations(&self) -> Vec<Routed<'_>> {
        let mut all = Vec::new();
        for (protocol, rules) in self.rules() {
            for (number, rule) in rules.iter().enumerate() {
                let mut add = |field: &str, destination| {
                    all.push(Routed {
                        path: format!("spec.{protocol}[{number}].{field}"),
                        protocol,
                        rule,
                        destination,
                    });
                };
                for (field, targets) in [("route", &rule.route), ("mirrors", &rule.mirrors)] {
                    for (index, target) in targets.iter().enumerate() {
                        add(&format!("{field}[{index}].destination"), &target.destination);
                    }
                }
                if let Some(destination) = &rule.mirror {
                    add("mirror", destination);
                }
            }
        }
        all
    }
}

/// A destination, and the rule that leads to it.
pub(super) struct Routed<'a> {
    pub(super) path: String,
    /// `http`, `tls` or `tcp`.
    pub(super) protocol: &'static str,
    pub(super) rule: &'a Rule,
    pub(super) destination: &'a Destination,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Rule {
    #[serde(rename = "match")]
    pub(super) matches: Box<[Match]>,
    route: Box<[Target]>,
    mirror: Option<Destination>,
    mirrors: Box<[Target]>,
    pub(super) delegate: Option<Delegate>,
}

/// The conditions of an HTTP, TLS or TCP match. Its name is left out, since it changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Match {
    pub(super) uri: Option<Box<Text>>,
    pub(super) method: Option<Box<Text>>,
    scheme: Option<Box<Text>>,
    authority: Option<Box<Text>>,
    headers: BTreeMap<String, Box<Text>>,
    without_headers: BTreeMap<String, Box<Text>>,
    query_params: BTreeMap<String, Box<Text>>,
    ignore_uri_case: bool,
    pub(super) port: u32,
    source_labels: Labels,
    pub(super) source_namespace: String,
    source_subnet: String,
    pub(super) gateways: Vec<String>,
    sni_hosts: Vec<String>,
    destination_subnets: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Text {
    pub(super) exact: Option<String>,
    pub(super) prefix: Option<String>,
    regex: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Target {
    destination: Destination,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Destination {
    pub(super) host: String,
    pub(super) subset: String,
    pub(super) port: Option<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Port {
    pub(super) number: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Delegate {
    pub(super) name: String,
    pub(super) namespace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DestinationRule {
    pub(super) host: String,
    pub(super) export_to: Exports,
    pub(super) subsets: Vec<Subset>,
    pub(super) traffic_policy: TrafficPolicy,
    pub(super) workload_selector: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Subset {
    pub(super) name: String,
    pub(super) labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TrafficPolicy {
    pub(super) tls: ClientTls,
    pub(super) port_level_settings: Vec<PortPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct PortPolicy {
    pub(super) tls: ClientTls,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClientTls {
    pub(super) mode: String,
    pub(super) ca_certificates: String,
    pub(super) credential_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Gateway {
    pub(super) selector: Labels,
    pub(super) servers: Vec<Server>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Server {
    pub(super) port: Option<DeclaredPort>,
    pub(super) bind: String,
    pub(super) hosts: Vec<String>,
    pub(super) tls: ServerTls,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServerTls {
    pub(super) mode: String,
    pub(super) https_redirect: bool,
}

/// A port of a Gateway or a `ServiceEntry`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct DeclaredPort {
    pub(super) number: u32,
    pub(super) protocol: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServiceEntry {
    pub(super) hosts: Vec<String>,
    pub(super) export_to: Exports,
    pub(super) ports: Vec<DeclaredPort>,
    pub(super) endpoints: Vec<Labelled>,
    pub(super) workload_selector: Labelled,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Labelled {
    pub(super) labels: Labels,
}

/// A Sidecar, Telemetry or `AuthorizationPolicy`: something that applies to the workloads it selects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Policy {
    workload_selector: Labelled,
    selector: Option<LabelSelector>,
    target_ref: Option<IgnoredAny>,
    target_refs: Vec<IgnoredAny>,
    pub(super) rules: Vec<AccessRule>,
}

impl Policy {
    /// The selector's field path and its labels, of which there may be none.
    pub(super) fn selector(&self) -> (&'static str, &Labels) {
        match &self.selector {
            Some(selector) => ("spec.selector", &selector.match_labels),
            None => ("spec.workloadSelector", &self.workload_selector.labels),
        }
    }

    /// Whether it names a Gateway or Service in place of selecting workloads.
    pub(super) fn has_targets(&self) -> bool {
        self.target_ref.is_some() || !self.target_refs.is_empty()
    }

    /// Whether it is the one that workloads get when none selects them.
    pub(super) fn is_namespace_default(&self) -> bool {
        self.selector.is_none() && self.workload_selector.labels.is_empty() && !self.has_targets()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct AccessRule {
    pub(super) from: Vec<Caller>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Caller {
    pub(super) source: Source,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Source {
    pub(super) namespaces: Vec<String>,
    pub(super) not_namespaces: Vec<String>,
}
