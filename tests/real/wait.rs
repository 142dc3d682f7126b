//! The commands against a real API server: what they wait for, and how they reach it.

mod front;

use std::{fs, path::Path, process::Command, thread::sleep, time::Duration};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use self::front::{Flaky, Tunnel, issuer, kubeconfig};
use crate::{
    cluster::Cluster,
    support::{
        config::{object, with},
        json::items,
        pki::Ca,
        process::{Process, Ran, Server, rollcall, run},
        until,
    },
};

fn run_with(kubeconfig: &Path, words: &str, input: &str) -> Ran {
    run(rollcall(words).env("KUBECONFIG", kubeconfig), input)
}

fn list(objects: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)}).to_string()
}

fn custom(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}})
}

fn allow_reader(cluster: &Cluster, role: &str, flags: &str) {
    cluster.kubectl(&format!("create clusterrole {role} {flags}"));
    cluster.kubectl(&format!("create clusterrolebinding {role} --clusterrole {role} --user reader"));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_server_is_asked_about_the_kubeconfigs_namespace() {
    let cluster = Cluster::start();
    cluster.kubectl("create namespace shop");
    cluster.apply(with(object("x", &[]), "metadata.namespace", "shop"));
    let server = cluster.serve("");
    let in_shop = kubeconfig(&cluster, |file| file["contexts"][0]["context"]["namespace"] = "shop".into());
    let ask = |words: &str| run(server.command_for(words).env("KUBECONFIG", &in_shop), "");
    ask("wait xds/x --allow-empty").ok();
    ask("wait xds/x --for delete --timeout 0s").fails(4, "It has not been deleted.");
    server.ask("wait xds/x --for delete").fails(1, "never seen XdsConfig default/x");
    run_with(&in_shop, "wait xds/typo --timeout 0s", "").fails(4, "Looked in namespace shop.");
    cluster.kubectl("delete xds/x -n shop");
    ask("wait xds/x --for delete").ok();
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_custom_kind_in_the_files_is_left_out_only_on_a_servers_word() {
    let cluster = Cluster::start();
    cluster.allow_tracking(&["widgets", "gadgets"]);
    for kind in ["Widget", "Gadget"] {
        cluster.install_kind(kind, "Namespaced");
    }
    let mut routes = cluster.get("crd/widgets.example.com");
    let approval = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    routes["metadata"] = json!({"name": "httproutes.gateway.networking.k8s.io", "annotations": approval});
    routes["spec"]["group"] = "gateway.networking.k8s.io".into();
    routes["spec"]["names"] = json!({"kind": "HTTPRoute", "plural": "httproutes"});
    cluster.apply(with(routes, "status", Value::Null));
    let [widget, gadget] = ["Widget", "Gadget"].map(|kind| custom("example.com/v1", kind));
    let route = custom("gateway.networking.k8s.io/v1", "HTTPRoute");
    for object in [&widget, &gadget, &route, &object("x", &[])] {
        cluster.put(object);
    }
    allow_reader(&cluster, "objects", "--verb get,watch --resource xdsconfigs,widgets");
    let wait = |role: &str, flags: &str, other: &Value| {
        let files = list([object("x", &[]), other.clone()]);
        run(&mut cluster.rollcall(role, &format!("wait -f - --allow-empty {flags}")), &files)
    };
    let assert_skipped = |ran: Ran, kind: &str| {
        assert!(ran.code == 0 && ran.err.contains(&format!("Not waiting for {kind} web")), "{ran:?}");
    };
    let announced = |kinds: usize| {
        let lease = || cluster.try_kubectl("get lease/rollcall-kinds -n rollcall-system -o json", "");
        until("an announcement", lease, |ran| {
            ran.code == 0 && ran.out.matches("/tracked-by").count() == kinds
        });
    };

    wait("admin", "--timeout 0s", &widget).fails(4, "add --skip Widget");
    let absent = custom("other.example.com/v1", "Gizmo");
    wait("admin", "", &absent).fails(1, "a kind that the cluster does not have");
    let mut server = cluster.serve("");
    announced(0);
    assert_skipped(wait("admin", "", &absent), "Gizmo");
    assert_skipped(wait("admin", "", &widget), "Widget");
    assert_skipped(wait("admin", "", &custom("networking.k8s.io/v1", "Ingress")), "Ingress");
    wait("admin", "", &route).fails(1, "HTTPRoute web is config for proxies, and nothing tracks it");
    assert_skipped(wait("admin", "--skip httproutes", &route), "HTTPRoute");

    wait("reader", "--timeout 0s", &widget).fails(4, "no server's list of kinds can be read");
    assert_skipped(wait("reader", "--skip wid", &widget), "Widget");
    allow_reader(&cluster, "kinds", "--verb list --resource leases --resource-name rollcall-kinds");
    assert_skipped(
        until("the right", || wait("reader", "--timeout 0s", &gadget), |ran| ran.code == 0),
        "Gadget",
    );

    // With status off the widget has no verdict, as when its first is slow to come.
    server.stop();
    let tracking =
        |kind: &str| Server::start(cluster.rollcall("server", &format!("serve --track {kind}.example.com")));
    server = tracking("widgets");
    announced(1);
    wait("reader", "--timeout 0s", &widget).fails(4, "widget/web: Timed out");
    run(&mut server.command_for("wait -f - --timeout 0s"), &widget.to_string())
        .fails(4, "widget/web: Timed out");
    assert_skipped(wait("reader", "", &gadget), "Gadget");

    let runtime = Runtime::new().unwrap();
    let flaky = Flaky::start(&runtime, &cluster);
    flaky.fail(&[("/apis", 500), ("/apis/example.com/v1", 503), ("/leases", 500)]);
    let files = list([object("x", &[]), widget]);
    run_with(&flaky.kubeconfig, "wait -f - --allow-empty --timeout 5s", &files)
        .fails(4, "widget/web: Timed out");
    flaky.assert_honoured();

    server.stop();
    let _server = tracking("gadgets");
    announced(2);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn commands_outlast_a_busy_or_absent_api_server_but_not_a_refusal() {
    let mut cluster = Cluster::start();
    cluster.apply(object("x", &[]));
    let mut server = cluster.serve("");
    cluster.await_verdict("xds/x", "1 NoProxies");
    server.stop();

    run(&mut cluster.rollcall("reader", "wait xds/x"), "").fails(1, "forbidden");
    let stranger = kubeconfig(&cluster, |file| file["users"][0]["user"]["token"] = "made-up".into());
    let misnamed =
        kubeconfig(&cluster, |file| file["clusters"][0]["cluster"]["tls-server-name"] = "other.test".into());
    for words in ["wait xds/x", "status", "clean"] {
        for (kubeconfig, cause) in [(&stranger, "Unauthorized"), (&misnamed, "not valid for name")] {
            let ran = run_with(kubeconfig, words, "");
            assert!(!ran.err.contains("trying again"), "{ran:?}");
            ran.fails(1, cause);
        }
    }

    cluster.kill_apiserver();
    cluster.run("wait xds/x --timeout 200ms").fails(4, "Connection refused");
    cluster.run("wait widget/x --timeout 200ms").fails(4, "Connection refused");
    cluster.run("clean --timeout 200ms").fails(1, "Connection refused");
    let mut commands = ["wait xds/x --allow-empty", "status xds/x", "clean --dry-run"]
        .map(|words| Process::spawn(&mut cluster.rollcall("admin", &format!("{words} --timeout 90s"))));
    for command in &commands {
        command.await_log("Connection refused");
    }
    cluster.restart_apiserver();
    for command in &mut commands {
        assert!(command.wait().success(), "{}", command.log());
    }

    let runtime = Runtime::new().unwrap();
    let flaky = Flaky::start(&runtime, &cluster);
    for (words, faults, expected) in [
        ("wait xds/x --allow-empty", [("GET", 429), ("GET", 502)], "0/0"),
        ("status", [("GET", 500), ("GET", 429)], "NoProxies"),
        ("clean", [("GET", 503), ("PATCH", 429)], "Objects cleaned: 1"),
    ] {
        flaky.fail(&faults);
        assert!(run_with(&flaky.kubeconfig, words, "").ok().contains(expected), "{words}");
        flaky.assert_honoured();
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_api_server_is_reached_through_a_proxy_and_with_a_refreshed_token_as_by_kubectl() {
    let (cluster, runtime) = (Cluster::start(), Runtime::new().unwrap());
    cluster.apply(object("x", &[]));
    let url = cluster.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    let tunnel = Tunnel::start(&runtime, url.rsplit_once(':').unwrap().1.parse().unwrap());
    let proxy = format!("me:p%40ss@127.0.0.1:{}", tunnel.port);
    // No resolver knows this name, so only the proxy leads there.
    let hidden = |proxy_url: Option<String>| {
        kubeconfig(&cluster, |file| {
            let cluster = &mut file["clusters"][0]["cluster"];
            cluster["server"] = "https://api.cluster.invalid:6443".into();
            cluster["tls-server-name"] = "127.0.0.1".into();
            cluster["proxy-url"] = proxy_url.into();
        })
    };
    let status = |kubeconfig: &Path, variables: &[(&str, &str)]| {
        run(rollcall("status xds/x").env("KUBECONFIG", kubeconfig).envs(variables.iter().copied()), "")
    };

    status(&hidden(None), &[("HTTPS_PROXY", &proxy), ("NO_PROXY", "other.invalid,")]).ok();
    assert_eq!(tunnel.take_requests(), ["CONNECT api.cluster.invalid:6443 HTTP/1.1"]);
    status(&hidden(Some(format!("http://{proxy}"))), &[("NO_PROXY", "*")]).ok();
    assert_eq!(tunnel.take_requests().len(), 1);
    status(&hidden(None), &[("https_proxy", &proxy.replace("me:", "you:"))])
        .fails(1, "authorization required");
    assert_eq!(tunnel.take_requests().len(), 1);
    status(&cluster.kubeconfig("admin"), &[("HTTPS_PROXY", &proxy)]).ok();
    assert!(tunnel.take_requests().is_empty());

    let mut serve = rollcall("serve");
    serve.env("KUBECONFIG", hidden(None)).envs([("HTTPS_PROXY", &*proxy), ("PILOT_ENABLE_STATUS", "true")]);
    let _server = Server::start(serve);
    run(rollcall("wait xds/x --allow-empty").env("KUBECONFIG", hidden(None)).env("HTTPS_PROXY", &proxy), "")
        .ok();

    // A service account's token is a JWT that this API server accepts, so it can stand in for an ID token.
    cluster.kubectl("create serviceaccount oidc");
    cluster
        .kubectl("create clusterrolebinding oidc --clusterrole cluster-admin --serviceaccount default:oidc");
    let (ca, roots) = (Ca::generate(), cluster.kubeconfig("issuer.crt"));
    fs::write(&roots, ca.pem()).unwrap();
    let issuer = issuer(&runtime, &ca.server(), cluster.kubectl("create token oidc").trim().to_owned());
    let refreshed = |refresh_token: &str| {
        let config = json!({
            "idp-issuer-url": issuer,
            "client-id": "kubectl",
            "id-token": format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#)),
            "refresh-token": refresh_token,
        });
        let user = json!({"auth-provider": {"name": "oidc", "config": config}});
        let path = kubeconfig(&cluster, |file| file["users"][0]["user"] = user);
        status(&path, &[("SSL_CERT_FILE", roots.to_str().unwrap())])
    };
    until("the account's right", || refreshed("again"), |ran| ran.code == 0);
    refreshed("revoked").fails(1, "refreshing failed");
}

/// A wait for the objects in a file, by the reader, with few file descriptors.
fn limited_wait(cluster: &Cluster, file: &Path, timeout: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_rollcall")]);
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig("reader"));
    command.args(["wait", "--allow-empty", "--timeout", timeout, "-f"]).arg(file);
    command
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn five_hundred_objects_are_followed_by_one_watch_for_each_namespace() {
    let cluster = Cluster::start();
    cluster.kubectl("create namespace shop");
    allow_reader(&cluster, "objects", "--verb get,watch --resource xdsconfigs");
    let in_namespace = |number: usize| {
        with(object(&format!("x{number}"), &[]), "metadata.namespace", ["default", "shop"][number % 2])
    };
    let file = cluster.kubeconfig("objects.json");
    fs::write(&file, list((0..500).map(in_namespace))).unwrap();
    cluster.kubectl(&format!("create --validate=false -f {}", file.display()));
    let count = |verb: &str| cluster.audit_of("reader").iter().filter(|request| request.verb == verb).count();

    let mut wait = Process::spawn(&mut limited_wait(&cluster, &file, "90s"));
    let seen = || wait.log().matches("No status has been written").count();
    until("a look at every object", seen, |seen| *seen == 500);
    // The audit log has a line for the start of a watch and one for its end.
    until("two watches that were renewed", || count("watch"), |lines| *lines >= 6);
    sleep(Duration::from_secs(1));
    let reads = count("get");
    assert!((500..750).contains(&reads) && count("watch") == 6, "{reads} reads, {} lines", count("watch"));
    let _server = cluster.serve("");
    assert!(wait.wait().success(), "{}", wait.log());
    // The API server may drop a watch in such a burst, and a second of polls follows.
    assert!(count("get") < reads + 500, "the watches brought no verdict");
    assert!(cluster.audit_of("reader").iter().all(|request| request.code == 200));

    assert_eq!(run(&mut limited_wait(&cluster, &file, "0s"), "").ok().matches("0/0").count(), 500);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn objects_are_polled_beyond_the_limit_of_watches_and_without_the_right_to_watch() {
    let cluster = Cluster::start();
    let namespaces: Vec<_> = (0..40).map(|number| format!("n{number}")).collect();
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    cluster.try_kubectl("create -f -", &list(namespaces.iter().map(namespace))).ok();
    let file = cluster.kubeconfig("objects.json");
    fs::write(
        &file,
        list(namespaces.iter().map(|name| with(object("x", &[]), "metadata.namespace", &**name))),
    )
    .unwrap();
    let _server = cluster.serve("");
    let watches =
        |code| cluster.audit_of("reader").iter().filter(|it| it.verb == "watch" && it.code == code).count();

    for (verb, code, expected) in [("get", 403, 40), ("watch", 200, 32)] {
        allow_reader(&cluster, verb, &format!("--verb {verb} --resource xdsconfigs --resource-name x"));
        until(
            "the right",
            || cluster.try_kubectl(&format!("auth can-i {verb} xdsconfigs/x --as reader"), ""),
            |ran| ran.code == 0,
        );
        let mut wait = Process::spawn(&mut limited_wait(&cluster, &file, "90s"));
        until("the watches", || watches(code), |lines| *lines >= expected);
        sleep(Duration::from_secs(1));
        assert!(code == 403 || watches(code) == expected, "{}", watches(code));
        cluster.kubectl(&format!("create -f {}", file.display()));
        assert!(wait.wait().success(), "{}", wait.log());
        cluster.kubectl("delete xds --all -A --wait=false");
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn labels_select_objects_and_only_a_silent_server_is_asked_after() {
    let cluster = Cluster::start();
    for (name, app) in [("a", "web"), ("b", "db")] {
        cluster.apply(with(object(name, &[]), "metadata.labels", json!({"app": app})));
    }
    cluster.run("wait xds -l app=web --timeout 0s").fails(4, "Is the server running");
    let server = cluster.serve("");
    for ask in [&(|words: &str| cluster.run(words)) as &dyn Fn(&str) -> Ran, &|words| server.ask(words)] {
        let names = |words| {
            let list: Value = serde_json::from_str(&ask(words).ok()).unwrap();
            items(&list).map(|it| it["name"].clone()).collect::<Value>()
        };
        assert_eq!(names("wait xds --all --allow-empty -o json"), json!(["a", "b"]));
        assert_eq!(names("wait xds -A -l app=web --allow-empty -o json"), json!(["a"]));
        assert_eq!(names("status xds -l app!=web -o json"), json!(["b"]));
        ask("wait xds -l app=typo").fails(1, "there is no xds with the labels app=typo");
        let ran = ask("wait xds/a --generation 2 --timeout 0s");
        assert!(ran.code == 4 && !ran.err.contains("Is the server running"), "{ran:?}");
    }
}
