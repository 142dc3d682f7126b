//! A mesh with no I/O: istiods as far as they show from outside, and proxies that keep their
//! own record of what they hold. Time is in milliseconds, and every delay is drawn from one seed.
#![allow(dead_code, unreachable_pub, reason = "each test crate uses its own part")]

#[path = "model/istiod.rs"]
mod istiod;
#[path = "model/pages.rs"]
mod pages;
#[path = "model/proxy.rs"]
mod proxy;

use std::collections::BTreeMap;

use fastrand::Rng;

pub use self::{istiod::Istiod, proxy::Proxy};

pub const TICK: u64 = 10;
/// The generation that stands for a deletion.
pub const DELETED: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    Clusters,
    Endpoints,
    Listeners,
    Routes,
    Addresses,
    Authorizations,
}

/// What an object turns into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Only changed clusters are sent, so a later ACK erases a NACK. Their endpoints are asked for next.
    Cluster,
    Listener,
    /// A listener that names a new route table. The proxy asks for that table alone, and its ACK erases a NACK.
    Port,
    Route,
    /// A listener for an Envoy, and an authorization for a ztunnel.
    Policy,
    /// Everything is sent again.
    Resend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub generation: i64,
    pub effect: Effect,
    /// A picky proxy refuses it.
    pub is_bad: bool,
    /// Bit `n` is set if it concerns proxy `n`. The others are skipped.
    pub audience: u32,
    /// The only namespace whose Envoys it concerns, if it is not for the whole mesh.
    pub namespace: Option<&'static str>,
}

impl Object {
    pub fn new(generation: i64, effect: Effect) -> Self {
        Self { generation, effect, is_bad: false, audience: u32::MAX, namespace: None }
    }
}

/// By UID.
pub type Config = BTreeMap<String, Object>;

/// Each is the longest that something takes, except the debounce.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub debounce: u64,
    /// From the API server to an istiod's store.
    pub watch: u64,
    /// From the store to the debouncer. The observer assumes that this is under a second.
    pub handoff: u64,
    pub build: u64,
    /// A push's wait in the queue.
    pub queue: u64,
    pub answer: u64,
}

impl Default for Timing {
    fn default() -> Self {
        Self { debounce: 100, watch: 20, handoff: 10, build: 10, queue: 10, answer: 20 }
    }
}

pub struct Clock {
    pub now: u64,
    pub timing: Timing,
    pub rng: Rng,
}

impl Clock {
    /// A time up to `longest` from now, at either end more often than in between.
    pub fn within(&mut self, longest: u64) -> u64 {
        self.now + self.rng.u64(0..=2 * longest).saturating_sub(longest / 2).min(longest)
    }
}

pub struct Mesh {
    pub clock: Clock,
    pub config: Config,
    pub istiods: Vec<Istiod>,
    pub proxies: Vec<Proxy>,
    /// Endpoints change this often, if at all.
    pub churn: Option<u64>,
}

impl Mesh {
    pub fn new(seed: u64, timing: Timing, istiods: usize, proxies: usize) -> Self {
        Self {
            clock: Clock { now: 0, timing, rng: Rng::with_seed(seed) },
            config: Config::new(),
            istiods: (0..istiods).map(|_| Istiod::start(0, &Config::new())).collect(),
            proxies: (0..proxies).map(Proxy::new).collect(),
            churn: None,
        }
    }

    pub fn apply(&mut self, uid: &str, object: Object) {
        self.config.insert(uid.to_owned(), object);
        for istiod in &mut self.istiods {
            istiod.notify(uid, object, &mut self.clock);
        }
    }

    /// Its proxies turn to another istiod after `away`, or to it once it is back after `down`.
    pub fn kill(&mut self, istiod: usize, down: u64, away: u64) {
        self.istiods[istiod].down_until = Some(self.clock.now + down);
        for proxy in self.proxies.iter_mut().filter(|proxy| proxy.istiod() == Some(istiod)) {
            proxy.disconnect(self.clock.now + away);
        }
    }

    pub fn tick(&mut self) {
        let clock = &mut self.clock;
        clock.now += TICK;
        for (index, istiod) in self.istiods.iter_mut().enumerate() {
            match istiod.down_until {
                Some(until) if clock.now < until => continue,
                Some(_) => *istiod = Istiod::start(clock.now, &self.config),
                None => {}
            }
            if self.churn.is_some_and(|every| clock.now.is_multiple_of(every)) {
                istiod.take_event(None, clock.now);
            }
            if let Some(push) = istiod.tick(clock) {
                for proxy in self.proxies.iter_mut().filter(|proxy| proxy.istiod() == Some(index)) {
                    proxy.enqueue(&push, clock);
                }
            }
        }
        for proxy in &mut self.proxies {
            proxy.tick(&mut self.istiods, clock);
        }
    }

    /// The proxies that the object concerns and that lack this generation, by their own records. A newcomer lacks
    /// it only if the first config that it was sent is older.
    pub fn lacking(&self, uid: &str, generation: i64) -> Vec<String> {
        let lacks = |proxy: &&Proxy| {
            proxy.type_for(&self.config[uid]).is_some()
                && !(proxy.is_newcomer
                    && proxy
                        .first_config
                        .as_ref()
                        .is_none_or(|first| first.get(uid).is_some_and(|it| it.generation >= generation)))
                && proxy.holds.get(uid).is_none_or(|held| *held < generation)
        };
        self.proxies.iter().filter(lacks).map(Proxy::id).collect()
    }
}
