//! Services and Secrets on their way to the streams, and the streams' ACK states for each Secret.

use std::{collections::BTreeSet, sync::Arc};

use super::{Lookup, Server, resolver::Change, session::Report};
use crate::{
    model::{resource::ObjectRef, secret::Secret},
    rollout::ledger::{Ledger, ObjectId, Phase, StreamId},
};

impl Server {
    /// A Secret has no generations. Each version of it is an object of its own in the ledger, with this one.
    pub const SECRET_GENERATION: i64 = 1;

    /// The Services that some generation refers to.
    pub fn wanted_services(&self) -> BTreeSet<ObjectRef> {
        self.catalog.resolver.wanted_services().cloned().collect()
    }

    /// A number that changes whenever [`Server::wanted_services`] does.
    pub fn services_version(&self) -> u64 {
        self.catalog.resolver.services_version()
    }

    /// For a store that gives every Service unasked. Call it before any object is added.
    pub fn set_has_all_services(&mut self) {
        self.catalog.resolver.set_has_all_services();
    }

    /// `None` forgets it.
    pub fn set_service(&mut self, object: &ObjectRef, lookup: Option<Lookup>) {
        self.catalog.resolver.set_service(object, lookup);
    }

    /// Sets a Secret's present version, with its new entry in the ledger. `None` deletes it.
    pub fn set_secret(
        &mut self,
        ledger: &mut Ledger,
        object: &ObjectRef,
        present: Option<(ObjectId, Arc<Secret>)>,
    ) {
        if let Some((id, secret)) = &present {
            let phase =
                if secret.fault().is_some() { Phase::Invalid { serving: None } } else { Phase::Served };
            ledger.observe(*id, Self::SECRET_GENERATION, phase);
        }
        self.catalog.resolver.set_secret(object, present);
    }

    /// Notes that all Secrets of the namespace are in, or why they are not.
    pub fn set_secrets_listed(&mut self, namespace: &str, outcome: Result<(), String>) {
        self.catalog.resolver.set_secrets_listed(namespace, outcome);
    }

    /// `changes` are in order of namespace.
    pub(super) fn follow_resolved(&mut self, changes: &[Change]) {
        for changes in changes.chunk_by(|a, b| a.namespace == b.namespace) {
            let namespace = Some(&*changes[0].namespace).filter(|it| *it != &*self.catalog.root);
            self.streams.change_each(namespace, |session, cache| {
                session.follow_resolved(&self.catalog, cache, changes);
            });
        }
    }

    /// Reports a stream's ACK state for the Secrets of the objects that it has just reported on.
    pub(super) fn report_secrets(&self, ledger: &mut Ledger, stream: StreamId, reports: &[Report]) {
        let secrets = reports.iter().flat_map(|report| self.catalog.resolver.secrets_of(report.object));
        for secret in secrets.collect::<BTreeSet<_>>() {
            self.report_secret(ledger, stream, secret);
        }
    }

    pub(super) fn recount_secrets(&mut self, ledger: &mut Ledger) {
        for secret in self.catalog.resolver.take_recounts() {
            let Some(id) = self.catalog.resolver.secret_id(&secret) else { continue };
            for stream in self.streams.of_namespace(&secret.namespace) {
                self.report_secret(ledger, stream, &secret);
            }
            ledger.confirm(id, Self::SECRET_GENERATION);
        }
    }

    fn report_secret(&self, ledger: &mut Ledger, stream: StreamId, secret: &ObjectRef) {
        if let Some((id, session)) = self.catalog.resolver.secret_id(secret).zip(self.session(stream)) {
            ledger.report(stream, id, Self::SECRET_GENERATION, session.secret_state(&self.catalog, secret));
        }
    }
}
