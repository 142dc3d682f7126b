//! A canary with `dynamicStableScale`, without the plugin and with it, and the analysis examples.

use std::time::Duration;

use serde_json::{Value, json};

use super::rig::{ROLLOUT, Rig, example, request, under_requests, with_rollout};
use crate::support::{json::items, until};

const LAG: Duration = Duration::from_secs(2);

fn canary(rollout: &mut Value) -> &mut Value {
    &mut rollout["spec"]["strategy"]["canary"]
}

fn without_plugin(rollout: &mut Value) {
    canary(rollout)["trafficRouting"].as_object_mut().unwrap().remove("plugins");
}

/// Returns the requests that were lost while the canary took all traffic, and during the abort.
fn shift_and_abort(rig: &Rig<'_>) -> [usize; 2] {
    let settle = || _ = rig.kube.cluster.run("wait vs,dr --all -n shop --timeout 90s").ok();
    rig.xds.set_lag(LAG);
    let shift = under_requests(|| {
        rig.release("checkout:2");
        rig.await_state("Paused", &["checkout:1", "checkout:2"]);
        settle();
        rig.promote();
        rig.await_state("Paused", &["checkout:2"]);
        settle();
    });
    assert_eq!(request().as_deref(), Some("checkout:2"));
    let abort = under_requests(|| {
        rig.set_status(&json!({"abort": true}));
        rig.await_state("Degraded", &["checkout:1"]);
        settle();
    });
    assert_eq!(request().as_deref(), Some("checkout:1"));
    println!(
        "lost {} of {} requests in the canary, and {} of {} in the abort",
        shift.0, shift.1, abort.0, abort.1
    );
    [shift.0, abort.0]
}

#[test]
#[ignore = "needs a real istiod and Argo Rollouts: run tests/real.sh"]
fn without_the_plugin_a_canary_and_its_abort_lose_requests() {
    with_rollout(without_plugin, |rig| assert!(shift_and_abort(rig).iter().all(|lost| *lost > 0)));
}

#[test]
#[ignore = "needs a real istiod and Argo Rollouts: run tests/real.sh"]
fn with_the_plugin_none_is_lost_and_a_nack_stops_the_rollout() {
    with_rollout(
        |_| {},
        |rig| {
            assert_eq!(shift_and_abort(rig), [0, 0]);
            rig.xds.set_lag(LAG / 4);
            let edit_routes = |patch| rig.patch("vs/checkout -n shop --type json", &json!([patch]));
            let (lost, _) = under_requests(|| {
                rig.release("checkout:3");
                rig.await_state("Paused", &["checkout:1", "checkout:3"]);
                let refused = json!({"name": "refused", "match": [{"uri": {"regex": "(x{1,100}){1,9}y"}}], "directResponse": {"status": 200}});
                edit_routes(json!({"op": "add", "path": "/spec/http/0", "value": refused}));
                rig.promote();
                let events = || {
                    rig.kube.cluster.kubectl("get events -n shop --field-selector reason=TrafficRoutingError")
                };
                until("Envoy's error on the Rollout", events, |events| events.contains("RE2 program size"));
                assert_eq!(
                    rig.kube.cluster.get(ROLLOUT)["status"]["canary"]["weights"]["canary"]["weight"],
                    50
                );

                edit_routes(json!({"op": "remove", "path": "/spec/http/0"}));
                rig.await_state("Paused", &["checkout:3"]);
                rig.promote();
                rig.await_state("Healthy", &["checkout:3"]);
                rig.kube.cluster.run("wait vs,dr --all -n shop --timeout 90s").ok();
            });
            assert_eq!((lost, request().as_deref()), (0, Some("checkout:3")));
        },
    );
}

#[test]
#[ignore = "needs a real istiod and Argo Rollouts: run tests/real.sh"]
fn both_analysis_examples_pass_a_step_only_once_the_gateway_has_its_weights() {
    with_rollout(without_plugin, |rig| {
        let cluster = &rig.kube.cluster;
        cluster.apply(example("analysis.yaml"));
        cluster.apply(example("analysis-job.yaml"));
        // The chart's roles have Istio's kinds only if it is installed in istiod's namespace.
        cluster.kubectl("create role routes -n shop --verb get,watch --resource virtualservices");
        cluster.kubectl("create rolebinding routes -n shop --role routes --serviceaccount shop:rollcall-gate --serviceaccount shop:rollcall-wait");
        rig.xds.set_lag(LAG);
        for (template, object, image, last) in [
            ("rollcall", "virtualservices/shop/checkout", "checkout:2", "checkout:1"),
            ("rollcall-wait", "virtualservice/checkout", "checkout:3", "checkout:2"),
        ] {
            let analysis = json!({"templates": [{"templateName": template}], "args": [{"name": "object", "value": object}]});
            let steps = json!([{"setWeight": 100}, {"analysis": analysis}, {"pause": {}}]);
            let strategy =
                json!({"canary": {"dynamicStableScale": false, "scaleDownDelaySeconds": 1, "steps": steps}});
            rig.patch(&format!("{ROLLOUT} --type merge"), &json!({"spec": {"strategy": strategy}}));
            rig.release(image);
            rig.await_state("Paused", &[last, image]);
            assert_eq!(request().as_deref(), Some(image));
            rig.promote();
            rig.await_state("Healthy", &[image]);
        }
        let runs = cluster.get("analysisruns -n shop");
        assert_eq!(
            items(&runs["items"]).map(|run| run["status"]["phase"].clone()).collect::<Value>(),
            json!(["Successful", "Successful"])
        );
    });
}
