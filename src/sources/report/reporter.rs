//! All that one stream has said: its versions, its proxies and its observations.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    time::Instant,
};

use roaring::RoaringBitmap;

use super::{
    Id, SOURCE, Uid,
    limits::{Charge, MAX_ID},
    position::{ObjectState, Position},
    request::Observed,
    versions::{ENTRY_BYTES, Versions},
};
use crate::{
    model::text,
    rollout::ledger::{Ledger, StreamId},
};

/// A proxy's position in one reporter's bitmaps.
pub(super) type Slot = u32;

struct Proxy {
    position: Position,
    stream: StreamId,
    since: Instant,
    _charge: Charge,
}

#[derive(Default)]
pub(super) struct Reporter {
    pub(super) name: Id,
    /// The kinds in its hello. Its reports about any other kind are ignored.
    pub(super) kinds: BTreeSet<Id>,
    pub(super) versions: Versions,
    pub(super) observed: HashMap<Uid, Observed>,
    /// The proxies that it has listed while it sends its whole state. `None` once it has synced.
    restating: Option<BTreeMap<Id, Position>>,
    /// Its stream has ended. It is kept only until its proxies' grace periods end.
    pub(super) has_left: bool,
    /// The proxies that are connected or in their grace period.
    proxies: HashMap<Slot, Proxy>,
    connected: BTreeMap<Id, Slot>,
    free_slots: Vec<Slot>,
    /// The proxies that each object concerns, whether or not our watch has shown the object.
    concerned: HashMap<Uid, RoaringBitmap>,
    /// The sum of the sizes of all positions.
    pairs: usize,
}

impl Reporter {
    pub(super) fn new(name: Id, kinds: BTreeSet<Id>) -> Self {
        Self { name, kinds, restating: Some(BTreeMap::new()), ..Self::default() }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.restating.is_none()
    }

    /// How many proxies it holds, and how many pairs of a proxy and an object.
    pub(super) fn load(&self) -> (usize, usize) {
        (self.restating.as_ref().map_or(self.proxies.len(), BTreeMap::len), self.pairs)
    }

    pub(super) fn position_of(&self, id: &str) -> Option<&Position> {
        match &self.restating {
            Some(positions) => positions.get(id),
            None => Some(&self.proxies[self.connected.get(id)?].position),
        }
    }

    pub(super) fn connected(&self) -> impl Iterator<Item = (&Id, &Position)> {
        self.connected.iter().map(|(id, slot)| (id, &self.proxies[slot].position))
    }

    /// The stream of a connected proxy, and since when this reporter has listed it.
    pub(super) fn stream_of(&self, id: &str) -> Option<(StreamId, Instant)> {
        let proxy = &self.proxies[self.connected.get(id)?];
        Some((proxy.stream, proxy.since))
    }

    /// Holds proxies back until the reporter has synced. Returns those that count from now on.
    pub(super) fn admit(
        &mut self,
        positions: BTreeMap<Id, Position>,
        gone: &BTreeSet<Id>,
        synced: bool,
    ) -> BTreeMap<Id, Position> {
        let Some(held) = &mut self.restating else { return positions };
        for (id, position) in positions {
            self.pairs += position.size();
            self.pairs -= held.insert(id, position).map_or(0, |before| before.size());
        }
        self.pairs -=
            gone.iter().filter_map(|id| held.remove(id)).map(|position| position.size()).sum::<usize>();
        let admitted = self.restating.take_if(|_| synced).inspect(|_| self.pairs = 0);
        admitted.unwrap_or_default()
    }

    /// Moves proxies to new positions, and reports each object on which their state changes.
    pub(super) fn position(
        &mut self,
        positions: impl IntoIterator<Item = (Id, Position)>,
        ledger: &mut Ledger,
        now: Instant,
        mut tell: impl FnMut(&mut Ledger, &Uid, Option<&ObjectState>, &[StreamId]),
    ) {
        let mut moves = Vec::new();
        for (id, position) in positions {
            let known = self.connected.get(&id).copied();
            moves.push((known.unwrap_or_else(|| self.connect(id, ledger, now)), position));
        }
        self.shift(moves, |uid, state, streams| tell(ledger, uid, state, streams));
    }

    fn connect(&mut self, id: Id, ledger: &mut Ledger, now: Instant) -> Slot {
        let stream = ledger.open_stream(SOURCE, &text::line(&id, 2 * MAX_ID).into(), now);
        ledger.exclude_from_census(stream);
        let unused = || Slot::try_from(self.proxies.len()).expect("the number of proxies is limited");
        let slot = self.free_slots.pop().unwrap_or_else(unused);
        let charge = self.versions.meter.charge(2 * (ENTRY_BYTES + id.len()));
        self.connected.insert(id, slot);
        self.proxies
            .insert(slot, Proxy { position: Position::default(), stream, since: now, _charge: charge });
        slot
    }

    /// The proxy still counts until its slot is released.
    pub(super) fn disconnect(&mut self, id: &str, ledger: &mut Ledger) -> Option<Slot> {
        let slot = self.connected.remove(id)?;
        ledger.close_stream(self.proxies[&slot].stream);
        Some(slot)
    }

    /// Ends the grace periods of proxies that have disconnected.
    pub(super) fn release(&mut self, slots: &[Slot], ledger: &mut Ledger) {
        self.shift(slots.iter().map(|slot| (*slot, Position::default())), |_, _, _| {});
        for proxy in slots.iter().filter_map(|slot| self.proxies.remove(slot)) {
            ledger.remove_stream(proxy.stream);
        }
        self.free_slots.extend(slots);
    }

    /// Proxies that make the same move share all the work but the ledger's.
    fn shift(
        &mut self,
        moves: impl IntoIterator<Item = (Slot, Position)>,
        mut tell: impl FnMut(&Uid, Option<&ObjectState>, &[StreamId]),
    ) {
        let mut groups = BTreeMap::new();
        for (slot, to) in moves {
            let Some(proxy) = self.proxies.get_mut(&slot) else { continue };
            let from = mem::replace(&mut proxy.position, to.clone());
            self.pairs = self.pairs + to.size() - from.size();
            let (_, _, slots, streams) = groups
                .entry((from.key(), to.key()))
                .or_insert_with(|| (from, to, RoaringBitmap::new(), Vec::new()));
            slots.insert(slot);
            streams.push(proxy.stream);
        }
        for (from, to, slots, streams) in groups.into_values() {
            for uid in from.changes(&to, &mut self.versions) {
                let state = to.state(&uid);
                if state.is_some() != from.state(&uid).is_some() {
                    self.concern(&uid, &slots, state.is_some());
                }
                tell(&uid, state.as_ref(), &streams);
            }
        }
    }

    fn concern(&mut self, uid: &Uid, slots: &RoaringBitmap, is_concerned: bool) {
        let concerned = self.concerned.entry(uid.clone()).or_default();
        // One by one, since a union would cost as much as all that are there already.
        for slot in slots {
            _ = if is_concerned { concerned.insert(slot) } else { concerned.remove(slot) };
        }
        if concerned.is_empty() {
            self.concerned.remove(uid);
        }
    }

    /// How many of its proxies the object concerns.
    pub(super) fn reach(&self, uid: &str) -> u64 {
        self.concerned.get(uid).map_or(0, RoaringBitmap::len)
    }

    /// Each proxy that the object concerns, with its state.
    pub(super) fn states(&self, uid: &str) -> impl Iterator<Item = (StreamId, ObjectState)> {
        let proxies = self.concerned.get(uid).into_iter().flatten().map(|slot| &self.proxies[&slot]);
        proxies.filter_map(move |proxy| Some((proxy.stream, proxy.position.state(uid)?)))
    }
}
