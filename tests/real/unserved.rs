//! Config that Envoy accepts and cannot use.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    component,
    envoy::{Envoy, backend},
    support::{
        config::*,
        free_port,
        process::{Process, Server, condition, rollcall, run},
    },
};

const BOTH_HAVE_IT: &str = "1 UpToDate: 2/2 proxies up to date.";

pub(crate) fn put(directory: &Path, resources: &[Value]) {
    let draft = directory.join(".draft");
    fs::write(&draft, object("shop", resources).to_string()).unwrap();
    fs::rename(draft, directory.join("shop.json")).unwrap();
}

pub(crate) fn serve(directory: &Path) -> Server {
    Server::start(rollcall(&format!("serve --dir {}", directory.display())))
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn config_that_needs_what_is_not_served_is_invalid_and_the_old_one_keeps_working() {
    let directory = tempfile::tempdir().unwrap();
    put(directory.path(), &[listener("web", 0, "r"), reply("r", "old")]);
    let server = serve(directory.path());
    let envoys = Envoy::pair(&server);
    server.await_verdict("shop", BOTH_HAVE_IT);

    let (mut chains, mut separate) = (listener("web", 0, "r"), listener("web", 0, "r"));
    chains["fcds_config"] = json!({"config_source": {"ads": {}}});
    separate["filter_chains"][0]["filters"][0]["typed_config"]["rds"]["config_source"] = json!({
        "api_config_source": {"api_type": "GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": "rollcall-xds"}}]},
    });
    for (generation, web, code) in [(2, chains, "UnservedType"), (3, separate, "SeparateStream")] {
        put(directory.path(), &[web, reply("r", "new")]);
        server.await_verdict("shop", &format!("{generation} Invalid"));
        let view = server.view("shop");
        let message = condition(&view["conditions"], "PassedValidation")["message"].to_string();
        assert!(message.contains(code), "{message}");
        assert_eq!(envoys.each_ref().map(Envoy::request), ["old"; 2]);
    }

    put(directory.path(), &[listener("web", 0, "r"), reply("r", "new")]);
    server.await_verdict("shop", "4 UpToDate: 2/2");
    // Each has had the listener once, so neither of the invalid ones was ever sent.
    for envoy in &envoys {
        let changes =
            ["added", "modified"].map(|what| envoy.stat(&format!("listener_manager.listener_{what}")));
        assert_eq!(changes, [1, 0]);
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn envoy_acks_and_ignores_the_namesakes_of_static_resources_and_check_reports_them() {
    let (directory, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let upstream = |name| {
        let mut assignment = endpoints("api", backend(name));
        assignment.as_object_mut().unwrap().remove("@type");
        with(cluster("api", 1), "load_assignment", assignment)
    };
    let mut web = listener("web", 0, "r");
    let manager = &mut web["filter_chains"][0]["filters"][0]["typed_config"];
    manager.as_object_mut().unwrap().remove("rds");
    manager["route_config"]["virtual_hosts"] = reply("inline", "served")["virtual_hosts"].take();
    // Only the static listener with the static cluster answers "static".
    put(directory.path(), &[upstream("served"), web, routes("r", "api")]);
    let server = serve(directory.path());
    let mut statics = [upstream("static"), listener("web", 0, "r")];
    for resource in &mut statics {
        resource.as_object_mut().unwrap().remove("@type");
    }

    let file = elsewhere.path().join("envoy.json");
    let envoys = [("web-1", ""), ("web-2", "--delta")].map(|(id, flag)| {
        let admin = free_port();
        let words = format!(
            "bootstrap --id {id} --xds-addr 127.0.0.1:{} --admin-addr 127.0.0.1:{admin} {flag}",
            server.xds
        );
        let mut bootstrap: Value = serde_saphyr::from_str(&run(&mut rollcall(&words), "").ok()).unwrap();
        bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(statics[0].clone());
        bootstrap["static_resources"]["listeners"] = json!([statics[1]]);
        fs::write(&file, bootstrap.to_string()).unwrap();
        let mut command = component("ENVOY_BIN");
        command.args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn", "--config-yaml"]);
        Envoy { process: Process::spawn(command.arg(bootstrap.to_string())), admin }
    });
    server.await_verdict("shop", BOTH_HAVE_IT);
    assert_eq!(envoys.each_ref().map(Envoy::request), ["static"; 2]);

    let check =
        |flags: &str| run(&mut rollcall(&format!("check {flags} {}", directory.path().display())), "");
    check("").ok();
    let ran = check(&format!("--bootstrap {}", file.display()));
    assert_eq!((ran.code, ran.out.matches("error[StaticName]").count()), (3, 2), "{ran:#?}");
}
