//! Services and Secrets in a directory.

use std::fs;

use envoy_types::pb::envoy::service::status::v3::ClientStatusRequest;
use prost::Message as _;
use rollcall::{
    model::resource::{Key, Protocol, ResourceType},
    sim::client::{Client, Pace},
};
use serde_json::json;
use walkdir::WalkDir;

use crate::{
    serve::Served,
    support::{
        csds, eventually, get,
        pki::{Ca, Pair},
        process::{rollcall, run},
        referents::{edge, excerpt, ready, secret, service, slice, tls_secret},
    },
};

fn has(client: &Client, ty: ResourceType, name: &str, text: &str) -> bool {
    client
        .proxy()
        .running(&Key::new(ty, name))
        .is_some_and(|it| String::from_utf8_lossy(&it.body).contains(text))
}

fn has_certificate(client: &Client, pair: &Pair) -> bool {
    has(client, ResourceType::Secret, "edge-cert", excerpt(&pair.cert))
}

fn serve(pair: &Pair, flags: &str) -> Served {
    let files = [
        ("edge.json", edge("checkout", "tls")),
        ("service.json", service("checkout")),
        ("slice.json", slice("checkout", 80, &[ready("10.0.0.1")])),
        ("secret.json", tls_secret("tls", pair)),
    ];
    Served::start(&files.map(|(name, object)| (name, object.to_string())), flags)
}

#[test]
fn files_are_followed_and_a_wait_for_the_secret_passes_only_on_its_present_content() {
    let [first, second] = [(); 2].map(|()| Ca::generate().server());
    let mut served = serve(&first, "--secret-namespace default");
    let proxies = [served.proxy("a", Protocol::Delta), served.proxy("b", Protocol::StateOfTheWorld)];
    served.server.await_verdict("edge", "1 UpToDate: 2/2");
    served.write("slice.json", slice("checkout", 80, &[ready("10.0.0.2")]));
    eventually("the new endpoint", || {
        proxies.iter().all(|it| has(it, ResourceType::Endpoints, "checkout", "10.0.0.2"))
    });

    proxies[1].set_pace(Pace::Held);
    served.write("secret.json", tls_secret("tls", &second));
    served.server.ask("wait secret/tls --timeout 1s").fails(4, "default/b");
    served.server.await_verdict("edge", "1 UpToDate: 2/2");
    proxies[1].set_pace(Pace::PROMPT);
    let said = served.server.ask(&format!("wait -f {}", served.path("secret.json").display())).ok();
    assert!(
        said.contains("secret/tls: 2/2") && proxies.iter().all(|it| has_certificate(it, &second)),
        "{said}"
    );

    served.write("secret.json", &tls_secret("tls", &first).to_string()[..700]);
    served.server.ask("wait secret/tls --timeout 1s").fails(4, "may be out of date");
    served.write("secret.json", secret("tls", &json!({"tls.crt": first.cert, "tls.key": second.key})));
    served.server.ask("wait secret/tls").fails(3, "does not belong");
    fs::remove_file(served.path("secret.json")).unwrap();
    served.server.ask("wait secret/tls --timeout 1s").fails(4, "does not exist");
    assert!(served.server.await_verdict("edge", "1 Blocked").ends_with("Proxies keep the last good one."));

    let mut shown = vec![
        csds::fetch(served.server.grpc, ClientStatusRequest::default()).unwrap().encode_to_vec(),
        get(served.server.http, "/api/v1/objects").into(),
    ];
    served.server.stop();
    shown.push(served.server.process.log().into());
    shown.extend(
        WalkDir::new(served.state()).into_iter().filter_map(|entry| fs::read(entry.unwrap().path()).ok()),
    );
    let shown = String::from_utf8_lossy(&shown.concat()).into_owned();
    assert!(
        shown.contains("edge-cert")
            && [&first, &second].iter().all(|pair| !shown.contains(excerpt(&pair.key)))
    );

    // The key was never stored, so only the proxies have it now.
    served.server.start_again();
    served.server.await_verdict("edge", "1 Blocked");
    assert!(proxies.iter().all(|it| has_certificate(it, &second)));
}

#[test]
fn secrets_are_off_unless_their_namespace_is_named() {
    let pair = Ca::generate().server();
    let served = serve(&pair, "");
    let proxy = served.proxy("a", Protocol::Delta);
    assert!(served.server.await_verdict("edge", "1 Blocked").contains("lacks --secret-namespace default"));
    served.server.ask("wait secret/tls").fails(1, "lacks --secret-namespace default");
    assert!(!has_certificate(&proxy, &pair));
    run(&mut rollcall("serve --dir . --secret-namespace rollcall-system"), "").fails(1, "root namespace");
}
