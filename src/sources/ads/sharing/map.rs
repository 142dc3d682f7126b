//! A map that costs a stream only its differences from other streams' maps.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use ahash::HashMap;

use super::{Fingerprint, Pool};

/// Decides when to build a new base: when the changes, multiplied by the number of maps on the old base, exceed a
/// constant plus a share of the base. So each change costs each map a constant amount of copying, even if no other
/// map shares it.
const FEW_CHANGES: usize = 12;
const SHARE_OF_BASE: usize = 64;

/// A value of a [`SharedMap`].
pub(in crate::sources::ads) trait Member<K>: Clone {
    /// Stands for the key and the value together.
    fn fingerprint(&self, key: &K) -> Fingerprint;
}

impl<K: Hash> Member<K> for () {
    fn fingerprint(&self, key: &K) -> Fingerprint {
        Fingerprint::of(key)
    }
}

pub(in crate::sources::ads) type Bases<K, V> = Pool<Fingerprint, HashMap<K, V>>;

/// `None` removes what the base has.
type Changes<K, V> = HashMap<K, Option<V>>;

#[derive(Clone, Debug)]
pub(in crate::sources::ads) struct SharedMap<K, V> {
    base: Option<Arc<HashMap<K, V>>>,
    /// Boxed, since most of a stream's maps have none.
    changes: Option<Box<Changes<K, V>>>,
    len: usize,
    /// The sum of its members' fingerprints.
    fingerprint: Fingerprint,
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self { base: None, changes: None, len: 0, fingerprint: Fingerprint::default() }
    }
}

impl<K, V> Hash for SharedMap<K, V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl<K: Hash + Eq + Clone, V: Member<K>> SharedMap<K, V> {
    pub(in crate::sources::ads) fn len(&self) -> usize {
        self.len
    }

    pub(in crate::sources::ads) fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub(in crate::sources::ads) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self.changes.as_ref().and_then(|changes| changes.get(key)) {
            Some(change) => change.as_ref(),
            None => self.base.as_ref()?.get(key),
        }
    }

    pub(in crate::sources::ads) fn contains_key<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    pub(in crate::sources::ads) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let base = self.base.iter().flat_map(|base| base.iter());
        let changed = self
            .changes
            .iter()
            .flat_map(|changes| changes.iter())
            .filter_map(|(key, change)| Some((key, change.as_ref()?)));
        base.filter(|(key, _)| self.changes.as_ref().is_none_or(|changes| !changes.contains_key(*key)))
            .chain(changed)
    }

    pub(in crate::sources::ads) fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// With `None` it removes the key. Returns what was there.
    pub(in crate::sources::ads) fn set(&mut self, key: &K, value: Option<V>) -> Option<V> {
        let before = self.get(key).cloned();
        let [old, new] = [&before, &value].map(|value| value.as_ref().map(|value| value.fingerprint(key)));
        if old != new {
            self.fingerprint = self.fingerprint.minus(old.unwrap_or_default()).plus(new.unwrap_or_default());
            self.len = self.len + usize::from(new.is_some()) - usize::from(old.is_some());
            self.changes.get_or_insert_default().insert(key.clone(), value);
        }
        before
    }

    /// Takes an equal base if there is one, or else builds one if the changes have piled up.
    pub(in crate::sources::ads) fn share(&mut self, bases: &mut Bases<K, V>) {
        let Some(changes) = &self.changes else { return };
        let sharers = self.base.as_ref().map_or(1, Arc::strong_count);
        let base = if self.len == 0 {
            None
        } else if changes.len() * sharers > FEW_CHANGES + self.len / SHARE_OF_BASE {
            let build = || Arc::new(self.iter().map(|(key, value)| (key.clone(), value.clone())).collect());
            Some(bases.get_or_insert(self.fingerprint, build))
        } else if let Some(base) = bases.get(&self.fingerprint) {
            Some(base)
        } else {
            return;
        };
        (self.base, self.changes) = (base, None);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    impl Member<u8> for bool {
        fn fingerprint(&self, key: &u8) -> Fingerprint {
            Fingerprint::of(&(key, self))
        }
    }

    #[test]
    fn maps_that_share_behave_as_maps_of_their_own() {
        let (mut random, mut bases) = (fastrand::Rng::with_seed(1), Bases::default());
        let mut maps = vec![(SharedMap::default(), BTreeMap::new()); 4];
        for _ in 0..3000 {
            let (key, value) = (random.u8(..40), random.bool().then(|| random.bool()));
            for (map, plain) in &mut maps {
                if random.u8(..50) > 0 {
                    let before = plain.remove(&key);
                    plain.extend(value.map(|value| (key, value)));
                    assert_eq!(map.set(&key, value), before);
                }
                map.share(&mut bases);
                assert_eq!(map.iter().map(|(key, value)| (*key, *value)).collect::<BTreeMap<_, _>>(), *plain);
                assert_eq!((map.len(), map.get(&key)), (plain.len(), plain.get(&key)));
            }
        }
    }

    #[test]
    fn maps_that_become_equal_in_any_order_hold_one_copy() {
        let mut bases = Bases::default();
        let maps = [(0..100).collect::<Vec<u8>>(), (0..100).rev().collect()].map(|keys| {
            let mut map = SharedMap::default();
            for key in keys {
                map.set(&key, Some(true));
            }
            map.share(&mut bases);
            assert!(map.changes.is_none());
            map.base.unwrap()
        });
        assert!(Arc::ptr_eq(&maps[0], &maps[1]));
    }
}
