//! Resources as the server holds them, grouped by generation.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use ahash::HashMap;
use bytes::Bytes;
use kube::core::{Selector, SelectorExt};

use super::{
    cluster_check,
    sharing::{Fingerprint, Member},
    wire,
};
use crate::{
    model::{
        generation::Content,
        resource::{Digest, Key, Resource, ResourceType},
    },
    rollout::ledger::ObjectId,
};

/// How many of an object's selectors are remembered, to tell since when it has selected a proxy.
const MAX_SELECTORS: usize = 4;

/// One version of a resource, shared by all streams.
#[derive(Debug)]
pub struct Item {
    pub resource: Resource,
    pub(crate) digest: Digest,
    pub(super) owner: Option<ObjectId>,
    /// An empty resource, sent in place of one that no object has.
    pub(super) stand_in: bool,
    /// The stamp of the edit with which its object began to define this name.
    claimed: u64,
    /// Set if the server has added a check of clusters. The item keeps the original's digest, so its ACK counts for the
    /// original.
    pub(super) check: Option<Arc<Check>>,
    /// The fingerprint of the placeholder whose content this is.
    pub(super) placeholder: Option<Fingerprint>,
    pub(super) fingerprint: Fingerprint,
}

#[derive(Debug)]
pub(super) struct Check {
    pub(super) original: Arc<Item>,
    /// The clusters that the proxy may report as unknown.
    pub(super) clusters: Vec<Key>,
    /// Of the bytes that are sent.
    pub(super) digest: Digest,
}

impl Hash for Item {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl Member<Arc<str>> for Arc<Item> {
    fn fingerprint(&self, _: &Arc<str>) -> Fingerprint {
        self.fingerprint
    }
}

impl Item {
    fn new(resource: Resource, digest: Digest, owner: Option<ObjectId>, stand_in: bool) -> Self {
        let Resource { key, references, addresses, .. } = &resource;
        let fingerprint = Fingerprint::of(&(key, references, addresses, digest, owner, stand_in));
        Self { resource, digest, owner, stand_in, claimed: 0, check: None, placeholder: None, fingerprint }
    }

    pub(super) fn stand_in(key: &Key) -> Arc<Self> {
        let body = wire::nothing_but_a_name(&key.name);
        let digest = Digest::of(&body);
        let resource = Resource::bare(key.clone(), body);
        Arc::new(Self::new(resource, digest, None, true))
    }

    /// This placeholder's content.
    pub(super) fn resolved_to(&self, body: Bytes) -> Arc<Self> {
        let digest = Digest::of(&body);
        Arc::new(Self {
            resource: Resource::bare(self.key().clone(), body),
            digest,
            placeholder: Some(self.fingerprint),
            fingerprint: Fingerprint::of(&(self.fingerprint, digest)),
            check: None,
            ..*self
        })
    }

    /// The same resource in other bytes. Its ACK counts for this one.
    pub(super) fn with_body(&self, body: Bytes) -> Arc<Self> {
        Arc::new(Self { resource: Resource { body, ..self.resource.clone() }, check: None, ..*self })
    }

    /// Whether it stands for content that comes from a Service or a Secret. It is never sent itself.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.resource.from.is_some()
    }

    /// Whether this is the item that a generation has, or some content of it if that is a placeholder.
    pub(super) fn is_version_of(&self, written: &Self) -> bool {
        self.digest == written.digest || self.placeholder == Some(written.fingerprint)
    }

    /// This route table or listener, in a form that Envoy rejects if it lacks one of these clusters.
    pub(super) fn checking(self: &Arc<Self>, clusters: Vec<Key>) -> Arc<Self> {
        let body = match self.key().ty {
            ResourceType::Listener => cluster_check::add_to_listener(&self.resource.body, &clusters),
            _ => cluster_check::add_to_table(&self.resource.body),
        };
        let digest = Digest::of(&body);
        Arc::new(Self {
            resource: Resource { body, ..self.resource.clone() },
            check: Some(Arc::new(Check { original: self.clone(), clusters, digest })),
            fingerprint: Fingerprint::of(&(self.fingerprint, digest)),
            ..**self
        })
    }

    pub(super) fn validates_clusters(&self) -> bool {
        self.check.is_some()
    }

    /// The item without any check that the server has added.
    pub(super) fn original(self: &Arc<Self>) -> &Arc<Self> {
        self.check.as_ref().map_or(self, |check| &check.original)
    }

    pub(super) fn key(&self) -> &Key {
        &self.resource.key
    }

    pub(super) fn references(&self) -> &[Key] {
        &self.resource.references
    }

    /// The references to anything but clusters, of which a route table can have thousands.
    pub(super) fn fetched(&self) -> impl Iterator<Item = &Key> {
        let all = self.references();
        let before = &all[..all.partition_point(|key| key.ty < ResourceType::Cluster)];
        before.iter().chain(&all[all.partition_point(|key| key.ty <= ResourceType::Cluster)..])
    }

    pub(super) fn refers_to(&self, key: &Key) -> bool {
        self.references().binary_search(key).is_ok()
    }

    pub(super) fn shares_address_with(&self, other: &Self) -> bool {
        self.resource.addresses.iter().any(|address| other.resource.addresses.contains(address))
    }
}

/// Whether two resources, or their absence, are the same to a proxy.
pub(super) fn same(a: Option<&Arc<Item>>, b: Option<&Arc<Item>>) -> bool {
    a.map(|item| item.digest) == b.map(|item| item.digest)
}

/// A valid generation of an object, ready to serve.
#[derive(Debug)]
pub struct Revision {
    pub generation: i64,
    pub spec_digest: Digest,
    pub selector: Selector,
    pub warnings: Vec<String>,
    pub items: Box<[Arc<Item>]>,
    positions: HashMap<Key, usize>,
    /// The current selector and earlier ones, newest first, each with the stamp of the edit that set it.
    selectors: Vec<(Selector, u64)>,
    /// Unique among all revisions in this process.
    pub(super) serial: u64,
    fingerprint: Fingerprint,
}

impl Hash for Revision {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.serial.hash(state);
    }
}

impl Member<ObjectId> for Arc<Revision> {
    fn fingerprint(&self, _: &ObjectId) -> Fingerprint {
        self.fingerprint
    }
}

impl Revision {
    /// Resources that are unchanged since `earlier` reuse its items. `stamp` dates any new names and a new selector.
    pub(super) fn new(owner: ObjectId, content: Content, earlier: Option<&Self>, stamp: u64) -> Arc<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Content { generation, spec_digest, selector, resources, warnings } = content;
        let items: Box<[_]> = (resources.into_iter())
            .map(|resource| {
                let digest = Digest::of(&resource.body);
                match earlier.and_then(|earlier| earlier.get(&resource.key)) {
                    Some(item) if item.digest == digest && item.owner == Some(owner) => item.clone(),
                    before => {
                        let claimed = before.map_or(stamp, |before| before.claimed);
                        Arc::new(Item { claimed, ..Item::new(resource, digest, Some(owner), false) })
                    }
                }
            })
            .collect();
        let positions = items.iter().enumerate().map(|(at, item)| (item.key().clone(), at)).collect();
        let before = earlier.map_or(&[][..], |earlier| &earlier.selectors);
        let changed =
            before.first().is_none_or(|(last, _)| *last != selector).then(|| (selector.clone(), stamp));
        let selectors = changed.into_iter().chain(before.iter().cloned()).take(MAX_SELECTORS).collect();
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let fingerprint = Fingerprint::of(&serial);
        Arc::new(Self {
            generation,
            spec_digest,
            selector,
            warnings,
            items,
            positions,
            selectors,
            serial,
            fingerprint,
        })
    }

    pub(super) fn to_content(&self) -> Content {
        Content {
            generation: self.generation,
            spec_digest: self.spec_digest,
            selector: self.selector.clone(),
            resources: self.items.iter().map(|item| item.resource.clone()).collect(),
            warnings: self.warnings.clone(),
        }
    }

    /// Its selector, and the earlier ones that [`Revision::claimed_since`] tries.
    pub(super) fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.selectors.iter().map(|(selector, _)| selector)
    }

    /// The stamp since which the object has given this name to a proxy with these labels.
    pub(super) fn claimed_since(&self, item: &Item, labels: &BTreeMap<String, String>) -> u64 {
        let selecting = self.selectors.iter().take_while(|(selector, _)| selector.matches(labels));
        selecting.last().map_or(u64::MAX, |(_, since)| item.claimed.max(*since))
    }

    /// The items whose names `next` lacks.
    pub(super) fn dropped_by<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = &'a Arc<Item>> {
        self.beyond(Some(next)).filter(|item| next.get(item.key()).is_none())
    }

    /// The generation number and the spec's digest. The number alone can be reused after etcd is restored.
    pub fn identity(&self) -> (i64, Digest) {
        (self.generation, self.spec_digest)
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Item>> {
        self.positions.get(key).map(|&at| &self.items[at])
    }

    pub(super) fn contains(&self, item: &Item) -> bool {
        self.get(item.key()).is_some_and(|ours| item.is_version_of(ours))
    }

    /// The items that `other` lacks or has in another version.
    pub(super) fn beyond<'a>(&'a self, other: Option<&'a Self>) -> impl Iterator<Item = &'a Arc<Item>> {
        let is_in = |other: &Self, at: usize, item: &Arc<Item>| {
            other.items.get(at).is_some_and(|there| Arc::ptr_eq(there, item)) || other.contains(item)
        };
        let items = self.items.iter().enumerate();
        items
            .filter(move |(at, item)| !other.is_some_and(|other| is_in(other, *at, item)))
            .map(|(_, item)| item)
    }
}
