//! The parts of an Istio object's spec that decide which proxies it reaches.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::object::Name;

const SERVICE_DOMAIN: &str = ".svc.";

/// A host name or a wildcard. The cluster's domain is not known, so a Service's name is cut off after `.svc.`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Host(pub(super) String);

impl Host {
    fn new(host: &str) -> Self {
        Self(host.rfind(SERVICE_DOMAIN).map_or(host, |at| &host[..at + SERVICE_DOMAIN.len()]).to_owned())
    }

    /// In a `VirtualService` or a `DestinationRule`, a name without a dot is a Service of the object's namespace.
    fn qualified(host: &str, namespace: &str) -> Self {
        if host.contains(['*', '.', ':']) {
            Self::new(host)
        } else {
            Self(format!("{host}.{namespace}.svc."))
        }
    }

    pub(super) fn any() -> Self {
        Self("*".to_owned())
    }

    /// Whether some name may match both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self == other || self.may_cover(other) || other.may_cover(self)
    }

    fn may_cover(&self, other: &Self) -> bool {
        self.0.strip_prefix('*').is_some_and(|suffix| {
            let may_be_in_domain = other.0.ends_with(SERVICE_DOMAIN) && !suffix.ends_with(SERVICE_DOMAIN);
            may_be_in_domain || other.0.ends_with(suffix)
        })
    }

    /// The namespace of the Kubernetes Service that has this name.
    pub(super) fn service_namespace(&self) -> Option<&str> {
        self.0.strip_suffix(SERVICE_DOMAIN)?.rsplit('.').next()
    }
}

/// One egress host of a Sidecar.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Import {
    /// A name, `*` for all, or `.` for the proxy's own.
    pub(super) namespace: String,
    pub(super) host: Host,
}

impl Import {
    pub(super) fn everything() -> Self {
        Self { namespace: "*".to_owned(), host: Host::any() }
    }
}

/// One version of an object. Each kind fills in its own fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    /// This represents versions that were never seen. Its other fields reach as far as any version could.
    pub(super) is_unknown: bool,
    pub(super) hosts: BTreeSet<Host>,
    /// `None` for every namespace. An object with no `exportTo` counts as that, whatever the mesh's default is.
    pub(super) export_to: Option<BTreeSet<String>>,
    pub(super) is_bound_to_mesh: bool,
    pub(super) is_bound_to_gateway: bool,
    pub(super) destinations: BTreeSet<Host>,
    /// Each as its namespace and name.
    pub(super) delegates: BTreeSet<(String, String)>,
    pub(super) selector: Option<Vec<(String, String)>>,
    pub(super) imports: BTreeSet<Import>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

impl Spec {
    /// `None` for a kind whose reach follows from its namespace alone.
    pub fn parse(name: &Name, spec: &Value) -> Option<Self> {
        let namespace = &name.namespace;
        let exports: BTreeSet<_> =
            texts(&spec["exportTo"]).map(|to| if to == "." { namespace } else { to }.to_owned()).collect();
        let export_to = Some(exports).filter(|to| !to.is_empty() && !to.contains("*"));
        Some(match name.kind.name {
            "VirtualService" => Self { export_to, ..Self::virtual_service(namespace, spec) },
            "DestinationRule" => Self {
                hosts: [Host::qualified(spec["host"].as_str().unwrap_or("*"), namespace)].into(),
                // A rule that is exported anywhere can hide a wildcard rule from the other namespaces too.
                export_to: export_to.filter(|to| to.iter().all(|to| to == namespace)),
                ..Self::default()
            },
            "ServiceEntry" => {
                Self { hosts: texts(&spec["hosts"]).map(Host::new).collect(), export_to, ..Self::default() }
            }
            "Sidecar" => Self::sidecar(spec),
            _ => return None,
        })
    }

    /// A Gateway API route, as far as it is under Istio. Each of its `services` is a parent's namespace and name.
    /// The hosts of a `ServiceEntry` that is a parent are not looked up.
    pub fn route(has_gateway: bool, services: &BTreeSet<(String, String)>, has_service_entry: bool) -> Self {
        let hosts = services.iter().map(|(namespace, name)| Host::qualified(name, namespace));
        let hosts: BTreeSet<_> = hosts.chain(has_service_entry.then(Host::any)).collect();
        Self {
            is_bound_to_mesh: !hosts.is_empty(),
            is_bound_to_gateway: has_gateway,
            hosts,
            ..Self::default()
        }
    }

    pub(in crate::sources::istio) fn unknown() -> Self {
        Self {
            is_unknown: true,
            hosts: [Host::any()].into(),
            is_bound_to_mesh: true,
            is_bound_to_gateway: true,
            ..Self::default()
        }
    }

    fn virtual_service(namespace: &str, spec: &Value) -> Self {
        let rules = || ["http", "tcp", "tls"].into_iter().flat_map(|protocol| items(&spec[protocol]));
        let weighted = rules().flat_map(|rule| items(&rule["route"]).chain(items(&rule["mirrors"])));
        let destinations = weighted.map(|to| &to["destination"]).chain(rules().map(|rule| &rule["mirror"]));
        let delegate = |rule: &Value| {
            let theirs = rule["delegate"]["namespace"].as_str().filter(|theirs| !theirs.is_empty());
            Some((theirs.unwrap_or(namespace).to_owned(), rule["delegate"]["name"].as_str()?.to_owned()))
        };
        let gateways: Vec<_> = texts(&spec["gateways"]).collect();
        let qualified = |host| Host::qualified(host, namespace);
        Self {
            hosts: texts(&spec["hosts"]).map(qualified).collect(),
            is_bound_to_mesh: gateways.is_empty() || gateways.contains(&"mesh"),
            is_bound_to_gateway: gateways.iter().any(|gateway| *gateway != "mesh"),
            destinations: destinations.filter_map(|to| to["host"].as_str()).map(qualified).collect(),
            delegates: rules().filter_map(delegate).collect(),
            ..Self::default()
        }
    }

    fn sidecar(spec: &Value) -> Self {
        let selector = spec["workloadSelector"].is_object().then(|| {
            let labels = spec["workloadSelector"]["labels"].as_object().into_iter().flatten();
            labels.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned())).collect()
        });
        let hosts = items(&spec["egress"]).flat_map(|listener| texts(&listener["hosts"]));
        // A host with `~` only takes something away.
        let imports = hosts.filter(|host| !host.starts_with('~')).filter_map(|host| host.split_once('/'));
        let imports =
            imports.map(|(from, host)| Import { namespace: from.to_owned(), host: Host::new(host) });
        let everything = items(&spec["egress"]).next().is_none().then(Import::everything);
        Self { selector, imports: imports.chain(everything).collect(), ..Self::default() }
    }

    pub(super) fn is_exported_to(&self, namespace: &str) -> bool {
        self.export_to.as_ref().is_none_or(|to| to.contains(namespace))
    }
}

/// The secrets that a spec makes proxies ask istiod for.
pub fn secrets(spec: &Value) -> BTreeSet<String> {
    let (mut found, mut rest) = (BTreeSet::new(), vec![(false, spec)]);
    while let Some((is_credential, value)) = rest.pop() {
        match value {
            Value::Object(fields) => rest.extend(fields.iter().map(|(key, field)| {
                (["credentialName", "credentialNames", "caCertCredentialName"].contains(&&**key), field)
            })),
            Value::Array(all) => rest.extend(all.iter().map(|item| (is_credential, item))),
            Value::String(text) => {
                found.extend(
                    text.strip_prefix("kubernetes://").or(is_credential.then_some(text)).map(str::to_owned),
                );
            }
            _ => {}
        }
    }
    found
}
