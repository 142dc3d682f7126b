//! Resources as the server holds them, grouped by generation.

use std::{
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use ahash::HashMap;
use kube::core::Selector;

use super::{
    sharing::{Member, Print},
    wire,
};
use crate::{
    ledger::ObjectId,
    resource::{Digest, Key, Resource},
};

/// One version of a resource, for every stream.
#[derive(Debug)]
pub struct Item {
    pub resource: Resource,
    pub(super) digest: Digest,
    pub(super) owner: Option<ObjectId>,
    /// An empty resource, sent in place of one that no object has.
    pub(super) stand_in: bool,
    pub(super) print: Print,
}

impl Hash for Item {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.print.hash(state);
    }
}

impl Member<Arc<str>> for Arc<Item> {
    fn print(&self, _: &Arc<str>) -> Print {
        self.print
    }
}

impl Item {
    fn new(resource: Resource, digest: Digest, owner: Option<ObjectId>, stand_in: bool) -> Self {
        let Resource { key, references, addresses, body: _ } = &resource;
        let print = Print::of(&(key, references, addresses, digest, owner, stand_in));
        Self { resource, digest, owner, stand_in, print }
    }

    pub(super) fn stand_in(key: &Key, owner: Option<ObjectId>) -> Arc<Self> {
        let body = wire::nothing_but_a_name(&key.name);
        let digest = Digest::of(&body);
        let resource = Resource { key: key.clone(), body, references: Vec::new(), addresses: Vec::new() };
        Arc::new(Self::new(resource, digest, owner, true))
    }

    pub(super) fn key(&self) -> &Key {
        &self.resource.key
    }

    pub(super) fn references(&self) -> &[Key] {
        &self.resource.references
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

/// A valid generation of an object, as it is given to the server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub generation: i64,
    pub selector: Selector,
    pub resources: Vec<Resource>,
    /// What validation said. It is kept because a stored generation is never validated again.
    pub warnings: Vec<String>,
}

/// A valid generation of an object, ready to serve.
#[derive(Debug)]
pub struct Revision {
    pub generation: i64,
    pub selector: Selector,
    pub warnings: Vec<String>,
    pub items: Box<[Arc<Item>]>,
    positions: HashMap<Key, usize>,
    /// Unlike any other revision's.
    print: Print,
}

impl Member<ObjectId> for Arc<Revision> {
    fn print(&self, _: &ObjectId) -> Print {
        self.print
    }
}

impl Revision {
    /// Unchanged resources keep the item that they had in `earlier`.
    pub(super) fn new(owner: ObjectId, content: Content, earlier: Option<&Self>) -> Arc<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Content { generation, selector, resources, warnings } = content;
        let items: Box<[_]> = (resources.into_iter())
            .map(|resource| {
                let digest = Digest::of(&resource.body);
                let kept = earlier
                    .and_then(|earlier| earlier.get(&resource.key))
                    .filter(|item| item.digest == digest);
                kept.cloned().unwrap_or_else(|| Arc::new(Item::new(resource, digest, Some(owner), false)))
            })
            .collect();
        let positions = items.iter().enumerate().map(|(at, item)| (item.key().clone(), at)).collect();
        let print = Print::of(&SERIAL.fetch_add(1, Ordering::Relaxed));
        Arc::new(Self { generation, selector, warnings, items, positions, print })
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Item>> {
        self.positions.get(key).map(|&at| &self.items[at])
    }

    pub(super) fn contains(&self, item: &Item) -> bool {
        self.get(item.key()).is_some_and(|ours| ours.digest == item.digest)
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
