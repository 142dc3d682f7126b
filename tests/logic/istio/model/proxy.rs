//! One proxy, with istiod's end of its connection.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    Clock, Config, Effect, Istiod, Object, Type,
    istiod::{Context, Push},
};

struct Response {
    arrives: u64,
    nonce: String,
    objects: Vec<(String, Object)>,
}

#[derive(Default)]
pub(super) struct Exchange {
    pub(super) sent: String,
    pub(super) acked: String,
    pub(super) error: &'static str,
    /// Each type is answered in order, but at a pace of its own.
    unanswered: VecDeque<Response>,
}

pub(super) struct Link {
    pub(super) istiod: usize,
    /// That of the last full push, whether or not it was skipped.
    context: Context,
    queued: Option<(u64, Push)>,
    pub(super) exchanges: BTreeMap<Type, Exchange>,
}

#[derive(Default)]
pub struct Proxy {
    index: usize,
    pub namespace: &'static str,
    pub is_ztunnel: bool,
    /// It starts while the observer runs.
    pub is_newcomer: bool,
    pub(super) first_config: Option<Arc<Config>>,
    pub is_picky: bool,
    /// Its NACK, in place of the usual one.
    pub error: Option<&'static str>,
    /// It answers nothing before then.
    pub held_until: u64,
    /// It answers nothing of this type.
    pub held_type: Option<Type>,
    /// Generations by UID.
    pub holds: BTreeMap<String, i64>,
    pub(super) link: Option<Link>,
    connects_at: u64,
}

impl Link {
    fn send(&mut self, ty: Type, objects: Vec<(String, Object)>, clock: &mut Clock) {
        // All digits, so that nothing but its length tells it from the version.
        let uuid = format!("{:08}-0000-4000-8000-000000000000", clock.rng.u32(..100_000_000));
        let nonce = format!("2026-01-02T03:04:05Z/{}{uuid}", self.context.version);
        let exchange = self.exchanges.entry(ty).or_default();
        exchange.sent.clone_from(&nonce);
        exchange.unanswered.push_back(Response {
            arrives: clock.within(clock.timing.answer),
            nonce,
            objects,
        });
    }
}

impl Proxy {
    pub fn new(index: usize) -> Self {
        Self { index, namespace: "shop", ..Self::default() }
    }

    pub fn id(&self) -> String {
        format!("web-{}.{}", self.index, self.namespace)
    }

    pub fn istiod(&self) -> Option<usize> {
        self.link.as_ref().map(|link| link.istiod)
    }

    pub fn disconnect(&mut self, until: u64) {
        (self.link, self.connects_at) = (None, until);
    }

    /// The type that carries the object to this proxy, if any does.
    pub(super) fn type_for(&self, object: &Object) -> Option<Type> {
        match object.effect {
            _ if object.audience & (1 << self.index) == 0 => None,
            Effect::Policy if self.is_ztunnel => Some(Type::Authorizations),
            _ if self.is_ztunnel || object.namespace.is_some_and(|only| only != self.namespace) => None,
            Effect::Cluster => Some(Type::Clusters),
            Effect::Listener | Effect::Port | Effect::Policy | Effect::Resend => Some(Type::Listeners),
            Effect::Route => Some(Type::Routes),
        }
    }

    pub(super) fn enqueue(&mut self, push: &Push, clock: &mut Clock) {
        let Some(link) = &mut self.link else { return };
        let (_, queued) =
            link.queued.get_or_insert_with(|| (clock.within(clock.timing.queue), Push::default()));
        queued.context = push.context.clone();
        queued.changed.extend(push.changed.iter().cloned());
        queued.has_endpoints |= push.has_endpoints;
    }

    pub(super) fn tick(&mut self, istiods: &mut [Istiod], clock: &mut Clock) {
        let Some(mut link) = self.link.take().or_else(|| self.connect(istiods, clock)) else { return };
        if let Some((_, push)) = link.queued.take_if(|(due, _)| *due <= clock.now) {
            istiods[link.istiod].dequeued += 1;
            link.context = push.context.clone();
            let changed = push.changed.iter().map(|uid| &push.context.config[uid]);
            let effects: Vec<_> =
                changed.filter(|it| self.type_for(it).is_some()).map(|it| it.effect).collect();
            self.push(&mut link, Some(&push).filter(|_| !effects.contains(&Effect::Resend)), clock);
            if effects.contains(&Effect::Port) {
                link.send(Type::Routes, Vec::new(), clock);
            }
        }
        if clock.now >= self.held_until {
            self.answer(&mut link, istiods, clock);
        }
        self.link = Some(link);
    }

    fn connect(&mut self, istiods: &[Istiod], clock: &mut Clock) -> Option<Link> {
        let istiod = clock.rng.usize(..istiods.len());
        if clock.now < self.connects_at || istiods[istiod].down_until.is_some() {
            return None;
        }
        let context = istiods[istiod].context.clone();
        self.first_config.get_or_insert_with(|| context.config.clone());
        let mut link = Link { istiod, context, queued: None, exchanges: BTreeMap::new() };
        self.push(&mut link, None, clock);
        Some(link)
    }

    /// `None` sends everything.
    fn push(&self, link: &mut Link, push: Option<&Push>, clock: &mut Clock) {
        let types: &[Type] = if self.is_ztunnel {
            &[Type::Addresses, Type::Authorizations]
        } else {
            &[Type::Clusters, Type::Endpoints, Type::Listeners, Type::Routes]
        };
        let config = link.context.config.clone();
        let is_changed = |uid: &String| push.is_none_or(|push| push.changed.contains(uid));
        for &ty in types {
            let of_type = config.iter().filter(|(_, object)| self.type_for(object) == Some(ty));
            let is_whole = matches!(ty, Type::Listeners | Type::Routes);
            let has_news =
                push.is_none_or(|push| push.has_endpoints && matches!(ty, Type::Endpoints | Type::Addresses));
            if has_news || of_type.clone().any(|(uid, _)| is_changed(uid)) {
                let objects = of_type.filter(|(uid, _)| is_whole || is_changed(uid));
                link.send(ty, objects.map(|(uid, object)| (uid.clone(), *object)).collect(), clock);
            }
        }
    }

    fn answer(&mut self, link: &mut Link, istiods: &mut [Istiod], clock: &mut Clock) {
        let mut warming = Vec::new();
        for (&ty, exchange) in link.exchanges.iter_mut().filter(|(ty, _)| Some(**ty) != self.held_type) {
            let Some(response) = exchange.unanswered.pop_front_if(|r| r.arrives <= clock.now) else {
                continue;
            };
            if self.is_picky && response.objects.iter().any(|(_, object)| object.is_bad) {
                *istiods[link.istiod].rejects.entry(ty).or_default() += 1;
                istiods[link.istiod].refusers.insert((ty, self.id()));
                exchange.error = self.error.unwrap_or("that is \u{1b}[1mbad");
                continue;
            }
            if response.nonce == exchange.sent {
                (exchange.acked, exchange.error) = (response.nonce, "");
            }
            if ty == Type::Clusters {
                warming = response.objects;
            } else {
                self.holds.extend(response.objects.into_iter().map(|(uid, object)| (uid, object.generation)));
            }
        }
        if !warming.is_empty() {
            link.send(Type::Endpoints, warming, clock);
        }
    }
}
