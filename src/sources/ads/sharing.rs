//! Lets streams share equal state, so that it is held once. None of this changes what a stream does.

mod map;
mod recent;
mod selectors;

use std::{
    hash::{BuildHasher, Hash, Hasher, RandomState},
    iter::Sum,
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock, OnceLock, Weak},
};

use ahash::HashMap;
use siphasher::sip128::{Hasher128, SipHasher13};

pub(super) use self::{
    map::{Bases, Member, SharedMap},
    recent::Recent,
    selectors::Selectors,
};

/// A hash that is trusted as equality. Its keys are random and it never leaves the process, so
/// unlike a digest it cannot be made to collide even in a sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Fingerprint([u64; 2]);

impl Fingerprint {
    pub(super) fn of(value: &(impl Hash + ?Sized)) -> Self {
        static KEYS: LazyLock<[u64; 2]> =
            LazyLock::new(|| [0, 1].map(|half| RandomState::new().hash_one(half)));
        let mut hasher = SipHasher13::new_with_keys(KEYS[0], KEYS[1]);
        value.hash(&mut hasher);
        Self(hasher.finish128().as_u64().into())
    }

    /// The same in any order.
    pub(super) fn of_all<T: Hash>(values: impl IntoIterator<Item = T>) -> Self {
        values.into_iter().map(|value| Self::of(&value)).sum()
    }

    fn plus(self, other: Self) -> Self {
        Self([0, 1].map(|half| self.0[half].wrapping_add(other.0[half])))
    }

    fn minus(self, other: Self) -> Self {
        Self([0, 1].map(|half| self.0[half].wrapping_sub(other.0[half])))
    }
}

impl Sum for Fingerprint {
    fn sum<I: Iterator<Item = Self>>(fingerprints: I) -> Self {
        fingerprints.fold(Self::default(), Self::plus)
    }
}

/// A map that keeps a value only while somebody else does.
pub(super) struct Pool<K, V> {
    values: HashMap<K, Weak<V>>,
    sweep_at: usize,
}

impl<K, V> Default for Pool<K, V> {
    fn default() -> Self {
        Self { values: HashMap::default(), sweep_at: 0 }
    }
}

impl<K: Hash + Eq, V> Pool<K, V> {
    fn get(&self, key: &K) -> Option<Arc<V>> {
        self.values.get(key).and_then(Weak::upgrade)
    }

    pub(super) fn get_or_insert(&mut self, key: K, build: impl FnOnce() -> Arc<V>) -> Arc<V> {
        if let Some(value) = self.get(&key) {
            return value;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|_, value| value.strong_count() > 0);
            self.sweep_at = 2 * self.values.len() + 64;
        }
        let value = build();
        self.values.insert(key, Arc::downgrade(&value));
        value
    }
}

/// A value that is copied only when it is changed, and hashed only once.
#[derive(Clone, Default)]
pub(super) struct Shared<T>(Arc<(T, OnceLock<Fingerprint>)>);

pub(super) type Copies<T> = Pool<Fingerprint, (T, OnceLock<Fingerprint>)>;

impl<T: Hash> Shared<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Arc::new((value, OnceLock::new())))
    }

    fn fingerprint(&self) -> Fingerprint {
        *self.0.1.get_or_init(|| Fingerprint::of(&self.0.0))
    }

    /// Replaces this copy by an equal one from the pool, if there is one.
    pub(super) fn share(&mut self, copies: &mut Copies<T>) {
        self.0 = copies.get_or_insert(self.fingerprint(), || self.0.clone());
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        // This also takes the value out of any pool, which knows it by its old fingerprint.
        let (value, fingerprint) = Arc::make_mut(&mut self.0);
        fingerprint.take();
        value
    }
}

impl<T: Hash> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_become_one_and_a_change_stays_with_its_maker() {
        let mut copies = Copies::default();
        let [mut a, mut b, mut c] = [1, 1, 1].map(Shared::new);
        a.share(&mut copies);
        b.share(&mut copies);
        assert!(Arc::ptr_eq(&a.0, &b.0));
        *a += 1;
        assert_eq!((*a, *b), (2, 1));
        *b += 2;
        c.share(&mut copies);
        assert_eq!((*b, *c, a.fingerprint()), (3, 1, Fingerprint::of(&2)));
    }
}
