//! The kinds of object that get conditions: those built in, and those that a cluster defines.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
};

use kube::api::{ApiResource, GroupVersionKind};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::model::{gateway_kinds, istio_kinds::KINDS, source::Source, status::StatusLayout};

/// How many different definitions a process learns, at most. None is ever freed.
const MAX_DEFINITIONS: usize = 4096;

static REGISTRY: RwLock<Registry> = RwLock::new(Registry { every: Vec::new(), latest: Vec::new() });

/// A kind stays equal to itself when its CRD moves to another version.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub group: &'static str,
    pub version: &'static str,
    pub namespaced: bool,
    pub source: Source,
    pub status_layout: StatusLayout,
    /// Whether it goes to proxies at all. If not, it gets `PassedValidation` only.
    pub pushed: bool,
}

pub static XDS_CONFIG: Kind = Kind {
    name: "XdsConfig",
    plural: "xdsconfigs",
    short_names: &["xds"],
    group: "rollcall.dev",
    version: "v1alpha1",
    namespaced: true,
    source: Source::Ads,
    status_layout: StatusLayout::Owned,
    pushed: true,
};

/// A Secret that is served over SDS. It has no status, so only a server has its verdict, and [`Kind::all`] lacks it.
pub static SECRET: Kind =
    Kind { name: "Secret", plural: "secrets", short_names: &[], group: "", version: "v1", ..XDS_CONFIG };

/// A kind as a cluster describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Definition {
    pub kind: String,
    pub plural: String,
    /// With the singular, where that is not simply the kind.
    pub short_names: Vec<String>,
    pub group: String,
    pub version: String,
    pub namespaced: bool,
}

#[derive(Default)]
struct Registry {
    /// Every definition that was learnt, replaced ones too.
    every: Vec<&'static Kind>,
    /// The latest definition of each kind.
    latest: Vec<&'static Kind>,
}

impl Registry {
    /// Without a `built_in` kind to take after, it is a kind that control planes report on.
    fn add(&mut self, definition: Definition, built_in: Option<&Kind>) -> anyhow::Result<&'static Kind> {
        let source = built_in.map_or(Source::Report, |kind| kind.source);
        let leak = |text: String| &*text.leak();
        let Self { every, latest } = self;
        let kind = if let Some(known) =
            every.iter().find(|kind| kind.source == source && kind.definition() == definition)
        {
            *known
        } else {
            anyhow::ensure!(every.len() < MAX_DEFINITIONS, "over the limit of {MAX_DEFINITIONS} definitions");
            let kind = &*Box::leak(Box::new(Kind {
                name: leak(definition.kind),
                plural: leak(definition.plural),
                short_names: definition.short_names.into_iter().map(leak).collect::<Vec<_>>().leak(),
                group: leak(definition.group),
                version: leak(definition.version),
                namespaced: definition.namespaced,
                source,
                status_layout: built_in.map_or(StatusLayout::SharedConditions, |kind| kind.status_layout),
                pushed: true,
            }));
            every.push(kind);
            kind
        };
        latest.retain(|other| !other.is_resource_of(kind));
        latest.push(kind);
        latest.sort_by_key(|kind| (kind.group, kind.plural));
        Ok(kind)
    }
}

impl Definition {
    /// Makes the kind known to [`Kind::all`] and [`Kind::find`], in place of any earlier definition.
    pub fn learn(self) -> anyhow::Result<&'static Kind> {
        let is_same = |kind: &&Kind| kind.plural == self.plural && kind.group == self.group;
        let built_in = gateway_kinds::KINDS.iter().find(is_same);
        REGISTRY.write().add(self, built_in)
    }

    /// Like [`Definition::learn`], for a kind that `--track` names. That may be one of Gateway API's.
    pub fn learn_tracked(self) -> anyhow::Result<&'static Kind> {
        REGISTRY.write().add(self, None)
    }

    /// Whether kubectl would take this name for it: `widget`, `wd`, `widgets.v1.example.com`.
    pub fn answers_to(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        let (name, qualifier) = name.split_once('.').unwrap_or((&name, ""));
        let mut names = [&self.kind, &self.plural].into_iter().chain(&self.short_names);
        names.any(|known| known.eq_ignore_ascii_case(name))
            && ["", &self.group, &format!("{}.{}", self.version, self.group)].contains(&qualifier)
    }
}

impl Kind {
    /// `XdsConfig`, then the kinds that were learnt from the cluster, then Istio's, then Gateway API's. If two share a
    /// name, the first wins.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let mut all = vec![&XDS_CONFIG];
        for kind in REGISTRY.read().latest.iter().copied().chain(&KINDS).chain(&gateway_kinds::KINDS) {
            if !all.iter().any(|other| other.is_resource_of(kind)) {
                all.push(kind);
            }
        }
        all.into_iter()
    }

    /// Finds a kind by any name that kubectl would take for it.
    pub fn find(name: &str) -> Option<&'static Self> {
        Self::all().chain([&SECRET]).find(|kind| kind.definition().answers_to(name))
    }

    /// What to call it in `KIND/NAME`. Gateway API's Gateway goes by its short name, since `gateway` may be Istio's.
    pub fn word(&self) -> String {
        if self == gateway_kinds::GATEWAY && self.source == Source::GatewayApi {
            "gtw".to_owned()
        } else {
            self.name.to_lowercase()
        }
    }

    /// As `plural.group`, which is also the name of its CRD.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.to_owned() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn api_resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(self.group, self.version, self.name),
            self.plural,
        )
    }

    pub fn definition(&self) -> Definition {
        Definition {
            kind: self.name.to_owned(),
            plural: self.plural.to_owned(),
            short_names: self.short_names.iter().map(|name| (*name).to_owned()).collect(),
            group: self.group.to_owned(),
            version: self.version.to_owned(),
            namespaced: self.namespaced,
        }
    }

    fn is_resource_of(&self, other: &Self) -> bool {
        (self.plural, self.group) == (other.plural, other.group)
    }

    fn identity(&self) -> [&str; 3] {
        [self.name, self.plural, self.group]
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Kind {}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_past_the_limit_is_refused_and_those_that_are_known_still_work() {
        let mut learnt = Registry::default();
        let at = |version: usize| Definition { version: format!("v{version}"), ..Definition::default() };
        for version in 0..MAX_DEFINITIONS {
            learnt.add(at(version), None).unwrap();
        }
        assert_eq!(learnt.add(at(4096), None).unwrap_err().to_string(), "over the limit of 4096 definitions");
        assert_eq!(learnt.latest[0].version, "v4095");
        learnt.add(at(0), None).unwrap();
        assert!(learnt.latest.iter().map(|kind| kind.version).eq(["v0"]));
    }
}
