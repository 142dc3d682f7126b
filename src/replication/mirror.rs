//! The leader's copy of one member's streams and standings. The member may be ahead of the leader or
//! behind it, so its standings reach the ledger only while both have the same version of the object.

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{SOURCE, Version, configs::Config};
use crate::{
    ledger::{Ledger, ObjectId, Standing, StreamId, Tally},
    proto::replica::{self as wire, group},
};

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the link is not open")]
    NoLink,
    #[error("a set of streams cannot be read")]
    Bitmap(#[from] std::io::Error),
    #[error("a standing is given for a stream that was never announced")]
    UnknownStream,
}

struct Reflection {
    version: Version,
    tally: Tally,
    /// The streams on which the ledger may differ from `tally`.
    unreported: RoaringBitmap,
}

#[derive(Default)]
pub(super) struct Mirror {
    /// From the member's ids to the ledger's.
    streams: HashMap<u32, StreamId>,
    objects: HashMap<Arc<str>, Reflection>,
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
        if stream.introduced {
            ledger.introduce_stream(id);
        }
        if stream.closed {
            ledger.close_stream(id);
        }
    }

    pub(super) fn remove_stream(&mut self, ledger: &mut Ledger, id: u32) {
        if let Some(stream) = self.streams.remove(&id) {
            ledger.remove_stream(stream);
        }
    }

    pub(super) fn put_object(&mut self, object: &wire::Object) -> Result<(), Malformed> {
        let version = object.generation.map_or(Version::Deleted, Version::Generation);
        let unseen = || Reflection { version, tally: Tally::default(), unreported: RoaringBitmap::new() };
        let reflection = self.objects.entry(object.uid.as_str().into()).or_insert_with(unseen);
        reflection.version = version;
        for group in &object.groups {
            let standing = match group.standing() {
                group::Standing::Unconcerned => None,
                group::Standing::Acked => Some(Standing::Acked),
                // One that a later release has added is at least no ACK.
                group::Standing::Pending | group::Standing::Unspecified => Some(Standing::Pending),
                group::Standing::Blocked => Some(Standing::Blocked(group.text.as_str().into())),
                group::Standing::Rejected => Some(Standing::Rejected(group.text.as_str().into())),
            };
            for id in RoaringBitmap::deserialize_from(group.streams.as_slice())? {
                if !self.streams.contains_key(&id) {
                    return Err(Malformed::UnknownStream);
                }
                reflection.tally.set(id, standing.clone());
                reflection.unreported.insert(id);
            }
        }
        Ok(())
    }

    /// `known` is the leader's own record of it, which may have come after the member was released.
    pub(super) fn forget_object(
        &mut self,
        ledger: &mut Ledger,
        uid: &str,
        known: Option<(ObjectId, &Config)>,
    ) {
        let Some((reflection, (id, config))) = self.objects.remove(uid).zip(known) else { return };
        for index in reflection.unreported | reflection.tally.all() {
            if let Some(stream) = self.streams.get(&index) {
                ledger.report(*stream, id, config.generation, None);
            }
        }
    }

    /// Notes that the ledger has started a new generation, and so has dropped what it was told.
    pub(super) fn restart(&mut self, uid: &str) {
        if let Some(reflection) = self.objects.get_mut(uid) {
            reflection.unreported |= reflection.tally.all();
        }
    }

    pub(super) fn is_deleted(&self, uid: &str) -> bool {
        self.objects.get(uid).is_some_and(|reflection| reflection.version == Version::Deleted)
    }

    /// Brings the ledger up to date on one object. False if the member has another version of it.
    pub(super) fn report(&mut self, ledger: &mut Ledger, id: ObjectId, config: &Config) -> bool {
        let Some(reflection) = self.objects.get_mut(&config.uid) else {
            // A member that started after a deletion never hears of the object.
            return config.version == Version::Deleted;
        };
        if reflection.version != config.version {
            return false;
        }
        for index in mem::take(&mut reflection.unreported) {
            if let Some(stream) = self.streams.get(&index) {
                ledger.report(*stream, id, config.generation, reflection.tally.get(index));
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
