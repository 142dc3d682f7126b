//! The few specs that each object can have, so that edits and reverts are both common.

use std::sync::LazyLock;

use kube::core::Selector;
use rollcall::{
    ads::{Content, Generation},
    resource::Resource,
    xdsconfig::Validated,
};

use super::OBJECTS;
use crate::{support::config::*, world::compiled};

pub(super) const NAMES: [&str; OBJECTS] = ["x", "shop/y", "rollcall-system/z"];
/// What the proxies' judge looks for in a resource's bytes.
pub(super) const REFUSED_BY_NAME: &str = "refused-by-name";
pub(super) const REFUSED_NAMELESS: &str = "refused-nameless";

#[derive(Debug)]
pub(super) struct Spec {
    pub(super) label: &'static str,
    pub(super) zone: Option<&'static str>,
    /// Their names all end in the object's number.
    pub(super) resources: Vec<Resource>,
}

pub(super) static SPECS: LazyLock<[Vec<Spec>; OBJECTS]> = LazyLock::new(|| std::array::from_fn(specs));

fn specs(object: usize) -> Vec<Spec> {
    let [c, d, l, r] = ["c", "d", "l", "r"].map(|letter| format!("{letter}{object}"));
    let front = |to: &str| [listener(&l, 80 + u16::try_from(object).unwrap(), &r), routes(&r, to)];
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
    Content { generation, selector, resources: spec.resources.clone(), warnings: Vec::new() }.into()
}
