//! A config version: which generation of which object.
//!
//! It is a hash trie that shares every unchanged node with its base. So it keeps no chain of bases alive, and comparing
//! two related versions visits only where they differ.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
    sync::Arc,
};

use super::{
    Uid,
    limits::{Charge, Meter},
};

const BITS: u32 = 4;
const FANOUT: usize = 1 << BITS;
/// A leaf with more entries is split.
const MAX_LEAF: usize = 32;

type Link = Option<Arc<Node>>;

#[derive(Clone)]
struct Node {
    content: Content,
    charge: Charge,
}

#[derive(Clone)]
enum Content {
    Branch(Box<[Link; FANOUT]>),
    /// In order of UID.
    Leaf(Vec<(Uid, i64)>),
}

/// The default is the version that no id names, and holds nothing.
#[derive(Clone, Default)]
pub(super) struct Version {
    /// Tells one reporter's versions apart, even if an id is used again.
    pub(super) serial: u64,
    root: Link,
    len: usize,
}

impl Version {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn get(&self, uid: &str) -> Option<i64> {
        let (mut node, hash, mut shift) = (self.root.as_ref()?, hash(uid), 0);
        loop {
            match &node.content {
                Content::Branch(children) => node = children[index(hash, shift)].as_ref()?,
                Content::Leaf(entries) => return position(entries, uid).ok().map(|at| entries[at].1),
            }
            shift += BITS;
        }
    }

    /// `None` removes the object.
    pub(super) fn set(&mut self, uid: &Uid, generation: Option<i64>, meter: &Meter) {
        let before = self.get(uid);
        if before != generation {
            self.len = self.len + usize::from(generation.is_some()) - usize::from(before.is_some());
            set(&mut self.root, 0, uid, generation, meter);
        }
    }

    /// The objects that only one of the two has, or that they have in different generations.
    pub(super) fn differences(&self, other: &Self) -> Vec<Uid> {
        let mut found = Vec::new();
        compare(self.root.as_ref(), other.root.as_ref(), &mut found);
        found
    }
}

fn hash(uid: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(uid.as_bytes());
    hasher.finish()
}

fn index(hash: u64, shift: u32) -> usize {
    usize::from((hash >> shift).to_le_bytes()[0]) % FANOUT
}

fn position(entries: &[(Uid, i64)], uid: &str) -> Result<usize, usize> {
    entries.binary_search_by(|(other, _)| (**other).cmp(uid))
}

fn set(link: &mut Link, shift: u32, uid: &Uid, generation: Option<i64>, meter: &Meter) {
    let empty = || Arc::new(Node { content: Content::Leaf(Vec::new()), charge: meter.charge(0) });
    let node = Arc::make_mut(link.get_or_insert_with(empty));
    match &mut node.content {
        Content::Branch(children) => {
            set(&mut children[index(hash(uid), shift)], shift + BITS, uid, generation, meter);
        }
        Content::Leaf(entries) => {
            match (position(entries, uid), generation) {
                (Ok(at), Some(generation)) => entries[at].1 = generation,
                (Ok(at), None) => _ = entries.remove(at),
                (Err(at), Some(generation)) => entries.insert(at, (uid.clone(), generation)),
                (Err(_), None) => {}
            }
            if entries.len() > MAX_LEAF && shift < u64::BITS {
                let mut children: Box<[Link; FANOUT]> = Box::default();
                for (uid, generation) in &*entries {
                    set(&mut children[index(hash(uid), shift)], shift + BITS, uid, Some(*generation), meter);
                }
                node.content = Content::Branch(children);
            }
        }
    }
    let (is_empty, bytes) = match &node.content {
        Content::Branch(children) => (children.iter().all(Option::is_none), size_of::<[Link; FANOUT]>()),
        Content::Leaf(entries) => (entries.is_empty(), entries.capacity() * size_of::<(Uid, i64)>()),
    };
    node.charge = meter.charge(2 * size_of::<Node>() + bytes);
    link.take_if(|_| is_empty);
}

fn compare(left: Option<&Arc<Node>>, right: Option<&Arc<Node>>, found: &mut Vec<Uid>) {
    if left.map(Arc::as_ptr) == right.map(Arc::as_ptr) {
        return;
    }
    if let (Some(Content::Branch(left)), Some(Content::Branch(right))) =
        (left.map(|node| &node.content), right.map(|node| &node.content))
    {
        for (left, right) in left.iter().zip(right.iter()) {
            compare(left.as_ref(), right.as_ref(), found);
        }
        return;
    }
    let mut unmatched = BTreeMap::new();
    walk(left, &mut |uid, generation| _ = unmatched.insert(uid, generation));
    walk(right, &mut |uid, generation| {
        if unmatched.remove(uid) != Some(generation) {
            found.push(uid.clone());
        }
    });
    found.extend(unmatched.into_keys().cloned());
}

fn walk<'a>(link: Option<&'a Arc<Node>>, visit: &mut impl FnMut(&'a Uid, i64)) {
    match link.map(|node| &node.content) {
        Some(Content::Branch(children)) => children.iter().for_each(|child| walk(child.as_ref(), visit)),
        Some(Content::Leaf(entries)) => entries.iter().for_each(|(uid, generation)| visit(uid, *generation)),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn versions_agree_with_plain_maps_and_give_all_their_memory_back() {
        let (mut random, meter) = (fastrand::Rng::with_seed(1), Meter::default());
        let mut made = vec![(Version::default(), BTreeMap::<Uid, i64>::new())];
        for _ in 0..150 {
            let (mut version, mut map) = made[random.usize(..made.len())].clone();
            let (changes, removals) = (1 << random.u32(..11), random.f64());
            for _ in 0..changes {
                let uid: Uid = random.u32(..1500).to_string().into();
                let generation = (random.f64() > removals).then(|| random.i64(1..3));
                version.set(&uid, generation, &meter);
                map.remove(&uid);
                map.extend(generation.map(|generation| (uid, generation)));
            }
            assert_eq!(version.len(), map.len());
            assert!(map.iter().all(|(uid, generation)| version.get(uid) == Some(*generation)));
            let (other, its_map) = &made[random.usize(..made.len())];
            let all: BTreeSet<_> = map.keys().chain(its_map.keys()).cloned().collect();
            let expected: Vec<_> = all.into_iter().filter(|uid| map.get(uid) != its_map.get(uid)).collect();
            let mut found = version.differences(other);
            found.sort();
            assert_eq!(found, expected);
            made.push((version, map));
        }
        drop(made);
        assert_eq!(meter.bytes(), 0);
    }
}
