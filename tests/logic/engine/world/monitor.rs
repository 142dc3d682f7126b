//! Two promises, judged by a proxy's own config: it never goes back to an older generation, and no route
//! that worked loses its cluster.

use std::collections::BTreeSet;

use bytes::Bytes;
use rollcall::{
    model::resource::{Key, Protocol, Resource, ResourceType},
    sim::{Proxy, Route},
};

/// Something that happened to the object of one name.
pub(crate) enum Edit {
    /// `selects` has an entry for each proxy.
    Valid {
        selects: Vec<bool>,
        resources: Vec<Resource>,
    },
    Invalid,
    Deleted,
    /// etcd was restored from a backup.
    Restored,
}

impl Edit {
    fn resources(&self) -> &[Resource] {
        if let Self::Valid { resources, .. } = self { resources } else { &[] }
    }

    /// What it gives this proxy. `None` if it changes nothing.
    fn gives(&self, proxy: usize) -> Option<&[Resource]> {
        match self {
            Self::Valid { selects, resources } if selects[proxy] => Some(resources),
            Self::Invalid => None,
            _ => Some(&[]),
        }
    }

    fn is_loss(&self) -> bool {
        matches!(self, Self::Deleted | Self::Restored)
    }
}

/// Each object's edits, oldest first.
pub(crate) type Edits = [Vec<Edit>; 3];

/// The name of a cluster that any object may have. Its bytes do not tell whose it is.
pub(crate) const SHARED: &str = "shared";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Harm {
    WentBack(String),
    LostCluster(String),
}

/// Follows one run of one proxy.
#[derive(Default)]
pub(crate) struct Monitor {
    index: usize,
    /// For each object, the newest edit that the proxy has accepted whole.
    pub(crate) accepted: [Option<usize>; 3],
    /// The listeners whose routes found their clusters at the last check, and the addresses where they took connections.
    working: BTreeSet<Bytes>,
    working_addresses: BTreeSet<Vec<u8>>,
    /// Listeners that the server cannot know to be draining.
    unknown: BTreeSet<Bytes>,
    /// What the proxy has, and a draining listener has or may have used.
    drained: BTreeSet<Key>,
    /// After a reconnection or a NACK, the server may not know which listeners it has, nor which clusters they use.
    is_in_doubt: bool,
}

impl Monitor {
    pub(crate) fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    /// For when the server has the object's last edit, and neither end of the stream owes the other anything.
    pub(crate) fn note_acceptance(&mut self, edits: &Edits, object: usize, proxy: &Proxy) {
        let has = |resource: &Resource| {
            proxy.running(&resource.key).is_some_and(|loaded| loaded.is(resource))
                && !proxy.is_warming(&resource.key.name)
        };
        let resources = edits[object].last().and_then(|edit| edit.gives(self.index)).unwrap_or_default();
        if !resources.is_empty() && resources.iter().all(has) {
            self.accepted[object] = Some(edits[object].len() - 1);
        }
    }

    pub(crate) fn note_reconnection(&mut self) {
        self.is_in_doubt = true;
    }

    /// Stops checking the listeners that the proxy has now, for a server that cannot know their clusters. In delta it
    /// need not know a cluster to leave it in place.
    pub(crate) fn excuse_unstored(&mut self, proxy: &Proxy) {
        if proxy.protocol() == Protocol::Delta {
            return;
        }
        self.working_addresses.clear();
        self.unknown.extend(proxy.routes().iter().map(|route| route.listener.body.clone()));
    }

    /// Whether the proxy may still have this while its object is True, and says that listeners drain.
    pub(crate) fn is_kept_for_a_drain(&self, key: &Key) -> bool {
        self.drained.contains(key)
            || (self.is_in_doubt && matches!(key.ty, ResourceType::Cluster | ResourceType::Endpoints))
    }

    fn note_drained(&mut self, key: &Key, proxy: &Proxy) {
        let Some(loaded) = proxy.running(key) else { return };
        self.drained.insert(key.clone());
        loaded.references.iter().for_each(|next| self.note_drained(next, proxy));
    }

    /// Call it after each response.
    pub(crate) fn check(&mut self, edits: &Edits, proxy: &Proxy) -> Vec<Harm> {
        self.drained.retain(|key| proxy.running(key).is_some());
        proxy.draining().flat_map(|old| &old.references).for_each(|key| self.note_drained(key, proxy));
        let mut routing =
            edits.iter().flatten().flat_map(Edit::resources).filter(|it| !it.references.is_empty());
        self.is_in_doubt |= routing.any(|it| {
            it.key.ty != ResourceType::Cluster
                && proxy.refused().iter().any(|body| body.starts_with(&it.body))
        });
        let went_back = (0..edits.len()).find_map(|object| self.went_back(&edits[object], object, proxy));
        let lost_cluster = self.lost_cluster(edits, proxy);
        went_back.map(Harm::WentBack).into_iter().chain(lost_cluster.map(Harm::LostCluster)).collect()
    }

    fn went_back(&mut self, edits: &[Edit], object: usize, proxy: &Proxy) -> Option<String> {
        let at = self.accepted[object]?;
        let (older, newer) = edits.split_at(at);
        let accepted = newer[0].resources();
        if newer.iter().any(|edit| matches!(edit, Edit::Restored))
            || accepted.iter().any(|resource| proxy.refused().contains(&resource.body))
        {
            self.accepted[object] = None;
            return None;
        }
        let newer = || newer.iter().filter_map(|edit| edit.gives(self.index));
        let is_older = |key: &&Key| match proxy.running(key) {
            Some(loaded) => {
                let has =
                    |resources: &[Resource]| resources.iter().any(|it| it.key == **key && loaded.is(it));
                !newer().any(has) && older.iter().map(Edit::resources).any(has)
            }
            // The other types go with whatever names them.
            None => key.ty.is_root() && newer().all(|resources| resources.iter().any(|it| it.key == **key)),
        };
        // What is only left over for a drain may be sent as a guess, once the server has lost the proxy's stream.
        let present = newer().next_back().unwrap_or_default();
        let is_checked = |key: &&Key| {
            &*key.name != SHARED && (!self.is_in_doubt || present.iter().any(|it| it.key == **key))
        };
        let key = accepted.iter().map(|it| &it.key).filter(is_checked).find(is_older)?;
        Some(format!(
            "p{} accepted edit {} of object {object}, and has gone back on {key}",
            self.index,
            at + 1
        ))
    }

    fn lost_cluster(&mut self, edits: &Edits, proxy: &Proxy) -> Option<String> {
        let routes = proxy.routes();
        // A route that finds its cluster only in a response that the proxy refused has not worked yet.
        let is_accidental =
            |route: &Route<'_>| proxy.has_applied_in_part() && !self.working.contains(&route.listener.body);
        let works: Vec<_> = routes.iter().map(|route| route.finds_cluster && !is_accidental(route)).collect();
        let has_worked = |route: &Route<'_>| {
            let Route { listener, is_draining, .. } = route;
            if *is_draining {
                self.working.contains(&listener.body) && !self.unknown.contains(&listener.body)
            } else {
                listener.address.as_ref().is_some_and(|address| self.working_addresses.contains(address))
            }
        };
        let lost =
            routes.iter().find(|it| !it.finds_cluster && has_worked(it) && !self.was_deleted(edits, it));

        // An address is still in use while a renamed listener warms there.
        self.working_addresses.retain(|address| {
            proxy.all_running().any(|(_, loaded)| loaded.address.as_ref() == Some(address))
        });
        let routes = routes.iter().zip(works);
        self.working =
            routes.clone().filter(|(_, works)| *works).map(|(it, _)| it.listener.body.clone()).collect();
        self.unknown.retain(|listener| routes.clone().any(|(it, _)| it.listener.body == *listener));
        for (route, works) in routes.filter(|(route, _)| !route.is_draining) {
            let Some(address) = &route.listener.address else { continue };
            self.working_addresses.remove(address);
            self.working_addresses
                .extend((works && !self.unknown.contains(&route.listener.body)).then(|| address.clone()));
        }
        lost.map(|Route { cluster, is_draining, .. }| {
            let connections = if *is_draining { "open" } else { "new" };
            format!("p{} has no {cluster} for requests on {connections} connections", self.index)
        })
    }

    /// Whether the user has deleted both the listener's object and the cluster's.
    fn was_deleted(&self, edits: &Edits, route: &Route<'_>) -> bool {
        let went = |is_it: &dyn Fn(&Resource) -> bool| {
            edits.iter().zip(self.accepted).any(|(edits, accepted)| {
                let first = edits.iter().position(|edit| edit.resources().iter().any(is_it));
                // A listener can drain for longer than the object's successor takes to be accepted.
                let since = accepted.filter(|_| !route.is_draining).unwrap_or(0);
                first.is_some_and(|first| edits[first.max(since)..].iter().any(Edit::is_loss))
            })
        };
        went(&|it| it.body == route.listener.body) && went(&|it| it.key == *route.cluster)
    }
}
