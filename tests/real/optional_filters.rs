//! A filter from ECDS that has a `default_config`.

use serde_json::Value;

use crate::{
    envoy::Envoy,
    support::{config::*, process::condition, send, until},
    unserved::{put, serve},
};

fn web(without_warming: bool) -> Value {
    let mut web = extended_listener("web", 0, "r", "stamp");
    let filter = &mut web["filter_chains"][0]["filters"][0]["typed_config"]["http_filters"][0];
    filter["config_discovery"]["default_config"] = extension("stamp", "default")["typed_config"].take();
    filter["config_discovery"]["apply_default_config_without_warming"] = without_warming.into();
    web
}

/// Waits for the worker thread, which takes a moment longer than the ACK.
fn await_reply(envoys: &[Envoy], stamp: &str, body: &str) {
    for envoy in envoys {
        let reply =
            || std::io::read_to_string(send("127.0.0.1", envoy.port(), "GET /", "").unwrap()).unwrap();
        until(stamp, reply, |reply| reply.contains(&format!("x-stamp: {stamp}")) && reply.ends_with(body));
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_optional_filter_runs_its_default_until_an_object_supplies_it() {
    let directory = tempfile::tempdir().unwrap();
    put(directory.path(), &[listener("web", 0, "r"), reply("r", "old")]);
    let mut server = serve(directory.path());
    let envoys = Envoy::pair(&server);
    server.await_verdict("shop", "1 UpToDate: 2/2");

    put(directory.path(), &[web(true), reply("r", "new")]);
    server.await_verdict("shop", "2 UpToDate: 2/2");
    assert_eq!(envoys.each_ref().map(|envoy| envoy.stat("listener_manager.total_listeners_warming")), [0, 0]);
    assert_eq!(condition(&server.view("shop")["conditions"], "PassedValidation")["reason"], "Valid");
    await_reply(&envoys, "default", "new");

    // The request that is never answered holds up nothing after a reconnect either.
    server.stop();
    server.start_again();
    put(directory.path(), &[web(true), reply("r", "newer")]);
    server.await_verdict("shop", "3 UpToDate: 2/2");

    put(directory.path(), &[web(true), reply("r", "newer"), extension("stamp", "supplied")]);
    server.await_verdict("shop", "4 UpToDate: 2/2");
    await_reply(&envoys, "supplied", "newer");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_default_that_waits_for_warming_is_not_taken_to_be_in_effect() {
    let directory = tempfile::tempdir().unwrap();
    put(directory.path(), &[web(false), reply("r", "hello")]);
    let server = serve(directory.path());
    let envoys = Envoy::pair(&server);
    server.await_verdict("shop", "1 Blocked: 0/2");
    for envoy in &envoys {
        until("an ACK", || envoy.stat("listener_manager.lds.update_success"), |count| *count > 0);
        assert_eq!(envoy.stat("listener_manager.workers_started"), 0);
    }
    let advice = condition(&server.view("shop")["conditions"], "PassedValidation")["message"].to_string();
    assert!(advice.contains("apply_default_config_without_warming"), "{advice}");

    put(directory.path(), &[web(true), reply("r", "hello")]);
    server.await_verdict("shop", "2 UpToDate: 2/2");
}
