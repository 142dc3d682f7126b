//! The leader's copy of one member's streams and ACK states. The member may be ahead of the leader or behind it, so its
//! ACK states reach the ledger only while both have the same version of the object.

use std::{
    cmp::Reverse,
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{SOURCE, Version, configs::Config};
use crate::{
    model::{
        proto::{replica as wire, replica::group},
        resource::Digest,
    },
    rollout::ledger::{AckState, BitSet, Ledger, ObjectId, StreamId, Tally},
};

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the link is not open")]
    NoLink,
    #[error("a set of streams cannot be read")]
    Bitmap(#[from] std::io::Error),
    #[error("an ACK state is given for a stream that was never announced")]
    UnknownStream,
}

struct MirroredObject {
    version: Version,
    tally: Tally,
    /// The streams on which the ledger may differ from `tally`.
    unreported: BitSet,
}

#[derive(Default)]
pub(super) struct Mirror {
    /// From the member's ids to the ledger's.
    streams: HashMap<u32, StreamId>,
    objects: HashMap<Arc<str>, MirroredObject>,
}

impl Mirror {
    pub(super) fn put_stream(&mut self, ledger: &mut Ledger, stream: &wire::Stream, now: Instant) {
        let id = *self.streams.entry(stream.id).or_insert_with(|| {
            let newcomer_until = now.checked_add(Duration::from_millis(stream.newcomer_millis));
            ledger.adopt_stream(
                SOURCE,
                &stream.proxy.as_str().into(),
                newcomer_until.filter(|until| *until > now),
            )
        });
        // Closed streams go first. Otherwise a proxy that has reconnected would look like two proxies with one id.
        if stream.closed {
            ledger.close_stream(id);
        }
        if let Some(age) = stream.new_for_millis.map(Duration::from_millis) {
            ledger.note_new_proxy(id, now.checked_sub(age).unwrap_or(now));
        }
        if stream.introduced {
            ledger.introduce_stream(id);
        }
    }

    pub(super) fn remove_stream(&mut self, ledger: &mut Ledger, id: u32) {
        if let Some(stream) = self.streams.remove(&id) {
            ledger.remove_stream(stream);
        }
    }

    pub(super) fn put_object(&mut self, object: &wire::Object) -> Result<(), Malformed> {
        let spec_digest = Digest::parse(&object.spec_digest);
        let version =
            object.generation.map_or(Version::Deleted, |number| Version::Generation(number, spec_digest));
        let unseen = || MirroredObject { version, tally: Tally::default(), unreported: BitSet::default() };
        let mirrored = self.objects.entry(object.uid.as_str().into()).or_insert_with(unseen);
        mirrored.version = version;
        for group in &object.groups {
            let ack_state = match group.ack_state() {
                group::AckState::Unconcerned => None,
                group::AckState::Acked => Some(AckState::Acked),
                group::AckState::Draining => Some(AckState::Draining),
                group::AckState::Earlier => Some(AckState::Earlier(Reverse(group.generation))),
                // A state that a later release has added is not taken for an ACK.
                group::AckState::Pending | group::AckState::Unspecified => Some(AckState::Pending),
                group::AckState::Blocked => Some(AckState::Blocked(group.text.as_str().into())),
                group::AckState::Rejected => Some(AckState::Rejected(group.text.as_str().into())),
            };
            for id in RoaringBitmap::deserialize_from(group.streams.as_slice())? {
                if !self.streams.contains_key(&id) {
                    return Err(Malformed::UnknownStream);
                }
                mirrored.tally.set(id, ack_state.clone());
                mirrored.unreported.insert(id);
            }
        }
        Ok(())
    }

    /// `known` is the leader's own record of the object, which may have come after the member was released from it.
    pub(super) fn forget_object(
        &mut self,
        ledger: &mut Ledger,
        uid: &str,
        known: Option<(ObjectId, &Config)>,
    ) {
        let Some((mirrored, (id, config))) = self.objects.remove(uid).zip(known) else { return };
        for index in mirrored.unreported.iter().chain(mirrored.tally.all().iter()) {
            if let Some(stream) = self.streams.get(&index) {
                ledger.report(*stream, id, config.generation, None);
            }
        }
    }

    /// Notes that the ledger has started a new generation, and so has dropped this member's ACK states.
    pub(super) fn restart(&mut self, uid: &str) {
        if let Some(mirrored) = self.objects.get_mut(uid) {
            mirrored.unreported |= mirrored.tally.all();
        }
    }

    pub(super) fn is_deleted(&self, uid: &str) -> bool {
        self.objects.get(uid).is_some_and(|mirrored| mirrored.version == Version::Deleted)
    }

    /// Brings the ledger up to date on one object. False if the member has another version of it.
    pub(super) fn report(&mut self, ledger: &mut Ledger, id: ObjectId, config: &Config) -> bool {
        let Some(mirrored) = self.objects.get_mut(&config.uid) else {
            // A member that started after a deletion never hears of the object.
            return config.version == Version::Deleted;
        };
        if !mirrored.version.matches(config.version) {
            return false;
        }
        for index in mem::take(&mut mirrored.unreported).iter() {
            if let Some(stream) = self.streams.get(&index) {
                ledger.report(*stream, id, config.generation, mirrored.tally.get(index));
            }
        }
        true
    }

    pub(super) fn end(self, ledger: &mut Ledger) {
        for stream in self.streams.into_values() {
            ledger.remove_stream(stream);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::follower::encode;

    #[test]
    fn a_new_pod_on_a_follower_does_not_stand_in_for_a_proxy_that_has_yet_to_return() {
        for (new_for_millis, census) in [(None, Some(1)), (Some(2000), None)] {
            let (mut ledger, now) = (Ledger::new(Duration::from_secs(30)), Instant::now());
            ledger.expect_proxies(1, now);
            let stream = wire::Stream { introduced: true, new_for_millis, ..wire::Stream::default() };
            Mirror::default().put_stream(&mut ledger, &stream, now);
            ledger.advance(now + Duration::from_secs(9));
            assert_eq!(ledger.census(), census);
        }
    }

    #[test]
    fn a_drain_crosses_the_link_and_an_unknown_standing_is_pending() {
        let (mut mirror, mut ledger) = (Mirror::default(), Ledger::new(Duration::ZERO));
        mirror.put_stream(&mut ledger, &wire::Stream { id: 7, ..wire::Stream::default() }, Instant::now());
        let draining = encode((Some(AckState::Draining), [7].into()));
        let unknown = wire::Group { ack_state: 99, ..draining.clone() };
        for (group, expected) in [(draining, AckState::Draining), (unknown, AckState::Pending)] {
            let object = wire::Object { uid: "u".into(), groups: vec![group], ..wire::Object::default() };
            mirror.put_object(&object).unwrap();
            assert_eq!(mirror.objects["u"].tally.get(7), Some(expected));
        }
    }
}
