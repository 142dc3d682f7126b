//! Changes to what a stream wants, and what a reconnecting proxy brings with it.

use std::sync::Arc;

use super::{Commons, Session, choice::Cause};
use crate::{
    ads::{
        catalog::Catalog,
        channel::{Channel, Traffic},
        item::Item,
        request::{Interest, Refusal, Request},
        subscription::Difference,
        wire::Protocol,
    },
    resource::{Key, ResourceType},
};

impl Session {
    /// Returns how many names it adds to some that the proxy has yet to get.
    pub(super) fn subscribe(
        &mut self,
        catalog: &Catalog,
        commons: &mut Commons,
        request: &Request,
        earlier: Option<&Self>,
    ) -> Result<usize, Refusal> {
        let ty = request.ty;
        let channel = self.channel_mut(ty);
        let first = channel.subscription.is_none();
        let difference = channel.subscription.get_or_insert_default().update(ty, &request.interest, first)?;
        if !first && difference.is_empty() {
            return Ok(0);
        }
        let piled = if channel.open.is_empty() { 0 } else { difference.added.len() };
        let mut size = difference.added.len() + difference.dropped.len();
        if first || difference.wildcard_toggled {
            size += self.chosen.values().map(|chosen| chosen.items.len()).sum::<usize>();
        }
        let earlier = earlier.filter(|_| first).map(|earlier| {
            let mut channel = earlier.channel(ty).clone();
            channel.swap_traffic(&mut Traffic::default());
            channel
        });
        let opening = first.then_some((&request.interest, earlier.as_ref()));
        self.step((catalog, commons), size, ("subscribe", ty, &difference, opening), |session| {
            session.follow(catalog, ty, &difference, opening);
        });
        Ok(piled)
    }

    /// `opening` is a type's first request, with that channel of the proxy's previous stream.
    fn follow(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        difference: &Difference,
        opening: Option<(&Interest, Option<&Channel>)>,
    ) {
        let channel = self.channel_mut(ty);
        let mut names = difference.dropped.clone();
        if difference.wildcard_toggled {
            channel.unanswered = channel.is_wildcard();
            names.extend(channel.known_names());
            let offered = self.chosen.values().flat_map(|revision| &revision.items).map(|item| item.key());
            names.extend(offered.filter(|key| key.ty == ty).map(|key| key.name.clone()));
        }
        for name in &difference.added {
            self.channel_mut(ty).owe(name);
            self.channel_mut(ty).refused = None;
        }
        names.extend_from_slice(&difference.added);
        if let Some((interest, earlier)) = opening {
            names.extend(self.resume(catalog, ty, interest, earlier));
            self.touch_all(catalog);
        }
        for name in names {
            let key = Key::new(ty, name);
            if self.is_subscribed(&key) {
                self.refresh(catalog, &key);
            } else {
                self.touch_holders(&key);
                self.channel_mut(ty).open.remove(&key.name);
                self.channel_mut(ty).set_held(&key.name, None);
            }
            if opening.is_none() {
                self.touch_around(catalog, &key);
                if let Some(item) = self.wanted(catalog, &key).cloned() {
                    self.touch_reachable(catalog, &item);
                }
            }
        }
    }

    /// Takes over from the proxy's last stream. Its rejections stand until this one has accepted what they were about.
    pub(in crate::ads) fn succeed(&mut self, earlier: &Self) {
        self.was_interrupted =
            earlier.channels.iter().any(|channel| channel.ty.is_root() && !channel.open.is_empty())
                || (earlier.was_interrupted && !earlier.is_introduced());
        for (id, hold) in &earlier.holds {
            let mut hold = hold.clone();
            if let Cause::Rejected { retry_at, .. } = &mut hold.cause {
                *retry_at = None;
                self.holds.insert(*id, hold);
            }
        }
    }

    /// Notes what the proxy may have from before, and returns those names. None of it earns credit,
    /// since Envoy runs parts of responses that it refused and does not declare them.
    fn resume(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        interest: &Interest,
        earlier: Option<&Channel>,
    ) -> Vec<Arc<str>> {
        let declares = match interest {
            Interest::Whole { version, .. } => !version.is_empty(),
            Interest::Change { versions, .. } => !versions.is_empty(),
        };
        self.resumed |= declares;
        let same_as_before = matches!(interest, Interest::Whole { version, .. }
            if earlier.and_then(|earlier| earlier.acked_version).is_some_and(|acked| acked.to_string() == *version));
        let is_declared = |item: &Item| match interest {
            Interest::Whole { .. } => same_as_before,
            Interest::Change { versions, .. } => {
                versions.get(&*item.key().name) == Some(&item.digest.to_string())
            }
        };

        // Each with whether it is the version to go on serving until its turn comes.
        let mut remembered: Vec<(Arc<Item>, bool)> = Vec::new();
        if let Some(earlier) = earlier {
            for name in earlier.known_names() {
                remembered.extend(earlier.possible(&name).map(|item| (item.clone(), false)));
                remembered.extend(
                    earlier.held(&name).filter(|item| is_declared(item)).map(|item| (item.clone(), true)),
                );
            }
        } else if declares {
            // After a restart, the last good generations are the best guess at what it runs.
            for object in catalog.objects_for(&self.node.namespace).filter_map(|id| catalog.get(id)) {
                let good =
                    object.good.as_ref().filter(|good| good.converged && self.is_selected_by(&good.revision));
                let Some(good) = good.map(|good| &good.revision) else { continue };
                for item in good.items.iter().filter(|item| item.key().ty == ty) {
                    // State-of-the-world declares no names, and a response without a cluster removes it.
                    let unlisted = self.protocol == Protocol::StateOfTheWorld
                        && matches!(ty, ResourceType::Cluster | ResourceType::Endpoints);
                    if self.wanted(catalog, item.key()).is_none() && (unlisted || is_declared(item)) {
                        remembered.push((item.clone(), true));
                    }
                }
            }
        }

        let full_state = self.sends_full_state(ty);
        let channel = self.channel_mut(ty);
        for (item, running) in remembered {
            let name = item.key().name.clone();
            if channel.covers(&name) {
                let open = channel.open(&name);
                (open.doubtful, open.owed) = (true, true);
                if running {
                    channel.set_held(&name, Some(item));
                } else {
                    open.suspect(item);
                }
            }
        }
        let brought: Vec<_> = match interest {
            Interest::Whole { version, names } => {
                channel.declared = (declares && full_state && !same_as_before).then(|| version.clone());
                names.iter().filter(|_| declares && !full_state).collect()
            }
            Interest::Change { versions, .. } => versions.keys().collect(),
        };
        for name in brought {
            if channel.covers(name) && channel.held(name).is_none() {
                let open = channel.open(&name.as_str().into());
                (open.doubtful, open.foreign) = (true, true);
            }
        }
        channel.open.keys().cloned().collect()
    }
}
