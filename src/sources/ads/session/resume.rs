//! What a reconnecting proxy brings with it.

use std::{collections::BTreeSet, mem, sync::Arc};

use super::{Session, drains::Used, recognition::Running};
use crate::{
    model::resource::{Key, Protocol, ResourceType},
    rollout::ledger::ObjectId,
    sources::ads::{
        catalog::{Catalog, CatalogEntry},
        channel::Channel,
        item::{Item, Revision, same},
        request::Interest,
    },
};

impl Session {
    /// Takes over from the proxy's last stream.
    pub(in crate::sources::ads) fn succeed(&mut self, earlier: &Self) {
        self.startup.was_interrupted =
            earlier.channels.iter().any(|channel| channel.ty.is_root() && !channel.open.is_empty())
                || (earlier.startup.was_interrupted && !earlier.is_introduced());
        self.rejections.succeed(&earlier.rejections);
        self.choices.succeed(&earlier.choices);
        self.inherit_drains(earlier);
    }

    /// Notes that the proxy has arrived with config.
    pub(super) fn note_resumed(&mut self, catalog: &Catalog) {
        if !mem::replace(&mut self.startup.resumed, true) {
            self.plan_resumption(catalog);
        }
    }

    /// Records what the proxy may have from an earlier stream, and returns those names. None of it counts as ACKed,
    /// because Envoy applies parts of responses that it NACKs, and does not declare them.
    pub(super) fn resume(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        interest: &Interest,
        earlier: Option<&Channel>,
    ) -> Vec<Arc<str>> {
        let declares = interest.declares_config();
        let is_as_before = earlier.is_some_and(|earlier| is_declared_by(earlier, interest));
        // The last stream may have been another proxy's, with the same name and other draining listeners.
        if declares {
            self.resume_drains(catalog);
        }
        let mut running = match earlier {
            Some(earlier) if is_as_before => {
                // If something is due, the proxy may have had that elsewhere, and later edits that undid it.
                let is_due = |name: &Arc<str>| {
                    let wanted = self.wanted(catalog, &Key::new(ty, name.clone()));
                    (wanted.is_some() || ty == ResourceType::Listener) && !same(wanted, earlier.held(name))
                };
                Running {
                    items: earlier.all_held().cloned().collect(),
                    is_expected: !earlier.open.keys().any(is_due),
                }
            }
            _ if declares => self.recognize(catalog, ty, interest, earlier),
            // A delta proxy whose listeners were all removed elsewhere declares nothing.
            _ => {
                let is_resumed = self.startup.resumed && self.protocol == Protocol::Delta;
                let lacks_some =
                    || self.channel(ty).is_wildcard() && !self.names_on_offer(catalog, ty).is_empty();
                Running { items: Vec::new(), is_expected: !(is_resumed && lacks_some()) }
            }
        };
        self.startup.has_unknown_config |= !running.is_expected;
        // What a proxy is assumed to have may be sent to it, and anybody can claim another's name and versions.
        let earlier = earlier.filter(|_| ty != ResourceType::Secret);
        running
            .items
            .retain(|item| ty != ResourceType::Secret || same(self.wanted(catalog, item.key()), Some(item)));

        let full_state = self.sends_full_state(ty);
        let channel = self.channel_mut(ty);
        let suspects = earlier.into_iter().flat_map(|earlier| {
            earlier
                .known_names()
                .into_iter()
                .flat_map(|name| earlier.possible(&name).cloned().collect::<Vec<_>>())
        });
        for (item, is_running) in
            suspects.map(|it| (it, false)).chain(running.items.into_iter().map(|it| (it, true)))
        {
            let name = item.key().name.clone();
            if channel.covers(&name) {
                let open = channel.open(&name);
                (open.doubtful, open.owed) = (true, true);
                if is_running {
                    channel.set_held(&name, Some(item));
                } else {
                    open.suspect(item);
                }
            }
        }
        let brought: Vec<_> = match interest {
            Interest::Whole { version, names } => {
                channel.declared = (declares && full_state && !is_as_before).then(|| version.clone());
                names.iter().filter(|_| declares && !full_state).collect()
            }
            Interest::Change { versions, .. } => versions.by_name().into_keys().collect(),
        };
        let mut foreign = Vec::new();
        for name in brought {
            if channel.covers(name) && channel.held(name).is_none() {
                let open = channel.open(&name.into());
                (open.doubtful, open.foreign) = (true, true);
                foreign.push(Key::new(ty, name));
            }
        }
        let names = channel.open.keys().cloned().collect();
        if ty == ResourceType::Routes {
            self.resume_table_drains(catalog, &foreign);
        }
        if ty == ResourceType::Cluster && declares {
            self.resume_cluster_drains(catalog);
        }
        names
    }

    /// Keeps the clusters that the proxy's last server may have left it for a listener which this one has never seen.
    fn resume_cluster_drains(&mut self, catalog: &Catalog) {
        let objects =
            || catalog.objects_for(&self.node.namespace).filter_map(|id| Some((id, catalog.get(id)?)));
        // An unknown cluster is then more likely of config that is missing, and goes when that is plainly removed.
        let lacks_config = catalog.incomplete.is_some()
            || objects().any(|(_, object)| object.is_deleted() && object.past_unknown);
        let with_gaps: BTreeSet<_> =
            objects().filter(|(_, object)| object.gap.is_some()).map(|(id, _)| id).collect();
        let clusters = self.channel(ResourceType::Cluster);
        let has_converged_without = |object: &CatalogEntry, key: &Key| {
            object.has_converged()
                || (!object.is_deleted()
                    && object.history.converged().is_some_and(|it| it.get(key).is_none()))
        };
        let was_left = |key: &Key| match clusters.held(&key.name) {
            Some(held) => {
                let object = held.owner.and_then(|id| catalog.get(id));
                !clusters.is_guessed && object.is_none_or(|object| has_converged_without(object, key))
            }
            None => clusters.open[&key.name].foreign && !lacks_config,
        };
        let may_be_in_use = |key: &Key| match self.winner(catalog, key) {
            // An unknown version does not show whose it is.
            Some(it) => clusters.is_foreign(&key.name) && it.owner.is_some_and(|id| with_gaps.contains(&id)),
            None => was_left(key),
        };
        for key in self.open_keys(ResourceType::Cluster).filter(may_be_in_use).collect::<Vec<_>>() {
            self.keep_for_unknown_drain(Used::Resource(key));
        }
        for id in with_gaps {
            self.keep_for_unknown_drain(Used::ClustersOf(id));
        }
    }

    /// Only a draining listener stays subscribed to a route table that no present one names.
    fn resume_table_drains(&mut self, catalog: &Catalog, foreign: &[Key]) {
        let is_orphan = |key: &Key| {
            if self.channel(ResourceType::Listener).is_guessed {
                !self.is_referred_to(catalog, key)
            } else {
                self.is_unused(key)
            }
        };
        // A table that no object's listener names is for a listener of the bootstrap.
        let was_named = |key: &Key| catalog.referrers(&self.node.namespace, key).next().is_some();
        let has_listeners = self.has_asked_for(ResourceType::Listener);
        let tables = self.channel(ResourceType::Routes).all_held().filter(|_| has_listeners);
        let known: Vec<_> = tables.filter(|it| was_named(it.key()) && is_orphan(it.key())).cloned().collect();
        if foreign.iter().any(is_orphan) {
            let listeners = self.channel(ResourceType::Listener);
            let owners: Vec<_> = listeners.all_held().map(|listener| listener.owner).chain([None]).collect();
            for owner in owners {
                self.start_unknown_drain(owner);
            }
        }
        for table in known {
            self.start_table_drain(&table);
        }
    }

    /// Assumes that the proxy is draining every recently replaced listener, because xDS gives it no way to say so.
    fn resume_drains(&mut self, catalog: &Catalog) {
        let objects = catalog.objects_for(&self.node.namespace).filter_map(|id| catalog.get(id));
        for object in objects.filter(|it| !it.has_converged() || it.history.retired().next().is_some()) {
            let mut all = object.history.revisions().peekable();
            while let Some(revision) = all.next() {
                // A proxy that is held up may have taken the last one's listeners, and then gone back.
                let last = (!object.is_held_up()).then_some(revision);
                self.resume_drains_of(catalog, None, revision, all.peek().copied().or(last).map(Arc::as_ref));
            }
        }
        for discarded in catalog.discarded_for(&self.node.namespace).filter(|it| it.accepted) {
            let replacement = discarded.object.as_ref().and_then(|name| catalog.find(name));
            self.resume_drains_of(catalog, replacement, &discarded.revision, Some(&discarded.revision));
        }
    }

    /// The proxy may have gone from `revision` to `next`, or may yet go from it to what it should have now.
    /// If the revision's object is gone, `replacement` is the one that has its name now.
    fn resume_drains_of(
        &mut self,
        catalog: &Catalog,
        replacement: Option<ObjectId>,
        revision: &Revision,
        next: Option<&Revision>,
    ) {
        if !self.is_selected_by(revision) {
            return;
        }
        let next = next.filter(|next| self.is_selected_by(next));
        for old in revision.items.iter().filter(|item| item.key().ty.drains()) {
            let wanted = self.wanted(catalog, old.key()).cloned();
            let by = replacement.or(old.owner);
            self.start_drain_for(by, old, wanted.as_deref());
            // A route table that the present listener names is not draining.
            let is_cluster = |key: &&Key| key.ty == ResourceType::Cluster;
            let new = next.and_then(|next| next.get(old.key()));
            if old
                .references()
                .iter()
                .filter(is_cluster)
                .any(|key| !new.is_some_and(|new| new.refers_to(key)))
            {
                self.start_drain_for(by, old, new.map(Arc::as_ref));
            }
        }
    }
}

/// Whether the proxy declares exactly what it had ACKed on that channel.
fn is_declared_by(earlier: &Channel, interest: &Interest) -> bool {
    match interest {
        Interest::Whole { version, .. } => {
            earlier.acked_version.is_some_and(|acked| acked.to_string() == *version)
        }
        Interest::Change { versions, .. } => {
            let versions = versions.by_name();
            let is_declared = |item: &Arc<Item>| versions.get(&*item.key().name) == Some(&item.digest);
            // Before its first ACK, a channel holds only assumptions about the proxy.
            earlier.acked_version.is_some()
                && earlier.held.len() == versions.len()
                && earlier.all_held().all(is_declared)
        }
    }
}
