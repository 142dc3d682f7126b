//! The links to the relays: what each has said, and what it has yet to be told.

use std::{collections::HashMap, mem, sync::Arc, time::Instant};

use roaring::RoaringBitmap;

use super::{
    GatewayApi,
    proxies::{ProxyId, Stream},
    topology::{Controller, DEFAULT_CONTROLLER, Fleet},
};
use crate::model::{
    proto::relay::{self as proto, Beacons, Orders, Update},
    text,
};

pub const MAX_RELAYS: usize = 100;
const MAX_STREAMS: usize = 50_000;
const MAX_CONTROLLERS: usize = 100;
/// xDS has fewer types than this.
const MAX_REFUSALS: usize = 16;
const CHECKS_PER_MESSAGE: usize = 2000;
const NAME_LIMIT: usize = 512;
const TEXT_LIMIT: usize = 600;

/// One link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelayId(u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("over the limit of {0} {1}")]
    Limit(usize, &'static str),
    #[error("the link has ended")]
    Ended,
}

#[derive(Default)]
pub(super) struct Relay {
    pub(super) name: String,
    /// `None` before its first update.
    pub(super) controller: Option<Controller>,
    pub(super) fault: Option<String>,
    pub(super) is_down: bool,
    /// For each fleet in trouble, why its beacon cannot be written, or `None` if that goes unheard.
    pub(super) troubles: HashMap<Fleet, Option<String>>,
    pub(super) seen: RoaringBitmap,
    proxies: HashMap<u64, ProxyId>,
    told_checks: RoaringBitmap,
    told_beacons: Option<Beacons>,
}

fn optional(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text::both_ends(text, TEXT_LIMIT))
}

impl GatewayApi {
    /// Adds a link, which must be ended with [`GatewayApi::close_link`].
    pub fn open_link(&mut self) -> Result<RelayId, LinkError> {
        if self.relays.len() >= MAX_RELAYS {
            return Err(LinkError::Limit(MAX_RELAYS, "relays"));
        }
        self.last_relay += 1;
        self.relays.insert(RelayId(self.last_relay), Relay::default());
        Ok(RelayId(self.last_relay))
    }

    pub fn close_link(&mut self, id: RelayId, now: Instant) {
        for (stream, proxy) in self.relays.remove(&id).into_iter().flat_map(|relay| relay.proxies) {
            self.proxies.remove_stream(proxy, (id, stream), self.settings.patience, now);
        }
        self.is_dirty = true;
    }

    pub fn handle_update(&mut self, id: RelayId, update: Update, now: Instant) -> Result<(), LinkError> {
        let relay = self.relays.get_mut(&id).ok_or(LinkError::Ended)?;
        let controller = if update.controller.is_empty() { DEFAULT_CONTROLLER } else { &update.controller };
        let controller = Controller::from(text::line(controller, NAME_LIMIT));
        if relay.controller.as_ref() != Some(&controller) {
            let relayed = &mut self.topology.relayed;
            if relayed.len() >= MAX_CONTROLLERS && !relayed.contains(&controller) {
                return Err(LinkError::Limit(MAX_CONTROLLERS, "controller names"));
            }
            self.is_topology_new |= relayed.insert(controller.clone());
            (relay.controller, self.has_new_orders) = (Some(controller), true);
        }
        relay.name = text::line(&update.relay, NAME_LIMIT);
        (relay.fault, relay.is_down) = (optional(&update.fault), update.is_down);
        let troubles = update.troubles.iter().filter_map(|trouble| {
            Some((self.fleets.get_key_value(&*trouble.fleet)?.0.clone(), optional(&trouble.fault)))
        });
        relay.troubles = troubles.collect();
        relay.seen.extend(update.seen);
        relay.seen &= &relay.told_checks;
        self.is_dirty = true;
        for stream in update.closed {
            if let Some(proxy) = relay.proxies.remove(&stream) {
                self.proxies.remove_stream(proxy, (id, stream), self.settings.patience, now);
            }
        }
        update.streams.into_iter().try_for_each(|stream| self.take_stream(id, &stream, now))
    }

    fn take_stream(&mut self, id: RelayId, stream: &proto::Stream, now: Instant) -> Result<(), LinkError> {
        let relay = self.relays.get_mut(&id).ok_or(LinkError::Ended)?;
        if relay.proxies.len() >= MAX_STREAMS && !relay.proxies.contains_key(&stream.id) {
            return Err(LinkError::Limit(MAX_STREAMS, "streams through one relay"));
        }
        let [fleet, node, namespace] =
            [&stream.fleet, &stream.node, &stream.namespace].map(|it| text::line(it, NAME_LIMIT));
        let proxy =
            *relay.proxies.entry(stream.id).or_insert_with(|| self.proxies.find_or_add(&fleet, &node, now));
        let refusal = |it: &proto::Refusal| {
            (Arc::from(text::line(&it.r#type, NAME_LIMIT)), Arc::from(text::nack(&it.error, TEXT_LIMIT)))
        };
        let key = (id, stream.id);
        let stream = Stream {
            namespace,
            address: stream.address.parse().ok(),
            passed: stream.passed.iter().copied().filter(|it| relay.told_checks.contains(*it)).collect(),
            refusals: stream.refusals.iter().take(MAX_REFUSALS).map(refusal).collect(),
            fault: optional(&stream.fault),
        };
        self.note_refusals(proxy, key, &stream, now);
        self.proxies.put_stream(proxy, key, stream);
        Ok(())
    }

    /// False once the link has been closed, or the source has been reset.
    pub fn is_linked(&self, id: RelayId) -> bool {
        self.relays.contains_key(&id)
    }

    /// Whether [`GatewayApi::next_orders`] may have something new for some link.
    pub fn take_has_new_orders(&mut self) -> bool {
        mem::take(&mut self.has_new_orders)
    }

    /// `None` if there is nothing to tell.
    pub fn next_orders(&mut self, id: RelayId) -> Option<Orders> {
        let relay = self.relays.get_mut(&id).filter(|_| self.is_loaded)?;
        let controller = relay.controller.as_ref()?;
        let own = self.fleets.values().filter(|(own, _)| own == controller);
        let beacons = Beacons { all: own.filter_map(|(_, beacon)| beacon.clone()).collect() };
        let withdrawn = &relay.told_checks - &self.check_ids;
        let untold = (&self.check_ids - &relay.told_checks).into_iter();
        let checks = untold.filter_map(|id| self.checks.get(&id)?.describe(id, controller));
        let orders = Orders {
            checks: checks.take(CHECKS_PER_MESSAGE).collect(),
            withdrawn: withdrawn.iter().collect(),
            beacons: (relay.told_beacons.replace(beacons.clone()).as_ref() != Some(&beacons))
                .then_some(beacons),
        };
        relay.told_checks -= withdrawn;
        relay.told_checks.extend(orders.checks.iter().map(|check| check.id));
        (orders != Orders::default()).then_some(orders)
    }
}
