//! Sidecars follow one `VirtualService` for a host, so two that they both see must not share one.
//!
//! A wildcard and a name below it are no conflict, since the more specific host wins.

use super::{Code, Found, full_name, listed};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        key::{Key, Table},
        object::{Object, Spec},
        view::View,
    },
};

const SHARED_HOST: Code = Code("IST0109", Level::Error);

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    if !routes.is_for_sidecars() {
        return Vec::new();
    }
    let audience = routes.export_to.audience(&object.id.namespace);
    let shared = routes.hosts.iter().enumerate().filter_map(|(index, name)| {
        let qualified = view.qualify(name, &object.id.namespace);
        let (mut rivals, mut overridden) = (Vec::new(), Vec::new());
        for Object { id, spec, .. } in view.objects(Key::host(Table::Routes, &qualified)) {
            let Spec::VirtualService(theirs) = spec else { continue };
            if *id == object.id
                || theirs.hosts.iter().all(|name| view.qualify(name, &id.namespace) != qualified)
            {
                continue;
            }
            // istiod prefers a route with an exportTo to one that is exported everywhere.
            match (routes.export_to.is_global(), theirs.export_to.is_global()) {
                (false, true) => overridden.push(full_name(id)),
                (true, false) => {}
                _ if theirs.export_to.reaches(&id.namespace, &audience) => rivals.push(full_name(id)),
                _ => {}
            }
        }
        let (code, others, outcome) = if rivals.is_empty() {
            (SHARED_HOST.as_warning(), overridden, "this one replaces it in the namespaces of its exportTo")
        } else {
            (SHARED_HOST, rivals, "only one applies; merge them, or part them with exportTo")
        };
        (!others.is_empty()).then(|| {
            let cause =
                format!("{} is also routed for sidecars by {}, and {outcome}", quote(name), listed(others));
            code.at(format!("spec.hosts[{index}]"), cause)
        })
    });
    shared.collect()
}
