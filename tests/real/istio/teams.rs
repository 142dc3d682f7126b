//! A mesh in which each team has a namespace, and a Sidecar object that imports only that.

use rollcall::model::resource::Protocol;
use serde_json::{Value, json};

use super::{
    harness::{Kube, object, parse, pod, service},
    istiod::{Istiod, Options},
    sidecar::{Sidecar, new_ip, new_mark, node},
};
use crate::support::{
    get,
    process::{Ran, Server, verdict},
    until,
};

/// A Pod with its sidecar.
pub(crate) struct Workload {
    pub(crate) sidecar: Sidecar,
    pub(crate) pod: Value,
    pub(crate) ip: String,
}

pub(crate) struct Teams {
    /// By team. The first of each is picky, and the second speaks state-of-the-world.
    pub(crate) workloads: Vec<Vec<Workload>>,
    pub(crate) istiod: Istiod,
    pub(crate) kube: Kube,
}

/// A route for one of the team's Services, which are `web`, `api` and `db`.
pub(crate) fn route(team: usize, name: &str, mark: &str) -> Value {
    let http = json!([{"name": mark, "route": [{"destination": {"host": name}}]}]);
    object(&format!("vs/{name}.team-{team}"), json!({"hosts": [name], "http": http}))
}

pub(crate) fn subset(team: usize, name: &str, mark: &str) -> Value {
    let subsets = json!([{"name": mark, "labels": {"app": name}}]);
    let host = format!("{name}.team-{team}.svc.cluster.local");
    object(&format!("dr/{name}.team-{team}"), json!({"host": host, "subsets": subsets}))
}

pub(crate) fn policy(namespace: &str, mark: &str) -> Value {
    let rules = json!([{"from": [{"source": {"namespaces": [mark]}}]}]);
    object(&format!("ap/deny.{namespace}"), json!({"action": "DENY", "rules": rules}))
}

pub(crate) fn await_proxies(server: &Server, count: usize) {
    let (series, count) = (r#"rollcall_proxies{source="istiod"}"#, f64::from(u32::try_from(count).unwrap()));
    until("the proxies", || server.metric(series), |seen| *seen == Some(count));
}

/// Waits for the server's own verdict, which is ahead of the stored one, to start with `expected`.
#[track_caller]
pub(crate) fn await_live(server: &Server, what: &str, expected: &str) -> String {
    let (kind, name, namespace) = parse(what);
    let look = || {
        let view = get(server.http, &format!("/api/v1/objects/{}/{namespace}/{name}", kind.plural));
        verdict(&serde_json::from_str::<Value>(&view).unwrap_or_default()["conditions"])
    };
    until(expected, look, |said| said.starts_with(expected))
}

impl Teams {
    pub(crate) fn start(teams: usize, size: usize, options: Options<'_>) -> Self {
        let kube = Kube::start_for_istiod();
        for namespace in (0..teams).map(|team| format!("team-{team}")) {
            kube.create_namespace(&namespace);
            let egress = json!({"egress": [{"hosts": ["./*", "istio-system/*"]}]});
            kube.apply(&object(&format!("sidecar/default.{namespace}"), egress));
            for name in ["web", "api", "db"] {
                kube.apply(&service(&namespace, name, 80));
            }
        }
        let mut mesh = Self { workloads: Vec::new(), istiod: Istiod::start(&kube, 0, options), kube };
        let team = |team| (0..size).map(|index| mesh.start_pod(team, index, index == 0)).collect();
        mesh.workloads = (0..teams).map(team).collect();
        // A sidecar that has its listeners has had everything.
        let is_ready = |workload: &Workload| workload.sidecar.runs("virtualInbound");
        until("the sidecars", || mesh.workloads.iter().flatten().all(is_ready), |ready| *ready);
        mesh
    }

    /// Starts the Pod `web-INDEX`.
    pub(crate) fn start_pod(&self, team: usize, index: usize, is_picky: bool) -> Workload {
        let (pod, ip) = (pod(&format!("team-{team}"), &format!("web-{index}"), "web"), new_ip());
        self.kube.apply(&pod);
        self.kube.set_phase(&pod, "Running", &ip);
        Workload { sidecar: self.connect(&self.istiod, (team, index, &ip), is_picky), pod, ip }
    }

    pub(crate) fn connect(
        &self,
        istiod: &Istiod,
        (team, index, ip): (usize, usize, &str),
        is_picky: bool,
    ) -> Sidecar {
        let node = node("sidecar", (&format!("team-{team}"), &format!("web-{index}"), ip), &[("app", "web")]);
        let protocol = if index == 1 { Protocol::StateOfTheWorld } else { Protocol::Delta };
        Sidecar::start(&self.kube, istiod, node, protocol, is_picky)
    }

    pub(crate) fn sidecar(&self, team: usize, index: usize) -> &Sidecar {
        &self.workloads[team][index].sidecar
    }

    /// Returns once the Sidecar objects are True.
    pub(crate) fn serve(&self, flags: &str) -> Server {
        let server = self.kube.cluster.serve(&format!("{} {flags}", self.istiod.flag()));
        self.await_start();
        server
    }

    pub(crate) fn await_start(&self) {
        for team in 0..self.workloads.len() {
            self.kube.await_verdict(&format!("sidecar/default.team-{team}"), "1 UpToDate");
        }
    }

    /// Runs `rollcall wait` with these flags, or else with a long timeout.
    pub(crate) fn wait(&self, what: &str, flags: &str) -> Ran {
        let ((kind, name, namespace), flags) =
            (parse(what), if flags.is_empty() { "--timeout 90s" } else { flags });
        self.kube.cluster.run(&format!("wait {}.{}/{name} -n {namespace} {flags}", kind.plural, kind.group))
    }

    /// Waits for an object, and checks that its team's sidecars then run the mark. Returns what `wait` printed.
    #[track_caller]
    pub(crate) fn confirm(&self, what: &str, mark: &str) -> String {
        let said = self.wait(what, "").ok();
        let team: usize = what.rsplit_once('-').unwrap().1.parse().unwrap();
        for workload in &self.workloads[team] {
            assert!(workload.sidecar.runs(mark), "{what} was early for {}", workload.pod["metadata"]["name"]);
        }
        said
    }

    /// Edits the team's route `web`, and returns the mark.
    pub(crate) fn edit(&self, team: usize) -> String {
        let mark = new_mark();
        self.kube.apply(&route(team, "web", &mark));
        mark
    }

    /// Edits that route, and confirms it.
    #[track_caller]
    pub(crate) fn roll_out(&self, team: usize) -> String {
        self.confirm(&format!("vs/web.team-{team}"), &self.edit(team))
    }
}
