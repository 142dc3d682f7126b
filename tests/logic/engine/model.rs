//! Under any order of events, True means that the proxies have it, and a verdict comes in the end.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::core::Selector;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use rollcall::{
    ads::{Content, Generation, LastGood, Past, Protocol},
    engine::Keepsake,
    ledger::Standing,
    resource::{Key, Resource},
    sim::Fault,
    xdsconfig::Validated,
};
use serde_json::Value;

use crate::{support::config::*, world::*};

const OBJECTS: [&str; 3] = ["x", "y", "rollcall-system/z"];
const ZONES: [&str; 3] = ["east", "east", "west"];
const GRACE: Duration = Duration::from_secs(10);
/// Resources of this version are refused by name, and those of the next without one.
const BAD: u8 = 3;

/// Each resource is one of a few, so that edits, reverts and shared names are all common.
#[derive(Clone, Debug)]
struct Spec {
    zone: Option<&'static str>,
    /// The versions of two clusters and of their endpoints, where there are any.
    clusters: [Option<(u8, Option<u8>)>; 2],
    /// The listener's name, and the version and target of its routes.
    front: Option<(bool, u8, usize)>,
    /// The version of a cluster whose name every object may claim.
    contested: Option<u8>,
}

#[derive(Clone, Debug)]
enum Event {
    Edit(usize, Spec),
    EditInvalidly(usize),
    Delete(usize),
    /// Connects or disconnects.
    Toggle(usize),
    /// The proxy's process is replaced by an empty one.
    Restart(usize),
    /// The server is replaced by one that has only what was stored.
    Crash,
    Read(usize),
    Write(usize),
    Steps(u8),
    Pass(u8),
}

fn version() -> impl Strategy<Value = u8> {
    prop_oneof![8 => 1..BAD, 1 => BAD..=BAD + 1]
}

fn event() -> impl Strategy<Value = Event> {
    use proptest::option::weighted;
    let cluster = || weighted(0.7, (version(), weighted(0.7, version())));
    let zone = weighted(0.3, prop::sample::select(&ZONES[1..]));
    let spec = (
        zone,
        [cluster(), cluster()],
        weighted(0.6, (any::<bool>(), version(), 0..6_usize)),
        weighted(0.15, 1..BAD),
    )
        .prop_map(|(zone, clusters, front, contested)| Spec { zone, clusters, front, contested });
    prop_oneof![
        8 => (0..3_usize, spec).prop_map(|(object, spec)| Event::Edit(object, spec)),
        1 => (0..3_usize).prop_map(Event::EditInvalidly),
        1 => (0..3_usize).prop_map(Event::Delete),
        4 => (0..3_usize).prop_map(Event::Toggle),
        1 => (0..3_usize).prop_map(Event::Restart),
        1 => Just(Event::Crash),
        8 => (0..3_usize).prop_map(Event::Read),
        8 => (0..3_usize).prop_map(Event::Write),
        6 => (1..20_u8).prop_map(Event::Steps),
        3 => (1..13_u8).prop_map(Event::Pass),
    ]
}

/// The version goes in as a marker that the proxies' judge can find in the bytes.
fn resources(object: usize, spec: &Spec) -> Vec<Value> {
    let mark = |resource, path, version| with(resource, path, format!("version-{version}"));
    let name = |index: usize| format!("c{index}");
    let mut all = Vec::new();
    for (at, (version, endpoints_version)) in
        spec.clusters.iter().enumerate().filter_map(|(at, c)| Some((at, (*c)?)))
    {
        let name = name(object * 2 + at);
        let base = if endpoints_version.is_some() { eds_cluster(&name, 1) } else { cluster(&name, 1) };
        all.push(mark(base, "alt_stat_name", version));
        all.extend(endpoints_version.map(|version| {
            let mut endpoints = endpoints(&name, 1);
            endpoints["endpoints"][0] = mark(endpoints["endpoints"][0].take(), "locality.region", version);
            endpoints
        }));
    }
    if let Some((renamed, version, target)) = spec.front {
        let table = format!("r{object}-{}", target % 2);
        all.push(listener(&format!("l{object}-{renamed}"), 80 + u16::try_from(object).unwrap(), &table));
        all.push(mark(routes(&table, &name(target)), "response_headers_to_remove", version));
    }
    all.extend(spec.contested.map(|version| mark(cluster("contested", 1), "alt_stat_name", version)));
    all
}

/// An object's present generation, if that is valid.
struct Wanted {
    zone: Option<&'static str>,
    resources: BTreeMap<Key, Resource>,
}

struct Model {
    world: World,
    wanted: [Option<Wanted>; 3],
    /// Whether the present generation has been True. From then on, new streams are left out for a while.
    converged: [bool; 3],
    /// Whether the proxy's stream is from after that.
    newcomer: [[bool; 3]; 3],
    /// How long each proxy has been away.
    away: [Duration; 3],
    /// Whether it has been away for longer than the grace, so that nothing says whose leftovers it has.
    forgotten: [bool; 3],
    stored: BTreeMap<String, Keepsake>,
}

impl Model {
    fn new(delta: [bool; 3], audited: bool) -> Self {
        let mut model = Self {
            world: if audited { World::audited() } else { World::new() },
            wanted: Default::default(),
            converged: [false; 3],
            newcomer: Default::default(),
            away: Default::default(),
            forgotten: [false; 3],
            stored: BTreeMap::new(),
        };
        for peer in 0..3 {
            model.world.add(&format!("p{peer}"), BOTH[usize::from(delta[peer])], &[("zone", ZONES[peer])]);
            model.replace_process(peer);
            model.world.connect(peer);
        }
        model
    }

    fn replace_process(&mut self, peer: usize) {
        let proxy = &mut self.world.peers[peer].proxy;
        *proxy = rollcall::sim::Proxy::new(proxy.protocol());
        // The last proxy takes anything, so that some generations are refused by only part of the fleet.
        proxy.set_judge(Arc::new(move |_, loaded| {
            let is = |version| {
                peer < 2
                    && loaded.body.windows(9).any(|bytes| bytes == format!("version-{version}").as_bytes())
            };
            is(BAD).then(|| Fault::Named("no".into())).or(is(BAD + 1).then(|| Fault::Unnamed("no".into())))
        }));
    }

    fn is_connected(&self, peer: usize) -> bool {
        self.world.peers[peer].stream.is_some()
    }

    fn connect(&mut self, peer: usize) {
        if self.away[peer] >= GRACE {
            self.forgotten[peer] = true;
            // With a proxy the server forgets what that may have applied without ACKing. Delta gives no way to ask.
            let proxy = &mut self.world.peers[peer].proxy;
            let asks = proxy.connect();
            let is_declared =
                |key: &Key| asks.iter().any(|ask| ask.ty == key.ty && ask.declared.contains_key(&*key.name));
            if proxy.protocol() == Protocol::Delta
                && proxy.all_running().any(|(key, _)| key.ty.is_root() && !is_declared(&key))
            {
                self.replace_process(peer);
            }
        }
        self.away[peer] = Duration::ZERO;
        self.world.connect(peer);
        for object in 0..3 {
            self.newcomer[object][peer] = self.converged[object];
        }
    }

    fn crash(&mut self) {
        self.stored.extend(self.world.engine.take_keepsakes());
        let census = self.world.engine.ledger.census().unwrap_or(3);
        self.world.crash();
        self.away = [GRACE; 3];
        let (engine, now) = (&mut self.world.engine, self.world.now);
        engine.ledger.expect_proxies(census, now);
        for (label, wanted) in OBJECTS.into_iter().zip(&self.wanted) {
            let Some(meta) = self.world.objects.get(&name(label)) else { continue };
            let good = self.stored.get(&meta.uid).and_then(|keepsake| keepsake.good.as_ref()).map(
                |LastGood { revision, converged }| {
                    let resources = revision.items.iter().map(|item| item.resource.clone()).collect();
                    (
                        Content {
                            generation: revision.generation,
                            selector: revision.selector.clone(),
                            resources,
                            warnings: Vec::new(),
                        },
                        *converged,
                    )
                },
            );
            let generation =
                wanted.as_ref().map_or(Generation::Invalid { selector: Selector::default() }, |wanted| {
                    let selector = wanted.zone.map(|zone| ("zone", zone)).into_iter().collect();
                    Generation::Valid(Content {
                        generation: meta.generation,
                        selector,
                        resources: wanted.resources.values().cloned().collect(),
                        warnings: Vec::new(),
                    })
                });
            engine.put_config(
                meta.clone(),
                Validated { generation, errors: Vec::new() },
                Past { good, unknown: false },
                now,
            );
        }
        self.world.settle();
    }

    fn start_generation(&mut self, object: usize, wanted: Option<Wanted>) {
        (self.wanted[object], self.converged[object], self.newcomer[object]) = (wanted, false, [false; 3]);
    }

    fn apply(&mut self, event: &Event) {
        match *event {
            Event::Edit(object, ref spec) => {
                let (all, labels) =
                    (resources(object, spec), Vec::from_iter(spec.zone.map(|zone| ("zone", zone))));
                let resources =
                    all.iter().map(compiled).map(|resource| (resource.key.clone(), resource)).collect();
                self.start_generation(object, Some(Wanted { zone: spec.zone, resources }));
                self.world.put_for(OBJECTS[object], &labels, &all);
            }
            Event::EditInvalidly(object) => {
                self.start_generation(object, None);
                self.world.put_invalid(OBJECTS[object]);
            }
            Event::Delete(object) if self.world.objects.contains_key(&name(OBJECTS[object])) => {
                self.start_generation(object, None);
                self.world.delete(OBJECTS[object]);
            }
            Event::Delete(_) => {}
            Event::Toggle(peer) if self.is_connected(peer) => self.world.disconnect(peer),
            Event::Toggle(peer) => self.connect(peer),
            Event::Restart(peer) => {
                if self.is_connected(peer) {
                    self.world.disconnect(peer);
                }
                self.replace_process(peer);
                self.connect(peer);
            }
            Event::Crash => self.crash(),
            Event::Read(peer) => _ = self.world.deliver_response(peer),
            Event::Write(peer) => _ = self.world.deliver_request(peer),
            Event::Steps(steps) => (0..steps).for_each(|_| {
                self.world.step();
                self.check();
            }),
            Event::Pass(seconds) => {
                // A proxy may take any time to act, but what it has said does not take seconds to arrive.
                while (0..3).any(|peer| self.world.deliver_request(peer)) {
                    self.check();
                }
                let time = Duration::from_secs(seconds.into());
                self.world.now += time;
                self.world.settle();
                (0..3)
                    .filter(|peer| self.world.peers[*peer].stream.is_none())
                    .for_each(|peer| self.away[peer] += time);
            }
        }
        self.check();
    }

    /// How the proxy's own config differs from the object's present generation, if it does.
    fn difference(&self, object: usize, peer: usize) -> Option<String> {
        let proxy = &self.world.peers[peer].proxy;
        let selected =
            self.wanted[object].as_ref().filter(|wanted| wanted.zone.is_none_or(|zone| zone == ZONES[peer]));
        let wanted = selected.into_iter().flat_map(|wanted| wanted.resources.values());
        let lacking = wanted
            .clone()
            .find(|resource| proxy.running(&resource.key).is_none_or(|loaded| loaded.body != resource.body));
        let is_ours = |key: &Key| {
            [format!("c{}", object * 2), format!("c{}", object * 2 + 1)].contains(&key.name.to_string())
                || key.name[1..].starts_with(&format!("{object}-"))
        };
        let extra = proxy
            .all_running()
            .map(|(key, _)| key)
            .find(|key| is_ours(key) && wanted.clone().all(|resource| resource.key != *key));
        let warming = wanted.clone().find(|resource| proxy.is_warming(&resource.key.name));
        (lacking.map(|resource| format!("lacks {}", resource.key)))
            .or(extra.map(|key| format!("still has {key}")))
            .or(warming.map(|resource| format!("is warming {}", resource.key)))
    }

    fn check(&mut self) {
        for (object, label) in OBJECTS.into_iter().enumerate() {
            let verdict = self.world.verdict(label);
            let is_true = verdict.contains(" UpToDate:");
            assert!(!is_true || self.wanted[object].is_some(), "{label} is {verdict}");
            self.converged[object] |= is_true;
            for peer in (0..3).filter(|peer| self.is_connected(*peer) && (is_true || verdict == "gone")) {
                let id = self.world.engine.find(&name(label));
                let standing =
                    id.and_then(|id| self.world.engine.ledger.standing_of(id, &format!("default/p{peer}")));
                let excused = (self.newcomer[object][peer] && standing != Some(Standing::Acked))
                    || (self.forgotten[peer] && standing.is_none());
                if let Some(difference) = self.difference(object, peer).filter(|_| !excused) {
                    panic!("{label} is {verdict:?}, but p{peer} {difference}");
                }
            }
        }
    }

    /// Once everybody has answered everything, nothing is still on its way.
    fn finish(&mut self) {
        for peer in 0..3 {
            if !self.is_connected(peer) {
                self.connect(peer);
            }
        }
        self.world.pass(40 * SECOND);
        self.newcomer = Default::default();
        self.check();
        let verdicts = OBJECTS.map(|object| self.world.verdict(object));
        for verdict in &verdicts {
            assert!(!verdict.contains(" Propagating:") && !verdict.contains(" Settling:"), "{verdicts:#?}");
        }
        let is_bad = |resource: &Resource| {
            resource.key.name.as_ref() == "contested"
                || [BAD, BAD + 1]
                    .iter()
                    .any(|v| String::from_utf8_lossy(&resource.body).contains(&format!("version-{v}")))
        };
        let all_sound = (0..3).all(|object| match &self.wanted[object] {
            Some(wanted) => !wanted.resources.values().any(is_bad),
            None => !self.world.objects.contains_key(&name(OBJECTS[object])),
        });
        if all_sound {
            self.world.pass(300 * SECOND);
            self.forgotten = [false; 3];
            self.check();
            let verdicts = OBJECTS.map(|object| self.world.verdict(object));
            assert!(
                verdicts.iter().all(|verdict| ["UpToDate", "NoProxies", "gone"]
                    .iter()
                    .any(|done| verdict.contains(done))),
                "{verdicts:#?}"
            );
        }
    }
}

proptest! {
    // PROPTEST_CASES raises the number for a longer run.
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20_000, max_shrink_time: 8_000, ..Config::default() })]

    #[test]
    fn true_is_never_early_and_every_rollout_ends(delta: [bool; 3], audited: bool, events in prop::collection::vec(event(), 1..80)) {
        println!("BEGIN with delta {delta:?}, audited {audited}");
        let mut model = Model::new(delta, audited);
        for event in &events {
            println!("{event:?}");
            model.apply(event);
        }
        model.finish();
    }
}

#[test]
fn a_cluster_that_a_held_up_objects_old_routes_may_name_is_blocked() {
    let spec = |clusters, front| Spec { zone: None, clusters, front, contested: None };
    let mut model = Model::new([false; 3], false);
    for event in [
        Event::Edit(0, spec([None, Some((1, None))], None)),
        Event::Edit(2, spec([Some((1, None)), Some((1, Some(BAD)))], None)),
        Event::Edit(2, spec([Some((1, Some(1))), None], Some((false, BAD, 1)))),
        Event::Restart(0),
        Event::Write(0),
        Event::Edit(0, spec([None, None], Some((false, 1, 0)))),
    ] {
        model.apply(&event);
    }
    model.finish();
    model.world.expect("x", "2 Blocked");
}
