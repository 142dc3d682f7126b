//! Which resources a reconnecting proxy runs, by the versions that it declares.

use std::{collections::BTreeMap, sync::Arc};

use super::{Session, order::Wait, version_search, version_search::Candidates};
use crate::{
    model::resource::{Digest, Key, Protocol, ResourceType},
    sources::ads::{
        catalog::{Catalog, CatalogEntry},
        channel::Channel,
        discarded::Discarded,
        item::Item,
        request::Interest,
        wire,
    },
};

type ByName = BTreeMap<Arc<str>, Arc<Item>>;

/// What the proxy is assumed to run of one type.
pub(super) struct Running {
    pub(super) items: Vec<Arc<Item>>,
    /// That is certain, and is what this server would have left it with.
    pub(super) is_expected: bool,
}

/// Versions from the earlier generations of the proxy's objects, oldest first.
#[derive(Default)]
struct Earlier {
    all: Vec<Arc<Item>>,
    /// Those that are no longer served, and that a draining listener may use.
    draining: ByName,
}

impl Session {
    /// Works out from the versions that the proxy declares what it runs. Where they do not say, it guesses only
    /// as far as is needed to take nothing away.
    pub(super) fn recognize(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        interest: &Interest,
        last_stream: Option<&Channel>,
    ) -> Running {
        let present = self.present_versions(catalog, ty);
        let mut earlier = self.earlier_versions(catalog, ty, &present);
        earlier.all.splice(..0, last_stream.into_iter().flat_map(Channel::all_held).cloned());
        match interest {
            Interest::Change { versions, .. } => {
                let versions = versions.by_name();
                let is_declared = |item: &&Arc<Item>| versions.get(&*item.key().name) == Some(&item.digest);
                let expected = present.values().chain(earlier.draining.values()).filter(is_declared);
                let is_expected = expected.count() == versions.len()
                    && (!ty.is_root() || present.values().all(|item| is_declared(&item)));
                let items = earlier.all.iter().chain(present.values()).filter(is_declared).cloned().collect();
                Running { items, is_expected }
            }
            Interest::Whole { version, names } => {
                let with_draining = || present.values().chain(earlier.draining.values());
                if Digest::parse(version) == wire::sum(present.values()) {
                    Running { items: present.into_values().collect(), is_expected: true }
                } else if Digest::parse(version) == wire::sum(with_draining()) {
                    Running { items: with_draining().cloned().collect(), is_expected: true }
                } else if let Some(items) = self.find_generations(catalog, ty, &present, version) {
                    Running { items, is_expected: false }
                } else {
                    // A proxy goes on declaring a version after it has unsubscribed from every name.
                    self.channel_mut(ty).is_guessed = self.channel(ty).is_wildcard() || !names.is_empty();
                    Running { items: self.guess(catalog, ty, &present, &earlier), is_expected: false }
                }
            }
        }
    }

    /// What has that version, if it is nothing at all, or a mix of `present` and of earlier generations.
    fn find_generations(
        &self,
        catalog: &Catalog,
        ty: ResourceType,
        present: &ByName,
        version: &str,
    ) -> Option<Vec<Arc<Item>>> {
        if version == Digest::default().to_string() {
            return Some(Vec::new());
        }
        let has_discarded = self.discarded(catalog).next().is_some();
        let candidates = |item: &Arc<Item>| {
            let owner = item.owner.and_then(|owner| catalog.get(owner));
            let is_new = |object: &CatalogEntry| {
                has_discarded || !object.has_converged() || object.history.retired().next().is_some()
            };
            Candidates {
                present: Some(item.clone()),
                earlier: Vec::new(),
                may_lack: owner.is_none_or(is_new),
            }
        };
        let mut names: BTreeMap<_, _> =
            present.iter().map(|(name, item)| (name.clone(), candidates(item))).collect();
        let objects = catalog.objects_for(&self.node.namespace).filter_map(|id| catalog.get(id));
        let known = objects.flat_map(|object| object.history.revisions());
        let discarded = self.discarded(catalog).map(|it| &it.revision);
        for revision in discarded.chain(known.filter(|it| self.is_selected_by(it))) {
            let items =
                revision.items.iter().filter(|item| item.key().ty == ty && self.is_subscribed(item.key()));
            for item in items.filter_map(|item| self.resolve(catalog, item)) {
                names
                    .entry(item.key().name.clone())
                    .or_default()
                    .earlier
                    .push((revision.serial, item.clone()));
            }
        }
        version_search::search(names.into_values().collect(), Digest::parse(version))
    }

    /// The earlier versions that a state-of-the-world proxy would lose something by not being sent.
    fn guess(
        &self,
        catalog: &Catalog,
        ty: ResourceType,
        present: &ByName,
        earlier: &Earlier,
    ) -> Vec<Arc<Item>> {
        let is_needed = |old: &&Arc<Item>| match present.get(&old.key().name).filter(|new| !new.stand_in) {
            Some(new) => matches!(self.wait_to_replace(catalog, new, Some(old)), Some(Wait::Missing(_))),
            // A response without a cluster removes it.
            None => matches!(ty, ResourceType::Cluster | ResourceType::Endpoints),
        };
        // Later versions than a retired one may have been dropped, so it could take a name that is still served back.
        let is_recent = |old: &&Arc<Item>| {
            let mut entries =
                old.owner.and_then(|id| catalog.get(id)).into_iter().flat_map(|it| it.history.entries());
            self.winner(catalog, old.key()).is_none() || entries.any(|entry| entry.revision.contains(old))
        };
        // The proxy keeps all of its listeners while one is blocked. A guess could take that one back.
        earlier
            .all
            .iter()
            .filter(|_| ty != ResourceType::Listener)
            .filter(is_needed)
            .filter(is_recent)
            .cloned()
            .collect()
    }

    /// Guesses again after an edit, for as long as the proxy has accepted no response that says what it runs.
    pub(super) fn renew_guesses(&mut self, catalog: &Catalog) {
        for ty in [ResourceType::Cluster, ResourceType::Endpoints] {
            if !self.channel(ty).is_guessed {
                continue;
            }
            let present = self.present_versions(catalog, ty);
            let earlier = self.earlier_versions(catalog, ty, &present);
            for item in self.guess(catalog, ty, &present, &earlier).into_iter().rev() {
                let (channel, name) = (self.channel(ty), item.key().name.clone());
                let may_have_it = channel.declared.is_some() || channel.is_foreign(&name);
                let is_disproved =
                    channel.open.get(&name).is_some_and(|open| open.disproved.contains(&item.digest));
                if may_have_it
                    && !is_disproved
                    && channel.held(&name).is_none()
                    && !self.rejections.withholds(&item)
                {
                    self.evaluation.dirty.extend(item.owner);
                    let channel = self.channel_mut(ty);
                    channel.open(&name).doubtful = true;
                    channel.set_held(&name, Some(item));
                }
            }
        }
    }

    /// The generations that no object has any more, and that the proxy may have been sent.
    pub(super) fn discarded<'a>(&self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Discarded> {
        catalog.discarded_for(&self.node.namespace).filter(|it| self.is_selected_by(&it.revision))
    }

    /// All of this type that the proxy would be sent now.
    fn present_versions(&self, catalog: &Catalog, ty: ResourceType) -> ByName {
        let channel = self.channel(ty);
        let wildcard = channel.is_wildcard().then(|| self.names_on_offer(catalog, ty));
        let subscribed =
            channel.subscription.iter().flat_map(|subscription| subscription.all_names().cloned());
        let names = wildcard.into_iter().flatten().chain(subscribed);
        names.filter_map(|name| Some((name.clone(), self.target(catalog, &Key::new(ty, name))?))).collect()
    }

    fn earlier_versions(&self, catalog: &Catalog, ty: ResourceType, present: &ByName) -> Earlier {
        let mut earlier = Earlier::default();
        let mut objects: Vec<_> =
            catalog.objects_for(&self.node.namespace).filter_map(|id| catalog.get(id)).collect();
        objects.sort_by_key(|object| !object.is_deleted());
        // State-of-the-world does not say which it has, so what no proxy has accepted would be a bad guess.
        let is_likely = |accepted| self.protocol == Protocol::Delta || accepted;
        let known = objects.into_iter().flat_map(|object| {
            let history = &object.history;
            let entries =
                history.entries().iter().filter(|entry| !object.has_converged() && is_likely(entry.accepted));
            let entries = entries.map(|entry| (&entry.revision, history.may_drain));
            history
                .retired_with_marks()
                .filter(|(_, it)| is_likely(*it))
                .map(|(retired, _)| (retired, true))
                .chain(entries)
        });
        let discarded =
            self.discarded(catalog).filter(|it| is_likely(it.accepted)).map(|it| (&it.revision, false));
        for (revision, may_drain) in discarded.chain(known).filter(|(it, _)| self.is_selected_by(it)) {
            let items = revision.items.iter().filter_map(|item| self.resolve(catalog, item));
            for item in items.filter(|item| item.key().ty == ty && self.is_subscribed(item.key())) {
                let name = &item.key().name;
                let now = present.get(name).filter(|now| !now.stand_in);
                if now.is_none_or(|now| now.digest != item.digest) {
                    earlier.all.push(item.clone());
                }
                if may_drain && now.is_none() && ty.can_be_named() {
                    earlier.draining.insert(name.clone(), item.clone());
                }
            }
        }
        earlier.all.splice(..0, self.unaccepted_but_named(catalog, ty, present));
        earlier
    }

    /// Dropped clusters that some route or draining listener names, from generations that no proxy has accepted whole
    /// or rejected.
    fn unaccepted_but_named(&self, catalog: &Catalog, ty: ResourceType, present: &ByName) -> Vec<Arc<Item>> {
        if ty != ResourceType::Cluster || self.protocol == Protocol::Delta {
            return Vec::new();
        }
        let objects = catalog.objects_for(&self.node.namespace).filter_map(|id| catalog.get(id));
        let entries = objects.flat_map(|object| object.history.entries());
        let entries =
            entries.filter(|it| !it.accepted && it.may_be_running() && self.is_selected_by(&it.revision));
        let is_named = |key: &Key| {
            key.ty == ty
                && !present.contains_key(&key.name)
                && (catalog.referrers(&self.node.namespace, key).next().is_some() || self.drains.names(key))
        };
        entries.flat_map(|entry| &entry.revision.items).filter(|item| is_named(item.key())).cloned().collect()
    }
}
