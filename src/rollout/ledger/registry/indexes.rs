//! Hands out indexes so that those of one namespace share words of a [`BitSet`](super::BitSet). Most objects concern
//! one namespace, and their sets then take a bit for each proxy instead of a word.

use ahash::HashMap;

use crate::rollout::ledger::bit_set::WORD;

#[derive(Default)]
pub(super) struct Indexes {
    /// The last index of each namespace.
    last: HashMap<Box<str>, u32>,
    /// The first index of the next word that no namespace has had.
    next_word: u32,
}

impl Indexes {
    /// It counts upwards, so that a stale index does not soon name something else.
    pub(super) fn next(&mut self, namespace: &str, is_in_use: impl Fn(u32) -> bool) -> u32 {
        let last = self.last.entry(namespace.into()).or_insert(WORD - 1);
        loop {
            *last = last.wrapping_add(1);
            if last.is_multiple_of(WORD) {
                (*last, self.next_word) = (self.next_word, self.next_word.wrapping_add(WORD));
            }
            if !is_in_use(*last) {
                return *last;
            }
        }
    }

    pub(super) fn forget(&mut self, namespace: &str) {
        self.last.remove(namespace);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_that_connect_in_turn_fill_words_of_their_own() {
        let mut indexes = Indexes::default();
        let taken: Vec<_> = (0..65).map(|_| ["a", "b"].map(|it| indexes.next(it, |_| false))).collect();
        assert_eq!([taken[0], taken[63], taken[64]], [[0, 64], [63, 127], [128, 192]]);
    }

    #[test]
    fn after_the_last_word_it_passes_over_indexes_that_are_still_in_use() {
        let mut indexes = Indexes { next_word: u32::MAX - (WORD - 1), ..Indexes::default() };
        assert_eq!(indexes.next("a", |index| !(3..100).contains(&index)), 3);
    }
}
