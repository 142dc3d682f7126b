//! One round: calm, then trouble with the API server throttled and restarted and the fleet reconnecting,
//! and then a look at what is left.

use std::{
    fs,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    api::{Api, Watcher},
    fleet::Fleet,
    support::{
        eventually, get,
        process::{Server, condition},
    },
    trouble::{Tally, Trouble},
    usage::Usage,
    workload::{Target, World},
};

const PHASE: Duration = Duration::from_secs(8);
const BETWEEN_EDITS: Duration = Duration::from_millis(100);
/// The server's `--proxy-grace`, and a little more.
const GRACE: Duration = Duration::from_secs(11);
/// How much longer the server may take to forget.
const TIDYING: Duration = Duration::from_secs(20);

/// From the sending of an edit.
pub(crate) struct Times {
    pub(crate) to_reply: Duration,
    /// Of the healthy proxies that it reaches.
    pub(crate) to_last_ack: Duration,
}

pub(crate) const PHASES: [&str; 4] =
    ["Calm", "Trouble", "Trouble, throttled", "Trouble, after the reconnection"];

pub(crate) struct Round {
    /// For each of [`PHASES`].
    pub(crate) edits: [Vec<Times>; 4],
    /// From a ready API server until the whole fleet has ACKed an edit.
    pub(crate) recovery: Duration,
    /// From the whole fleet's hanging up until it has ACKed everything again.
    pub(crate) reconnection: Duration,
    pub(crate) left_over: Vec<String>,
    pub(crate) resident_mib: f64,
    pub(crate) open_files: usize,
}

pub(crate) struct Soak {
    /// `None` only while it reconnects.
    fleet: Option<Fleet>,
    pub(crate) server: Server,
    pub(crate) tally: Arc<Tally>,
    watcher: Watcher,
    api: Api,
    world: World,
    edits: u32,
    /// Edits whose True has yet to be seen, each with its generation and its last ACK.
    awaited: Vec<(Target, i64, Instant)>,
}

/// API Priority and Fairness leaves the server a single seat, and answers 429 to whatever finds it taken.
fn throttle() -> Value {
    let all = ["*"];
    let object = |kind, spec| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": "throttle"}, "spec": spec});
    let level = json!({"type": "Limited", "limited": {
        "nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"},
    }});
    let schema = json!({"priorityLevelConfiguration": {"name": "throttle"}, "matchingPrecedence": 50, "rules": [{
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": "rollcall-system", "name": "rollcall"}}],
        "resourceRules": [{"verbs": all, "apiGroups": all, "resources": all, "namespaces": all, "clusterScope": true}],
    }]});
    json!({"apiVersion": "v1", "kind": "List", "items": [object("PriorityLevelConfiguration", level), object("FlowSchema", schema)]})
}

impl Soak {
    pub(crate) fn start(api: Api, server: Server, world: World) -> Self {
        let (fleet, mut watcher) = (Fleet::start(server.xds, world), api.watch());
        fleet.await_acks(0, world.proxies);
        watcher.await_all_true(world);
        Self {
            fleet: Some(fleet),
            server,
            tally: Arc::default(),
            watcher,
            api,
            world,
            edits: 0,
            awaited: Vec::new(),
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage(self.server.process.id())
    }

    pub(crate) fn round(&mut self) -> Round {
        let calm = self.time_edits();
        self.await_verdicts();
        let trouble = Trouble::start(&self.api.cluster, self.server.xds, &self.tally);
        let troubled = self.time_edits();
        self.await_verdicts();
        self.api.cluster.apply(throttle());
        let throttled = self.time_edits();
        self.api.cluster.kubectl("delete flowschema,prioritylevelconfiguration throttle");
        self.await_verdicts();

        self.api.cluster.kill_apiserver();
        self.api.cluster.restart_apiserver();
        eventually("the CRD", || self.api.cluster.try_kubectl("get xds -n rollcall-system", "").code == 0);
        let (ready, everybody) = (Instant::now(), self.world.root_target().unwrap());
        self.edit(&everybody);
        let recovery = ready.elapsed();

        let hung_up = Instant::now();
        self.fleet = None;
        let fleet = self.fleet.insert(Fleet::start(self.server.xds, self.world));
        let reconnection = fleet.await_acks(0, self.world.proxies) - hung_up;
        let reconnected = self.time_edits();
        self.await_verdicts();

        trouble.stop();
        self.api.cluster.kubectl("delete --raw /apis/rollcall.dev/v1alpha1/namespaces/default/xdsconfigs");
        sleep(GRACE);
        let left_over = self.await_nothing_left();
        let open_files = fs::read_dir(format!("/proc/{}/fd", self.server.process.id())).unwrap().count();
        let resident_mib = self.usage().mib("VmRSS:");
        Round {
            edits: [calm, troubled, throttled, reconnected],
            recovery,
            reconnection,
            left_over,
            resident_mib,
            open_files,
        }
    }

    /// Returns the new generation, when the API server had replied, and when the last healthy proxy had ACKed.
    fn edit(&mut self, target: &Target) -> (i64, Instant, Instant) {
        self.edits += 1;
        let generation = self.api.edit(target, &self.world.edit(self.edits));
        (generation, Instant::now(), self.fleet.as_ref().unwrap().await_acks(self.edits, target.reach))
    }

    fn time_edits(&mut self) -> Vec<Times> {
        let (start, world, mut times) = (Instant::now(), self.world, Vec::new());
        // Each object once at most, so that each edit gets a verdict.
        for target in
            (0..world.objects).map(|index| world.target(index)).take_while(|_| start.elapsed() < PHASE)
        {
            let began = Instant::now();
            let (generation, replied, acked) = self.edit(&target);
            times.push(Times { to_reply: replied - began, to_last_ack: acked - began });
            self.awaited.push((target, generation, acked));
            sleep(BETWEEN_EDITS);
        }
        times
    }

    fn await_verdicts(&mut self) {
        for (target, generation, acked) in self.awaited.drain(..) {
            assert!(
                self.watcher.await_true(&target, generation) > acked,
                "True came early on {}",
                target.name
            );
        }
    }

    fn await_nothing_left(&self) -> Vec<String> {
        let start = Instant::now();
        loop {
            let left = self.left_over();
            if left.is_empty() || start.elapsed() > TIDYING {
                return left;
            }
            sleep(Duration::from_secs(1));
        }
    }

    /// Whatever differs from a server that has only ever had the healthy fleet and its objects.
    fn left_over(&self) -> Vec<String> {
        let (objects, metrics) = (self.world.targets().len(), get(self.server.http, "/metrics"));
        let ask = |path| serde_json::from_str::<Value>(&get(self.server.http, path)).unwrap();
        let listed = ask("/api/v1/objects");
        let listed = listed.as_array().unwrap();
        let has_converged =
            |object: &&Value| condition(&object["conditions"], "Reconciled")["status"] == "True";
        let gauge =
            |series: &str| metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
        let stored = self.api.cluster.kubectl("get controllerrevisions -n rollcall-system -o name");
        let remembered =
            ask("/api/v1/proxies?limit=1")["matched"].as_u64().and_then(|count| count.try_into().ok());
        [
            ("connected proxies", gauge("rollcall_proxies{source=\"ads\"}"), self.world.proxies),
            ("listed proxies", remembered, self.world.proxies),
            ("objects", Some(listed.len()), objects),
            ("objects that are True", Some(listed.iter().filter(has_converged).count()), objects),
            ("stored revisions", Some(stored.lines().count()), objects),
            ("queued writes", gauge("rollcall_status_queue"), 0),
            (
                "series of unfinished objects",
                Some(metrics.matches("rollcall_unconverged_proxies{").count()),
                0,
            ),
        ]
        .into_iter()
        .filter(|(_, found, expected)| *found != Some(*expected))
        .map(|(what, found, expected)| format!("{what}: {found:?}, not {expected}"))
        .collect()
    }
}
