//! One seeded run: edits, delays of every queue, restarts and reconnects, and then calm.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use fastrand::Rng;
use rollcall::{
    model::proto::relay::{self as proto, Beacon, Beacons, Check, Orders, Version},
    sources::relay::{
        Action, Command, Peer, Relay, StreamId,
        admin::Listing,
        messages::{self, Type},
        tap::{ResponseTap, Tap},
    },
};

use super::{
    controller::{Controller, OBJECTS, Objects, Request, Response, Session, is_refused},
    envoy::Envoy,
    taps::{encode_request, encode_response, feed},
};

const PROXIES: usize = 2;
const STEPS: usize = 3000;

/// A control plane on which the method must fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flaw {
    /// Its admin port shows what the API server has.
    ListsAhead,
    AnswersProbesFirst,
}

struct Connection {
    id: StreamId,
    session: Session,
    /// On their way to the relay, from the relay to the controller, and from the relay to the proxy.
    from_proxy: VecDeque<Request>,
    to_controller: VecDeque<Request>,
    to_proxy: VecDeque<Response>,
}

pub(super) struct World {
    rng: Rng,
    flaw: Option<Flaw>,
    now: Instant,
    relay: Relay,
    stored: Objects,
    controller: Controller,
    proxies: Vec<(Envoy, Option<Connection>)>,
    /// Each is first carried out, and later answered.
    #[expect(clippy::option_option, reason = "the inner one is the answer")]
    read: Option<Option<Listing>>,
    write: Option<(Beacon, u64, Option<u64>)>,
    /// The object and the generation of each check.
    checks: BTreeMap<u32, (usize, i64)>,
    last_check: u32,
    /// What the server has been told of each stream.
    told: BTreeMap<u64, proto::Stream>,
    passes: u64,
}

fn uid(object: usize) -> String {
    format!("uid-{object}")
}

impl World {
    pub(super) fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let stored = Objects { generations: [1; OBJECTS], beacon: 0 };
        let mut world = Self {
            rng: Rng::with_seed(seed),
            flaw,
            now: Instant::now(),
            relay: Relay::default(),
            stored,
            controller: Controller::start(stored),
            proxies: (0..PROXIES).map(|_| Default::default()).collect(),
            read: None,
            write: None,
            checks: BTreeMap::new(),
            last_check: 0,
            told: BTreeMap::new(),
            passes: 0,
        };
        world.relay.handle_controller(Ok("eg".to_owned()));
        world.link();
        world
    }

    /// Returns how many checks were passed.
    pub(super) fn run(mut self) -> Result<u64, String> {
        // Some runs have a slow informer, some a slow proxy, and so on.
        let speeds: Vec<_> = (0..6 + 6 * PROXIES).map(|_| [1, 5, 25][self.rng.usize(..3)]).collect();
        let parts: Vec<_> = speeds.iter().enumerate().flat_map(|(part, speed)| vec![part; *speed]).collect();
        let edit_every = [30, 100, 300][self.rng.usize(..3)];
        for _ in 0..STEPS {
            if self.rng.u32(..edit_every) == 0 {
                self.edit();
            } else if self.rng.u32(..300) == 0 {
                self.upset();
            }
            let part = parts[self.rng.usize(..parts.len())];
            self.step(part)?;
        }
        for round in 0..1000 {
            (0..speeds.len()).try_for_each(|part| self.step(part))?;
            if round > 50 && self.is_settled() {
                return Ok(self.passes);
            }
        }
        Err(format!("it never settled: {:?} with {:?}", self.checks, self.told))
    }

    fn is_settled(&self) -> bool {
        let is_refusing = self.stored.generations.into_iter().any(is_refused);
        let is_right = |it: &proto::Stream| {
            self.checks.keys().all(|id| it.passed.contains(id))
                && (self.checks.is_empty() || it.refusals.is_empty() != is_refusing)
        };
        self.told.len() == PROXIES && self.told.values().all(is_right)
    }

    fn check(&mut self, object: usize) -> Check {
        let generation = self.stored.generations[object];
        self.last_check += 1;
        self.checks.insert(self.last_check, (object, generation));
        let version =
            Version { kind: "httproute".to_owned(), uid: uid(object), generation, may_be_absent: false };
        Check { id: self.last_check, versions: vec![version], fleets: vec!["shop/edge".to_owned()] }
    }

    /// A new server, which numbers its checks from the start.
    fn link(&mut self) {
        self.relay.reset_link();
        (self.checks, self.told, self.last_check) = Default::default();
        let beacon =
            Beacon { fleet: "shop/edge".to_owned(), namespace: "shop".to_owned(), ..Beacon::default() };
        let checks = (0..OBJECTS).map(|object| self.check(object)).collect();
        self.relay.handle_orders(
            Orders { checks, withdrawn: Vec::new(), beacons: Some(Beacons { all: vec![beacon] }) },
            self.now,
        );
    }

    /// As a server does, it keeps the oldest unfinished check beside the newest.
    fn edit(&mut self) {
        let object = self.rng.usize(..OBJECTS);
        self.stored.generations[object] += 1;
        let earlier = self.checks.iter().filter(|(_, (of, _))| *of == object).map(|(id, _)| *id);
        let is_passed = |id: &u32| self.told.values().all(|stream| stream.passed.contains(id));
        let withdrawn: Vec<_> =
            earlier.enumerate().filter(|(at, id)| *at > 0 || is_passed(id)).map(|(_, id)| id).collect();
        self.checks.retain(|id, _| !withdrawn.contains(id));
        let orders = Orders { checks: vec![self.check(object)], withdrawn, beacons: None };
        self.relay.handle_orders(orders, self.now);
    }

    fn upset(&mut self) {
        let proxy = self.rng.usize(..PROXIES);
        match self.rng.u8(..6) {
            0 => self.link(),
            1 => self.disconnect(proxy),
            2 => {
                self.disconnect(proxy);
                self.proxies[proxy].0 = Envoy::default();
            }
            3 if self.stored.beacon > 0 => self.stored.beacon += 1,
            4 => {
                // It starts again from a cache of the API server that is behind.
                (0..PROXIES).for_each(|proxy| self.disconnect(proxy));
                let generations = self.stored.generations.map(|it| (it - self.rng.i64(0..3)).max(1));
                self.controller = Controller::start(Objects { generations, ..self.stored });
            }
            _ => {
                if let Some((beacon, ..)) = self.write.take() {
                    self.relay.handle_written(&beacon, Err("timeout".to_owned()), self.now);
                }
            }
        }
    }

    fn disconnect(&mut self, proxy: usize) {
        let (envoy, connection) = &mut self.proxies[proxy];
        envoy.disconnect();
        connection.take().inspect(|connection| self.relay.close(connection.id));
    }

    fn step(&mut self, part: usize) -> Result<(), String> {
        self.now += Duration::from_millis(10);
        match part {
            0 => self.controller.informers.generations = self.stored.generations,
            1 => self.controller.informers.beacon = self.stored.beacon,
            2 => self.controller.reconcile(),
            3 => {
                self.controller.translate();
                let connections = self.proxies.iter_mut().filter_map(|(_, connection)| connection.as_mut());
                connections.for_each(|it| it.session.push(self.controller.snapshot));
            }
            4 => self.step_read(),
            5 => self.step_write(),
            _ => self.step_stream((part - 6) / 6, (part - 6) % 6),
        }
        // An update may go out before the relay has advanced.
        self.carry_out_commands();
        self.take_updates()?;
        for action in self.relay.advance(self.now).0 {
            match action {
                Action::Read(_) => assert!(self.read.replace(None).is_none()),
                Action::Write { beacon, floor, .. } => {
                    assert!(self.write.replace((beacon, floor, None)).is_none());
                }
            }
        }
        self.carry_out_commands();
        Ok(())
    }

    fn step_read(&mut self) {
        let listed =
            if self.flaw == Some(Flaw::ListsAhead) { self.stored } else { self.controller.published };
        match self.read.take() {
            Some(Some(listing)) => self.relay.handle_listing(Ok(listing), self.now),
            Some(None) => {
                self.read = Some(Some(Listing((0..OBJECTS).map(uid).zip(listed.generations).collect())));
            }
            None => {}
        }
    }

    fn step_write(&mut self) {
        match self.write.take() {
            Some((beacon, _, Some(number))) => self.relay.handle_written(&beacon, Ok(number), self.now),
            Some((beacon, floor, None)) => {
                self.stored.beacon = self.stored.beacon.max(floor.try_into().unwrap()) + 1;
                self.write = Some((beacon, floor, Some(self.stored.beacon.unsigned_abs())));
            }
            None => {}
        }
    }

    fn step_stream(&mut self, proxy: usize, part: usize) {
        let Self { relay, rng, controller, now, flaw, .. } = self;
        let (envoy, connection) = &mut self.proxies[proxy];
        let connection = connection.get_or_insert_with(|| Connection {
            id: relay.open(Peer { address: String::new(), has_certificate: true }, *now),
            session: Session::default(),
            from_proxy: VecDeque::new(),
            to_controller: VecDeque::new(),
            to_proxy: VecDeque::new(),
        });
        let Connection { id, session, from_proxy, to_controller, to_proxy } = connection;
        match part {
            0 => from_proxy.extend(envoy.ask()),
            1 if let Some(request) = from_proxy.pop_front() => {
                let mut tap = Tap::<messages::Request>::default();
                let (_, mut noted) =
                    feed(&encode_request(&request, &proxy.to_string()), rng, |it| tap.pass(it));
                relay.handle_request(*id, noted.remove(0), *now);
                to_controller.push_back(request);
            }
            2 if let Some(request) = to_controller.pop_front() => {
                let jumps_ahead = request.ty == Type::Probe && *flaw == Some(Flaw::AnswersProbesFirst);
                session.handle(request, controller.snapshot);
                session.responses.rotate_right(usize::from(jumps_ahead));
            }
            3 if let Some(response) = session.responses.pop_front() => {
                let mut tap = ResponseTap::default();
                let (passed, mut noted) = feed(&encode_response(&response), rng, |it| tap.pass(it));
                relay.handle_response(*id, noted.remove(0));
                to_proxy.extend((!passed.is_empty()).then_some(response));
            }
            4 if let Some(response) = to_proxy.pop_front() => from_proxy.extend(envoy.handle(response)),
            5 => {
                let served = controller.snapshot.translate(Type::Endpoints);
                let has_timed_out = envoy.lacked_endpoints().any(|name| !served.contains_key(name));
                from_proxy.extend(envoy.end_warming(has_timed_out));
            }
            _ => {}
        }
    }

    fn carry_out_commands(&mut self) {
        for (id, command) in self.relay.take_commands() {
            let is_its = |(_, it): &(Envoy, Option<Connection>)| it.as_ref().is_some_and(|it| it.id == id);
            let Some(proxy) = self.proxies.iter().position(is_its) else { continue };
            match (command, &mut self.proxies[proxy].1) {
                (Command::Probe, Some(it)) => {
                    it.to_controller.push_back(Request { ty: Type::Probe, ..Request::default() });
                }
                _ => self.disconnect(proxy),
            }
        }
    }

    /// A server confirms a check once a stream has passed it and refuses nothing.
    fn take_updates(&mut self) -> Result<(), String> {
        while let Some(update) = self.relay.next_update() {
            self.told.retain(|id, _| !update.closed.contains(id));
            for stream in update.streams {
                let before = self.told.insert(stream.id, stream.clone()).filter(|it| it.refusals.is_empty());
                let is_new = |id: &&u32| before.as_ref().is_none_or(|it| !it.passed.contains(id));
                for id in stream.passed.iter().filter(|id| stream.refusals.is_empty() && is_new(id)) {
                    let (object, generation) = self.checks[id];
                    let has = self.proxies[stream.node.parse::<usize>().unwrap()].0.generation(object);
                    if has < generation {
                        return Err(format!(
                            "{stream:?} was early for generation {generation} of {object}: it has {has}"
                        ));
                    }
                    self.passes += 1;
                }
            }
        }
        Ok(())
    }
}
