//! The files of integrations/, against servers with the chart's guards on. `tests/delivery` plays Argo and Flux.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{
    NAMESPACE, Release, block, checkout, documents, follow, items,
    pod::{self, Container, Pod},
    project_file, text,
};
use crate::{
    cluster::Cluster,
    component,
    support::{
        config::{self, refused_cluster, with},
        process::{Process, Ran, rollcall, run},
        until,
    },
};

const GATES: &str = include_str!("../../../docs/reference/gates.md");

fn example(name: &str) -> Vec<Value> {
    documents(&fs::read_to_string(project_file("integrations").join(name)).unwrap())
}

/// The measurement of an `AnalysisTemplate`, with its arguments filled in.
fn provider(cluster: &Cluster, template: &Value, object: &str) -> Value {
    let metric = &template["spec"]["metrics"][0];
    assert!(
        metric.get("successCondition").or(metric.get("failureCondition")).is_none(),
        "none is evaluated here"
    );
    let mut provider = metric["provider"].to_string();
    for argument in items(&template["spec"]["args"]) {
        let value = match &argument["valueFrom"]["secretKeyRef"] {
            Value::Null => argument["value"].as_str().unwrap_or(object).to_owned(),
            secret => cluster.kubectl(&format!(
                "get secret {} -n shop -o go-template={{{{.data.{}|base64decode}}}}",
                text(&secret["name"]),
                text(&secret["key"])
            )),
        };
        provider = provider.replace(&format!("{{{{args.{}}}}}", text(&argument["name"])), &value);
    }
    serde_json::from_str(&provider).unwrap()
}

/// Argo Rollouts' controller and Flagger's load tester, with what the examples give them.
struct Callers<'a> {
    cluster: &'a Cluster,
    controller: Container,
    tester: Container,
}

impl<'a> Callers<'a> {
    fn set_up(cluster: &'a Cluster) -> Self {
        cluster.kubectl("create namespace argo-rollouts");
        let root = format!("cd '{}'\n", project_file("").display());
        for commands in ["gate-account.yaml", "create token rollcall-gate"] {
            follow(cluster, &(root.clone() + block(GATES, commands)));
        }
        for object in &example("argo-rollouts/analysis-job.yaml")[1..] {
            cluster.apply(object);
        }
        let mut controller =
            example("argo-rollouts/controller-patch.yaml").remove(0)["spec"]["template"].take();
        controller["spec"]["containers"][0]["image"] = json!("argo-rollouts");

        let values = example("flagger/loadtester-values.yaml").remove(0);
        let hook = &example("flagger/canary.yaml")[0]["spec"]["analysis"]["webhooks"][0]["metadata"];
        assert_eq!(hook["type"], "bash");
        let container = json!({"name": "tester", "image": "tester", "args": ["-c", hook["cmd"]], "volumeMounts": values["volumeMounts"]});
        let spec = json!({"serviceAccountName": values["serviceAccountName"], "volumes": values["volumes"], "containers": [container]});
        Self {
            cluster,
            controller: Pod::create(cluster, "argo-rollouts", &controller, &pod::address()),
            tester: Pod::create(cluster, "shop", &json!({"spec": spec}), &pod::address()),
        }
    }

    fn argo_web(&self, server: &Pod, object: &str) -> String {
        let web = provider(self.cluster, &example("argo-rollouts/analysis.yaml")[0], object)["web"].take();
        assert!(
            text(&web["url"])
                .starts_with(&format!("https://rollcall.{NAMESPACE}.svc:{}/", server.port("http")))
        );
        let request = json!({"web": web, "dial": server.authority("http")});
        run(&mut self.controller.command(component("DELIVERY_BIN")), &request.to_string()).ok()
    }

    fn argo_job(&self) -> Ran {
        let job =
            provider(self.cluster, &example("argo-rollouts/analysis-job.yaml")[0], "xdsconfig/checkout");
        let container = Pod::create(self.cluster, "shop", &job["job"]["spec"]["template"], &pod::address());
        run(&mut container.command(rollcall("")), "")
    }

    /// The load tester answers Flagger with 200 if this succeeds, and else with 500.
    fn flagger(&self, server: &Pod) -> Command {
        // In place of the cluster's DNS and the Service.
        let route = format!(
            "resolve = *:{}:{}\ninterface = 127.0.0.9\nnoproxy = *\n",
            server.port("http"),
            server.ip
        );
        fs::write(self.tester.path(".curlrc"), route).unwrap();
        let mut bash = self.tester.command(Command::new("bash"));
        bash.env("CURL_HOME", self.tester.path(""));
        bash
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn argo_rollouts_and_flagger_pass_either_replica_only_once_the_object_has_converged() {
    let cluster = Cluster::start_bare();
    let release = Release::install(&cluster, NAMESPACE, "");
    let servers = release.replicas();
    let proxies = release.proxies(&servers);
    let callers = Callers::set_up(&cluster);
    let object = "xdsconfigs/shop/checkout";
    until("a leader", || servers.iter().any(Pod::leads), |leads| *leads);

    cluster.apply(checkout(config::cluster("c", 1)));
    callers.argo_job().ok();
    for server in &servers {
        let said = callers.argo_web(server, object);
        assert!(said.starts_with("Successful") && said.contains("2/2 proxies"), "{said}");
        assert!(run(&mut callers.flagger(server), "").ok().contains("2/2 proxies"));
        let said = callers.argo_web(server, "xdsconfigs/default/checkout");
        assert!(said.starts_with("Error: 403"), "{said}");
    }

    proxies[1].process.freeze();
    cluster.apply(checkout(config::cluster("c", 2)));
    let mut hook =
        Process::spawn(&mut callers.flagger(servers.iter().find(|server| !server.leads()).unwrap()));
    cluster.await_verdict("xds/checkout -n shop", "2 Propagating: 1/2");
    assert!(hook.is_running(), "{}", hook.log());
    proxies[1].process.thaw();
    assert!(hook.wait().success() && hook.log().contains(r#""generation":2"#), "{}", hook.log());

    cluster.apply(checkout(refused_cluster("c")));
    callers.argo_job().fails(3, "Rejected by shop/");
    for server in &servers {
        let said = callers.argo_web(server, object);
        assert!(said.starts_with("Error: 409") && said.contains("Rejected by shop/"), "{said}");
        run(&mut callers.flagger(server), "").fails(22, "409");
    }
    release.assert_never_forbidden("rollcall-server");
}

/// What Argo CD's script and Flux's expressions make of an object.
pub(crate) fn health(object: &Value) -> [String; 2] {
    let settings = example("argo-cd/argocd-cm.yaml").remove(0);
    let lua = &settings["data"]["resource.customizations.health.rollcall.dev_XdsConfig"];
    let checks = ["flux/routes.yaml", "flux/gateway-api.yaml"].map(|it| example(it).remove(0));
    let checks: Vec<_> = checks.iter().flat_map(|it| items(&it["spec"]["healthCheckExprs"])).collect();
    let flux = checks.iter().find(|check| check["kind"] == object["kind"]).unwrap_or(&checks[0]);
    [json!({"object": object, "lua": lua}), json!({"object": object, "flux": flux})]
        .map(|request| run(&mut component("DELIVERY_BIN"), &request.to_string()).ok())
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn argo_cd_and_flux_call_an_object_healthy_only_on_a_true_of_its_present_generation() {
    let cluster = Cluster::start_bare();
    let release = Release::install(&cluster, NAMESPACE, "--set replicas=1");
    let what = "xds/checkout -n shop";
    let expect = |object: &Value, argo: &str, flux: &str| {
        let said = health(object);
        assert!(said[0].starts_with(argo) && said[1] == flux, "{said:?} of {object:#}");
    };
    // A dry run shows an edit as it is before the server has answered it.
    let edited = |object: &Value| {
        let shown = cluster.try_kubectl("apply --dry-run=server -o json -f -", &object.to_string()).ok();
        serde_json::from_str::<Value>(&shown).unwrap()
    };
    cluster.apply(checkout(config::cluster("c", 1)));
    expect(&cluster.get(what), "Progressing: rollcall has no verdict", "InProgress");

    let servers = release.replicas();
    cluster.await_verdict(what, "1 NoProxies");
    expect(&cluster.get(what), "Progressing: 0/0", "InProgress");
    for (spelling, argo) in [("true", "Healthy: 0/0"), ("True", "Healthy: 0/0"), ("no", "Progressing: 0/0")] {
        let allowed = json!({"rollcall.dev/allow-empty": spelling});
        expect(&with(cluster.get(what), "metadata.annotations", allowed), argo, "InProgress");
    }

    let proxies = release.proxies(&servers);
    cluster.await_verdict(what, "1 UpToDate");
    expect(&cluster.get(what), "Healthy: 1/1 proxies up to date.", "Current");
    expect(&edited(&checkout(config::cluster("c", 2))), "Progressing: rollcall has no verdict", "InProgress");

    proxies[0].process.freeze();
    cluster.apply(checkout(config::cluster("c", 2)));
    cluster.await_verdict(what, "2 Propagating");
    expect(&cluster.get(what), "Progressing: 0/1", "InProgress");
    proxies[0].process.thaw();

    cluster.apply(checkout(refused_cluster("c")));
    cluster.await_verdict(what, "3 Rejected");
    expect(&cluster.get(what), "Degraded: 0/1 proxies up to date. Rejected by shop/", "Failed");
    expect(&edited(&checkout(config::cluster("c", 4))), "Progressing: rollcall has no verdict", "InProgress");

    cluster.apply(checkout(json!({"name": "no type"})));
    cluster.await_verdict(what, "4 Invalid");
    expect(&cluster.get(what), "Degraded", "Failed");

    cluster.kubectl(&format!("annotate {what} rollcall.dev/status=False"));
    let opted_out = until(
        "no condition",
        || cluster.get(what),
        |object| items(&object["status"]["conditions"]).count() == 0,
    );
    expect(&opted_out, "Healthy: This object has opted out", "InProgress");
}
