//! Which proxies an object can reach.
//!
//! This is an upper bound on istiod's own scoping. It may count a proxy that an edit does not change, and must
//! never leave out one that it does. A proxy counts if the rule holds for any version in the [`index`].

mod index;
mod spec;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use self::{
    index::Versions,
    spec::{Host, Import},
};
pub use self::{
    index::{Index, Specs},
    spec::{Spec, secrets},
};
use super::{labels::Labels, reply::ProxyType};
use crate::model::{object::Name, source::Source, status::StatusLayout};

/// A version of an object, with the object's namespace.
type Located = (String, Arc<Spec>);

/// A Sidecar's versions, and whether it may be absent.
type SidecarVersions = (Vec<Arc<Spec>>, bool);
/// The labels of a `workloadSelector`.
type Selector = [(String, String)];

/// All that the rule needs to know of a proxy. Proxies that agree in this are reached by the same objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    proxy_type: ProxyType,
    namespace: String,
    imports: BTreeSet<Import>,
    has_unknown_sidecar: bool,
}

/// A class, with the services that its routes add to those that it imports.
pub struct View {
    class: Class,
    /// The hosts that its routes send traffic to, by the namespace of a service with that host.
    routed: HashMap<String, BTreeSet<Host>>,
    has_unknown_route: bool,
}

/// The index, arranged for the rule's lookups. It is built again when the index changes.
#[derive(Default)]
pub struct Rule {
    root: String,
    /// By namespace.
    sidecars: HashMap<String, Vec<SidecarVersions>>,
    /// The versions of each `VirtualService`, by namespace and name.
    routes: HashMap<(String, String), Vec<Arc<Spec>>>,
    /// The `VirtualService` objects that delegate to each one.
    roots: HashMap<(String, String), Vec<Located>>,
    service_entries: HashMap<Host, Vec<Located>>,
}

/// An object, with the versions that decide its reach.
pub struct Subject<'a> {
    name: &'a Name,
    /// For a delegate, these include the versions of its roots.
    versions: Vec<(&'a str, &'a Spec)>,
}

impl Rule {
    /// Arranges the index. `root` is the mesh's root namespace.
    pub fn new(index: &Index, root: &str) -> Self {
        let mut rule = Self { root: root.to_owned(), ..Self::default() };
        for (Name { kind, namespace, name }, Versions { specs, may_be_absent, .. }) in &index.objects {
            let located = |spec: &Arc<Spec>| (namespace.clone(), spec.clone());
            match kind.name {
                "Sidecar" => {
                    rule.sidecars.entry(namespace.clone()).or_default().push((specs.clone(), *may_be_absent));
                }
                "VirtualService" => {
                    rule.routes.insert((namespace.clone(), name.clone()), specs.clone());
                    for (spec, delegate) in
                        specs.iter().flat_map(|it| it.delegates.iter().map(move |to| (it, to)))
                    {
                        rule.roots.entry(delegate.clone()).or_default().push(located(spec));
                    }
                }
                "ServiceEntry" => {
                    for (spec, host) in
                        specs.iter().flat_map(|it| it.hosts.iter().map(move |host| (it, host)))
                    {
                        rule.service_entries.entry(host.clone()).or_default().push(located(spec));
                    }
                }
                _ => {}
            }
        }
        rule
    }

    /// `labels` are those that the proxy's Pod has always had. A proxy may have more, from its own metadata.
    pub fn class(&self, proxy_type: ProxyType, namespace: &str, labels: Option<&Labels>) -> Class {
        let label = |key: &str| labels.and_then(|labels| labels.get(key));
        let may_select = |selector: &Selector| {
            selector.iter().all(|(key, value)| label(key).is_none_or(|own| own == value))
        };
        let selects = |selector: &Selector| selector.iter().all(|(key, value)| label(key) == Some(value));
        let mut class = Class {
            proxy_type,
            namespace: namespace.to_owned(),
            imports: BTreeSet::new(),
            has_unknown_sidecar: false,
        };
        if proxy_type != ProxyType::Sidecar {
            return class;
        }
        // istiod takes the first of these that exists: one that selects the proxy, its namespace's, the root's.
        for (from, has_selector) in [(namespace, true), (namespace, false), (&*self.root, false)] {
            let mut is_certain = false;
            for (specs, may_be_absent) in self.sidecars.get(from).into_iter().flatten() {
                class.has_unknown_sidecar |= specs.iter().any(|spec| spec.is_unknown);
                let known = || specs.iter().filter(|spec| !spec.is_unknown);
                let applies = |spec: &Spec, matches: &dyn Fn(&Selector) -> bool| {
                    spec.selector
                        .as_deref()
                        .map_or(!has_selector, |selector| has_selector && matches(selector))
                };
                let possible = known().filter(|spec| applies(spec, &may_select));
                class.imports.extend(possible.flat_map(|spec| &spec.imports).cloned());
                is_certain |=
                    !may_be_absent && known().next().is_some() && known().all(|spec| applies(spec, &selects));
            }
            if is_certain {
                return class;
            }
        }
        Class { imports: [Import::everything()].into(), has_unknown_sidecar: false, ..class }
    }

    /// Adds what the class's routes bring in.
    pub fn view(&self, class: Class) -> View {
        let mut view = View { class, routed: HashMap::new(), has_unknown_route: false };
        if view.class.imports.contains(&Import::everything()) {
            return view;
        }
        let routes =
            self.routes.iter().flat_map(|((from, _), specs)| specs.iter().map(move |spec| (from, spec)));
        for (_, root) in routes.filter(|(from, spec)| view.class.takes_route(from, spec)) {
            let delegates = root.delegates.iter().filter_map(|delegate| self.routes.get(delegate)).flatten();
            for spec in delegates.chain([root]) {
                view.has_unknown_route |= spec.is_unknown;
                for host in &spec.destinations {
                    let entries = self.service_entries.get(host).into_iter().flatten();
                    for namespace in
                        entries.map(|(namespace, _)| &**namespace).chain(host.service_namespace())
                    {
                        view.routed.entry(namespace.to_owned()).or_default().insert(host.clone());
                    }
                }
            }
        }
        view
    }

    /// Looks up the versions of an object.
    pub fn subject<'a>(&'a self, index: &'a Index, name: &'a Name) -> Subject<'a> {
        let own = index.objects.get(name).into_iter().flat_map(|versions| &versions.specs);
        let mut versions: Vec<_> = own.map(|spec| (&*name.namespace, &**spec)).collect();
        if name.kind.name == "VirtualService" {
            let roots = self.roots.get(&(name.namespace.clone(), name.name.clone())).into_iter().flatten();
            versions.extend(roots.map(|(namespace, spec)| (&**namespace, &**spec)));
        }
        Subject { name, versions }
    }

    /// Whether any version of the object can change the config of these proxies.
    pub fn reaches(&self, subject: &Subject<'_>, view: &View) -> bool {
        let (kind, home, class) = (istio_kind(subject.name), &*subject.name.namespace, &view.class);
        let is_local = home == class.namespace || home == self.root;
        let mut versions = subject.versions.iter();
        match (class.proxy_type, kind) {
            (ProxyType::Ztunnel, "AuthorizationPolicy") | (ProxyType::Other, _) => true,
            (ProxyType::Agentgateway, _) if subject.name.kind.source == Source::GatewayApi => true,
            (ProxyType::Ztunnel | ProxyType::Agentgateway, _) => {
                matches!(kind, "PeerAuthentication" | "ServiceEntry" | "WorkloadEntry")
            }
            (proxy_type, "Gateway") => proxy_type == ProxyType::Router,
            (ProxyType::Router, "VirtualService") => versions.any(|(_, spec)| spec.is_bound_to_gateway),
            (_, "VirtualService") => versions.any(|(from, spec)| class.takes_route(from, spec)),
            (proxy_type, _) if is_about_services(kind) && (is_local || proxy_type == ProxyType::Router) => {
                true
            }
            (_, "PeerAuthentication" | "WorkloadEntry") => view.has_service(home, &Host::any()),
            (_, "DestinationRule") => versions.any(|(_, spec)| {
                spec.is_exported_to(&class.namespace)
                    && spec.hosts.iter().any(|host| view.has_service(home, host))
            }),
            (_, "ServiceEntry") => versions
                .flat_map(|(_, spec)| &spec.hosts)
                .any(|host| view.has_service(home, host) && self.is_exported(home, host, &class.namespace)),
            _ => is_local,
        }
    }

    /// Services of one namespace that have the same host share their endpoints, so any one's export counts.
    fn is_exported(&self, home: &str, host: &Host, to: &str) -> bool {
        let mut entries = self.service_entries.get(host).into_iter().flatten();
        host.service_namespace() == Some(home)
            || entries.any(|(namespace, spec)| namespace == home && spec.is_exported_to(to))
    }
}

/// istiod turns each kind of Gateway API's routes into `VirtualService` objects in the route's namespace.
fn istio_kind(name: &Name) -> &'static str {
    if name.kind.status_layout == StatusLayout::RouteParents { "VirtualService" } else { name.kind.name }
}

fn is_about_services(kind: &str) -> bool {
    matches!(kind, "DestinationRule" | "PeerAuthentication" | "ServiceEntry" | "WorkloadEntry")
}

impl Class {
    fn imports(&self, namespace: &str, host: &Host) -> bool {
        self.imports.iter().any(|import| {
            let from = if import.namespace == "." { &self.namespace } else { &import.namespace };
            (from == "*" || from == namespace) && import.host.overlaps(host)
        })
    }

    fn takes_route(&self, namespace: &str, spec: &Spec) -> bool {
        spec.is_bound_to_mesh
            && spec.is_exported_to(&self.namespace)
            && spec.hosts.iter().any(|host| self.imports(namespace, host))
    }
}

impl View {
    fn has_service(&self, namespace: &str, host: &Host) -> bool {
        self.class.imports(namespace, host)
            || self.routed.get(namespace).is_some_and(|routed| routed.iter().any(|to| to.overlaps(host)))
    }

    /// Whether a version that was never seen, of a Sidecar or of a route, may have let the object reach this class.
    pub(super) fn may_have_had(&self, name: &Name) -> bool {
        let (kind, has_unknown_sidecar) = (istio_kind(name), self.class.has_unknown_sidecar);
        (has_unknown_sidecar && kind == "VirtualService")
            || ((has_unknown_sidecar || self.has_unknown_route) && is_about_services(kind))
    }
}
