//! Stored generations outlast their size, a store that fails, their deletion and a new UID.

use std::iter;

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, listener, object, reply, with},
        eventually, get,
        process::Server,
        until,
    },
};

const LARGE: usize = 1200 << 10;
const UNSTORED: &str = "rollcall_unstored_objects";

fn shop(body: &str) -> Value {
    object("shop", &[listener("web", 0, "r"), reply("r", body)])
}

fn invalid() -> Value {
    object("shop", &[with(config::cluster("c", 1), "conect_timeout", "1s")])
}

/// The same, with a Lua filter that starts with this text.
fn scripted(body: &str, text: &str) -> Value {
    let mut shop = shop(body);
    let lua = json!({"name": "lua", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua",
        "default_source_code": {"inline_string": format!("{text}\nfunction envoy_on_request(handle) end")},
    }});
    let filters = "/spec/resources/0/filter_chains/0/filters/0/typed_config/http_filters";
    shop.pointer_mut(filters).unwrap().as_array_mut().unwrap().insert(0, lua);
    shop
}

/// Unlike `apply`, it puts no copy of the object in an annotation.
fn put(cluster: &Cluster, manifest: &Value) {
    cluster.try_kubectl("apply --server-side -f -", &manifest.to_string()).ok();
}

/// The names of the revisions and parts that have these labels.
fn stored(cluster: &Cluster, selector: &str) -> Vec<String> {
    let names = cluster.kubectl(&format!("get controllerrevisions -n rollcall-system -o name -l {selector}"));
    names.lines().map(str::to_owned).collect()
}

fn await_only(cluster: &Cluster, generation: i64, objects: usize) {
    until("the stored generation", || cluster.revisions(), |stored| *stored == vec![generation; objects]);
}

fn assert_a_new_envoy_answers(server: &Server, id: &str, expected: &str) {
    let newcomer = Envoy::start(server, id, "");
    until("the new Envoy", || get(newcomer.admin, "/ready"), |ready| ready.contains("LIVE"));
    assert_eq!(newcomer.request(), expected);
}

fn crash(server: &mut Server) {
    server.process.kill();
    server.start_again();
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_largest_objects_outlast_an_invalid_edit_and_a_restart() {
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: String = iter::repeat_with(|| rng.alphanumeric()).take(LARGE).collect();
    let line = "-- the same comment again\n";
    let cluster = Cluster::start();
    let mut server = cluster.serve("--patience 3s --proxy-grace 1s");
    let envoys = Envoy::pair(&server);

    for (generation, body, text, objects) in
        [(1, "lua", line.repeat(LARGE / line.len()), 1), (3, "noise", format!("-- {noise}"), 2)]
    {
        put(&cluster, &scripted(body, &text));
        server.await_verdict("shop", &format!("{generation} UpToDate"));
        let converged = || stored(&cluster, "rollcall.dev/converged=true");
        let suffix = format!("-{generation}");
        let names = until("the revision", converged, |all| all.iter().any(|name| name.ends_with(&suffix)));
        let revision = cluster.get(&format!("{} -n rollcall-system", names.last().unwrap()));
        assert_eq!(revision["data"]["format"], 2);
        assert_eq!(cluster.revisions().iter().filter(|it| **it == generation).count(), objects);

        put(&cluster, &invalid());
        server.await_verdict("shop", &format!("{} Invalid", generation + 1));
        crash(&mut server);
        assert_a_new_envoy_answers(&server, body, body);
        assert_eq!([envoys[0].request(), envoys[1].request()], [body; 2]);
        assert_eq!(server.metric(UNSTORED), Some(0.0));
    }

    let part = stored(&cluster, "rollcall.dev/uid,!rollcall.dev/converged");
    cluster.kubectl(&format!("delete -n rollcall-system {}", part[0]));
    eventually("the part again", || stored(&cluster, "rollcall.dev/uid,!rollcall.dev/converged") == part);
    cluster.kubectl("delete xds/shop");
    eventually("the end of the revisions and their parts", || cluster.revisions().is_empty());
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_object_that_cannot_be_stored_shows_in_a_metric_and_holds_up_no_other() {
    let cluster = Cluster::start();
    cluster.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "refuse"},
        "spec": {
            "matchConstraints": {"resourceRules": [{
                "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["controllerrevisions"], "operations": ["CREATE"],
            }]},
            "validations": [{"expression": "object.revision != 2", "message": "no second generations"}],
        },
    }));
    cluster.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "refuse"},
        "spec": {"policyName": "refuse", "validationActions": ["Deny"]},
    }));
    let probe = json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"name": "probe"}, "revision": 2, "data": {}});
    let try_probe = || cluster.try_kubectl("create --dry-run=server -f -", &probe.to_string());
    until("the policy", try_probe, |ran| ran.code != 0);

    let server = cluster.serve("");
    let _envoy = Envoy::start(&server, "web", "");
    cluster.apply(shop("v1"));
    await_only(&cluster, 1, 1);
    cluster.apply(shop("v2"));
    until("the metric", || server.metric(UNSTORED), |count| *count == Some(1.0));
    server.process.await_log("no second generations");

    // By now its pause has grown to 8 s, which the other must not sit out.
    let refusals =
        || cluster.audit().iter().filter(|it| it.resource == "controllerrevisions" && it.code == 422).count();
    until("some retries", refusals, |count| *count >= 6);
    let before = refusals();
    cluster.apply(object("other", &[config::cluster("other", 1)]));
    await_only(&cluster, 1, 2);
    assert_eq!((refusals(), server.metric(UNSTORED)), (before, Some(1.0)));

    cluster.kubectl("delete validatingadmissionpolicybinding refuse");
    until("the recovery", || server.metric(UNSTORED), |count| *count == Some(0.0));
    assert!(cluster.revisions().contains(&2));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn deleted_revisions_are_written_again() {
    let cluster = Cluster::start();
    let (mut server, envoy) = invalid_over_a_good_generation(&cluster);
    cluster.kubectl("delete controllerrevisions -n rollcall-system --all");
    await_only(&cluster, 1, 1);
    crash(&mut server);
    assert_a_new_envoy_answers(&server, "new", "good");
    assert_eq!(envoy.request(), "good");
    assert!(cluster.audit().iter().all(|request| request.code != 403));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_deleted_listener_that_names_another_objects_cluster_stays_stored_for_one_drain_time() {
    let cluster = Cluster::start();
    let mut server = cluster.serve("--proxy-drain-time 15s");
    let _envoy = Envoy::start(&server, "web", "");
    cluster.apply(object("backends", &[config::cluster("c", 1)]));
    cluster.apply(object("shop", &[config::inline_listener("web", 0, "c")]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");
    cluster.kubectl("delete xds/shop");
    let discarded = || stored(&cluster, "rollcall.dev/discarded=true").len();
    until("the label", discarded, |count| *count == 1);

    crash(&mut server);
    assert_eq!(discarded(), 1);
    server.ask("wait xds/shop --for delete --timeout 30s").ok();
    await_only(&cluster, 1, 1);
    assert_eq!(discarded(), 0);
}

fn invalid_over_a_good_generation(cluster: &Cluster) -> (Server, Envoy) {
    let server = cluster.serve("--patience 3s --proxy-grace 1s");
    let envoy = Envoy::start(&server, "web", "");
    cluster.apply(shop("good"));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");
    cluster.apply(invalid());
    cluster.await_verdict("xds/shop", "2 Invalid");
    await_only(cluster, 1, 1);
    (server, envoy)
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_invalid_object_with_a_new_uid_inherits_the_last_good_generation() {
    let cluster = Cluster::start();
    let (mut server, envoy) = invalid_over_a_good_generation(&cluster);
    for is_down in [false, true] {
        if is_down {
            server.stop();
        }
        cluster.try_kubectl("replace --force -f -", &invalid().to_string()).ok();
        if is_down {
            server.start_again();
        }
        let uid = cluster.get("xds/shop")["metadata"]["uid"].as_str().unwrap().to_owned();
        until(
            "only the new UID's revision",
            || stored(&cluster, "rollcall.dev/uid"),
            |names| {
                assert!(!names.is_empty() && envoy.request() == "good");
                names.len() == 1 && names[0].ends_with(&format!("{uid}-0"))
            },
        );
        crash(&mut server);
        assert_a_new_envoy_answers(&server, &uid, "good");
        cluster.await_verdict("xds/shop", "1 Invalid");
        assert_eq!(envoy.request(), "good");
    }
}
