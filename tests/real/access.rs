//! The guards, with real tokens and real Envoys.

mod replicas;

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{cluster as envoy_cluster, object, with},
        eventually, get,
        pki::{Ca, SERVER_NAME, Volume, exchange, spiffe_id},
        process::{Server, rollcall, run},
        until,
    },
};

const XDS: &str = "xdsconfigs.rollcall.dev";
const SHOP: &str = "/api/v1/objects/xdsconfigs/shop/x";

fn config(namespace: &str, version: u32) -> Value {
    with(object("x", &[envoy_cluster(namespace, version)]), "metadata.namespace", namespace)
}

/// A server with every guard on, and an object `x` in each of `shop` and `bank`.
struct Guarded {
    server: Server,
    cluster: Cluster,
    ca: Ca,
    volume: Volume,
}

impl Guarded {
    fn start() -> Self {
        let (cluster, ca) = (Cluster::start(), Ca::generate());
        cluster.allow_reviews();
        for namespace in ["shop", "bank"] {
            cluster.kubectl(&format!("create namespace {namespace}"));
            cluster.apply(config(namespace, 1));
        }
        let volume = ca.server_volume();
        Self { server: cluster.serve(&volume.flags()), cluster, ca, volume }
    }

    #[track_caller]
    fn expect(&self, path: &str, token: Option<&str>, status: u16, saying: &str) {
        let reply = self.ca.https(self.server.http, path, token).unwrap();
        assert!(reply.0 == status && reply.1.contains(saying), "{path}: {}", reply.1);
    }

    fn reviews(&self) -> [usize; 2] {
        let audit = self.cluster.audit();
        ["tokenreviews", "subjectaccessreviews"]
            .map(|resource| audit.iter().filter(|request| request.resource == resource).count())
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_api_shows_a_caller_only_what_rbac_would() {
    let guarded = Guarded::start();
    let Guarded { cluster, server, volume, .. } = &guarded;
    let [getter, lister, everything, nobody] =
        ["getter", "lister", "everything", "nobody"].map(|name| cluster.account(name));
    cluster.grant("getter", "get", XDS, Some("shop"));
    cluster.grant("lister", "list", XDS, Some("shop"));
    cluster.grant("everything", "list", XDS, None);

    for (token, cause) in cluster.bad_tokens("getter") {
        guarded.expect(SHOP, token.as_deref(), 401, cause);
    }
    guarded.expect(SHOP, Some(&cluster.backdate(&getter, 60)), 200, "shop");
    let plain = std::net::TcpStream::connect(("127.0.0.1", server.http)).unwrap();
    assert_eq!(exchange(plain, SERVER_NAME, SHOP, Some(&getter)).unwrap().0, 401);

    for (token, path, status, saying) in [
        (
            &nobody,
            "objects/xdsconfigs/shop/x",
            403,
            "nobody may not get xdsconfigs.rollcall.dev/x in the namespace shop",
        ),
        (&getter, "objects/XDS/shop/x?proxy=a", 200, r#""counts":false"#),
        (&getter, "objects/xds/shop/y", 404, "NoSuchObject"),
        (&getter, "gate/xds/shop/x?timeout=0s", 504, "shop"),
        (&getter, "gate/xds/bank/x?timeout=0s", 403, "in the namespace bank"),
        (&getter, "objects/xds/bank/x", 403, "in the namespace bank"),
        (&getter, "objects/xds/%62ank/x", 403, "cluster-wide"),
        (&getter, "objects/xds/shop/..%2Fbank%2Fx", 403, "cluster-wide"),
        (&getter, "objects/xds/shop", 403, "may not list"),
        (&lister, "objects/xds/shop", 200, "shop"),
        (&lister, "objects/xds/bank", 403, "may not list"),
        (&lister, "objects/xds", 403, "cluster-wide"),
        (&lister, "objects", 403, "cluster-wide"),
        (&lister, "unheard-of", 403, "cluster-wide"),
        (&everything, "objects", 200, "bank"),
        (&everything, "unheard-of", 404, "NoSuchRoute"),
    ] {
        guarded.expect(&format!("/api/v1/{path}"), Some(token), status, saying);
    }

    cluster.kubectl(
        "create rolebinding all -n bank --clusterrole cluster-admin --group system:serviceaccounts:default",
    );
    let as_member = || guarded.ca.https(server.http, "/api/v1/objects/xds/bank/x", Some(&getter)).unwrap().0;
    until("a refusal to give way to a group's right", as_member, |status| *status == 200);

    // 127.1 reaches 127.0.0.1, but as a Host it does not make the caller a local one.
    let ask = |words: &str, token: &str| {
        let (port, ca) = (server.http, volume.path("ca.crt"));
        let flags =
            format!("--server https://127.1:{port} --tls-ca {} --token-file /dev/stdin", ca.display());
        run(&mut rollcall(&format!("{words} {flags}")), &format!("{token}\n"))
    };
    let named = format!("--tls-server-name {SERVER_NAME}");
    assert!(ask(&format!("wait xds/x -n shop --allow-empty {named}"), &getter).ok().contains("0/0"));
    assert!(ask(&format!("status -n shop {named}"), &lister).ok().contains("0/0"));
    ask(&format!("wait xds/x -n shop {named}"), &nobody).fails(1, "nobody may not get");
    ask("status --tls-server-name other.test", &getter).fails(1, "not valid for name");
    let log = server.process.log();
    assert!(log.contains("nobody may not get") && !log.contains(&nobody), "{log}");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn callers_cost_the_api_server_little_and_are_refused_while_it_is_down() {
    let mut guarded = Guarded::start();
    let [known, unseen, nobody] = ["known", "unseen", "nobody"].map(|name| guarded.cluster.account(name));
    for account in ["known", "unseen"] {
        guarded.cluster.grant(account, "get", XDS, None);
    }

    let started = Instant::now();
    thread::scope(|scope| {
        for (token, status) in [(&*known, 200), (&nobody, 403), ("made-up", 401)].repeat(8) {
            let guarded = &guarded;
            scope.spawn(move || (0..10).for_each(|_| guarded.expect(SHOP, Some(token), status, "")));
        }
    });
    let lifetimes = 1 + usize::try_from(started.elapsed().as_secs() / 5).unwrap();
    let [tokens, rights] = until("the reviews", || guarded.reviews(), |seen| seen[0] >= 3 && seen[1] >= 2);
    println!("240 requests cost {tokens} TokenReviews and {rights} SubjectAccessReviews");
    assert!(tokens <= 3 * lifetimes && rights <= 2 * lifetimes);

    guarded.cluster.kill_apiserver();
    guarded.expect(SHOP, Some(&unseen), 503, "asking the API server fails");
    guarded.cluster.restart_apiserver();
    let status = || guarded.ca.https(guarded.server.http, SHOP, Some(&unseen)).unwrap().0;
    until("the guard to work again", status, |status| *status == 200);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn envoy_connects_as_bootstrap_says_and_both_sides_rotate() {
    let Guarded { cluster, server, ca, volume } = &Guarded::start();
    let next = Ca::generate();
    let both = ca.pem() + &next.pem();
    let (fixed, renewed) = (Volume::new(&ca.proxy("shop"), &both), Volume::new(&ca.proxy("shop"), &ca.pem()));
    let sds = TempDir::new().unwrap();
    let flags = fixed.flags();
    let steady = Envoy::start(server, "steady", &flags);
    let rotating = format!("{} --delta --tls-server-name {SERVER_NAME} --sds-dir", renewed.flags());
    let renewing = Envoy::start(server, "renewing", &format!("{rotating} {}", sds.path().display()));
    let intruder = Envoy::start(server, "intruder", &format!("{flags} -n bank"));
    let sceptics = [
        Envoy::start(server, "fixed", &format!("{flags} --tls-server-name other.test")),
        Envoy::start(
            server,
            "sds",
            &format!("{flags} --tls-server-name other.test --sds-dir {}/b", sds.path().display()),
        ),
    ];
    cluster.await_verdict("xds/x -n shop", "1 UpToDate: 2/2");
    server.process.await_log(r#"NAMESPACE is "bank", but the client certificate"#);
    for sceptic in sceptics {
        eventually("a refusal of the server's name", || {
            let stats = get(sceptic.admin, "/stats?usedonly&filter=fail_verify_san");
            stats.contains("cluster.rollcall-xds.ssl.fail_verify_san")
        });
    }
    assert!(steady.has_cluster("shop") && !steady.has_cluster("bank") && !intruder.has_cluster("bank"));
    // A verdict that is not final is written after a delay.
    cluster.await_verdict("xds/x -n bank", "1 NoProxies: 0/0");
    drop((intruder, renewing));

    // This one's connection ends with its certificate, and only the new files can get it another.
    let expiry = SystemTime::now() + Duration::from_secs(20);
    renewed.swap(&ca.issue_until(&[&spiffe_id("shop")], expiry), &ca.pem());
    let renewing = Envoy::start(server, "renewing", &format!("{rotating} {}", sds.path().display()));
    eventually("its first stream", || renewing.has_cluster("shop"));
    let connections = |envoy: &Envoy| envoy.stat("cluster.rollcall-xds.upstream_cx_total");
    let before = [&steady, &renewing].map(connections);
    volume.swap(&next.server(), &both);
    eventually("the server's new certificate", || next.https(server.http, "/healthz", None).is_ok());
    renewed.swap(&next.proxy("shop"), &next.pem());
    eventually("the old certificate's end", || {
        SystemTime::now() > expiry && connections(&renewing) > before[1]
    });

    cluster.apply(config("shop", 2));
    cluster.await_verdict("xds/x -n shop", "2 UpToDate: 2/2");
    assert_eq!(connections(&steady), before[0]);
}
