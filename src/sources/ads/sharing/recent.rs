//! A map that keeps what is in use, and knows its own size.

use std::{hash::Hash, mem};

use ahash::HashMap;

struct Entry<V> {
    value: V,
    size: usize,
    is_used: bool,
}

pub(in crate::sources::ads) struct Recent<K, V> {
    entries: HashMap<K, Entry<V>>,
    size: usize,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), size: 0 }
    }
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub(in crate::sources::ads) fn size(&self) -> usize {
        self.size
    }

    /// Does nothing if the key is there.
    pub(in crate::sources::ads) fn add(&mut self, key: K, value: V, size: usize) {
        self.entries.entry(key).or_insert_with(|| {
            self.size += size;
            Entry { value, size, is_used: false }
        });
    }

    /// Counts as a use.
    pub(in crate::sources::ads) fn get(&mut self, key: &K) -> Option<&V> {
        let entry = self.entries.get_mut(key)?;
        entry.is_used = true;
        Some(&entry.value)
    }

    /// Drops what has not been used since the last call.
    pub(in crate::sources::ads) fn drop_unused(&mut self) {
        self.entries.retain(|_, entry| mem::take(&mut entry.is_used));
        self.entries.shrink_to_fit();
        self.size = self.entries.values().map(|entry| entry.size).sum();
    }
}
