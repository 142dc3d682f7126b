//! Secrets on their way to the ADS server. Each version of one is counted as an object of its own.

use std::{sync::Arc, time::Instant};

use super::Engine;
use crate::{
    model::{
        object::{Meta, Name, SECRET},
        resource::ObjectRef,
        secret::Secret,
        status::Validation,
    },
    replication::Version,
    sources::ads::Server,
};

fn name_of(object: &ObjectRef) -> Name {
    Name { kind: &SECRET, namespace: object.namespace.to_string(), name: object.name.to_string() }
}

impl Engine {
    /// `version` is unique among all Secrets, the same on every replica, and changes whenever the content does.
    pub fn put_secret(&mut self, object: &ObjectRef, version: &str, secret: Arc<Secret>, now: Instant) {
        let is_allowed = self.ads.settings().secret_namespaces.iter().any(|it| **it == *object.namespace);
        if !is_allowed || self.objects.id_of(version).is_some() {
            return;
        }
        self.forget_secret(object);
        let meta = Meta::new(name_of(object), version.to_owned(), Server::SECRET_GENERATION, 0);
        let id = self.observe(meta.clone(), now);
        if let Some(record) = self.objects.get_mut(id) {
            let errors = Vec::from_iter(secret.fault().map(|why| format!("It {why}.")));
            record.validation = Some(Validation::new(&errors, &[]));
        }
        self.ads.set_secret(&mut self.ledger, object, Some((id, secret)));
        if let Some(replicas) = &mut self.replicas {
            replicas.observe(
                &mut self.ledger,
                id,
                &meta,
                Version::Generation(meta.generation, meta.spec_digest),
            );
        }
    }

    /// Proxies keep its last good content for as long as an object refers to it.
    pub fn delete_secret(&mut self, object: &ObjectRef) {
        self.forget_secret(object);
        self.ads.set_secret(&mut self.ledger, object, None);
    }

    /// Notes that the namespace has no served Secrets but those that `exists` accepts by name.
    pub fn finish_listing_secrets(&mut self, namespace: &str, exists: impl Fn(&str) -> bool) {
        let ids = self.objects.ids_of(|kind| *kind == SECRET);
        let names = ids.into_iter().filter_map(|id| Some(&self.objects.get(id)?.meta.name));
        let gone = names.filter(|name| name.namespace == namespace && !exists(&name.name));
        for object in gone.map(|name| ObjectRef::new(namespace, &name.name)).collect::<Vec<_>>() {
            self.delete_secret(&object);
        }
        self.ads.set_secrets_listed(namespace, Ok(()));
    }

    fn forget_secret(&mut self, object: &ObjectRef) {
        let Some(id) = self.find(&name_of(object)) else { return };
        self.forget(id);
        self.no_proxies.set(id, None);
        if let Some(replicas) = &mut self.replicas {
            replicas.forget(id);
            replicas.note_changed(&[id].into_iter().collect());
        }
    }
}
