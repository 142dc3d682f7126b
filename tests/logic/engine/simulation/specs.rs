//! The few specs that each object can have, so that edits and reverts are both common.

use std::sync::LazyLock;

use kube::core::Selector;
use rollcall::{
    model::{
        generation::{Content, Generation},
        resource::{Digest, Resource},
    },
    validation::xdsconfig::Validated,
};

use super::OBJECTS;
use crate::{
    engine::world::{compiled, monitor::SHARED},
    support::config::*,
};

pub(super) const NAMES: [&str; OBJECTS] = ["x", "shop/y", "rollcall-system/z"];
/// What the proxies' judge looks for in a resource's bytes.
pub(super) const REFUSED_BY_NAME: &str = "refused-by-name";
pub(super) const REFUSED_NAMELESS: &str = "refused-nameless";

#[derive(Debug)]
pub(super) struct Spec {
    pub(super) label: &'static str,
    pub(super) zone: Option<&'static str>,
    /// Their names all end in the object's number, but for the shared cluster's.
    pub(super) resources: Vec<Resource>,
}

impl Spec {
    /// Whether some proxies refuse it, whatever the other objects hold.
    pub(super) fn is_refused(&self) -> bool {
        self.label.starts_with("refused")
    }

    /// Whether it routes to a cluster that it does not have.
    pub(super) fn needs_another(&self) -> bool {
        let mut named = self.resources.iter().flat_map(|resource| &resource.references);
        named.any(|key| self.resources.iter().all(|resource| resource.key != *key))
    }
}

pub(super) static SPECS: LazyLock<[Vec<Spec>; OBJECTS]> = LazyLock::new(|| std::array::from_fn(specs));

fn specs(object: usize) -> Vec<Spec> {
    let [c, d, l, r, renamed] = ["c", "d", "l", "r", "s"].map(|letter| format!("{letter}{object}"));
    let port = 80 + u16::try_from(object).unwrap();
    let front = |to: &str| [listener(&l, port, &r), routes(&r, to)];
    let through = |table: &str, to: &str| vec![cluster(&c, 1), listener(&l, port, table), routes(table, to)];
    let inline = |to: &str| vec![cluster(to, 1), inline_listener(&l, port, to)];
    let marked = |name: &str, mark: &str| with(cluster(name, 1), "alt_stat_name", mark);
    let whole = |name: &str, version, port| {
        [&[eds_cluster(name, version), endpoints(name, port)][..], &front(name)].concat()
    };
    let all = [
        ("one cluster", None, vec![cluster(&c, 1)]),
        ("one cluster, edited", None, vec![cluster(&c, 2)]),
        ("one cluster, in the east", Some("east"), vec![cluster(&c, 1)]),
        ("another cluster, in the west", Some("west"), vec![cluster(&d, 1)]),
        ("a cluster for nobody", Some("north"), vec![cluster(&c, 1)]),
        ("four types", None, whole(&c, 1, 1)),
        ("four types, other endpoints", None, whole(&c, 1, 2)),
        ("four types, cluster edited", None, whole(&c, 2, 1)),
        ("four types, another cluster", None, whole(&d, 1, 1)),
        ("four types, in the east", Some("east"), whole(&c, 2, 2)),
        ("inline routes to blue", None, inline(&c)),
        ("inline routes to green", None, inline(&d)),
        ("another route table", None, through(&renamed, &c)),
        ("a misspelt cluster", None, through(&r, "misspelt")),
        ("a route to the shared cluster", None, through(&r, SHARED)),
        ("the shared cluster", None, vec![cluster(SHARED, 1)]),
        ("the shared cluster, and a route to it", None, [&[cluster(SHARED, 1)][..], &front(SHARED)].concat()),
        ("refused by name", None, vec![cluster(&c, 3), marked(&d, REFUSED_BY_NAME)]),
        ("refused nameless", None, vec![marked(&c, REFUSED_NAMELESS)]),
    ];
    all.map(|(label, zone, resources)| Spec {
        label,
        zone,
        resources: resources.iter().map(compiled).collect(),
    })
    .into()
}

/// `None` is a spec that does not pass validation.
pub(super) fn validated(spec: Option<&Spec>, generation: i64) -> Validated {
    let Some(spec) = spec else {
        return Validated {
            generation: Generation::Invalid { selector: Selector::default() },
            errors: vec!["a typo".to_owned()],
        };
    };
    let selector = spec.zone.map(|zone| ("zone", zone)).into_iter().collect();
    Content {
        generation,
        spec_digest: digest(Some(spec)),
        selector,
        resources: spec.resources.clone(),
        warnings: Vec::new(),
    }
    .into()
}

pub(super) fn digest(spec: Option<&Spec>) -> Digest {
    Digest::of(spec.map_or("invalid", |spec| spec.label).as_bytes())
}
