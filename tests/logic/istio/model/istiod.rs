//! One istiod: its store, its debouncer and its push contexts.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use super::{Clock, Config, Object, Type};

const DEBOUNCE_MAX: u64 = 10_000;

#[derive(Clone, Default)]
pub struct Context {
    pub version: u64,
    pub config: Arc<Config>,
}

#[derive(Clone, Default)]
pub struct Push {
    pub context: Context,
    /// UIDs. With none, only endpoints are pushed and the context stays.
    pub changed: BTreeSet<String>,
    pub has_endpoints: bool,
}

#[derive(Default)]
pub struct Istiod {
    pub down_until: Option<u64>,
    /// It lists no such object, as with discovery selectors.
    pub ignores: Option<String>,
    pub(super) started: u64,
    pub(super) store: Config,
    pub(super) context: Context,
    watch: VecDeque<(u64, String, Object)>,
    handoff: VecDeque<(u64, String)>,
    /// With the times of its first and last event.
    batch: Option<(u64, u64, Push)>,
    /// With the times of its start and end.
    building: Option<(u64, u64, Push)>,
    pub events: u64,
    pub(super) build_time: u64,
    pub(super) debounces: (u64, u64),
    pub(super) dequeued: u64,
    pub(super) rejects: BTreeMap<Type, u64>,
    pub(super) refusers: BTreeSet<(Type, String)>,
}

impl Istiod {
    pub(super) fn start(now: u64, config: &Config) -> Self {
        let context = Context { version: 1, config: Arc::new(config.clone()) };
        Self { started: now, store: config.clone(), context, ..Self::default() }
    }

    pub(super) fn notify(&mut self, uid: &str, object: Object, clock: &mut Clock) {
        if self.ignores.as_deref() != Some(uid) {
            self.watch.push_back((clock.within(clock.timing.watch), uid.to_owned(), object));
        }
    }

    /// `None` for a change of endpoints.
    pub(super) fn take_event(&mut self, uid: Option<String>, now: u64) {
        self.events += 1;
        let (_, last, push) = self.batch.get_or_insert((now, now, Push::default()));
        *last = now;
        push.has_endpoints |= uid.is_none();
        push.changed.extend(uid);
    }

    pub(super) fn tick(&mut self, clock: &mut Clock) -> Option<Push> {
        let now = clock.now;
        while let Some((_, uid, object)) = self.watch.pop_front_if(|(at, ..)| *at <= now) {
            self.store.insert(uid.clone(), object);
            self.handoff.push_back((clock.within(clock.timing.handoff), uid));
        }
        while let Some((_, uid)) = self.handoff.pop_front_if(|(at, _)| *at <= now) {
            self.take_event(Some(uid), now);
        }
        if self.building.is_some() {
            let (began, _, push) = self.building.take_if(|(_, ends, _)| *ends <= now)?;
            self.build_time += now - began;
            self.context = push.context.clone();
            return Some(push);
        }
        let is_due =
            |(first, last, _): &mut _| now >= *last + clock.timing.debounce || now >= *first + DEBOUNCE_MAX;
        let (first, _, mut push) = self.batch.take_if(is_due)?;
        self.debounces = (self.debounces.0 + 1, self.debounces.1 + now - first);
        push.context = self.context.clone();
        if push.changed.is_empty() {
            return Some(push);
        }
        // A context is the last one with this batch's objects read anew.
        let mut config = (*self.context.config).clone();
        config.extend(push.changed.iter().map(|uid| (uid.clone(), self.store[uid])));
        push.context = Context { version: self.context.version + 1, config: Arc::new(config) };
        self.building = Some((now, clock.within(clock.timing.build), push));
        None
    }
}
