//! Listeners that were replaced or removed, and still have connections.

use std::time::{Duration, Instant};

use super::{Ask, Loaded, Proxy};
use crate::model::resource::{
    Key,
    ResourceType::{Cluster, Listener},
};

pub(super) struct OldListener {
    pub(super) name: String,
    pub(super) loaded: Loaded,
    /// `None` while its replacement is warming. Until then it takes new connections too.
    pub(super) drains_until: Option<Instant>,
}

pub(super) struct Drains {
    time: Duration,
    now: Instant,
    listeners: Vec<OldListener>,
}

impl Proxy {
    /// Envoy's `--drain-time-s`. Without it, an old listener goes at once. With it, call [`Self::advance`]
    /// whenever time passes.
    pub fn set_drain_time(&mut self, time: Duration, now: Instant) {
        self.drains = Some(Box::new(Drains { time, now, listeners: Vec::new() }));
    }

    /// Ends the drains that are due, and unsubscribes from what only those listeners used.
    pub fn advance(&mut self, now: Instant) -> Vec<Ask> {
        let Some(drains) = &mut self.drains else { return Vec::new() };
        drains.now = now;
        let before = drains.listeners.len();
        drains.listeners.retain(|old| old.drains_until.is_none_or(|end| now < end));
        if drains.listeners.len() == before { Vec::new() } else { self.follow_references() }
    }

    /// When the next drain ends.
    pub fn deadline(&self) -> Option<Instant> {
        self.old_listeners().iter().filter_map(|old| old.drains_until).min()
    }

    /// The listeners that are draining, or will once their replacements are warm.
    pub fn draining(&self) -> impl Iterator<Item = &Loaded> {
        self.old_listeners().iter().map(|old| &old.loaded)
    }

    pub(super) fn old_listeners(&self) -> &[OldListener] {
        self.drains.as_ref().map_or(&[], |drains| &drains.listeners)
    }

    /// Whether a listener has its route tables and extension configs.
    pub(super) fn is_warm(&self, listener: &Loaded) -> bool {
        listener.references.iter().all(|key| key.ty == Cluster || self.running(key).is_some())
    }

    /// A listener that never got warm has no connections, and so does not drain.
    pub(super) fn retire(&mut self, name: &str, loaded: Loaded) {
        if self.is_warm(&loaded)
            && let Some(drains) = &mut self.drains
        {
            drains.listeners.push(OldListener { name: name.to_owned(), loaded, drains_until: None });
        }
    }

    pub(super) fn start_drains(&mut self) {
        let Some(mut drains) = self.drains.take() else { return };
        let end = drains.now + drains.time;
        drains.listeners.retain_mut(|old| {
            if old.drains_until.is_some() {
                return true;
            }
            let replacement = self.running(&Key::new(Listener, old.name.as_str()));
            old.drains_until = replacement.is_none_or(|new| self.is_warm(new)).then_some(end);
            // An update that is taken back before it is warm leaves the listener as it was.
            replacement.is_none_or(|new| new.body != old.loaded.body)
        });
        self.drains = Some(drains);
    }
}
