//! The live page in headless Chromium. The steps are in `page/test`.

use std::process::Command;

use crate::{
    cluster::Cluster,
    csds::guarded,
    support::{
        config::{self, object, with},
        pki::{Ca, SERVER_NAME},
        process::run,
    },
};

fn browse(test: &str, variables: &[(&str, &str)]) {
    let mut node = Command::new("node");
    node.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page")).args(["--test", test]);
    let ran = run(node.envs(variables.iter().copied()), "");
    assert!(ran.code == 0, "{}{}", ran.out, ran.err);
}

#[test]
#[ignore = "needs Chromium, Node.js and Envoy: run tests/real.sh"]
fn the_page_follows_real_envoys_in_a_browser() {
    browse("test/live.test.js", &[("ROLLCALL_BIN", env!("CARGO_BIN_EXE_rollcall"))]);
}

#[test]
#[ignore = "needs Chromium, Node.js and Envoy: run tests/real.sh"]
fn the_page_explains_what_somebody_on_call_meets() {
    browse("test/on-call.test.js", &[("ROLLCALL_BIN", env!("CARGO_BIN_EXE_rollcall"))]);
}

#[test]
#[ignore = "needs Chromium, Node.js and kube-apiserver: run tests/real.sh"]
fn the_page_asks_a_remote_user_for_a_token() {
    let (cluster, volume) = (Cluster::start(), Ca::generate().server_volume());
    let (server, [shop, all]) = guarded(&cluster, &volume);
    cluster.kubectl("create namespace bank");
    for namespace in ["shop", "bank"] {
        cluster.apply(with(object("x", &[config::cluster("c", 1)]), "metadata.namespace", namespace));
    }
    let url = format!("https://{SERVER_NAME}:{}/", server.http);
    browse("test/guarded.test.js", &[("PAGE_URL", &url), ("SHOP_TOKEN", &shop), ("CLUSTER_TOKEN", &all)]);
}
