//! Proxies that have left a reporter, and keep their place for a while.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Instant,
};

use super::{Id, ReporterId, reporter::Slot};

type Spot = (Instant, ReporterId, Slot);
/// Places to give up.
pub(super) type Released = BTreeMap<ReporterId, Vec<Slot>>;

#[derive(Default)]
pub(super) struct Parking {
    by_time: BTreeMap<Spot, Id>,
    by_proxy: HashMap<Id, BTreeSet<Spot>>,
}

impl Parking {
    pub(super) fn park(&mut self, proxy: Id, reporter: ReporterId, slot: Slot, until: Instant) {
        self.by_proxy.entry(proxy.clone()).or_default().insert((until, reporter, slot));
        self.by_time.insert((until, reporter, slot), proxy);
    }

    /// A proxy that has left again keeps its earlier places no longer than its latest.
    pub(super) fn shorten(&mut self, proxy: &Id, until: Instant, is_superseded: impl Fn(ReporterId) -> bool) {
        let spots = self.by_proxy.get(proxy).into_iter().flatten();
        let later =
            spots.filter(|(at, reporter, _)| *at > until && is_superseded(*reporter)).copied().collect();
        for (reporter, slots) in self.release(later) {
            for slot in slots {
                self.park(proxy.clone(), reporter, slot, until);
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.by_time.first_key_value().map(|((until, ..), _)| *until)
    }

    pub(super) fn expire(&mut self, now: Instant) -> Released {
        let due: Vec<_> = self.by_time.keys().take_while(|(until, ..)| *until <= now).copied().collect();
        self.release(due)
    }

    /// Releases the places that these proxies keep with the reporters that they no longer need.
    pub(super) fn reclaim(&mut self, proxies: &[Id], is_superseded: impl Fn(ReporterId) -> bool) -> Released {
        let spots = proxies.iter().filter_map(|proxy| self.by_proxy.get(proxy)).flatten();
        let superseded: Vec<_> = spots.filter(|(_, reporter, _)| is_superseded(*reporter)).copied().collect();
        self.release(superseded)
    }

    fn release(&mut self, spots: Vec<Spot>) -> Released {
        let mut released = Released::new();
        for spot @ (_, reporter, slot) in spots {
            let Some(proxy) = self.by_time.remove(&spot) else { continue };
            if self.by_proxy.get_mut(&proxy).is_some_and(|spots| spots.remove(&spot) && spots.is_empty()) {
                self.by_proxy.remove(&proxy);
            }
            released.entry(reporter).or_default().push(slot);
        }
        released
    }
}
