//! Resources as the server holds them: encoded for the wire, and grouped by generation.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use kube::core::Selector;

use super::wire::{self, Protocol};
use crate::{
    ledger::ObjectId,
    resource::{Digest, Key, Resource},
};

/// A resource with its place in a response encoded once, for every stream.
#[derive(Debug)]
pub struct Item {
    pub resource: Resource,
    pub(super) digest: Digest,
    pub(super) owner: Option<ObjectId>,
    /// An empty resource, sent in place of one that no object has.
    pub(super) stand_in: bool,
    entry: wire::Entry,
}

impl Item {
    fn new(mut resource: Resource, digest: Digest, owner: Option<ObjectId>) -> Self {
        let entry = wire::Entry::new(&resource, digest);
        resource.body = entry.body();
        Self { resource, digest, owner, stand_in: false, entry }
    }

    pub(super) fn stand_in(key: &Key, owner: Option<ObjectId>) -> Arc<Self> {
        let body = wire::nothing_but_a_name(&key.name);
        let digest = Digest::of(&body);
        let resource = Resource { key: key.clone(), body, references: Vec::new(), addresses: Vec::new() };
        Arc::new(Self { stand_in: true, ..Self::new(resource, digest, owner) })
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

    pub(super) fn encoded(&self, protocol: Protocol) -> Bytes {
        self.entry.encoded(protocol)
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
    pub items: Vec<Arc<Item>>,
    positions: HashMap<Key, usize>,
}

impl Revision {
    /// Unchanged resources keep the item that they had in `earlier`.
    pub(super) fn new(owner: ObjectId, content: Content, earlier: Option<&Self>) -> Arc<Self> {
        let Content { generation, selector, resources, warnings } = content;
        let items: Vec<_> = (resources.into_iter())
            .map(|resource| {
                let digest = Digest::of(&resource.body);
                let kept = earlier
                    .and_then(|earlier| earlier.get(&resource.key))
                    .filter(|item| item.digest == digest);
                kept.cloned().unwrap_or_else(|| Arc::new(Item::new(resource, digest, Some(owner))))
            })
            .collect();
        let positions = items.iter().enumerate().map(|(at, item)| (item.key().clone(), at)).collect();
        Arc::new(Self { generation, selector, warnings, items, positions })
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Item>> {
        self.positions.get(key).map(|&at| &self.items[at])
    }

    pub(super) fn contains(&self, item: &Item) -> bool {
        self.get(item.key()).is_some_and(|ours| ours.digest == item.digest)
    }

    /// The items that `other` lacks or has in another version.
    pub(super) fn beyond<'a>(&'a self, other: Option<&'a Self>) -> impl Iterator<Item = &'a Arc<Item>> {
        self.items.iter().filter(move |item| !other.is_some_and(|other| other.contains(item)))
    }
}
