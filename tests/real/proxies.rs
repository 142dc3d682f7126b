//! What real clients make of what we serve.

use std::{
    collections::BTreeSet,
    net::TcpListener,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    component,
    envoy::{Envoy, backend},
    support::{
        PATIENCE,
        config::*,
        eventually, free_port, get, http_as,
        process::{Process, condition, verdict},
        until,
    },
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_edit_goes_from_one_of_two_to_true_and_shows_in_traffic() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let envoys = Envoy::pair(&server);
    let shop = |body| object("shop", &[listener("web", 0, "r"), reply("r", body)]);
    cluster.apply(shop("v1"));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2 proxies up to date.");

    for (stalled, generation, body) in [(1, 2, "v2"), (0, 3, "v3")] {
        envoys[stalled].process.freeze();
        cluster.apply(shop(body));
        let mut kubectl_wait = Process::spawn(
            &mut cluster.kubectl_command("wait xds/shop --for=condition=Reconciled --timeout=90s"),
        );
        let status =
            cluster.await_verdict("xds/shop", &format!("{generation} Propagating: 1/2 proxies up to date."));
        assert_eq!(condition(&status["conditions"], "Reconciled")["status"], "False");
        assert_eq!(condition(&status["conditions"], "Reconciling")["status"], "True");
        assert_eq!(status["progress"], json!({"acked": 1, "total": 2, "rejected": 0}));
        cluster.run("wait xds/shop --timeout 200ms").fails(4, &format!("default/web-{}", stalled + 1));
        cluster.run("wait xds/shop --threshold 0.5").ok();
        assert!(kubectl_wait.is_running());

        envoys[stalled].process.thaw();
        assert!(kubectl_wait.wait().success());
        assert_eq!(envoys.each_ref().map(Envoy::request), [body, body]);
        assert_eq!(
            verdict(&cluster.get("xds/shop")["status"]["conditions"]),
            format!("{generation} UpToDate: 2/2 proxies up to date.")
        );
    }
    let table = cluster.kubectl("get xds");
    let words: Vec<_> = table.split_whitespace().take(12).collect();
    assert_eq!(
        words.join(" "),
        "NAME VALID RECONCILED PROXIES REASON WARNINGS AGE shop True True 2/2 UpToDate"
    );
    assert!(cluster.audit().iter().all(|request| request.code != 403));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn no_request_fails_while_routes_clusters_and_endpoints_change() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let envoys = Envoy::pair(&server);
    let backends = ["a", "b", "c"].map(|name| (name, backend(name)));
    let shop = |name: &str, version, port| {
        object("shop", &[routes("r", name), eds_cluster(name, version), endpoints(name, port)])
    };
    cluster.apply(object("port", &[listener("web", 0, "r")]));
    cluster.apply(shop("c0", 1, backends[0].1));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");

    let done = AtomicBool::new(false);
    let started = Instant::now();
    let answers = thread::scope(|scope| {
        let loads = envoys.each_ref().map(Envoy::port).map(|port| {
            let done = &done;
            scope.spawn(move || {
                let running = |_: &u32| !done.load(Ordering::Relaxed) && started.elapsed() < PATIENCE;
                (0..200_000).take_while(running).map(|_| get(port, "/")).collect::<Vec<_>>()
            })
        });
        // In turn: other endpoints; a changed cluster; a new cluster, with the route moved and the old one removed.
        let (mut name, mut version, mut target) = (0, 1, 0);
        for edit in 0..18 {
            match edit % 3 {
                0 => target += 1,
                1 => version += 1,
                _ => (name, target) = (name + 1, target + 1),
            }
            let (expected, port) = backends[target % 3];
            cluster.apply(shop(&format!("c{name}"), version, port));
            cluster.run("wait xds/shop --timeout 60s").ok();
            for envoy in &envoys {
                until("the new backend", || envoy.request(), |answer| answer == expected);
                assert!(
                    name == 0 || !envoy.has_cluster(&format!("c{}", name - 1)),
                    "True while the old cluster is there"
                );
            }
        }
        done.store(true, Ordering::Relaxed);
        loads.map(|load| load.join().unwrap())
    });
    for (answers, envoy) in answers.iter().zip(&envoys) {
        println!("{} requests", answers.len());
        assert_eq!(answers.iter().map(String::as_str).collect::<BTreeSet<_>>(), ["a", "b", "c"].into());
        assert!(!envoy.process.log().contains("initial fetch timed out"), "{}", envoy.process.log());
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_real_nack_is_reported_and_hurts_nobody() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let envoys = Envoy::pair(&server);
    let (old, new) = (backend("old"), backend("new"));
    let good = |name, port| {
        object(
            "shop",
            &[listener("web", 0, "r"), routes("r", name), eds_cluster(name, 1), endpoints(name, port)],
        )
    };
    cluster.apply(good("c1", old));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");

    cluster.apply(object("shop", &[listener("web", 0, "r"), routes("r", "c2"), refused_cluster("c2")]));
    cluster.run("wait xds/shop --timeout 60s").fails(3, "Error adding/updating cluster(s) c2");
    let status = cluster.await_verdict(
        "xds/shop",
        "2 Rejected: 0/2 proxies up to date. Rejected by default/web-1 and 1 more: Error",
    );
    assert_eq!(condition(&status["conditions"], "Stalled")["status"], "True");
    assert_eq!(condition(&status["conditions"], "PassedValidation")["status"], "True");

    cluster.apply(object("neighbour", &[crate::support::config::cluster("other", 1)]));
    let newcomer = Envoy::start(&server, "web-3", "");
    cluster.await_verdict("xds/neighbour", "1 UpToDate: 3/3");
    cluster.await_verdict("xds/shop", "2 Rejected: 0/3");
    until("a listener on the new Envoy", || get(newcomer.admin, "/ready"), |ready| ready.contains("LIVE"));
    assert_eq!([envoys[0].request(), envoys[1].request(), newcomer.request()], ["old"; 3]);

    // Envoy's text for a refused route table does not name it.
    let twice = json!([{"name": "a", "domains": ["*"]}, {"name": "b", "domains": ["*"]}]);
    let resources = [
        listener("web", 0, "r"),
        with(routes("r", "c1"), "virtual_hosts", twice),
        eds_cluster("c1", 1),
        endpoints("c1", old),
    ];
    cluster.apply(object("shop", &resources));
    cluster.run("wait xds/shop --timeout 60s").fails(3, "wildcard domain");
    assert_eq!(envoys.each_ref().map(Envoy::request), ["old"; 2]);

    cluster.apply(good("c2", new));
    let status = cluster.await_verdict("xds/shop", "4 UpToDate: 3/3 proxies up to date.");
    assert_eq!(
        (condition(&status["conditions"], "Stalled"), &status["rejections"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(envoys.each_ref().map(Envoy::request), ["new"; 2]);
    let events = cluster.get("events --field-selector reason=Rejected");
    assert_eq!(events["items"].as_array().unwrap().len(), 2, "one for each refused generation: {events}");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_listener_survives_a_refused_rename_and_gets_its_port_once_that_is_free() {
    let cluster = Cluster::start();
    let server = cluster.serve("--proxy-grace 0s");
    for (name, flags) in [("sotw", ""), ("delta", "--delta")] {
        let _envoy = Envoy::start(&server, name, flags);
        let what = format!("xds/{name}");
        let port = free_port();
        let put = |listener| cluster.apply(object(name, &[listener, reply("r", "up")]));
        put(listener("first", port, "r"));
        cluster.await_verdict(&what, "1 UpToDate: 1/1");
        put(listener("second", port, "r"));
        cluster.await_verdict(&what, "2 UpToDate: 1/1");
        assert_eq!(get(port, "/"), "up");

        let chain = listener("third", port, "r")["filter_chains"][0].clone();
        put(with(listener("third", port, "r"), "filter_chains", json!([chain, chain])));
        cluster.await_verdict(&what, "3 Rejected: 0/1");
        until("the old listener back", || get(port, "/"), |answer| answer == "up");

        let other_port = free_port();
        let squatter = TcpListener::bind(("127.0.0.1", other_port)).unwrap();
        put(listener("fourth", other_port, "r"));
        cluster.await_verdict(&what, "4 Rejected: 0/1");
        assert_eq!(get(port, "/"), "up");
        drop(squatter);
        cluster.await_verdict(&what, "4 UpToDate: 1/1");
        assert_eq!(get(other_port, "/"), "up");

        cluster.kubectl(&format!("delete {what}"));
        server.ask(&format!("wait {what} --for delete --timeout 60s")).ok();
        assert!(get(other_port, "/").starts_with("failed"));
    }
    eventually("the revisions to go with their objects", || cluster.revisions().is_empty());
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn runtime_layers_and_extension_configs_reach_envoy() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let envoys = Envoy::pair(&server);
    let base = [extended_listener("web", 0, "r", "stamp"), reply("r", "up")];
    cluster.apply(object("shop", &base));
    cluster.await_verdict(
        "xds/shop",
        "1 Blocked: 0/2 proxies up to date. Listener \"web\" needs TypedExtensionConfig \"stamp\"",
    );

    for (generation, word) in [(1, "mint"), (2, "lime")] {
        cluster.apply(object("extras", &[extension("stamp", word), runtime("layer", word)]));
        cluster.await_verdict("xds/extras", &format!("{generation} UpToDate: 2/2"));
        cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");
        for envoy in &envoys {
            assert!(get(envoy.admin, "/runtime").contains(word));
            until(
                "the stamp",
                || http_as("shop", envoy.port(), "/").unwrap().1,
                |reply| reply.contains(&format!("x-stamp: {word}")),
            );
        }
    }
    cluster.apply(object("extras", &[extension("stamp", "lime")]));
    cluster.await_verdict("xds/extras", "3 UpToDate: 2/2");
    assert!(envoys.iter().all(|envoy| !get(envoy.admin, "/runtime").contains("lime")));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_proxyless_grpc_client_follows_its_route_with_no_failed_call() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let shop = |name, port| {
        object(
            "shop",
            &[api_listener("shop", "r"), routes("r", name), eds_cluster(name, 1), endpoints(name, port)],
        )
    };
    let bootstrap = json!({
        "node": {"id": "client-1"},
        "xds_servers": [{"server_uri": format!("127.0.0.1:{}", server.xds), "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}],
    });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/grpc_client.py");
    let client = Process::spawn(
        component("GRPC_PYTHON")
            .args([script, "xds:///shop"])
            .env("GRPC_XDS_BOOTSTRAP_CONFIG", bootstrap.to_string()),
    );
    let log =
        until("the backends' ports", || client.log(), |log| log.contains("ports") && log.ends_with('\n'));
    let ports: Vec<u16> = log
        .lines()
        .find_map(|line| line.strip_prefix("ports "))
        .unwrap()
        .split(' ')
        .map(|p| p.parse().unwrap())
        .collect();

    cluster.apply(object("unrelated", &[crate::support::config::cluster("unused", 1)]));
    cluster.apply(shop("blue", ports[0]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");
    client.await_log("answered by blue");
    cluster.apply(shop("green", ports[1]));
    cluster.await_verdict("xds/shop", "2 UpToDate: 1/1");
    assert!(!client.await_log("answered by green").contains("failed: "), "{}", client.log());
    cluster.await_verdict("xds/unrelated", "1 NoProxies: 0/0");
}
