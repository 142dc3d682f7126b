//! Who gets a Secret, and what a broken one does.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rollcall::{
    model::resource::{ObjectRef, Protocol, ResourceType},
    sim::{Ask, Fault},
};
use serde_json::json;

use crate::{
    engine::world::{BOTH, SECOND, World, subscribe},
    support::{
        config::with,
        pki::Ca,
        referents::{edge, excerpt, secret, tls_secret, with_client_ca},
    },
};

/// How many secrets the peer has been sent.
fn sent(world: &World, peer: usize) -> usize {
    let updates = world.peers[peer].received.iter().filter(|update| update.ty == ResourceType::Secret);
    updates.map(|update| update.resources.len()).sum()
}

#[test]
fn only_a_trusted_proxy_that_the_object_selects_gets_it_whatever_others_claim() {
    for protocol in BOTH {
        let (mut world, pair) = World::with_edge(protocol);
        let web = world.join_trusted("web", protocol, &[("app", "web")]);
        world.apply(&with(edge("checkout", "tls"), "spec.selector.matchLabels.app", "web"));
        world.pass(2 * SECOND);
        assert!(world.has_certificate(web, &pair));
        let last =
            world.peers[web].received.iter().rfind(|it| it.ty == ResourceType::Secret).unwrap().clone();
        for (id, labels, is_trusted) in [
            ("web", &[("app", "web")][..], false),
            ("web", &[], true),
            ("other/web", &[("app", "web")], true),
            ("rollcall-system/web", &[("app", "web")], true),
        ] {
            for names in [["edge-cert"], ["*"]] {
                let peer = world.add(id, protocol, labels);
                (world.peers[peer].is_trusted, world.peers[peer].stalled) = (is_trusted, true);
                world.open(peer);
                let declared = [("edge-cert".to_owned(), last.resources[0].0.clone())].into();
                world.send(
                    peer,
                    Ask {
                        version: last.version.clone(),
                        declared,
                        ..subscribe(ResourceType::Secret, &names)
                    },
                );
                world.pass(3 * SECOND);
                assert_eq!(sent(&world, peer), 0, "{id} {labels:?} {is_trusted} {names:?}");
                world.disconnect(peer);
            }
        }
    }
}

#[test]
fn the_object_says_why_a_secret_is_not_sent() {
    let pair = Ca::generate().server();
    for (namespace, proxy, is_trusted, cause) in [
        (
            "default",
            "a",
            false,
            "Secret default/tls is not sent to default/a, which has no client certificate.",
        ),
        (
            "shop",
            "shop/a",
            true,
            "Secret shop/tls is not served, because the server lacks --secret-namespace shop.",
        ),
        (
            "rollcall-system",
            "a",
            true,
            "Secret rollcall-system/tls is in the root namespace, whose Secrets are never served.",
        ),
    ] {
        let mut world = World::audited();
        let mut object = with(edge("checkout", "tls"), "metadata.namespace", namespace);
        object["spec"]["resources"].as_array_mut().unwrap().truncate(2);
        world.set_secret(&with(tls_secret("tls", &pair), "metadata.namespace", namespace));
        world.apply(&object);
        let peer = world.add(proxy, Protocol::Delta, &[]);
        world.peers[peer].is_trusted = is_trusted;
        world.connect(peer);
        world.pass(2 * SECOND);
        world.expect(&format!("{namespace}/edge"), &format!("1 Blocked: 0/1 proxies up to date. {cause}"));
        assert_eq!(sent(&world, peer), 0);
    }
}

#[test]
fn a_broken_or_deleted_secret_leaves_old_and_new_proxies_on_the_last_good_one() {
    let (mut world, good) = World::with_edge(Protocol::Delta);
    let other = Ca::generate().server();
    for (data, cause) in [
        (Some(json!({"tls.crt": other.cert, "tls.key": good.key})), "has a tls.key that does not belong"),
        (
            Some(json!({"tls.crt": &other.cert[..200], "tls.key": other.key})),
            "has a broken tls.crt: it is cut short",
        ),
        (Some(json!({"tls.crt": other.cert, "tls.key": ""})), "has a broken tls.key"),
        (Some(json!({"tls.crt": other.cert})), "has no tls.key"),
        (Some(json!({"ca.crt": other.cert})), "has lost its tls.crt and tls.key"),
        (None, "does not exist, or lacks the label"),
    ] {
        match data {
            Some(data) => world.set_secret(&secret("tls", &data)),
            None => world.engine.delete_secret(&ObjectRef::new("default", "tls")),
        }
        let newcomer =
            world.join_trusted(&format!("new-{}", world.peers.len()), Protocol::StateOfTheWorld, &[]);
        assert!(world.has_certificate(0, &good) && world.has_certificate(newcomer, &good), "{cause}");
        let verdict = world.verdict("edge");
        assert!(verdict.starts_with("1 Blocked") && verdict.contains(cause), "{verdict}");
        assert!(
            verdict.ends_with("Proxies keep the last good one.")
                && !world.secret_verdict().contains("UpToDate")
        );
    }
    world.set_secret(&tls_secret("tls", &other));
    world.run();
    world.expect("edge", "1 UpToDate: 7/7");
    assert_eq!(world.secret_verdict(), "1 UpToDate: 7/7 proxies up to date.");
}

#[test]
fn a_certificate_that_a_proxy_refuses_stays_rejected_until_the_next() {
    for protocol in BOTH {
        let (mut world, good) = World::with_edge(protocol);
        let [bad, next] = [(); 2].map(|()| Ca::generate().server());
        let mark = excerpt(&bad.cert).to_owned();
        world.peers[0].proxy.set_judge(Arc::new(move |_, loaded| {
            String::from_utf8_lossy(&loaded.body).contains(&mark).then(|| Fault::Unnamed("too weak".into()))
        }));
        world.set_secret(&tls_secret("tls", &bad));
        world.run();
        for _ in 0..100 {
            world.advance(world.now + SECOND);
            loop {
                let verdicts = [world.verdict("edge"), world.secret_verdict()];
                assert!(
                    verdicts.iter().all(|it| it.starts_with("1 Rejected") && it.contains("too weak")),
                    "{verdicts:?}"
                );
                if !world.step() {
                    break;
                }
            }
        }
        assert!(world.has_certificate(0, &good));
        world.set_secret(&tls_secret("tls", &next));
        world.run();
        assert!(world.has_certificate(0, &next));
        world.expect("edge", "1 UpToDate: 1/1");
        assert_eq!(world.secret_verdict(), "1 UpToDate: 1/1 proxies up to date.");
    }
}

/// The proxy behaves as Envoy does: while it keeps a bad certificate, it refuses the CA of the same TLS context.
#[test]
fn a_repaired_certificate_is_not_held_up_by_the_ca_beside_it() {
    for (protocol, wait) in BOTH.into_iter().flat_map(|protocol| [0, 15, 45].map(|wait| (protocol, wait))) {
        let ((mut world, _), peer) = (World::with_edge(protocol), 0);
        let [bad, good] = [(); 2].map(|()| Ca::generate().server());
        let new_ca = || secret("ca", &json!({"ca.crt": Ca::generate().pem()}));
        world.set_secret(&new_ca());
        world.apply(&with_client_ca(edge("checkout", "tls"), "ca"));
        world.pass(2 * SECOND);
        world.expect("edge", "2 UpToDate: 1/1");
        let (mark, keeps_bad) = (excerpt(&bad.cert).to_owned(), AtomicBool::new(false));
        world.peers[peer].proxy.set_judge(Arc::new(move |key, loaded| {
            if &*key.name == "edge-cert" {
                keeps_bad.store(String::from_utf8_lossy(&loaded.body).contains(&mark), Relaxed);
            }
            let is_refused = key.ty == ResourceType::Secret && keeps_bad.load(Relaxed);
            is_refused.then(|| Fault::Unnamed("no name".into()))
        }));
        world.set_secret(&tls_secret("tls", &bad));
        world.set_secret(&new_ca());
        world.run();
        world.pass(wait * SECOND);
        world.expect("edge", "2 Rejected");
        assert!(world.secret_verdict().starts_with("1 Rejected"));
        world.set_secret(&tls_secret("tls", &good));
        world.run();
        world.expect("edge", "2 UpToDate: 1/1");
        assert!(world.has_certificate(peer, &good));
    }
}

#[test]
fn a_key_never_travels_as_a_certificate() {
    let (mut world, _) = World::with_edge(Protocol::Delta);
    let pair = Ca::generate().server();
    let combined = format!("{}{}", pair.key, pair.cert.replace('\n', "\r\n"));
    world.set_secret(&secret("other", &json!({"tls.crt": combined, "tls.key": combined})));
    for (key, verdict) in [("tls.crt", "2 UpToDate"), ("tls.key", "3 Blocked")] {
        let from = json!([{"name": "edge-cert", "secret": "other", "key": key}]);
        world.apply(&with(edge("checkout", "tls"), "spec.secretsFrom", from));
        world.pass(2 * SECOND);
        world.expect("edge", verdict);
    }
    assert!(world.has_certificate(0, &pair));
    let bodies = world.peers[0].received.iter().flat_map(|update| &update.resources);
    assert!(!bodies.map(|(_, body)| String::from_utf8_lossy(body)).any(|it| it.contains(excerpt(&pair.key))));
}
