//! Where a fleet's beacon goes. It is an `HTTPRoute`, so it needs a listener that admits one.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::object::items;
use crate::model::{beacon::BEACON, proto::relay::Beacon};

/// The labels of each namespace.
pub(super) type Namespaces = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listener {
    name: String,
    port: Option<u64>,
    hostname: Option<String>,
    is_encrypted: bool,
    takes_beacon: bool,
    /// `None` if it admits its Gateway's own namespace whatever its labels are.
    namespaces: Option<LabelSelector>,
}

impl Listener {
    /// `data` has a Gateway's `spec` and `status`.
    pub(super) fn read_all(data: &Value) -> Vec<Self> {
        let read = |listener: &Value| {
            let (allowed, protocol) = (&listener["allowedRoutes"], listener["protocol"].as_str());
            let mut kinds = items(&allowed["kinds"]).peekable();
            let stored = items(&data["status"]["listeners"]).filter(|it| it["name"] == listener["name"]);
            let mut conditions = stored.flat_map(|stored| items(&stored["conditions"]));
            let is_broken = conditions.any(|it| it["type"] == "Programmed" && it["status"] == "False");
            let namespaces = &allowed["namespaces"];
            Self {
                name: listener["name"].as_str().unwrap_or_default().to_owned(),
                port: listener["port"].as_u64(),
                hostname: listener["hostname"].as_str().map(str::to_owned),
                is_encrypted: protocol == Some("HTTPS"),
                takes_beacon: matches!(protocol, Some("HTTP" | "HTTPS"))
                    && (kinds.peek().is_none() || kinds.any(|kind| kind["kind"] == "HTTPRoute"))
                    && namespaces["from"] != "None"
                    && !is_broken,
                namespaces: (namespaces["from"] == "Selector")
                    .then(|| LabelSelector::deserialize(&namespaces["selector"]).unwrap_or_default()),
            }
        };
        items(&data["spec"]["listeners"]).map(read).collect()
    }

    /// A host that gets no requests, unless the listener has only one.
    fn beacon_hostname(&self) -> String {
        match &self.hostname {
            None => format!("{BEACON}.invalid"),
            Some(hostname) => hostname.replacen('*', BEACON, 1),
        }
    }

    fn has_one_host(&self) -> bool {
        self.hostname.as_ref().is_some_and(|hostname| !hostname.starts_with('*'))
    }

    fn admitted_namespace<'a>(&self, own: &'a str, namespaces: &'a Namespaces) -> Option<&'a str> {
        let Some(selector) = self.namespaces.clone() else { return Some(own) };
        let selector = Selector::try_from(selector).ok()?;
        let admitted = namespaces.iter().filter(|(_, labels)| selector.matches(labels));
        admitted.map(|(name, _)| &**name).min_by_key(|name| *name != own)
    }
}

/// `listeners` are all of the fleet's, each with the namespace and the name of its Gateway.
pub(super) fn place(
    fleet: &str,
    listeners: &[(&(String, String), &Listener)],
    namespaces: &Namespaces,
) -> Option<Beacon> {
    // The beacon would give that host a virtual host, which takes its requests away from the broader listener's.
    let would_shadow = |listener: &Listener| {
        listener.has_one_host()
            && listeners.iter().any(|(_, it)| it.port == listener.port && !it.has_one_host())
    };
    let usable = listeners.iter().filter(|(_, listener)| listener.takes_beacon && !would_shadow(listener));
    let admitting = usable.filter_map(|(gateway, listener)| {
        Some((*gateway, *listener, listener.admitted_namespace(&gateway.0, namespaces)?))
    });
    let ((gateway_namespace, gateway), listener, namespace) =
        admitting.min_by_key(|(_, it, _)| (it.has_one_host(), it.hostname.is_some(), it.is_encrypted))?;
    Some(Beacon {
        fleet: fleet.to_owned(),
        namespace: namespace.to_owned(),
        gateway_namespace: gateway_namespace.clone(),
        gateway: gateway.clone(),
        listener: listener.name.clone(),
        hostname: listener.beacon_hostname(),
    })
}
