//! Which of a resource's references a proxyless gRPC client asks for. Envoy needs them all.

use std::{collections::BTreeMap, sync::Arc};

use super::{Key, Resource};

/// What gRPC reads of a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Routing {
    /// It may ask for anything that the resource names.
    Unknown,
    /// The route table of an `api_listener`, or the clusters of its inline routes.
    ApiListener(Vec<Key>),
    Table(Arc<VirtualHosts>),
}

/// The clusters that gRPC would send calls to, by domain in lower case.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct VirtualHosts {
    exact: ByDomain,
    /// These two have their domains without the `*`. The domain `*` itself is the empty prefix.
    suffixes: ByDomain,
    prefixes: ByDomain,
}

type ByDomain = BTreeMap<String, Vec<Arc<[Key]>>>;

impl VirtualHosts {
    /// `clusters` is sorted.
    pub fn insert(&mut self, domain: &str, clusters: Arc<[Key]>) {
        let domain = domain.to_ascii_lowercase();
        let (map, part) = match (domain.strip_suffix('*'), domain.strip_prefix('*')) {
            (Some(prefix), _) => (&mut self.prefixes, prefix),
            (_, Some(suffix)) => (&mut self.suffixes, suffix),
            _ => (&mut self.exact, domain.as_str()),
        };
        map.entry(part.to_owned()).or_default().push(clusters);
    }

    /// The clusters for a client that dials `xds:///LISTENER`. If it cannot be told which virtual host that
    /// client picks, they are those of every one.
    pub fn clusters_for(&self, listener: &str) -> impl Iterator<Item = &[Key]> {
        // A name with a slash comes from a template in the client's bootstrap, and is not the target.
        let best =
            if listener.contains('/') { None } else { self.best_match(&listener.to_ascii_lowercase()) };
        let all = best.is_none().then_some([&self.exact, &self.suffixes, &self.prefixes]);
        best.into_iter()
            .chain(all.into_iter().flatten().flat_map(BTreeMap::values))
            .flatten()
            .map(AsRef::as_ref)
    }

    /// An exact domain, else the longest suffix, else the longest prefix. A `*` stands for at least one character.
    fn best_match(&self, host: &str) -> Option<&Vec<Arc<[Key]>>> {
        (self.exact.get(host))
            .or_else(|| (1..host.len()).find_map(|at| self.suffixes.get(host.get(at..)?)))
            .or_else(|| (0..host.len()).rev().find_map(|at| self.prefixes.get(host.get(..at)?)))
    }
}

/// Whether a gRPC client that has `referrer` may go on to ask for `reference`, which that names. `listeners` are
/// those of the client's that name `referrer`.
pub fn asks_for<'a>(
    referrer: &Resource,
    reference: &Key,
    listeners: impl IntoIterator<Item = &'a Resource>,
) -> bool {
    match &referrer.grpc {
        Routing::Unknown => true,
        Routing::ApiListener(asked) => asked.binary_search(reference).is_ok(),
        Routing::Table(hosts) => {
            let mut listeners = listeners.into_iter().peekable();
            listeners.peek().is_none()
                || listeners.any(|listener| {
                    listener.grpc == Routing::Unknown
                        || hosts
                            .clusters_for(&listener.key.name)
                            .any(|all| all.binary_search(reference).is_ok())
                })
        }
    }
}
