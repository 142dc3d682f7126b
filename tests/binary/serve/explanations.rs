//! What the commands say when an object is not simply up to date.

use rollcall::{
    model::resource::Protocol,
    sim::{
        self, Proxy,
        client::{Client, Pace},
    },
};
use serde_json::json;

use super::{RUNTIME, Served};
use crate::support::{
    config::{cluster, listener, object, routes, with},
    gate,
};

#[test]
fn no_proxies_says_whether_the_namespace_the_selector_or_the_subscriptions_are_the_cause() {
    let unused =
        with(object("x", &[routes("r", "c")]), "spec.selector", json!({"matchLabels": {"app": "web"}}));
    let served = Served::start(&[("x.json", unused.to_string())], "");
    let connect = |namespace, app| {
        let (_runtime, node) = (RUNTIME.enter(), sim::node(namespace, app, &[("app", app)]));
        Client::start(([127, 0, 0, 1], served.server.xds).into(), node, Proxy::new(Protocol::Delta))
    };
    let says =
        |cause| served.server.await_verdict("x", &format!("1 NoProxies: 0/0 proxies up to date. {cause}"));
    let _elsewhere = connect("other", "web");
    says("No proxy of namespace default is connected.");
    let _unselected = connect("default", "db");
    says("The selector matches no proxy");
    let _selected = connect("default", "web");
    says("None of the proxies that it selects asks for its resources.");
}

#[test]
fn a_timeout_names_who_is_behind_and_why() {
    let served =
        Served::start(&[("x.json", object("x", &[cluster("c", 1)]).to_string())], "--proxy-grace 1h");
    let [slow, gone] = ["slow", "gone"].map(|id| served.proxy(id, Protocol::Delta));
    served.server.await_verdict("x", "1 UpToDate: 2/2");
    slow.set_pace(Pace::Held);
    drop(gone);
    crate::support::until(
        "a disconnect",
        || served.server.ask("proxies").ok(),
        |it| it.contains("Disconnected"),
    );
    served.write("x.json", object("x", &[cluster("c", 2)]));
    let why = "Disconnected: default/gone. Every proxy has had generation 1 or later. \
        Behind: default/gone, default/slow. They have not ACKed this generation.\n";
    served.server.ask("wait xds/x --timeout 0s").fails(4, why);
    served.server.ask("wait xds/x --generation 9 --timeout 0s").fails(4, "It is still at generation 2.");
}

#[test]
fn a_warning_shows_in_status_and_shuts_a_strict_gate() {
    let dangling = object("x", &[listener("l", 8080, "r"), routes("r", "absent")]);
    let served = Served::start(&[("x.json", dangling.to_string())], "");
    let _proxy = served.proxy("p", Protocol::Delta);
    let status =
        |query: &str| gate::answer(gate::ask(served.server.http, &format!("x?timeout=1m&{query}"))).0;
    assert_eq!(
        ["", "strict=false", "strict=true", "strict", "strict=yes"].map(status),
        [200, 200, 409, 409, 400]
    );
    assert!(served.server.ask("status").ok().contains("UpToDate (warnings)"));
}
