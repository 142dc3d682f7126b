//! The rollout gate, as Argo Rollouts and Flagger call it.

use std::{fs, net::TcpStream};

use rollcall::{
    model::resource::Protocol::{Delta, StateOfTheWorld},
    sim::client::Pace,
};
use serde_json::{Value, json};

use crate::{
    serve::{Served, has_cluster, yaml},
    support::{
        config::{cluster, object, refused_cluster},
        gate::{answer, ask, is_waiting},
        send, until,
    },
};

fn gate(served: &Served, what: &str) -> (u16, Value) {
    answer(ask(served.server.http, what))
}

#[test]
fn the_gate_opens_at_its_threshold_and_answers_as_the_object_route_does() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    assert_eq!(gate(&served, "x").0, 504, "an object that reaches no proxy has not converged");
    let (_quick, slow) = (served.proxy("quick", Delta), served.proxy("slow", StateOfTheWorld));
    served.server.await_verdict("x", "1 UpToDate: 2/2");
    assert_eq!(gate(&served, "x?threshold=&timeout="), (200, served.server.view("x")));

    slow.set_pace(Pace::Held);
    served.write("x.yaml", yaml("x", &["b"]));
    let (status, view) = gate(&served, "x?threshold=0.5&timeout=1m");
    assert_eq!(
        (status, &view["generation"], &view["waitingFor"]),
        (200, &json!(2), &json!(["default/slow"]))
    );
    assert_eq!(gate(&served, "x?timeout=200ms"), (504, view));

    let flagger = json!({"name": "web", "namespace": "other", "phase": "Progressing", "metadata": {"threshold": "0.1"}});
    let request = "POST /api/v1/gate/xdsconfigs/default/x?timeout=1m";
    let waiting = send("localhost", served.server.http, request, &flagger.to_string()).unwrap();
    assert!(is_waiting(&waiting));
    slow.set_pace(Pace::PROMPT);
    assert_eq!(answer(waiting).0, 200);
}

#[test]
fn the_gate_straight_after_a_save_is_never_opened_by_the_generation_before() {
    let served = Served::start(&[("x.yaml", yaml("x", &["c0"]))], "");
    let proxy = served.proxy("a", Delta);
    for edit in 1..10 {
        served.write("x.yaml", yaml("x", &[&format!("c{edit}")]));
        assert_eq!(gate(&served, "x?timeout=1m").0, 200);
        assert!(has_cluster(&proxy, &format!("c{edit}")));
    }
}

#[test]
fn the_gate_fails_at_once_on_a_generation_that_cannot_converge_even_one_that_came_during_the_wait() {
    let served = Served::start(&[("x.json", object("x", &[cluster("a", 1)]).to_string())], "");
    let waiting = ask(served.server.http, "x?timeout=10m");
    assert!(is_waiting(&waiting));
    served.write("x.json", object("x", &[json!({"@type": "unknown"})]));
    let (status, view) = answer(waiting);
    assert_eq!((status, &view["generation"]), (409, &json!(2)));

    let _proxy = served.proxy("a", Delta);
    served.write("x.json", object("x", &[refused_cluster("a")]));
    let (status, view) = gate(&served, "x?threshold=0.5&timeout=10m");
    assert_eq!((status, &view["rejections"][0]["proxy"]), (409, &json!("default/a")));
}

#[test]
fn the_gate_waits_for_an_object_to_come_and_stays_shut_on_one_that_is_deleted_or_unreadable() {
    let served = Served::start(&[], "");
    let proxy = served.proxy("a", Delta);
    let (status, failure) = gate(&served, "x");
    assert_eq!((status, &failure["reason"]), (404, &json!("NoSuchObject")));
    let waiting = ask(served.server.http, "x?timeout=1m");
    assert!(is_waiting(&waiting));
    served.write("x.yaml", yaml("x", &["a"]));
    assert_eq!(answer(waiting).0, 200);

    served.write("x.yaml", "kind: [");
    assert_eq!(gate(&served, "x").0, 504);
    served.write("x.yaml", yaml("x", &["a"]));
    assert_eq!(gate(&served, "x?timeout=1m").0, 200);
    proxy.set_pace(Pace::Held);
    fs::remove_file(served.path("x.yaml")).unwrap();
    let (status, view) = gate(&served, "x");
    assert_eq!((status, &view["deleted"]), (504, &json!(true)));
}

#[test]
fn the_gate_says_what_is_wrong_with_a_parameter() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    for (query, advice) in [
        ("threshold=99", "such as 0.99"),
        ("threshold=0", "above 0"),
        ("threshold=NaN", "above 0"),
        ("timeout=30", "with its unit"),
        ("timeout=11m", "at most 10m"),
        ("treshold=0.5", "are strict, threshold and timeout"),
    ] {
        let (status, failure) = gate(&served, &format!("x?{query}"));
        assert!(status == 400 && failure["message"].as_str().unwrap().contains(advice), "{query}: {failure}");
    }
}

#[test]
fn waiters_are_limited_give_up_their_places_by_hanging_up_and_end_with_the_server() {
    let mut served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let mut waiters: Vec<TcpStream> = (0..500).map(|_| ask(served.server.http, "x?timeout=10m")).collect();
    // A probe may itself take the place of a waiter that the server has yet to read.
    let probe = || {
        waiters.push(ask(served.server.http, "x?timeout=10m"));
        gate(&served, "x").0
    };
    until("a refusal", probe, |status| *status == 429);
    waiters.truncate(1);
    until("a free place", || gate(&served, "x").0, |status| *status == 504);
    served.server.stop();
    let (status, failure) = answer(waiters.remove(0));
    assert_eq!((status, &failure["message"]), (503, &json!("the server is stopping")));
}
