//! What one watch has shown, with each object cut down as it arrives.

use std::collections::BTreeMap;

use futures::stream::AbortHandle;
use http::StatusCode;
use kube::{Resource, ResourceExt, runtime::watcher};

use crate::logging::{Outage, describe};

/// An API server that is starting refuses requests too, so a right counts as lost only after this many refusals.
const MAX_REFUSALS: u32 = 10;

pub(super) enum Event<T> {
    ListStarted,
    Applied(String, T),
    Deleted(String),
    ListEnded,
    Failed(watcher::Error),
}

impl<T> Event<T> {
    pub(super) fn new<K: Resource>(event: watcher::Result<watcher::Event<K>>, reduce: fn(K) -> T) -> Self {
        match event {
            Ok(watcher::Event::Init) => Self::ListStarted,
            Ok(watcher::Event::InitApply(it) | watcher::Event::Apply(it)) => {
                Self::Applied(it.name_any(), reduce(it))
            }
            Ok(watcher::Event::Delete(object)) => Self::Deleted(object.name_any()),
            Ok(watcher::Event::InitDone) => Self::ListEnded,
            Err(error) => Self::Failed(error),
        }
    }
}

pub(super) struct Cache<T> {
    /// By name. `None` until the first list has ended.
    objects: Option<BTreeMap<String, T>>,
    listing: Option<BTreeMap<String, T>>,
    failure: Option<String>,
    refusals: u32,
    watch: AbortHandle,
}

impl<T> Cache<T> {
    pub(super) fn new(watch: AbortHandle) -> Self {
        Self { objects: None, listing: None, failure: None, refusals: 0, watch }
    }

    pub(super) fn objects(&self) -> Option<&BTreeMap<String, T>> {
        self.objects.as_ref()
    }

    /// Why it has never been listed, or may no longer be read. Through any other outage, the objects stand.
    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Returns the versions that came or went, or `None` if anything may have changed.
    pub(super) fn take(&mut self, event: Event<T>, outage: &Outage) -> Option<Vec<(String, T)>>
    where
        T: Clone,
    {
        let (name, object) = match event {
            Event::Applied(name, object) => (name, Some(object)),
            Event::Deleted(name) => (name, None),
            Event::ListStarted => {
                self.listing = Some(BTreeMap::new());
                return Some(Vec::new());
            }
            Event::ListEnded => {
                outage.note(Ok(()));
                (self.objects, self.failure, self.refusals) = (self.listing.take(), None, 0);
                return None;
            }
            Event::Failed(error) => return (!self.fail(error, outage)).then(Vec::new),
        };
        if let Some(listing) = &mut self.listing {
            listing.extend(object.map(|object| (name, object)));
            return Some(Vec::new());
        }
        (self.refusals, self.failure) = (0, None);
        let objects = self.objects.get_or_insert_default();
        let before = objects.remove(&name);
        objects.extend(object.clone().map(|object| (name.clone(), object)));
        Some(before.into_iter().chain(object).map(|object| (name.clone(), object)).collect())
    }

    /// Returns whether the failure is to be shown on objects.
    fn fail(&mut self, error: watcher::Error, outage: &Outage) -> bool {
        let code = match &error {
            watcher::Error::WatchError(status)
            | watcher::Error::InitialListFailed(kube::Error::Api(status))
            | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => status.code,
            _ => 0,
        };
        // The API server has ended a watch, and a new list follows.
        if code == StatusCode::GONE {
            return false;
        }
        self.refusals += u32::from(code == StatusCode::FORBIDDEN);
        let cause = outage.note_and_map::<(), _>(Err(error.into()), describe).err();
        self.failure = cause.filter(|_| self.objects.is_none() || self.refusals >= MAX_REFUSALS);
        self.failure.is_some()
    }
}

impl<T> Drop for Cache<T> {
    fn drop(&mut self) {
        self.watch.abort();
    }
}
