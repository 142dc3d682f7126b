//! Keeps each pending object's set of counted proxies in step with the index and the registry.

use std::collections::{BTreeSet, HashMap};

use roaring::RoaringBitmap;

use super::{Observer, pods::Record};
use crate::sources::istio::{
    reach::{Class, Rule, View},
    reply::ProxyType,
};

/// The proxies that count for one object.
#[derive(Default)]
pub(super) struct Audience {
    /// Those that it has reached at any time while it was pending.
    reached: RoaringBitmap,
    /// Those that it may have reached through a Sidecar or a route that was never seen. Each counts until it has
    /// passed a round, which shows that it follows what istiod has now.
    unsure: RoaringBitmap,
    pub(super) counted: RoaringBitmap,
    pub(super) is_known: bool,
    /// For an object with a revision label, the revisions whose istiods have been seen to read it.
    readers: BTreeSet<String>,
}

/// The proxies, grouped so that the rule runs once for each group.
#[derive(Default)]
pub(super) struct Audiences {
    rule: Rule,
    /// The revision of the index that `rule` and `views` were made from.
    revision: Option<u64>,
    views: HashMap<Class, View>,
    /// By class and by the revisions of their istiods. Ignored proxies are in none.
    groups: HashMap<(Class, BTreeSet<String>), RoaringBitmap>,
    members: RoaringBitmap,
    /// The first round that began after the latest unknown version was added.
    first_sure_round: u64,
}

impl Observer {
    pub(super) fn update_audiences(&mut self) {
        if std::mem::take(&mut self.index.has_new_unknown) {
            self.audiences.first_sure_round = self.rounds.latest + 1;
        }
        // Until every istiod has listed its Sidecars, every object would reach every proxy.
        let has_all_listings = self.istiods.values().all(|istiod| istiod.store.listed.is_some());
        if self.objects.is_empty() || self.istiods.is_empty() || !has_all_listings {
            return;
        }
        let is_regrouped = self.regroup();
        let Self { audiences, index, istiods, .. } = self;
        let proxies = self.registry.proxies.iter();
        let unproven = proxies.filter(|(_, it)| it.passed.max(it.joined_after) < audiences.first_sure_round);
        let unproven: RoaringBitmap = unproven.map(|(number, _)| *number).collect();
        for object in self.objects.values_mut() {
            // An istiod also reads the objects of its revision's tags, which shows only once it lists them.
            let readers =
                istiods.values().filter(|istiod| object.revision.is_some() && object.is_read_by(istiod));
            let readers = readers.flat_map(|istiod| istiod.revisions.iter());
            let new: Vec<_> = readers.filter(|it| !object.audience.readers.contains(*it)).cloned().collect();
            if !new.is_empty() {
                object.audience.readers.extend(new);
                object.audience.is_known = false;
                object.begin_again();
            }
            if is_regrouped || !object.audience.is_known {
                let subject = audiences.rule.subject(index, &object.name);
                for ((class, revisions), proxies) in &audiences.groups {
                    let view = &audiences.views[class];
                    if object.revision.is_some() && object.audience.readers.is_disjoint(revisions) {
                        continue;
                    }
                    if audiences.rule.reaches(&subject, view) {
                        object.audience.reached |= proxies;
                    } else if view.may_have_had(&object.name) {
                        object.audience.unsure |= proxies;
                    }
                }
                object.audience.is_known = true;
            }
            let audience = &mut object.audience;
            let counted = ((&audience.unsure & &unproven) | &audience.reached) & &audiences.members;
            self.is_blame_stale |= counted != audience.counted;
            audience.counted = counted;
        }
    }

    /// Returns whether the groups or the rule may have changed.
    fn regroup(&mut self) -> bool {
        let Self { audiences, index, registry, .. } = self;
        let is_index_new = audiences.revision.replace(index.revision) != Some(index.revision);
        if is_index_new {
            audiences.rule = Rule::new(index, &self.root);
            audiences.views.clear();
        }
        if !std::mem::take(&mut registry.has_new_members) && !is_index_new {
            return false;
        }
        audiences.groups.clear();
        audiences.members.clear();
        for (&number, proxy) in registry.proxies.iter().filter(|(_, proxy)| !registry.is_ignored(proxy)) {
            let pod = registry.pods.records.get(&*proxy.name);
            let labels =
                pod.filter(|_| proxy.proxy_type() == ProxyType::Sidecar).map(Record::unchanged_labels);
            let class =
                audiences.rule.class(proxy.proxy_type(), proxy.namespace().unwrap_or_default(), labels);
            if !audiences.views.contains_key(&class) {
                audiences.views.insert(class.clone(), audiences.rule.view(class.clone()));
            }
            audiences.groups.entry((class, proxy.revisions.clone())).or_default().insert(number);
            audiences.members.insert(number);
        }
        true
    }
}
