//! How often `Accepted=True` and `Reconciled=True` come before the proxies serve an edit.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use rollcall::{kubernetes, model::gateway_kinds::HTTP_ROUTE};

use crate::{
    Rig, items,
    manifests::{Route, WEB},
    support::PATIENCE,
};

const LAG: Duration = Duration::from_millis(300);
/// Between two edits, so that each finds the fleet at rest.
const PAUSE: Duration = Duration::from_millis(200);

/// A pipeline that watches routes for one controller's condition.
struct Gate {
    controller: &'static str,
    condition: &'static str,
    routes: BoxStream<'static, watcher::Result<DynamicObject>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Opening {
    took: Duration,
    is_early: bool,
}

impl Gate {
    fn new(rig: &Rig, controller: &'static str, condition: &'static str) -> Self {
        let api = kubernetes::api(&rig.kube.client, HTTP_ROUTE, Some("shop"));
        Self {
            controller,
            condition,
            routes: watcher(api, watcher::Config::default()).applied_objects().boxed(),
        }
    }

    /// Sends a request through each Envoy as soon as the condition is True for the generation.
    fn await_opening(&mut self, rig: &Rig, route: Route<'_>, generation: i64, applied: Instant) -> Opening {
        loop {
            let next =
                rig.kube.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.routes.next()).await });
            let object = next.expect(self.condition).unwrap().unwrap();
            let own =
                items(&object.data["status"]["parents"]).filter(|it| it["controllerName"] == self.controller);
            let is_true = own.flat_map(|entry| items(&entry["conditions"])).any(|it| {
                it["type"] == self.condition
                    && it["status"] == "True"
                    && it["observedGeneration"] == generation
            });
            if is_true && object.metadata.name.as_deref() == Some(route.name) {
                let took = applied.elapsed();
                let is_early = rig.envoys.iter().rev().any(|envoy| envoy.get(route.name) != route.reply());
                return Opening { took, is_early };
            }
        }
    }
}

pub(crate) struct Series<'a> {
    rig: &'a Rig,
    gates: [Gate; 2],
    edits: usize,
    /// How often each gate has opened early.
    early: [usize; 2],
}

impl<'a> Series<'a> {
    pub(crate) fn start(rig: &'a Rig) -> Self {
        let gates = [
            Gate::new(rig, "gateway.envoyproxy.io/gatewayclass-controller", "Accepted"),
            Gate::new(rig, "rollcall.dev/observer", "Reconciled"),
        ];
        let mut series = Self { rig, gates, edits: 0, early: [0; 2] };
        series.roll_out(WEB);
        println!(
            "| Edits | Count | `Accepted` early | `Reconciled` early | `Accepted`, median | `Reconciled`, median | Worst |"
        );
        println!("|---|---|---|---|---|---|---|");
        series
    }

    fn roll_out(&mut self, route: Route<'_>) -> [Opening; 2] {
        let rig = self.rig;
        let (generation, applied) = (rig.kube.apply(&route.manifest()), Instant::now());
        thread::scope(|scope| {
            let waits = self
                .gates
                .each_mut()
                .map(|gate| scope.spawn(move || gate.await_opening(rig, route, generation, applied)));
            waits.map(|wait| wait.join().unwrap())
        })
    }

    /// Changes a header, the backend or the weights, in turn. The last two reach Envoy as endpoints alone.
    pub(crate) fn edit(&mut self) -> [Opening; 2] {
        let mark = (self.edits / 4).to_string();
        let backends: &[_] = match self.edits % 4 {
            0 => &[("blue", 1)],
            1 => &[("green", 1)],
            2 => &[("blue", 1), ("green", 0)],
            _ => &[("blue", 0), ("green", 1)],
        };
        self.roll_out(Route { mark: &mark, backends, ..WEB })
    }

    fn create(&mut self) -> [Opening; 2] {
        self.roll_out(Route { name: &format!("new-{}", self.edits), ..WEB })
    }

    fn edit_while_stopped(&mut self) -> [Opening; 2] {
        let envoy = &self.rig.envoys[1].process;
        envoy.freeze();
        thread::scope(|scope| {
            scope.spawn(|| {
                sleep(LAG);
                envoy.thaw();
            });
            self.edit()
        })
    }

    /// Prints one row of the table.
    pub(crate) fn measure(&mut self, name: &str, count: usize, edit: fn(&mut Self) -> [Opening; 2]) {
        let turn = |_| {
            sleep(PAUSE);
            let openings = edit(self);
            self.edits += 1;
            openings
        };
        let openings: Vec<_> = (0..count).map(turn).collect();
        let early = [0, 1].map(|gate| openings.iter().filter(|it| it[gate].is_early).count());
        let [accepted, reconciled] = [0, 1].map(|gate| {
            let mut times: Vec<_> = openings.iter().map(|it| it[gate].took.as_millis()).collect();
            times.sort_unstable();
            times
        });
        println!(
            "| {name} | {count} | {} | {} | {} ms | {} ms | {} ms |",
            early[0],
            early[1],
            accepted[count / 2],
            reconciled[count / 2],
            reconciled[count - 1],
        );
        self.early = [0, 1].map(|gate| self.early[gate] + early[gate]);
    }

    pub(crate) fn finish(self) {
        println!("| All | {} | {} | {} | | | |\n", self.edits, self.early[0], self.early[1]);
        assert_eq!(self.early[1], 0, "a True was early");
    }
}

pub(crate) fn run(rig: &Rig) {
    let mut series = Series::start(rig);
    series.measure("Headers, backends and weights", 300, Series::edit);
    rig.envoys[1].xds.set_lag(LAG);
    series.measure("One Envoy is 300 ms away", 52, Series::edit);
    rig.envoys[1].xds.set_lag(Duration::ZERO);
    rig.replicas[1].pod.api.set_lag(LAG);
    series.measure("The follower's watches are 300 ms late", 52, Series::edit);
    rig.replicas[1].pod.api.set_lag(Duration::ZERO);
    series.measure("One Envoy is stopped for 300 ms", 48, Series::edit_while_stopped);
    series.measure("New routes", 48, Series::create);
    series.finish();
}
