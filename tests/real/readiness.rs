//! An Envoy from `rollcall bootstrap` is not ready without its config.

use std::{fs, thread::sleep, time::Duration};

use serde_json::json;
use tempfile::TempDir;

use crate::{
    envoy::Envoy,
    support::{
        config::{listener, object, reply},
        eventually, free_port, get, http_as,
        process::{Server, rollcall},
    },
};

/// Envoy's default is to wait 15 s for clusters, and as long again for listeners.
const PAST_ENVOYS_TIMEOUTS: Duration = Duration::from_secs(33);

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_envoy_that_starts_while_the_server_is_down_waits_for_it() {
    let directory = TempDir::new().unwrap();
    let shop = object("shop", &[listener("web", 0, "r"), reply("r", "hello")]);
    fs::write(directory.path().join("shop.json"), shop.to_string()).unwrap();
    let mut server = Server::start(rollcall(&format!("serve --dir {}", directory.path().display())));
    server.stop();

    // The last is selected by nothing, and has to be told so.
    let envoys = [("sotw", ""), ("delta", "--delta"), ("idle", "--delta -n other")].map(|(id, flags)| {
        let port = free_port();
        (Envoy::start_on(server.xds, id, &format!("{flags} --ready-addr 127.0.0.1:{port}"), json!([])), port)
    });
    sleep(PAST_ENVOYS_TIMEOUTS);
    let is_ready = |port| matches!(http_as("localhost", port, "/ready"), Ok((200, _)));
    for (envoy, port) in &envoys {
        assert!(get(envoy.admin, "/ready").contains("INITIALIZING") && !is_ready(*port));
    }

    server.start_again();
    for (_, port) in &envoys {
        eventually("the probe to pass", || is_ready(*port));
    }
    for (envoy, _) in &envoys[..2] {
        let listeners = get(envoy.admin, "/listeners");
        let port = listeners.lines().find_map(|line| line.strip_prefix("web::127.0.0.1:")?.parse().ok());
        assert_eq!(get(port.unwrap(), "/"), "hello");
    }
}
