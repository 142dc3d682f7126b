//! What a member has yet to tell its leader. There is no queue: each message is the difference between the ledger and
//! what was last sent.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{
    Version,
    assignments::{ProxyAssignments, own_entry},
    configs::Configs,
    marks,
};
use crate::{
    model::proto::{
        replica as wire,
        replica::{Update, group},
    },
    rollout::ledger::{AckState, Ledger, ObjectId, ObjectSet, StreamId, Tally},
    sources::ads,
};

struct Sent {
    uid: Arc<str>,
    version: Option<Version>,
    tally: Tally,
}

pub(super) struct Follower {
    pub(super) number: u64,
    pub(super) opened: Instant,
    /// What the leader has sent before its first echo of a heartbeat. Its age is unknown, since the call may have
    /// waited to be read.
    pub(super) unproved: Option<ProxyAssignments>,
    reported: HashMap<ObjectId, Sent>,
    streams: BTreeMap<StreamId, Arc<str>>,
    objects: ObjectSet,
    marked: BTreeSet<ObjectId>,
}

impl Follower {
    pub(super) fn new(number: u64, ledger: &Ledger, configs: &Configs, now: Instant) -> Self {
        let (streams, objects) =
            (ledger.streams_from(ads::SOURCE), configs.iter().map(|(id, _)| id).collect());
        Self {
            number,
            opened: now,
            unproved: Some(ProxyAssignments::default()),
            reported: HashMap::new(),
            streams,
            objects,
            marked: configs.iter().filter(|(_, config)| !config.marks.is_empty()).map(|(id, _)| id).collect(),
        }
    }

    /// The earliest time at which the leader can have made an update with this echo, if that is known.
    pub(super) fn date(&self, echo: Option<u64>, now: Instant) -> Option<Instant> {
        let Some(stamp) = echo else { return Some(now) };
        self.opened.checked_add(Duration::from_micros(stamp.checked_sub(1)?)).filter(|sent| *sent <= now)
    }

    pub(super) fn note_streams(&mut self, streams: BTreeMap<StreamId, Arc<str>>) {
        self.streams.extend(streams);
    }

    pub(super) fn note_objects(&mut self, objects: &ObjectSet) {
        self.objects |= objects;
    }

    pub(super) fn note_marks(&mut self, id: ObjectId) {
        self.marked.insert(id);
    }

    pub(super) fn has_news(&self) -> bool {
        !(self.streams.is_empty() && self.objects.is_empty() && self.marked.is_empty())
    }

    pub(super) fn poll(&mut self, ledger: &Ledger, configs: &Configs, now: Instant) -> Update {
        let micros = now.saturating_duration_since(self.opened).as_micros();
        let mut update = Update { stamp: (micros + 1).try_into().unwrap_or(u64::MAX), ..Update::default() };
        for (id, proxy) in mem::take(&mut self.streams) {
            update.proxies.push(wire::ProxyEntry {
                proxy: proxy.to_string(),
                live: own_entry(ledger, &proxy),
                instances: 0,
            });
            match ledger.stream_state(id).filter(|state| state.source == ads::SOURCE) {
                None => update.removed_streams.push(id.index()),
                Some(state) => update.streams.push(wire::Stream {
                    id: id.index(),
                    proxy: proxy.to_string(),
                    closed: !state.live,
                    introduced: state.introduced,
                    newcomer_millis: state.newcomer_until.map_or(0, |until| millis(now, until)),
                    new_for_millis: state.came_new.map(|came| millis(came, now)),
                }),
            }
        }
        for id in mem::take(&mut self.objects).iter() {
            let Some((config, tally)) = configs.get(id).zip(ledger.tally(id)) else {
                update
                    .forgotten_objects
                    .extend(self.reported.remove(&id).map(|reported| reported.uid.to_string()));
                continue;
            };
            let unreported = || Sent { uid: config.uid.clone(), version: None, tally: Tally::default() };
            let reported = self.reported.entry(id).or_insert_with(unreported);
            let groups: Vec<_> = reported.tally.catch_up(tally).into_iter().map(encode).collect();
            if reported.version.replace(config.version) != Some(config.version) || !groups.is_empty() {
                let (generation, spec_digest) = match config.version {
                    Version::Generation(number, spec) => (Some(number), spec.to_string()),
                    Version::Deleted => (None, String::new()),
                };
                update.objects.push(wire::Object {
                    uid: config.uid.to_string(),
                    generation,
                    groups,
                    spec_digest,
                });
            }
        }
        let marked = mem::take(&mut self.marked).into_iter().filter_map(|id| configs.get(id));
        update.marks = marked.flat_map(|config| marks::encode(&config.uid, &config.marks)).collect();
        update
    }
}

fn millis(from: Instant, to: Instant) -> u64 {
    to.saturating_duration_since(from).as_millis().try_into().unwrap_or(u64::MAX)
}

pub(super) fn encode((ack_state, mut ids): (Option<AckState>, RoaringBitmap)) -> wire::Group {
    let generation = if let Some(AckState::Earlier(Reverse(has))) = ack_state { has } else { 0 };
    let (ack_state, text) = match &ack_state {
        None => (group::AckState::Unconcerned, ""),
        Some(AckState::Acked) => (group::AckState::Acked, ""),
        Some(AckState::Draining) => (group::AckState::Draining, ""),
        Some(AckState::Earlier(_)) => (group::AckState::Earlier, ""),
        Some(AckState::Pending) => (group::AckState::Pending, ""),
        Some(AckState::Blocked(cause)) => (group::AckState::Blocked, &**cause),
        Some(AckState::Rejected(error)) => (group::AckState::Rejected, &**error),
    };
    ids.optimize();
    let mut streams = Vec::with_capacity(ids.serialized_size());
    ids.serialize_into(&mut streams).expect("writing to a vector cannot fail");
    wire::Group { ack_state: ack_state.into(), text: text.to_owned(), streams, generation }
}
