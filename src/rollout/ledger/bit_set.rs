//! A set of indexes that come in runs.
//!
//! A proxy that connects changes a few bits for every object. A roaring bitmap keeps a set of this size as a sorted
//! array, where each of those changes costs a search and a move.

use std::{
    iter,
    ops::{BitAnd, BitOrAssign, Sub},
};

/// How many indexes share a word.
pub(super) const WORD: u32 = u64::BITS;
/// A set that becomes empty keeps room for this many words.
const SPARE: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BitSet {
    /// Each word that is not zero, after its number. They are sorted.
    words: Vec<(u32, u64)>,
    /// The number of the last word, or 0. Having it here saves a lookup one miss of the CPU's cache in two.
    last: u32,
    len: u64,
}

fn split(index: u32) -> (u32, u64) {
    (index / WORD, 1 << (index % WORD))
}

fn last_number(words: &[(u32, u64)]) -> u32 {
    words.last().map_or(0, |(number, _)| *number)
}

impl BitSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, index: u32) -> bool {
        let (number, bit) = split(index);
        self.word(number) & bit != 0
    }

    /// Returns whether the index is new.
    pub fn insert(&mut self, index: u32) -> bool {
        let (number, bit) = split(index);
        let word = self.word_mut(number);
        let is_new = *word & bit == 0;
        *word |= bit;
        self.len += u64::from(is_new);
        is_new
    }

    /// Returns whether the index was there.
    pub fn remove(&mut self, index: u32) -> bool {
        let (number, bit) = split(index);
        let Some(at) = self.find(number).ok().filter(|at| self.words[*at].1 & bit != 0) else { return false };
        self.len -= 1;
        self.words[at].1 &= !bit;
        if self.len == 0 {
            self.clear();
        } else if self.words[at].1 == 0 {
            self.words.remove(at);
            self.last = last_number(&self.words);
        }
        true
    }

    pub fn set(&mut self, index: u32, is_member: bool) {
        if is_member {
            self.insert(index);
        } else {
            self.remove(index);
        }
    }

    pub fn clear(&mut self) {
        (self.last, self.len) = (0, 0);
        self.words.clear();
        self.words.shrink_to(SPARE);
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + use<'_> {
        self.words.iter().flat_map(|&(number, mut word)| {
            iter::from_fn(move || {
                let lowest = (word != 0).then(|| number * WORD + word.trailing_zeros());
                word &= word.wrapping_sub(1);
                lowest
            })
        })
    }

    fn find(&self, number: u32) -> Result<usize, usize> {
        if self.words.is_empty() || number > self.last {
            return Err(self.words.len());
        }
        // This is its place if no word after it is missing.
        let guess = (self.words.len() - 1).saturating_sub((self.last - number) as usize);
        if self.words[guess].0 == number {
            return Ok(guess);
        }
        self.words.binary_search_by_key(&number, |(number, _)| *number)
    }

    fn word(&self, number: u32) -> u64 {
        self.find(number).map_or(0, |at| self.words[at].1)
    }

    /// The caller must not leave it zero.
    fn word_mut(&mut self, number: u32) -> &mut u64 {
        let at = self.find(number).unwrap_or_else(|at| {
            self.words.insert(at, (number, 0));
            self.last = self.last.max(number);
            at
        });
        &mut self.words[at].1
    }

    fn masked(&self, mask: impl Fn(u32) -> u64) -> Self {
        let words = self.words.iter().map(|&(number, word)| (number, word & mask(number)));
        let words: Vec<_> = words.filter(|(_, word)| *word != 0).collect();
        Self {
            len: words.iter().map(|(_, word)| u64::from(word.count_ones())).sum(),
            last: last_number(&words),
            words,
        }
    }
}

impl BitOrAssign<&Self> for BitSet {
    fn bitor_assign(&mut self, other: &Self) {
        for &(number, bits) in &other.words {
            let word = self.word_mut(number);
            let added = (bits & !*word).count_ones();
            *word |= bits;
            self.len += u64::from(added);
        }
    }
}

impl BitAnd for &BitSet {
    type Output = BitSet;

    fn bitand(self, other: Self) -> BitSet {
        self.masked(|number| other.word(number))
    }
}

impl Sub for &BitSet {
    type Output = BitSet;

    fn sub(self, other: Self) -> BitSet {
        self.masked(|number| !other.word(number))
    }
}

impl Extend<u32> for BitSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, indexes: I) {
        for index in indexes {
            self.insert(index);
        }
    }
}

impl FromIterator<u32> for BitSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        let mut set = Self::default();
        set.extend(indexes);
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn assert_same(set: &BitSet, plain: &BTreeSet<u32>) {
        assert!(set.iter().eq(plain.iter().copied()) && set.len() == plain.len() as u64);
        assert_eq!(*set, plain.iter().copied().collect());
    }

    #[test]
    fn it_behaves_as_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut sets = [(); 2].map(|()| (BitSet::default(), BTreeSet::new()));
        for _ in 0..5000 {
            let start = random.choice([0, 60, 130, 700, u32::MAX - 5]).unwrap();
            let (index, (set, plain)) = (start + random.u32(..6), &mut sets[random.usize(..2)]);
            assert_eq!(set.contains(index), plain.contains(&index));
            if random.u8(..3) == 0 {
                assert_eq!(set.insert(index), plain.insert(index));
            } else {
                assert_eq!(set.remove(index), plain.remove(&index));
            }
            let [(a, plain_a), (b, plain_b)] = &sets;
            let mut union = a.clone();
            union |= b;
            assert_same(&union, &(plain_a | plain_b));
            assert_same(&(a & b), &(plain_a & plain_b));
            assert_same(&(a - b), &(plain_a - plain_b));
        }
    }
}
