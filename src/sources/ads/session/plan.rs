//! Plans and sends the stream's next response.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{
    Session, SessionCache,
    order::{Outstanding, Wait},
};
use crate::{
    model::{
        resource::{Digest, Key, Protocol, ResourceType},
        secret, text,
    },
    sources::ads::{
        catalog::Catalog,
        channel::{Channel, InFlightResponse, Offer},
        item::{Item, same},
        sharing::Shared,
        wire,
        wire::{Body, Response},
    },
};

/// What a response would say about each open name: a version, or with `None` its removal.
/// It repeats all that is still unanswered, so that its ACK alone settles everything.
#[derive(Clone, Default, Hash)]
struct Plan {
    changes: BTreeMap<Arc<str>, Option<Arc<Item>>>,
    /// Whether it says anything that is worth a response.
    has_news: bool,
    /// The response leaves out a resource that the proxy may need, and that waits for an ACK.
    omits_waiting: bool,
    /// Such a resource that waits for an edit.
    omits_blocked: Option<Key>,
    omits_protected: bool,
    /// The version of everything that the proxy would then have.
    version: Digest,
    /// Identifies the bytes of the response's resources.
    contents: Digest,
    /// The names that a delta response removes.
    removed: Vec<Arc<str>>,
}

/// The secrets that have to wait for a later response, after a NACK.
///
/// Envoy keeps a secret that it has refused, and then refuses every other secret of that TLS context. It stops at the
/// first, so a repair may never be read if they travel together. A repair therefore goes first and alone, then the
/// secrets that were in no NACKed response. Refused content takes turns.
fn postponed_secrets(channel: &Channel, plan: &Plan) -> Vec<Arc<str>> {
    let (mut repairs, mut untried, mut repeats) = (Vec::new(), Vec::new(), Vec::new());
    for (name, item) in &plan.changes {
        let refused = &channel.open[name].maybe;
        if refused.is_empty() {
            untried.push(name.clone());
        } else if refused.iter().any(|refused| same(Some(refused), item.as_ref())) {
            repeats.push(name.clone());
        } else {
            repairs.push(name.clone());
        }
    }
    if repairs.pop().is_none() {
        if untried.is_empty() && !repeats.is_empty() {
            repeats.remove(channel.refusals as usize % repeats.len());
        }
        return repeats;
    }
    [repairs, untried, repeats].concat()
}

impl Session {
    pub(in crate::sources::ads) fn poll(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        now: Instant,
    ) -> Option<Response> {
        loop {
            let waits = self.channels.each_ref().map(|channel| channel.waits_until(now));
            let may_send = waits.map(|until| until.is_none());
            let plans = self
                .step((catalog, cache), 0, ("plan", may_send), |session| session.plans(catalog, may_send));
            for (ty, plan) in ResourceType::ALL.into_iter().zip(plans) {
                self.channel_mut(ty).retry_at = waits[ty as usize];
                match plan {
                    Some(plan) if self.is_clear_to_send(catalog, ty, &plan, now) => {
                        return Some(self.send(catalog, cache, ty, &plan, now));
                    }
                    None if self.channel(ty).in_flight.is_empty() => self.set_stuck(catalog, ty, None),
                    _ => {}
                }
            }
            if !(self.release_suspect(catalog) || self.finish_starting(catalog) || self.review_idle(catalog))
            {
                return None;
            }
        }
    }

    /// For each type that may be sent, the response that would have news.
    fn plans(
        &mut self,
        catalog: &Catalog,
        may_send: [bool; ResourceType::ALL.len()],
    ) -> [Option<Shared<Plan>>; ResourceType::ALL.len()] {
        let outstanding = self.outstanding(catalog);
        ResourceType::ALL.map(|ty| {
            let is_due = may_send[ty as usize] && self.channel(ty).has_work();
            let plan = is_due.then(|| self.plan(catalog, ty, &outstanding));
            plan.filter(|plan| plan.has_news).map(Shared::new)
        })
    }

    fn plan(&self, catalog: &Catalog, ty: ResourceType, outstanding: &Outstanding) -> Plan {
        let channel = self.channel(ty);
        let mut plan = Plan { has_news: channel.unanswered, ..Plan::default() };
        let (mut waiting, mut unwanted, mut left) = (Vec::new(), Vec::new(), Vec::new());
        for (key, open) in self.open_keys(ty).zip(channel.open.values()) {
            match self.target(catalog, &key) {
                Some(item) if !open.owed && channel.has(&item) => left.push(key),
                Some(item) if self.must_wait(catalog, &item, outstanding) => {
                    if self.held(&key).is_none() && open.offer.is_none() {
                        let is_blocked = match self.wait_for_references(catalog, &item) {
                            Some(Wait::Ack(awaited)) => self.why_not_acked(catalog, &awaited).is_some(),
                            wait => wait.is_some(),
                        };
                        plan.omits_waiting |= !is_blocked;
                        plan.omits_blocked = plan.omits_blocked.or_else(|| is_blocked.then(|| key.clone()));
                    }
                    waiting.push(item);
                    left.push(key);
                }
                Some(item) => _ = plan.changes.insert(key.name, Some(self.with_validation(catalog, item))),
                None if channel.can_remove(&key.name) => unwanted.push(key),
                None => left.push(key),
            }
        }

        if ty == ResourceType::Secret && channel.refusals > 0 {
            for name in postponed_secrets(channel, &plan) {
                plan.changes.remove(&name);
                left.push(Key::new(ty, name));
            }
        }

        // Envoy applies the removals of a response that it rejects, so they travel apart from additions.
        let additions: Vec<_> =
            plan.changes.values().flatten().filter(|item| !channel.has(item)).cloned().collect();
        let open = channel.open.values().filter(|_| ty == ResourceType::Listener);
        let applied: Vec<_> = open.filter_map(|open| open.applied.clone()).collect();
        let renamed: Vec<_> = waiting.iter().filter_map(|new| self.renamed_unknown(catalog, new)).collect();
        for key in unwanted {
            let open = &channel.open[&key.name];
            let displaced = |by: &[Arc<Item>]| {
                ty == ResourceType::Listener
                    && self.held(&key).is_some_and(|old| by.iter().any(|new| new.shares_address_with(old)))
            };
            let remove = if self.held(&key).is_none()
                && self.protects(catalog, &key)
                && (open.foreign || channel.declared.is_some())
            {
                plan.omits_protected = true;
                false
            } else if renamed.contains(&&key) {
                // It goes on serving while its replacement waits.
                false
            } else if displaced(&additions)
                || displaced(&applied)
                || (self.held(&key).is_none() && ty == ResourceType::Listener)
            {
                // A listener must free its address first.
                true
            } else if self.held(&key).is_none() && !open.foreign {
                // What was never accepted has no replacement to wait for.
                !self.is_in_use(catalog, &key, outstanding)
            } else {
                additions.is_empty() && !displaced(&waiting) && self.may_remove(catalog, &key, outstanding)
            };
            if remove {
                plan.changes.insert(key.name, None);
            } else {
                left.push(key);
            }
        }
        plan.has_news |= plan.changes.iter().any(|(name, item)| {
            !channel.open[name].offer.as_ref().is_some_and(|offer| same(offer.item.as_ref(), item.as_ref()))
        });

        for key in left {
            let open = &channel.open[&key.name];
            let awaited = open.owed && !channel.can_remove(&key.name);
            let applied = open
                .applied
                .as_ref()
                .filter(|it| self.sends_full_state(ty) && !self.rejections.withholds(it));
            if let Some(offer) = &open.offer {
                plan.changes.insert(key.name, offer.item.clone());
            } else if let Some(applied) = applied {
                // Leaving it out would remove it, and the held version would take it back.
                plan.changes.insert(key.name, Some(applied.clone()));
            } else if let Some(held) =
                self.held(&key).filter(|_| awaited || (open.doubtful && self.sends_full_state(ty)))
            {
                plan.has_news |= awaited;
                // A later version may be on its way, which the held one would take back.
                let sent = open.overtaken.last().and_then(|(offer, _)| offer.item.as_ref());
                plan.changes.insert(key.name, Some(sent.unwrap_or(held).clone()));
            }
        }
        plan.version = channel.version_with(plan.changes.iter().map(|(name, item)| (&**name, item.as_ref())));
        self.summarize(ty, plan)
    }

    /// Adds what sending needs to know of all the changes, so that streams which share the plan need not go over them.
    fn summarize(&self, ty: ResourceType, plan: Plan) -> Plan {
        let items = || plan.changes.values().flatten();
        let contents = match self.sends_full_state(ty) {
            true if !items().any(|item| item.validates_clusters()) => plan.version,
            true => Digest(plan.version.0.wrapping_add(wire::sum(items()).0)),
            false => wire::sum(items()),
        };
        let removed =
            plan.changes.iter().filter(|(_, item)| item.is_none() && self.protocol == Protocol::Delta);
        Plan { contents, removed: removed.map(|(name, _)| name.clone()).collect(), ..plan }
    }

    fn is_clear_to_send(&mut self, catalog: &Catalog, ty: ResourceType, plan: &Plan, now: Instant) -> bool {
        let (channel, version) = (self.channel(ty), plan.version);
        // A proxy takes its first listeners as the whole set.
        let is_first =
            channel.declared.is_some() || (channel.acked_version.is_none() && channel.in_flight.is_empty());
        let would_remove = plan.omits_blocked.is_some() && channel.declared.is_some();
        if (plan.omits_waiting || would_remove) && is_first && ty.is_root() {
            let proxy = || text::line(&self.node.name, 200);
            let cause =
                |key| format!("{} keeps the listeners that it came with, because {key} is blocked.", proxy());
            self.set_stuck(
                catalog,
                ty,
                plan.omits_blocked.as_ref().filter(|_| would_remove).map(|key| cause(key).into()),
            );
            return false;
        }
        let would_take_away =
            channel.declared.as_ref().is_some_and(|declared| *declared != version.to_string())
                && (plan.omits_protected || catalog.incomplete.is_some());
        let repeats_refusal =
            channel.refused.as_ref().filter(|refused| refused.version == version && now < refused.until);
        if would_take_away || repeats_refusal.is_some() {
            let proxy = text::line(&self.node.name, 200);
            let cause = match (&channel.refused, &catalog.incomplete) {
                (Some(refused), _) => {
                    format!("A standing {ty} rejection by {proxy} holds it up: {}", refused.error)
                }
                (None, Some(gap)) => format!("{proxy} keeps the config that it has, because {gap}."),
                (None, None) => format!("A standing {ty} rejection by {proxy} holds it up."),
            };
            self.channel_mut(ty).retry_at = repeats_refusal.map(|refused| refused.until);
            self.set_stuck(catalog, ty, Some(cause.into()));
            return false;
        }
        if let Some(until) = channel.busy_until().filter(|until| now < *until) {
            self.channel_mut(ty).retry_at = Some(until);
            return false;
        }
        true
    }

    pub(super) fn set_stuck(&mut self, catalog: &Catalog, ty: ResourceType, cause: Option<Arc<str>>) {
        if self.channel(ty).stuck != cause {
            self.channel_mut(ty).stuck = cause;
            self.mark_all_dirty(catalog);
        }
    }

    fn send(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        ty: ResourceType,
        plan: &Shared<Plan>,
        now: Instant,
    ) -> Response {
        self.nonce.number += 1;
        let (number, version) = (self.nonce.number, plan.version);
        let (body, removed) = (self.body(cache, ty, plan), plan.removed.clone());
        self.step((catalog, cache), 0, ("offer", ty, plan, number), |session| {
            session.offer(catalog, ty, plan, number);
        });
        self.channel_mut(ty).launch(InFlightResponse { number, version, sent: now }, body.clone());
        let is_idle = |other: &Channel| other.ty == ty || !(other.has_work() || other.stuck.is_some());
        let more_may_follow = self.falls_back() || !self.channels.iter().all(is_idle);
        Response { ty, version, nonce: self.nonce, removed, body, more_may_follow }
    }

    fn body(&self, cache: &mut SessionCache, ty: ResourceType, plan: &Plan) -> Arc<Body> {
        let (channel, full_state) = (self.channel(ty), self.sends_full_state(ty));
        let items = || -> Vec<_> {
            let unchanged = full_state.then(|| channel.all_held()).into_iter().flatten();
            let unchanged = unchanged.filter(|item| !plan.changes.contains_key(&item.key().name));
            unchanged.chain(plan.changes.values().flatten()).cloned().collect()
        };
        if ty == ResourceType::Secret {
            let unique = |item: Arc<Item>| {
                if same(self.held(item.key()), Some(&item)) {
                    return item;
                }
                item.with_body(secret::with_comment(&item.resource.body, &self.nonce.to_string()))
            };
            return Body::unshared(&items().into_iter().map(unique).collect::<Vec<_>>(), self.protocol);
        }
        let body = cache.bodies.get((self.node.namespace.clone(), self.protocol, ty, plan.contents), items);
        if channel.acked_version.is_none() {
            cache.keep(&body);
        }
        body
    }

    fn offer(&mut self, catalog: &Catalog, ty: ResourceType, plan: &Plan, number: u64) {
        for (name, item) in &plan.changes {
            if let Some(item) = item {
                self.owe_what_it_awaits(item, number);
                if ty == ResourceType::Listener {
                    self.note_checked_tables(catalog, item);
                }
                // A resource that its object has dropped becomes a pending removal as soon as the proxy may have it.
                let is_dropped = !self.is_chosen(item);
                self.evaluation.dirty.extend(item.owner.filter(|_| is_dropped));
            }
            // The channel remembers only the newest version from a superseded response, so note the drain of older
            // ones now.
            let overtaken = ty.drains().then(|| self.channel(ty).open.get(name)).flatten();
            for old in overtaken.map(|open| open.maybe.clone()).unwrap_or_default() {
                self.start_doubtful_drain(&old, item.as_deref());
            }
            let channel = self.channel_mut(ty);
            let differs = !same(channel.held(name), item.as_ref());
            let is_update = (channel.held(name).zip(item.as_ref())).is_some_and(|(held, item)| {
                held.placeholder.is_some() && held.placeholder == item.placeholder
            });
            let open = channel.open(name);
            if !open.offer.as_ref().is_some_and(|offer| same(offer.item.as_ref(), item.as_ref())) {
                open.replace_offer(Offer { item: item.clone(), since: number });
                open.is_update = is_update && (open.is_update || !open.doubtful);
                open.doubtful |= differs;
            }
        }
    }

    /// Marks the resources that the proxy will wait for once it has `item`. A changed cluster warms until its
    /// endpoints are sent again, even unchanged. A changed listener waits only for resources that the running version
    /// did not subscribe to.
    fn owe_what_it_awaits(&mut self, item: &Arc<Item>, number: u64) {
        let key = item.key();
        let channel = self.channel(key.ty);
        if channel.has(item) {
            return;
        }
        let running =
            self.held(key).filter(|held| key.ty != ResourceType::Cluster && channel.has(held)).cloned();
        for awaited in
            item.references().iter().filter(|awaited| !awaited.ty.is_root() && awaited.ty != key.ty)
        {
            if self.is_subscribed(awaited)
                && !running.as_ref().is_some_and(|running| running.refers_to(awaited))
            {
                self.channel_mut(awaited.ty).owe(&awaited.name, number);
            }
        }
    }
}
