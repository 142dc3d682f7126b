//! Commands that pick objects by kind and label.

use rollcall::{model::resource::Protocol, sim::client::Pace};
use serde_json::{Value, json};

use super::Served;
use crate::support::{
    config::{cluster, object, refused_cluster, with},
    json::{items, text},
};

fn labelled(name: &str, app: &str, resource: Value) -> String {
    with(object(name, &[resource]), "metadata.labels", json!({"app": app, "version": 2})).to_string()
}

/// Each object of a JSON list, with the reason of its verdict.
fn listed(out: &str) -> Vec<String> {
    let list: Value = serde_json::from_str(out).expect(out);
    let describe = |it: &Value| {
        let reconciled = crate::support::process::condition(&it["conditions"], "Reconciled");
        format!("{} {}", text(&it["name"]), text(&reconciled["reason"]))
    };
    items(&list).map(describe).collect()
}

#[test]
fn wait_and_status_take_kinds_and_labels() {
    let files =
        [("a.json", labelled("a", "web", cluster("a", 1))), ("b.json", labelled("b", "db", cluster("b", 1)))];
    let served = Served::start(&files, "");
    let (proxy, ask) = (served.proxy("p", Protocol::Delta), |words| served.server.ask(words));
    assert_eq!(listed(&ask("wait xds --all -o json").ok()), ["a UpToDate", "b UpToDate"]);
    assert_eq!(listed(&ask("status xds,xdsconfigs -l app!=web -o json").ok()), ["b UpToDate"]);
    assert_eq!(ask("wait xds -A -l app=db,version=2").ok(), "default xdsconfig/b: 1/1 proxies up to date.\n");

    // The server has yet to read this file when it is asked.
    proxy.set_pace(Pace::Held);
    served.write("c.json", labelled("c", "web", cluster("c", 1)));
    let ran = ask("wait xds -l app=web -o json --timeout 1s");
    assert_eq!(listed(&ran.out), ["a UpToDate", "c Propagating"]);
    ran.fails(4, "xdsconfig/c: Timed out");
    proxy.set_pace(Pace::PROMPT);

    served.write("b.json", labelled("b", "db", refused_cluster("b")));
    ask("wait xds -l app=web").ok();
    served.write("b.json", labelled("b", "db", json!({"name": "no type"})));
    ask("wait xds --all").fails(3, "xdsconfig/b: ");
}

#[test]
fn a_selection_of_nothing_or_in_the_wrong_form_fails() {
    let served = Served::start(&[("a.json", labelled("a", "web", cluster("a", 1)))], "");
    for (words, saying) in [
        ("wait xds -l app=typo", "there is no xds with the labels app=typo in namespace default"),
        ("wait xds --all -n other", "there is no xds in namespace other"),
        ("wait xds,vs --all --allow-empty", "this server does not track virtualservices"),
        ("wait xds/a --all", "take kinds"),
        ("wait xds,pod --all", "unknown kind \"pod\""),
        ("wait xds -l a=b=c", "it must be a label selector"),
        ("wait xds --all --for delete", "--for delete needs names"),
        ("status xds/a -l app=web", "-l goes with kinds"),
    ] {
        served.server.ask(words).fails(1, saying);
    }
}
