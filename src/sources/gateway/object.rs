//! What decides where a route, a Gateway or a policy goes, and what the control planes have said of it.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

use crate::model::{
    gateway_kinds::GROUP,
    object::Name,
    status::{StatusLayout, entries, observed_generation},
    text,
};

const NAME_LIMIT: usize = 200;
const MESSAGE_LIMIT: usize = 600;
/// The conditions that say that a part is not served, with the status that says so.
const REFUSALS: [(&str, &str); 4] =
    [("Accepted", "False"), ("ResolvedRefs", "False"), ("PartiallyInvalid", "True"), ("Conflicted", "True")];

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// A `parentRef`, an `ancestorRef` or a `targetRef`, with its defaults filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Parent {
    pub(super) group: String,
    pub(super) kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
    section: Option<String>,
    port: Option<u64>,
}

impl Parent {
    fn read(reference: &Value, namespace: &str) -> Self {
        let field = |name: &str, default| reference[name].as_str().unwrap_or(default).to_owned();
        Self {
            group: field("group", GROUP),
            kind: field("kind", "Gateway"),
            namespace: field("namespace", namespace),
            name: field("name", ""),
            section: reference["sectionName"].as_str().map(str::to_owned),
            port: reference["port"].as_u64(),
        }
    }

    fn whole(self) -> Self {
        Self { section: None, port: None, ..self }
    }

    pub(super) fn is_gateway(&self) -> bool {
        self.group == GROUP && self.kind == "Gateway"
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::line(&format!("{} {}/{}", self.kind, self.namespace, self.name), NAME_LIMIT))
    }
}

/// What a control plane has written about the present generation, from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Acceptance {
    Accepted,
    Unwritten,
    /// In the control plane's words.
    Refused(String),
}

impl Acceptance {
    /// A Gateway's `Programmed` is about its Pods and its address. A policy's is about its patches.
    fn read(conditions: &Value, generation: i64, needs_programmed: bool) -> Self {
        let current = items(conditions).filter(|it| observed_generation(it) == Some(generation));
        let is = |condition: &Value, (ty, status)| condition["type"] == ty && condition["status"] == status;
        let refusals = REFUSALS.into_iter().chain(needs_programmed.then_some(("Programmed", "False")));
        let mut refused = refusals.filter_map(|refusal| current.clone().find(|it| is(it, refusal)));
        match refused.next() {
            Some(condition) => {
                let [ty, status, reason, message] = ["type", "status", "reason", "message"]
                    .map(|it| condition[it].as_str().unwrap_or_default());
                Self::Refused(text::both_ends(&format!("{ty}={status} ({reason}): {message}"), MESSAGE_LIMIT))
            }
            None if current.clone().any(|it| is(it, ("Accepted", "True"))) => Self::Accepted,
            None => Self::Unwritten,
        }
    }
}

/// Another controller's entry in a status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) parent: Parent,
    /// `None` on a Gateway, whose status does not say.
    pub(super) controller: Option<String>,
    pub(super) acceptance: Acceptance,
}

/// One version of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    /// A Gateway is its own parent. A policy's are the Gateways that it names, and its ancestors.
    pub(super) parents: BTreeSet<Parent>,
    /// With those that are left from earlier generations.
    pub(super) entries: Vec<Entry>,
    /// Its `istio.io/rev` label.
    pub(super) revision: Option<String>,
    /// The names of a Gateway's certificates.
    pub(super) secrets: BTreeSet<String>,
}

impl Object {
    /// `data` has the object's `spec` and `status`.
    pub fn read(name: &Name, generation: i64, data: &Value, revision: Option<String>) -> Self {
        let (spec, status) = (&data["spec"], &data["status"]);
        let parent = |reference: &Value| Parent::read(reference, &name.namespace);
        let entries = |field: &str, reference: &str, is_policy: bool| -> Vec<_> {
            let theirs = items(&status[field]).filter(|entry| entry["controllerName"] != entries::CONTROLLER);
            let entry = |entry: &Value| Entry {
                parent: if is_policy { parent(&entry[reference]).whole() } else { parent(&entry[reference]) },
                controller: entry["controllerName"].as_str().map(str::to_owned),
                acceptance: Acceptance::read(&entry["conditions"], generation, is_policy),
            };
            theirs.map(entry).collect()
        };
        let object = match name.kind.status_layout {
            StatusLayout::RouteParents => Self {
                parents: items(&spec["parentRefs"]).map(parent).collect(),
                entries: entries("parents", "parentRef", false),
                ..Self::default()
            },
            StatusLayout::PolicyAncestors => {
                let entries = entries("ancestors", "ancestorRef", true);
                let targets =
                    items(&spec["targetRefs"]).chain(Some(&spec["targetRef"]).filter(|it| it.is_object()));
                let gateways = targets.map(|target| parent(target).whole()).filter(Parent::is_gateway);
                let ancestors = entries.iter().filter(|entry| entry.acceptance != Acceptance::Unwritten);
                let parents = gateways.chain(ancestors.map(|entry| entry.parent.clone())).collect();
                Self { parents, entries, ..Self::default() }
            }
            _ => Self::gateway(Parent { name: name.name.clone(), ..parent(&Value::Null) }, generation, data),
        };
        Self { revision, ..object }
    }

    fn gateway(parent: Parent, generation: i64, data: &Value) -> Self {
        let (listeners, status) = (items(&data["spec"]["listeners"]), &data["status"]);
        let of_listener = |listener: &Value| {
            let stored = items(&status["listeners"]).find(|stored| stored["name"] == listener["name"]);
            match Acceptance::read(&stored.unwrap_or(&Value::Null)["conditions"], generation, false) {
                Acceptance::Refused(why) => {
                    let name = text::line(listener["name"].as_str().unwrap_or_default(), NAME_LIMIT);
                    Acceptance::Refused(format!("listener {name}: {why}"))
                }
                acceptance => acceptance,
            }
        };
        let own = Acceptance::read(&status["conditions"], generation, false);
        let acceptance = listeners.clone().map(of_listener).fold(own, Acceptance::max);
        let certificates = listeners.flat_map(|listener| items(&listener["tls"]["certificateRefs"]));
        Self {
            parents: [parent.clone()].into(),
            entries: vec![Entry { parent, controller: None, acceptance }],
            revision: None,
            secrets: certificates.filter_map(|it| it["name"].as_str()).map(str::to_owned).collect(),
        }
    }
}
