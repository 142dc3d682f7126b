//! Gateway API's objects, on their way from a watch to their source.

use std::{collections::HashSet, time::Instant};

use kube::{ResourceExt, api::DynamicObject};

use super::Engine;
use crate::{
    model::{
        gateway_kinds::{GATEWAY, KINDS},
        istio_kinds::REVISION_LABEL,
        object::{Kind, Meta, Pace},
        status::Reason,
        view::View,
    },
    sources::{
        gateway::{Gateway, GatewayApi, Object, Observed, Stored},
        istio::observer::{Action, Observer},
    },
};

/// Longer than a usual rollout, which then costs one write.
const PACE: Pace = Pace { hold: std::time::Duration::from_secs(3), is_costly: false };

impl Engine {
    pub fn gateway_api(&self) -> &GatewayApi {
        &self.gateway_api
    }

    pub fn gateway_api_mut(&mut self) -> &mut GatewayApi {
        &mut self.gateway_api
    }

    pub fn put_gateway_object(&mut self, kind: &'static Kind, object: &DynamicObject, now: Instant) {
        let meta = Meta { pace: PACE, ..Meta::of(kind, object) };
        let (name, uid, generation) = (meta.name.clone(), meta.uid.clone(), meta.generation);
        let view = View::new(&meta, &meta.status);
        let stored = view.reconciled().and_then(|condition| {
            Some(Stored {
                generation: condition.generation,
                reason: Reason::parse(condition.reason)?,
                total: view.progress.map_or(0, |progress| progress.total),
                message: condition.message.to_owned(),
            })
        });
        if kind == GATEWAY {
            self.gateway_api.put_gateway(&name, Gateway::read(uid.clone(), generation, &object.data));
        }
        let object =
            Object::read(&name, generation, &object.data, object.labels().get(REVISION_LABEL).cloned());
        let observed = Observed { name, uid, generation, object, stored, is_rewound: self.is_rewound(&meta) };
        let id = self.observe(meta, now);
        self.gateway_api.put(id, observed, &mut self.ledger, now);
    }

    pub fn delete_gateway_object(&mut self, uid: &str, now: Instant) {
        let live = self.objects.id_of(uid).filter(|id| self.objects.get(*id).is_some_and(|it| !it.deleted));
        if let Some(id) = live {
            self.mark_deleted(id);
            self.gateway_api.delete(id, &mut self.ledger, now);
        }
    }

    /// Notes that these are the UIDs of all the objects of a kind.
    pub fn finish_gateway_listing(&mut self, kind: &Kind, listed: &HashSet<String>, now: Instant) {
        let known =
            self.objects.ids_of(|other| other == kind).into_iter().filter_map(|id| self.objects.get(id));
        let missing: Vec<_> =
            known.map(|it| it.meta.uid.clone()).filter(|uid| !listed.contains(uid)).collect();
        for uid in missing {
            self.delete_gateway_object(&uid, now);
        }
    }

    /// Runs [`Observer::advance`], with the objects that the two sources share. The requests go first, so that no
    /// answer is about an earlier rollout of the same generation.
    pub fn advance_istio(&mut self, observer: &mut Observer, now: Instant) -> Vec<Action> {
        for (id, request) in self.gateway_api.take_istio_requests() {
            observer.handle_request(&mut self.ledger, id, request, now);
        }
        let actions = observer.advance(&mut self.ledger, now);
        for (id, generation, share) in observer.take_shares() {
            self.gateway_api.handle_share(id, generation, share, &mut self.ledger);
        }
        actions
    }

    pub(super) fn flush_gateway_api(&mut self, now: Instant) {
        for id in self.gateway_api.flush(&mut self.ledger, now) {
            let validation = self.gateway_api.validation(id);
            if let Some(record) = self.objects.get_mut(id) {
                record.validation = validation.cloned();
                self.objects.stale.insert(id);
            }
        }
    }

    pub(super) fn follow_recalled_gateway_deletions(&mut self, now: Instant) {
        if !self.gateway_api.is_loaded() {
            return;
        }
        for kind in &KINDS {
            for meta in self.take_recalled_deletions(kind) {
                let version = (meta.name.clone(), meta.uid.clone(), meta.generation);
                let id = self.observe(meta, now);
                self.mark_deleted(id);
                self.gateway_api.recall_deletion(id, version, &mut self.ledger, now);
            }
        }
    }
}
