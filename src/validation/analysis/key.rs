//! The index keys of each object, so that an analyzer finds it without a scan.

use super::{
    host,
    object::{Id, Object, Spec},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Named(Id),
    /// Every Namespace, or every Node.
    All(&'static str),
    ServicesIn(String),
    Host(Table, String),
    /// Wildcards, by the domain that follows their first label.
    WildcardIn(Table, String),
    /// Services and `ServiceEntries`, under each domain above their hosts.
    ServicesBelow(String),
    /// Gateways, by a server's port and host.
    Server(u32, String),
    /// Policies, by the first label of their selector. The default of a namespace has none.
    Policy {
        kind: String,
        namespace: String,
        label: Option<String>,
    },
}

/// A set of objects that are looked up by host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Table {
    /// Services and `ServiceEntries`.
    Services,
    DestinationRules,
    /// `VirtualServices` that apply to sidecars.
    Routes,
}

impl Key {
    pub(super) fn policy(id: &Id, label: Option<&str>) -> Self {
        Self::Policy {
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
            label: label.map(str::to_owned),
        }
    }

    /// The key of an object that declares `host`.
    pub(super) fn host(table: Table, host: &str) -> Self {
        match host::parents(host).next() {
            Some(domain) if host::is_wildcard(host) => Self::WildcardIn(table, domain.to_owned()),
            _ => Self::Host(table, host.to_owned()),
        }
    }
}

pub(super) fn keys(Object { id, spec, .. }: &Object, cluster_domain: &str) -> Vec<Key> {
    let qualified = |name: &str| host::qualify(name, &id.namespace, cluster_domain);
    let of_service = |name: &str| {
        let name = qualified(name);
        let domains = host::parents(&name).map(|domain| Key::ServicesBelow(domain.to_owned()));
        domains.chain([Key::host(Table::Services, &name)]).collect::<Vec<_>>()
    };
    let mut keys = Vec::new();
    if matches!(id.kind.as_str(), "VirtualService" | "Gateway" | "Namespace") {
        keys.push(Key::Named(id.clone()));
    }
    match spec {
        Spec::VirtualService(routes) if routes.is_for_sidecars() => {
            keys.extend(routes.hosts.iter().map(|name| Key::host(Table::Routes, &qualified(name))));
        }
        Spec::DestinationRule(rule) => keys.push(Key::host(Table::DestinationRules, &qualified(&rule.host))),
        Spec::ServiceEntry(entry) => keys.extend(entry.hosts.iter().flat_map(|name| of_service(name))),
        Spec::Service(_) => {
            keys.extend(of_service(&id.name));
            keys.push(Key::ServicesIn(id.namespace.clone()));
        }
        Spec::Gateway(gateway) => {
            for server in &gateway.servers {
                let Some(port) = &server.port else { continue };
                keys.extend(server.hosts.iter().map(|name| Key::Server(port.number, name.clone())));
            }
        }
        // Any number of AuthorizationPolicies may apply to one workload, so they are not indexed for conflicts.
        Spec::Policy(policy) if id.kind != "AuthorizationPolicy" => {
            let label = policy.selector().1.iter().next();
            if label.is_some() || policy.is_namespace_default() {
                keys.push(Key::policy(id, label));
            }
        }
        Spec::Namespace(_) => keys.push(Key::All("Namespace")),
        Spec::Node(_) => keys.push(Key::All("Node")),
        _ => {}
    }
    keys
}
