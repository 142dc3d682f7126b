//! The kinds of object that get conditions: those built in, and those that a cluster defines.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
};

use kube::api::{ApiResource, GroupVersionKind};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::istio;

/// How many different definitions a process learns, at most. None is ever freed.
const MAX_DEFINITIONS: usize = 4096;

static LEARNT: RwLock<Learnt> = RwLock::new(Learnt { every: Vec::new(), latest: Vec::new() });

/// A kind stays equal to itself when its CRD moves to another version.
#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub group: &'static str,
    pub version: &'static str,
    pub namespaced: bool,
    /// Whether nobody else has a claim on its status.
    pub owned: bool,
    /// Whether it goes to proxies at all. If not, it gets `PassedValidation` only.
    pub pushed: bool,
    /// Whether it was learnt from a cluster, and so depends on reports.
    pub reported: bool,
}

pub static XDS_CONFIG: Kind = Kind {
    name: "XdsConfig",
    plural: "xdsconfigs",
    short_names: &["xds"],
    group: "rollcall.dev",
    version: "v1alpha1",
    namespaced: true,
    owned: true,
    pushed: true,
    reported: false,
};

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
struct Learnt {
    every: Vec<&'static Kind>,
    /// Of each kind.
    latest: Vec<&'static Kind>,
}

impl Learnt {
    fn add(&mut self, definition: Definition) -> anyhow::Result<&'static Kind> {
        let leak = |text: String| &*text.leak();
        let Self { every, latest } = self;
        let kind = if let Some(known) = every.iter().find(|kind| kind.definition() == definition) {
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
                owned: false,
                pushed: true,
                reported: true,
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
        LEARNT.write().add(self)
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
    /// `XdsConfig`, the kinds that were learnt, then Istio's. A name that two share means the first.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let mut all = vec![&XDS_CONFIG];
        for kind in LEARNT.read().latest.iter().copied().chain(&istio::KINDS) {
            if !all.iter().any(|other| other.is_resource_of(kind)) {
                all.push(kind);
            }
        }
        all.into_iter()
    }

    /// Finds a kind by any name that kubectl would take for it.
    pub fn find(name: &str) -> Option<&'static Self> {
        Self::all().find(|kind| kind.definition().answers_to(name))
    }

    /// As `plural.group`, which is also the name of its CRD.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group)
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
        let mut learnt = Learnt::default();
        let at = |version: usize| Definition { version: format!("v{version}"), ..Definition::default() };
        for version in 0..MAX_DEFINITIONS {
            learnt.add(at(version)).unwrap();
        }
        assert_eq!(learnt.add(at(4096)).unwrap_err().to_string(), "over the limit of 4096 definitions");
        assert_eq!(learnt.latest[0].version, "v4095");
        learnt.add(at(0)).unwrap();
        assert!(learnt.latest.iter().map(|kind| kind.version).eq(["v0"]));
    }
}
