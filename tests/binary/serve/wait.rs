//! `wait --server`, and the gate where it behaves alike.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use rollcall::{model::resource::Protocol::Delta, sim::client::Pace};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    serve::{RUNTIME, Served, has_cluster, yaml},
    support::{
        free_port,
        gate::{answer, ask, is_waiting},
        process::{Process, rollcall, run},
    },
};

#[test]
fn without_a_namespace_the_kubeconfigs_is_used_and_its_credentials_are_not() {
    let in_shop = yaml("x", &["a"]).replace("metadata:\n", "metadata:\n  namespace: shop\n");
    let served = Served::start(&[("x.yaml", in_shop)], "");
    let home = TempDir::new().unwrap();
    let path = home.path().join(".kube/config");
    fs::create_dir(home.path().join(".kube")).unwrap();
    let context =
        |name: &str| json!({"name": name, "context": {"cluster": "none", "user": "me", "namespace": name}});
    let user = json!({"name": "me", "user": {"exec": {"command": "/nonexistent"}}});
    let kubeconfig =
        json!({"current-context": "shop", "contexts": [context("shop"), context("bank")], "users": [user]});
    fs::write(&path, kubeconfig.to_string()).unwrap();
    let with_variable = |words: &str| {
        let paths = format!("/nonexistent:{}", path.display());
        run(served.server.command_for(words).env("KUBECONFIG", paths), "")
    };

    with_variable("wait xds/x --allow-empty").ok();
    with_variable("wait xds/x --for delete --timeout 0s").fails(4, "It has not been deleted.");
    assert!(with_variable("status").ok().contains("NoProxies"));
    with_variable("wait xds/x --context bank --timeout 0s").fails(4, "Looked in namespace bank.");
    with_variable("status xds/x --context bank").fails(1, "there is no XdsConfig bank/x");
    with_variable("wait xds/x --context bank -n shop --allow-empty").ok();
    with_variable("wait xds/x --context typo").fails(1, r#"no context "typo""#);
    served.server.ask(&format!("status xds/x --kubeconfig {}", path.display())).ok();
    run(served.server.command_for("status xds/x").env_remove("KUBECONFIG").env("HOME", home.path()), "").ok();
    served.server.ask("wait xds/x --timeout 0s").fails(4, "Looked in namespace default.");

    fs::write(&path, "users: [{name: me, user: {token: hunter2}}]]\n").unwrap();
    let refused = with_variable("wait xds/x");
    assert!(!refused.err.contains("hunter2"), "{refused:?}");
    refused.fails(1, "does not parse near line 1");
    fs::write(&path, "contexts: [").unwrap();
    with_variable("wait xds/x").fails(1, "name one with -n");
}

#[test]
fn a_deletion_succeeds_only_for_an_object_and_a_proxy_that_the_server_has_seen() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let (_quick, slow) = (served.proxy("quick", Delta), served.proxy("slow", Delta));
    served.server.await_verdict("x", "1 UpToDate: 2/2");
    let wait = |words: &str| served.server.ask(&format!("wait --for delete {words}"));
    wait("xds/typo").fails(1, "never seen XdsConfig default/typo");
    wait("xds/typo --ignore-not-found").ok();

    slow.set_pace(Pace::Held);
    fs::remove_file(served.path("x.yaml")).unwrap();
    wait("xds/x --proxy quick --timeout 90s").ok();
    wait("xds/x --proxy slow --timeout 0s").fails(4, "still hold it: 1");
    wait("xds/x --proxy typo").fails(1, "never seen a proxy typo");
    slow.set_pace(Pace::PROMPT);
    wait("xds/x --timeout 90s").ok();
    assert!(!has_cluster(&slow, "a"));

    wait("xds/x").ok();
    wait("xds/x --proxy slow").ok();
    wait("xds/x --proxy typo").fails(1, "never seen a proxy typo");
    wait("xds/x --proxy typo --ignore-not-found").ok();
}

#[test]
fn a_wait_and_a_gate_end_while_edits_go_on_and_a_proxy_stays_behind() {
    let served = Served::start(&[("x.yaml", yaml("x", &["c0"]))], "");
    let (_quick, slow) = (served.proxy("quick", Delta), served.proxy("slow", Delta));
    served.server.await_verdict("x", "1 UpToDate: 2/2");
    slow.set_pace(Pace::Held);
    let edit = |number: usize| {
        let clusters: Vec<_> = (0..=number).map(|cluster| format!("c{cluster}")).collect();
        served.write(".next", yaml("x", &clusters.iter().map(String::as_str).collect::<Vec<_>>()));
        fs::rename(served.path(".next"), served.path("x.yaml")).unwrap();
        served.server.ask("status xds/x").ok();
    };
    edit(1);
    let mut waits = ["", "--proxy slow", "--strict"].map(|flags| {
        Process::spawn(&mut served.server.command_for(&format!("wait xds/x --timeout 90s {flags}")))
    });
    let gate = ask(served.server.http, "x?timeout=90s");
    for wait in &waits {
        wait.await_log("proxies up to date.");
    }
    edit(2);
    assert!(is_waiting(&gate) && waits.iter_mut().all(Process::is_running));

    slow.set_pace(Pace::After(Duration::from_secs(1)));
    gate.set_nonblocking(true).unwrap();
    for number in 3.. {
        if gate.peek(&mut [0]).is_ok() && !waits.iter_mut().any(Process::is_running) {
            break;
        }
        edit(number);
        std::thread::sleep(Duration::from_millis(100));
    }
    gate.set_nonblocking(false).unwrap();
    assert!(has_cluster(&slow, "c1"));
    assert_eq!(answer(gate).0, 200);
    for wait in &mut waits {
        assert!(wait.wait().success(), "{}", wait.log());
    }
}

#[test]
fn files_lose_no_object_silently_and_config_for_proxies_that_nothing_tracks_fails() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let object = |api: &str, kind: &str| {
        format!("---\n{{apiVersion: {api}, kind: {kind}, metadata: {{name: web}}}}\n")
    };
    let others = yaml("x", &["a"]) + &object("v1", "Service") + &object("example.com/v1", "Widget");
    let wait = |flags: &str, files: &str| {
        run(&mut served.server.command_for(&format!("wait -f - --allow-empty {flags}")), files)
    };
    let ran = wait("", &others);
    let named =
        ["Service web", "Widget web"].map(|label| ran.err.contains(&format!("Not waiting for {label}")));
    assert!(ran.code == 0 && named == [true; 2], "{ran:?}");

    let with_route = others.clone() + &object("gateway.networking.k8s.io/v1", "HTTPRoute");
    wait("", &with_route).fails(1, "HTTPRoute web is config for proxies, and nothing tracks it");
    let ran = wait("--skip httproute", &with_route);
    assert!(ran.code == 0 && ran.err.contains("Not waiting for HTTPRoute web: --skip"), "{ran:?}");
    wait("", &(others.clone() + &object("networking.istio.io/v1", "VirtualService")))
        .fails(1, "does not track");
    wait("--skip xds", &others).fails(1, "no object of a kind that rollcall tracks");
}

#[test]
fn a_wait_for_a_drain_outlasts_true_and_is_refused_where_nothing_can_tell() {
    let draining = |count: u64| {
        let (code, mut view) = verdict(1, "True", "UpToDate");
        view["conditions"][0]["message"] = json!("2/2 proxies up to date.");
        (view["progress"], view["draining"]) = (json!({"acked": 2, "total": 2}), json!(count));
        (code, view)
    };
    let server = Scripted::start(free_port(), vec![draining(2), draining(1), draining(0)]);
    run(&mut server.command("wait xds/x --for drain"), "").ok();
    assert_eq!(server.reads.lock().len(), 3);
    run(&mut server.command("wait virtualservice/x --for drain"), "").fails(1, "only for XdsConfigs");
    run(&mut rollcall("wait xds/x --for drain --threshold 0.5"), "").fails(1, "add --server");
}

/// A stand-in for a server, which gives each reply in turn to reads of objects, and then the last for ever.
struct Scripted {
    port: u16,
    /// When each read came, and whether it was fresh.
    reads: Arc<Mutex<Vec<(Instant, bool)>>>,
}

impl Scripted {
    fn start(port: u16, replies: Vec<(u16, Value)>) -> Self {
        let reads = Arc::<Mutex<Vec<_>>>::default();
        let log = reads.clone();
        let reply = move |request: Request| -> Response {
            if request.uri().path().ends_with("/kinds") {
                return Json(json!([])).into_response();
            }
            if request.uri().path().contains("/changes/") {
                return StatusCode::FORBIDDEN.into_response();
            }
            let mut log = log.lock();
            let (code, body) = replies[log.len().min(replies.len() - 1)].clone();
            log.push((Instant::now(), request.uri().query() == Some("fresh=true")));
            let retry_after = (code == 429).then_some([("retry-after", "2")]);
            (StatusCode::from_u16(code).unwrap(), retry_after, Json(body)).into_response()
        };
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        listener.set_nonblocking(true).unwrap();
        RUNTIME.spawn(async move {
            let router = Router::new().fallback(move |request| std::future::ready(reply(request)));
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await
        });
        Self { port, reads }
    }

    fn command(&self, words: &str) -> std::process::Command {
        rollcall(&format!("{words} --server 127.0.0.1:{}", self.port))
    }
}

fn verdict(generation: i64, status: &str, reason: &str) -> (u16, Value) {
    let condition =
        json!({"type": "Reconciled", "status": status, "reason": reason, "observedGeneration": generation});
    (200, json!({"kind": "XdsConfig", "uid": "one", "generation": generation, "conditions": [condition]}))
}

#[test]
fn a_server_that_is_down_broken_or_busy_is_asked_again_no_sooner_than_it_says() {
    for words in ["wait xds/x --timeout 90s", "status xds/x --timeout 90s"] {
        let port = free_port();
        let mut command = Process::spawn(&mut rollcall(&format!("{words} --server 127.0.0.1:{port}")));
        command.await_log("trying again");
        let broken = TcpListener::bind(("127.0.0.1", port)).unwrap();
        for reply in ["", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n["] {
            let (mut stream, _) = broken.accept().unwrap();
            BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
            stream.write_all(reply.as_bytes()).unwrap();
        }
        drop(broken);
        let server = Scripted::start(
            port,
            vec![(429, json!({})), (502, json!("html")), verdict(1, "True", "UpToDate")],
        );
        assert!(command.wait().success(), "{}", command.log());
        let reads = server.reads.lock();
        assert!(reads[1].0 - reads[0].0 >= Duration::from_secs(2), "{words}");
    }
    let down = format!("wait xds/x --timeout 200ms --server 127.0.0.1:{}", free_port());
    run(&mut rollcall(&down), "").fails(4, "Timed out after 200ms. cannot reach");
    let busy = Scripted::start(free_port(), vec![(500, json!({"message": "broken"}))]);
    run(&mut busy.command("wait xds/x --timeout 0s"), "").fails(4, "500 Internal Server Error: broken");
    run(&mut busy.command("status --timeout 200ms"), "").fails(1, "500 Internal Server Error: broken");
    for code in [401, 403] {
        let refusing = Scripted::start(free_port(), vec![(code, json!({"message": "no"}))]);
        run(&mut refusing.command("wait xds/x"), "").fails(1, &code.to_string());
        assert_eq!(refusing.reads.lock().len(), 1);
    }
}

#[test]
fn a_replica_that_is_behind_cannot_end_a_wait_with_an_earlier_generation() {
    let pending = || verdict(5, "False", "Propagating");
    let replies = vec![
        pending(),
        verdict(4, "True", "UpToDate"),
        pending(),
        (503, json!({"message": "no leader"})),
        pending(),
        verdict(5, "False", "Rejected"),
    ];
    let server = Scripted::start(free_port(), replies);
    run(&mut server.command("wait xds/x --timeout 90s"), "").fails(3, "");
    let fresh: Vec<_> = server.reads.lock().iter().map(|(_, is_fresh)| *is_fresh).collect();
    assert_eq!(fresh, [true, false, true, false, true, false]);
}

#[test]
fn five_hundred_objects_fit_in_few_files_and_each_is_looked_at_even_with_no_time() {
    let files: Vec<_> =
        (0..500).map(|number| yaml(&format!("x{number}"), &[&format!("c{number}")])).collect();
    let served = Served::start(&[("all.yaml", files.join("---\n"))], "");
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_rollcall")]);
    command.args(["wait", "--allow-empty", "--timeout=0s", "-f"]);
    command.arg(served.path("all.yaml")).arg(format!("--server=127.0.0.1:{}", served.server.http));
    let out = run(command.env_clear().env("KUBECONFIG", "/nonexistent"), "").ok();
    assert_eq!(out.lines().filter(|line| line.contains("0/0")).count(), 500);
}
