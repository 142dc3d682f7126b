//! Sidecars follow one `VirtualService` for a host, so two that they both see must not share one.

use super::{Code, Found, full_name, listed};
use crate::{
    analysis::{
        host,
        istio::VirtualService,
        key::{Key, Table},
        object::{Object, Spec},
        view::View,
    },
    finding::{Level, quote},
};

const SHARED_HOST: Code = Code("IST0109", Level::Error);

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    if !routes.is_for_sidecars() {
        return Vec::new();
    }
    let shared = routes.hosts.iter().enumerate().filter_map(|(index, name)| {
        let rivals = rivals(view, routes, &object.id.namespace, &host::qualify(name, &object.id.namespace));
        let rivals: Vec<_> = rivals.iter().filter(|rival| rival.id != object.id).map(|rival| full_name(&rival.id)).collect();
        (!rivals.is_empty()).then(|| {
            let cause = format!(
                "{} is also routed for sidecars by {}, and only one applies; merge them, or part them with exportTo",
                quote(name),
                listed(rivals),
            );
            SHARED_HOST.at(format!("spec.hosts[{index}]"), cause)
        })
    });
    shared.collect()
}

/// As in Istio, wildcards count only between a global `VirtualService` and one with an `exportTo`.
fn rivals<'a>(view: &View<'a>, routes: &VirtualService, home: &str, name: &str) -> Vec<&'a Object> {
    let (alike, unlike) = if routes.export_to.is_global() {
        (Table::GlobalRoutes, Table::ScopedRoutes)
    } else {
        (Table::ScopedRoutes, Table::GlobalRoutes)
    };
    let audience = routes.export_to.audience(home);
    let equal = view.objects(Key::host(alike, name)).filter(|other| {
        routes_a_host(other, |theirs, other_name| {
            other_name == name && theirs.export_to.reaches(&other.id.namespace, &audience)
        })
    });
    let domain = host::parents(name).next().filter(|_| host::is_wildcard(name));
    let narrower = domain.into_iter().flat_map(|domain| view.objects(Key::Below(unlike, domain.to_owned())));
    let overlapping = (view.covering(unlike, name).chain(narrower))
        .filter(|other| routes_a_host(other, |_, other_name| host::overlap(name, other_name)));
    equal.chain(overlapping).collect()
}

fn routes_a_host(object: &Object, is_wanted: impl Fn(&VirtualService, &str) -> bool) -> bool {
    let Spec::VirtualService(routes) = &object.spec else { return false };
    routes.hosts.iter().any(|name| is_wanted(routes, &host::qualify(name, &object.id.namespace)))
}
