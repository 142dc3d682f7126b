//! `rollcall proxies`, and what the live page is served.

use std::sync::Arc;

use rollcall::{
    model::resource::Protocol::{Delta, StateOfTheWorld},
    sim,
    sim::{
        Fault, Proxy,
        client::{Client, Pace},
    },
};
use serde_json::{Value, json};

use crate::{
    serve::{RUNTIME, Served, yaml},
    support::{
        get, http_as,
        process::{rollcall, run},
        until,
    },
};

const ODD: &str = "a b+%2F?#/..\u{1b}[2J";

/// On `x`, `web` is up to date, `slow` is behind, and [`ODD`] has refused it. Nothing reaches `shop/web`.
fn troubled() -> (Served, [Client; 4]) {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"])), ("b.yaml", yaml("b", &["b"]))], "");
    let _runtime = RUNTIME.enter();
    let xds = ([127, 0, 0, 1], served.server.xds).into();
    let elsewhere = Client::start(xds, sim::node("shop", "web", &[]), Proxy::new(Delta));
    let fleet = [
        served.proxy("web", Delta),
        served.proxy("slow", StateOfTheWorld),
        served.proxy(ODD, Delta),
        elsewhere,
    ];
    served.server.await_verdict("x", "1 UpToDate: 3/3");
    until(
        "all of them",
        || served.server.ask("proxies").ok(),
        |table| table.matches("UpToDate").count() == 4,
    );
    fleet[1].set_pace(Pace::Held);
    fleet[2]
        .proxy()
        .set_judge(Arc::new(|_, loaded| loaded.body.ends_with(&[2]).then(|| Fault::Unnamed("no".into()))));
    served.write("x.yaml", yaml("x", &["a"]).replace("1s", "2s"));
    served.server.await_verdict("x", "2 Rejected: 1/3");
    (served, fleet)
}

fn read(served: &Served, path: &str) -> Value {
    serde_json::from_str(&get(served.server.http, path)).unwrap()
}

#[test]
fn proxies_lists_those_in_trouble_first_and_says_what_one_lacks() {
    let (served, _fleet) = troubled();
    let table = r"NAME                            SOURCE   STATE      PENDING   BLOCKED   REJECTED
default/a b+%2F?#/..\u{1b}[2J   ads      Rejected   0         0         1
default/slow                    ads      Pending    1         0         0
default/web                     ads      UpToDate   0         0         0
shop/web                        ads      UpToDate   0         0         0
";
    assert_eq!(served.server.ask("proxies").ok(), table);
    let listed: Value = serde_json::from_str(&served.server.ask("-n shop proxies -o json").ok()).unwrap();
    let expected = json!({"id": "shop/web", "sources": ["ads"], "connected": true, "state": "UpToDate", "pending": 0, "blocked": 0, "rejected": 0, "draining": 0});
    assert_eq!(listed, json!([expected]));

    let details = r"Proxy:    default/a b+%2F?#/..\u{1b}[2J
Source:   ads
State:    Rejected

NAMESPACE   NAME          GENERATION   STATE      MESSAGE
default     xdsconfig/x   2            Rejected   no
default     xdsconfig/b   1            UpToDate
";
    assert_eq!(run(served.server.command_for("proxies").arg(ODD), "").ok(), details);
    let slow: Value = serde_json::from_str(&served.server.ask("proxies slow -o json").ok()).unwrap();
    let lacked = json!({"kind": "XdsConfig", "resource": "xdsconfigs", "namespace": "default", "name": "x", "generation": 2, "state": "Pending"});
    assert_eq!((&slow["id"], &slow["objects"]["items"][0]), (&json!("default/slow"), &lacked));

    for words in ["proxies shop/web", "proxies web -n shop", "proxy-status web.shop"] {
        assert!(served.server.ask(words).ok().starts_with("Proxy:    shop/web\n"), "{words}");
    }
    served.server.ask("proxies web").fails(1, "web may mean default/web, shop/web");
    served.server.ask("proxies nobody").fails(1, "no proxy nobody is connected");
    run(&mut rollcall("proxies --context prod"), "").fails(1, "kubectl port-forward");
}

#[test]
fn the_pages_lists_are_sorted_filtered_and_cut_on_the_server() {
    let (served, _fleet) = troubled();
    let first = read(&served, "/api/internal/objects?limit=1");
    assert_eq!((&first["items"][0]["name"], &first["items"][1]), (&json!("x"), &Value::Null));
    assert_eq!((&first["matched"], &first["groups"]), (&json!(2), &json!({"Trouble": 1, "Done": 1})));
    assert_eq!(read(&served, "/api/internal/objects?filter=XDS+default/b")["matched"], 1);
    assert_eq!(read(&served, "/api/v1/proxies?group=UpToDate&offset=1")["items"][0]["id"], "shop/web");

    let rollouts = read(&served, "/api/v1/rollouts/xdsconfigs/default/x?filter=pending");
    assert_eq!(
        rollouts["rejections"],
        json!([{"error": "no", "count": 1, "proxies": [format!("default/{ODD}")]}])
    );
    assert_eq!(
        rollouts["behind"]["items"],
        json!([{"id": "default/slow", "state": "Pending", "error": null}])
    );
    assert_eq!(
        [&rollouts["history"][0]["reason"], &rollouts["history"][1]["reason"]],
        ["Rejected", "UpToDate"]
    );

    for query in ["limit=-1", "ofset=1", &format!("filter={}", "a+".repeat(17))] {
        let (status, reply) =
            http_as("localhost", served.server.http, &format!("/api/v1/proxies?{query}")).unwrap();
        assert!(status == 400 && reply.contains("BadRequest"), "{reply}");
    }
}

#[test]
fn every_file_of_the_page_is_served_under_a_strict_policy() {
    let served = Served::start(&[], "");
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page/src")).unwrap() {
        let file = file.unwrap();
        let path = format!("/page/{}", file.file_name().display()).replace("page/index.html", "");
        let (_, reply) = http_as("localhost", served.server.http, &path).unwrap();
        assert!(reply.ends_with(&std::fs::read_to_string(file.path()).unwrap()), "{path} is not embedded");
        assert!(reply.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{path}");
    }
}
