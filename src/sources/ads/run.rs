//! Buffers that many responses share, and that can be found again from a slice of one.
//!
//! HTTP/2 only lends a connection the bytes to write. This lets the connection keep them without a copy.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Deref,
};

use bytes::Bytes;
use parking_lot::RwLock;

/// By address, each with the number of runs that have it.
static BUFFERS: RwLock<BTreeMap<usize, (Bytes, usize)>> = RwLock::new(BTreeMap::new());

/// Consecutive resources of a response, encoded.
#[derive(Debug, Hash)]
pub(crate) struct Run(Bytes);

impl Run {
    pub(crate) fn new(bytes: Bytes) -> Self {
        BUFFERS.write().entry(bytes.as_ptr().addr()).or_insert_with(|| (bytes.clone(), 0)).1 += 1;
        Self(bytes)
    }

    /// That very memory, if it lies within a run.
    pub(crate) fn part(slice: &[u8]) -> Option<Bytes> {
        let (buffers, address) = (BUFFERS.read(), slice.as_ptr().addr());
        let (start, (bytes, _)) = buffers.range(..=address).next_back()?;
        (address - start + slice.len() <= bytes.len()).then(|| bytes.slice_ref(slice))
    }
}

impl Deref for Run {
    type Target = Bytes;

    fn deref(&self) -> &Bytes {
        &self.0
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Entry::Occupied(mut buffer) = BUFFERS.write().entry(self.0.as_ptr().addr()) {
            buffer.get_mut().1 -= 1;
            if buffer.get().1 == 0 {
                buffer.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_found_while_some_run_has_all_of_it() {
        let whole = Bytes::from(b"0123456789".to_vec());
        let [first, second] = [(); 2].map(|()| Run::new(whole.slice(2..8)));
        assert_eq!([&whole[1..4], &whole[6..9]].map(Run::part), [None, None]);
        drop(first);
        assert_eq!(Run::part(&whole[3..8]).unwrap(), "34567");
        drop(second);
        assert_eq!(Run::part(&whole[3..8]), None);
    }
}
