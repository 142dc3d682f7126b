//! Tells a watch's consumer what each list contained. A deletion during an outage has no event, so the consumer
//! has to drop whatever it knows and the next list lacks.

use std::{collections::HashSet, future::ready, hash::Hash, mem};

use futures::{Stream, StreamExt};
use kube::runtime::watcher::Event;

pub enum Change<K, Key> {
    /// The objects up to `ListEnded` come from a new list. After a restore of etcd they may have gone back.
    ListStarted,
    Applied(K),
    Deleted(K),
    /// The keys of all the objects that exist.
    ListEnded(HashSet<Key>),
}

pub fn keyed_by<K, Key: Eq + Hash>(
    events: impl Stream<Item = Event<K>>,
    key: impl Fn(&K) -> Key,
) -> impl Stream<Item = Change<K, Key>> {
    events.scan(HashSet::new(), move |listed, event| {
        ready(Some(match event {
            Event::Init => {
                listed.clear();
                Change::ListStarted
            }
            Event::InitApply(object) => {
                listed.insert(key(&object));
                Change::Applied(object)
            }
            Event::InitDone => Change::ListEnded(mem::take(listed)),
            Event::Apply(object) => Change::Applied(object),
            Event::Delete(object) => Change::Deleted(object),
        }))
    })
}

#[cfg(test)]
mod tests {
    use futures::{executor::block_on_stream, stream};

    use super::*;

    #[test]
    fn a_list_that_failed_halfway_adds_nothing_to_the_next() {
        use Event::{Apply, Init, InitApply, InitDone};
        let events =
            [Init, InitApply(1), InitDone, Apply(2), Init, InitApply(3), Init, InitApply(4), InitDone];
        let lists =
            block_on_stream(keyed_by(stream::iter(events), |key| *key)).filter_map(|change| match change {
                Change::ListEnded(keys) => Some(keys),
                _ => None,
            });
        assert_eq!(lists.collect::<Vec<_>>(), [HashSet::from([1]), HashSet::from([4])]);
    }
}
