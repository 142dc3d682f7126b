//! The names that a stream wants in one type.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use ahash::HashSet;

use super::{
    request::{Interest, MAX_MESSAGE, MAX_NAMES, StreamError},
    sharing::{Fingerprint, SharedMap},
};
use crate::model::resource::ResourceType;

const WILDCARD: &str = "*";

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Subscription {
    pub(super) names: SharedMap<Arc<str>, ()>,
    /// The length of all `names`.
    bytes: usize,
    /// `names` has `*`.
    explicit_wildcard: bool,
    /// A stream that has never named a listener, or a cluster, wants them all.
    implicit_wildcard: bool,
}

/// How one request changed a subscription.
#[derive(Debug, Default)]
pub(super) struct Difference {
    pub(super) added: Vec<Arc<str>>,
    pub(super) dropped: Vec<Arc<str>>,
    pub(super) wildcard_toggled: bool,
}

impl Difference {
    pub(super) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.dropped.is_empty() && !self.wildcard_toggled
    }
}

/// Each proxy lists names in an order of its own, which does not matter.
impl Hash for Difference {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Fingerprint::of_all(&self.added), Fingerprint::of_all(&self.dropped), self.wildcard_toggled)
            .hash(state);
    }
}

impl Subscription {
    pub(super) fn is_wildcard(&self) -> bool {
        self.implicit_wildcard || self.explicit_wildcard
    }

    pub(super) fn names(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    pub(super) fn all_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.names.iter().map(|(name, ())| name).filter(|name| &***name != WILDCARD)
    }

    pub(super) fn covers(&self, name: &str) -> bool {
        self.is_wildcard() || self.names(name)
    }

    /// Returns whether the name was wanted before.
    fn set(&mut self, name: &Arc<str>, is_wanted: bool) -> bool {
        let was_wanted = self.names.set(name, is_wanted.then_some(())).is_some();
        self.bytes = self.bytes + usize::from(is_wanted) * name.len() - usize::from(was_wanted) * name.len();
        was_wanted
    }

    pub(super) fn update(
        &mut self,
        ty: ResourceType,
        interest: &Interest,
        first: bool,
    ) -> Result<Difference, StreamError> {
        let was_wildcard = self.is_wildcard();
        let mut difference = Difference::default();
        match interest {
            Interest::Change { subscribe, unsubscribe, .. }
                if !first && subscribe.is_empty() && unsubscribe.is_empty() =>
            {
                return Ok(difference);
            }
            // Every ACK repeats the names.
            Interest::Whole { names, .. } if !first && names.fingerprint == self.names.fingerprint() => {
                return Ok(difference);
            }
            Interest::Whole { names, .. } => {
                self.implicit_wildcard =
                    names.is_empty() && (self.implicit_wildcard || (first && ty.is_root()));
                let wanted: HashSet<&str> = names.iter().collect();
                let had = self.names.iter().map(|(name, ())| name);
                difference.dropped.extend(had.filter(|name| !wanted.contains(&***name)).cloned());
                for name in &difference.dropped {
                    self.set(name, false);
                }
                let new = names.iter().filter(|name| !self.names(name));
                difference.added.extend(new.map(Arc::from));
            }
            Interest::Change { subscribe, unsubscribe, .. } => {
                if first && ty.is_root() && subscribe.is_empty() {
                    // In delta it stays when names are added, until it is dropped by its own name.
                    self.set(&WILDCARD.into(), true);
                }
                let unwanted = unsubscribe.iter().map(Arc::from);
                difference.dropped.extend(unwanted.filter(|name| self.set(name, false)));
                // A name that is subscribed to again must be sent again.
                difference.added.extend(subscribe.iter().map(Arc::from));
            }
        }
        for name in &difference.added {
            self.set(name, true);
        }
        self.explicit_wildcard = self.names(WILDCARD);
        if self.names.len() > MAX_NAMES {
            return Err(StreamError::TooManyNames);
        }
        if self.bytes > MAX_MESSAGE {
            return Err(StreamError::LargeSubscription);
        }
        difference.added.retain(|name| &**name != WILDCARD);
        difference.dropped.retain(|name| &**name != WILDCARD);
        difference.wildcard_toggled = was_wildcard != self.is_wildcard();
        Ok(difference)
    }
}
