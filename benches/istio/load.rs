//! Every team edits while Pods and endpoints change, one sidecar hangs and another refuses a route.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rollcall::model::resource::ResourceType::{self, Endpoints, Listener, Routes};
use serde_json::{Value, json};

use crate::{
    TEAM_SIZE, TEAMS,
    harness::object,
    sidecar::{POISON, new_mark},
    teams::{Teams, Workload, policy, route, subset},
};

const HUNG_TEAM: usize = TEAMS - 2;
const REFUSING_TEAM: usize = TEAMS - 1;
/// Longer than a round takes, so that a True that did not wait for the sidecar would be early.
const HOLD: Duration = Duration::from_secs(7);
const LONGEST_PAUSE: Duration = Duration::from_secs(14);

struct Load<'a> {
    mesh: &'a Teams,
    workloads: Vec<Mutex<Vec<Arc<Workload>>>>,
    is_over: AtomicBool,
}

struct Wait {
    took: Duration,
    has_passed: bool,
    is_early: bool,
    was_held: bool,
}

/// With the type that is the last to carry the mark.
fn manifest(team: usize, sort: usize, mark: &str) -> (&'static str, Value, ResourceType) {
    let own = |what: &'static str, spec, ty| (what, object(&format!("{what}.team-{team}"), spec), ty);
    match sort {
        0 => ("vs/api", route(team, "api", mark), Routes),
        1 => ("dr/db", subset(team, "db", mark), Endpoints),
        2 => ("ap/deny", policy(&format!("team-{team}"), mark), Listener),
        3 => own(
            "we/vm",
            json!({"address": "127.2.0.9", "labels": {"app": "api"}, "locality": mark}),
            Endpoints,
        ),
        4 => {
            let ports = json!([{"number": 80, "name": "http", "protocol": "HTTP"}]);
            own(
                "se/outside",
                json!({"hosts": [format!("{mark}.test")], "ports": ports, "resolution": "DNS"}),
                Routes,
            )
        }
        _ => {
            let patch = json!({"operation": "MERGE", "value": {"response_headers_to_remove": [mark]}});
            own(
                "envoyfilter/strip",
                json!({"configPatches": [{"applyTo": "ROUTE_CONFIGURATION", "patch": patch}]}),
                Routes,
            )
        }
    }
}

impl Load<'_> {
    /// Writes the team's `EndpointSlice`, with one endpoint that is not ready.
    fn publish_endpoints(&self, team: usize) {
        let (workloads, unready) = (self.workloads[team].lock().clone(), fastrand::usize(..TEAM_SIZE));
        let endpoint = |(index, workload): (usize, &Arc<Workload>)| {
            let metadata = &workload.pod["metadata"];
            let pod = json!({"kind": "Pod", "name": metadata["name"], "namespace": metadata["namespace"]});
            json!({"addresses": [workload.ip], "conditions": {"ready": index != unready}, "targetRef": pod})
        };
        self.mesh.kube.apply(&json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "web", "namespace": format!("team-{team}"), "labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4",
            "endpoints": workloads.iter().enumerate().map(endpoint).collect::<Value>(),
            "ports": [{"name": "http", "port": 80}],
        }));
    }

    /// Each second, replaces a Pod of one team and changes the endpoints of another. Returns how often.
    fn churn(&self) -> usize {
        let turn = |turn: usize| {
            let (started, team) = (Instant::now(), fastrand::usize(..TEAMS));
            let new = Arc::new(self.mesh.start_pod(team, TEAM_SIZE + turn, false));
            // The first two are the ones that refuse and hang.
            let old = std::mem::replace(&mut self.workloads[team].lock()[fastrand::usize(2..TEAM_SIZE)], new);
            self.mesh.kube.delete(&old.pod);
            drop(old);
            self.publish_endpoints(team);
            sleep(Duration::from_millis(500).saturating_sub(started.elapsed()));
            self.publish_endpoints(fastrand::usize(..TEAMS));
            sleep(Duration::from_secs(1).saturating_sub(started.elapsed()));
        };
        (0..3600).take_while(|_| !self.is_over.load(Relaxed)).map(turn).count()
    }

    /// The wait is early if it passes while a sidecar that ran all along has not accepted the edit.
    fn edit(&self, team: usize, sort: usize, was_held: bool, timeout: &str) -> Wait {
        let mark = new_mark();
        let (what, manifest, ty) = manifest(team, sort, &mark);
        let before: Vec<_> = self.workloads[team].lock().iter().map(Arc::downgrade).collect();
        let slow = self.workloads[team].lock()[1].clone();
        thread::scope(|scope| {
            if was_held {
                slow.sidecar.hold();
                scope.spawn(|| {
                    sleep(HOLD);
                    slow.sidecar.release();
                });
            }
            let started = Instant::now();
            self.mesh.kube.apply(&manifest);
            let ran = self.mesh.wait(&format!("{what}.team-{team}"), &format!("--timeout {timeout}"));
            let (ended, has_passed) = (Instant::now(), ran.code == 0);
            let is_late = |it: Arc<Workload>| it.sidecar.accepted(&mark, ty).is_none_or(|at| at > ended);
            let is_early = has_passed && before.iter().filter_map(std::sync::Weak::upgrade).any(is_late);
            if is_early || (!has_passed && team < HUNG_TEAM) {
                eprintln!("{what} of team-{team}: {ran:?}");
            }
            Wait { took: ended - started, has_passed, is_early, was_held }
        })
    }
}

fn print(name: &str, waits: &[&Wait]) {
    let mut times: Vec<_> = waits.iter().map(|wait| wait.took).collect();
    times.sort_unstable();
    let [median, most, worst] = [50, 99, 100].map(|share| times[(times.len() * share).div_ceil(100) - 1]);
    let count = |holds: fn(&Wait) -> bool| waits.iter().filter(|wait| holds(wait)).count();
    println!(
        "| {name} | {} | {} | {} | {} | {median:.1?} | {most:.1?} | {worst:.1?} |",
        waits.len(),
        count(|wait| wait.has_passed),
        count(|wait| wait.is_early),
        count(|wait| wait.has_passed && wait.took <= Duration::from_secs(10)),
    );
}

pub(crate) fn run(mesh: &Teams, workloads: Vec<Vec<Workload>>, edits: usize) {
    let workloads =
        workloads.into_iter().map(|team| Mutex::new(team.into_iter().map(Arc::new).collect())).collect();
    let load = &Load { mesh, workloads, is_over: AtomicBool::new(false) };
    (0..TEAMS).for_each(|team| load.publish_endpoints(team));
    load.workloads[HUNG_TEAM].lock()[1].sidecar.hold();
    mesh.kube.apply(&route(REFUSING_TEAM, "web", POISON));
    mesh.wait(&format!("vs/web.team-{REFUSING_TEAM}"), "").fails(3, "no poison");

    let (next, started) = (&AtomicUsize::new(0), Instant::now());
    let editor = move |team| {
        let turn = || {
            sleep(LONGEST_PAUSE.mul_f64(fastrand::f64()));
            if team >= HUNG_TEAM {
                return (next.load(Relaxed) < edits).then(|| load.edit(team, 0, false, "15s"));
            }
            let number = next.fetch_add(1, Relaxed);
            (number < edits).then(|| load.edit(team, fastrand::usize(..6), number.is_multiple_of(10), "60s"))
        };
        std::iter::from_fn(turn).collect::<Vec<_>>()
    };
    let (waits, pods) = thread::scope(|scope| {
        let churn = scope.spawn(|| load.churn());
        let editors: Vec<_> = (0..TEAMS).map(|team| scope.spawn(move || editor(team))).collect();
        let waits: Vec<_> = editors.into_iter().map(|editor| editor.join().unwrap()).collect();
        load.is_over.store(true, Relaxed);
        (waits, churn.join().unwrap())
    });

    println!("| Edits | Waits | Passed | Early | Passed within 10 s | Median | 99th percentile | Worst |");
    println!("|---|---|---|---|---|---|---|---|");
    let others: Vec<_> = waits[..HUNG_TEAM].iter().flatten().collect();
    print("The other teams'", &others);
    print(
        "Of those, with a sidecar held back",
        &others.iter().copied().filter(|wait| wait.was_held).collect::<Vec<_>>(),
    );
    print("The team with the hung sidecar", &waits[HUNG_TEAM].iter().collect::<Vec<_>>());
    print("The team with the refused route", &waits[REFUSING_TEAM].iter().collect::<Vec<_>>());
    let [rounds, resends] = ["telemetry", "envoyfilter"].map(|kind| mesh.kube.beacons(kind));
    println!(
        "\n{:.0?}, with {pods} Pods replaced, {rounds} beacons and {resends} resends",
        started.elapsed()
    );
    assert!(waits.iter().flatten().all(|wait| !wait.is_early), "a True was early");
}
