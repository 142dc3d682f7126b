//! What a member has yet to tell its leader. It holds no queue: each message is the difference between
//! the ledger and what was last said.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{
    Version,
    configs::Configs,
    seating::{Seating, own_seat},
};
use crate::{
    ads,
    ledger::{Ledger, ObjectId, Standing, StreamId, Tally},
    proto::replica::{self as wire, Update, group},
};

struct Said {
    uid: Arc<str>,
    version: Option<Version>,
    tally: Tally,
}

pub(super) struct Uplink {
    pub(super) number: u64,
    pub(super) opened: Instant,
    /// What the leader has said before its first echo. The call may have waited any time to be read.
    pub(super) unproved: Option<Seating>,
    said: HashMap<ObjectId, Said>,
    streams: BTreeMap<StreamId, Arc<str>>,
    objects: BTreeSet<ObjectId>,
}

impl Uplink {
    pub(super) fn new(number: u64, ledger: &Ledger, configs: &Configs, now: Instant) -> Self {
        let (streams, objects) =
            (ledger.streams_from(ads::SOURCE), configs.iter().map(|(id, _)| id).collect());
        Self {
            number,
            opened: now,
            unproved: Some(Seating::default()),
            said: HashMap::new(),
            streams,
            objects,
        }
    }

    /// The earliest that guidance with this echo can have been made, if that can be told.
    pub(super) fn date(&self, echo: Option<u64>, now: Instant) -> Option<Instant> {
        let Some(stamp) = echo else { return Some(now) };
        self.opened.checked_add(Duration::from_micros(stamp.checked_sub(1)?)).filter(|sent| *sent <= now)
    }

    pub(super) fn note_streams(&mut self, streams: BTreeMap<StreamId, Arc<str>>) {
        self.streams.extend(streams);
    }

    pub(super) fn note_objects(&mut self, objects: &BTreeSet<ObjectId>) {
        self.objects.extend(objects);
    }

    pub(super) fn has_news(&self) -> bool {
        !(self.streams.is_empty() && self.objects.is_empty())
    }

    pub(super) fn poll(&mut self, ledger: &Ledger, configs: &Configs, now: Instant) -> Update {
        let micros = now.saturating_duration_since(self.opened).as_micros();
        let mut update = Update { stamp: (micros + 1).try_into().unwrap_or(u64::MAX), ..Update::default() };
        for (id, proxy) in mem::take(&mut self.streams) {
            update.seats.push(wire::Seat { proxy: proxy.to_string(), live: own_seat(ledger, &proxy) });
            match ledger.stream_state(id).filter(|state| state.source == ads::SOURCE) {
                None => update.removed_streams.push(id.index()),
                Some(state) => update.streams.push(wire::Stream {
                    id: id.index(),
                    proxy: proxy.to_string(),
                    closed: !state.live,
                    introduced: state.introduced,
                    newcomer_millis: state.newcomer_until.map_or(0, |until| {
                        until.saturating_duration_since(now).as_millis().try_into().unwrap_or(u64::MAX)
                    }),
                }),
            }
        }
        for id in mem::take(&mut self.objects) {
            let Some((config, tally)) = configs.get(id).zip(ledger.tally(id)) else {
                update.forgotten_objects.extend(self.said.remove(&id).map(|said| said.uid.to_string()));
                continue;
            };
            let unsaid = || Said { uid: config.uid.clone(), version: None, tally: Tally::default() };
            let said = self.said.entry(id).or_insert_with(unsaid);
            let groups: Vec<_> = said.tally.catch_up(tally).into_iter().map(encode).collect();
            if said.version.replace(config.version) != Some(config.version) || !groups.is_empty() {
                let generation = (config.version != Version::Deleted).then_some(config.generation);
                update.objects.push(wire::Object { uid: config.uid.to_string(), generation, groups });
            }
        }
        update
    }
}

pub(super) fn encode((standing, mut ids): (Option<Standing>, RoaringBitmap)) -> wire::Group {
    let (standing, text) = match &standing {
        None => (group::Standing::Unconcerned, ""),
        Some(Standing::Acked) => (group::Standing::Acked, ""),
        Some(Standing::Pending) => (group::Standing::Pending, ""),
        Some(Standing::Blocked(cause)) => (group::Standing::Blocked, &**cause),
        Some(Standing::Rejected(error)) => (group::Standing::Rejected, &**error),
    };
    ids.optimize();
    let mut streams = Vec::with_capacity(ids.serialized_size());
    ids.serialize_into(&mut streams).expect("writing to a vector cannot fail");
    wire::Group { standing: standing.into(), text: text.to_owned(), streams }
}
