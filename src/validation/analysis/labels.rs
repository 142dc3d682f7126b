//! Sets of labels, which also serve as selectors.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;

use crate::model::finding::quote;

/// Each is `key=value`, and they are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub(super) struct Labels(Box<[Box<str>]>);

impl Labels {
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|label| &**label)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    }

    /// Whether `other` has every one of these.
    pub(super) fn selects(&self, other: &Self) -> bool {
        self.0.iter().all(|label| other.0.contains(label))
    }

    /// Merges both sets. Where both have a key, the value in `other` wins.
    pub(super) fn overlaid(&self, other: &Self) -> Self {
        self.iter().filter(|label| other.get(split(label).0).is_none()).chain(other.iter()).collect()
    }
}

/// A label's key and value.
pub(super) fn split(label: &str) -> (&str, &str) {
    label.split_once('=').unwrap_or((label, ""))
}

impl<T: Into<Box<str>>> FromIterator<T> for Labels {
    fn from_iter<I: IntoIterator<Item = T>>(labels: I) -> Self {
        let mut labels: Box<[Box<str>]> = labels.into_iter().map(Into::into).collect();
        labels.sort_unstable();
        Self(labels)
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        labels.iter().map(|(key, value)| [key, "=", value].concat()).collect()
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::analyzers::listed(self.iter().map(quote)))
    }
}
