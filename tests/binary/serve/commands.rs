//! The commands, as a user or a script sees them.

use std::sync::Arc;

use rollcall::{
    model::resource::Protocol::{Delta, StateOfTheWorld},
    sim::{Fault, client::Pace},
};
use serde_json::{Value, json};

use crate::{
    serve::{Served, yaml},
    support::{
        free_port,
        process::{Process, rollcall, run},
    },
};

#[test]
fn the_demo_shows_a_good_a_slow_and_a_refused_rollout() {
    let out = run(rollcall("demo").current_dir(std::env::temp_dir()), "").ok();
    let mut rest = out.as_str();
    for expected in [
        "live page is at http://127.0.0.1:",
        "12/12 proxies up to date.\n  exit status 0",
        "Waiting for default/web-7",
        "Rejected by",
        "exit status 3",
    ] {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("no {expected:?} in:\n{out}")).1;
    }
}

#[test]
fn wait_may_start_before_its_object_and_names_who_is_behind_when_time_runs_out() {
    let served = Served::start(&[("base.yaml", yaml("base", &["base"]))], "");
    let (_quick, slow) = (served.proxy("quick", Delta), served.proxy("slow", StateOfTheWorld));
    served.server.await_verdict("base", "1 UpToDate: 2/2");
    slow.set_pace(Pace::Held);
    let mut wait = Process::spawn(&mut served.server.command_for("wait xds/x --timeout 90s"));
    wait.await_log("It does not exist.");
    served.write("x.yaml", yaml("x", &["a"]));
    wait.await_log("1/2 proxies up to date.");

    served.server.ask("wait xds/x --timeout 100ms").fails(4, "1/2 proxies up to date. Behind: default/slow.");
    served.server.ask("wait xds/x --proxy default/slow --timeout 100ms").fails(4, "Timed out");
    served.server.ask("wait xds/x --proxy nobody --timeout 100ms").fails(4, "not connected");
    served.server.ask("wait xds/base --generation 2 --timeout 100ms").fails(4, "still at generation 1");
    served.server.ask("wait xds/x --proxy quick").ok();
    served.server.ask("wait xds/x --threshold 0.5").ok();
    assert_eq!(
        served
            .server
            .metric(r#"rollcall_unconverged_proxies{kind="XdsConfig",namespace="default",name="x"}"#),
        Some(1.0)
    );

    slow.set_pace(Pace::PROMPT);
    assert!(wait.wait().success());
    assert!(wait.log().ends_with("xdsconfig/x: 2/2 proxies up to date.\n"), "{}", wait.log());
    run(&mut served.server.command_for("wait -f -"), &yaml("x", &["a"])).ok();
}

#[test]
fn wait_straight_after_a_save_is_never_satisfied_by_the_generation_before() {
    let served = Served::start(&[("x.yaml", yaml("x", &["c0"]))], "");
    let proxy = served.proxy("a", Delta);
    for edit in 1..10 {
        served.write("x.yaml", yaml("x", &[&format!("c{edit}")]));
        served.server.ask("wait xds/x --timeout 60s").ok();
        assert!(crate::serve::has_cluster(&proxy, &format!("c{edit}")));
    }
}

#[test]
fn status_shows_a_rejection_as_plain_text_and_as_json() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let hostile = served.proxy("evil\u{1b}[2J", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    let watch = Process::spawn(&mut served.server.command_for("status --watch"));
    watch.await_log("UpToDate");
    hostile.proxy().set_judge(Arc::new(|_, loaded| {
        loaded.body.ends_with(&[2]).then(|| Fault::Unnamed("no\n\u{1b}]0;owned\u{7}".into()))
    }));
    served.write("x.yaml", yaml("x", &["a"]).replace("1s", "2s"));

    let waited = served.server.ask("wait xds/x --timeout 60s");
    let shown = served.server.ask("status xds/x").ok();
    assert!(shown.contains(r"Rejected by:        default/evil\u{1b}[2J: no \u{1b}]0;owned\u{7}"), "{shown}");
    let table = "NAME   GENERATION   VALID   RECONCILED   PROXIES   REASON\nx      2            True    False        0/1       Rejected\n";
    assert_eq!(served.server.ask("status").ok(), table);
    assert!(watch.await_log("Rejected").ends_with(table.split_once('\n').unwrap().1));
    for text in [&waited.err, &waited.out, &served.server.process.await_log("rejected")] {
        assert!(!text.contains(['\u{1b}', '\u{7}']), "{text:?}");
    }
    waited.fails(3, "Rejected by");

    let view: Value = serde_json::from_str(&served.server.ask("status xds/x -o json").ok()).unwrap();
    assert_eq!(
        [&view["kind"], &view["namespace"], &view["name"], &view["generation"]],
        [&json!("XdsConfig"), &json!("default"), &json!("x"), &json!(2)]
    );
    assert_eq!(
        (&view["progress"], &view["waitingFor"]),
        (&json!({"acked": 0, "total": 1, "rejected": 1}), &json!([]))
    );
    assert_eq!(view["rejections"][0]["proxy"], "default/evil\u{1b}[2J");
    for (series, value) in [
        (r#"rollcall_objects{kind="XdsConfig",reason="Rejected"}"#, 1.0),
        (r#"rollcall_objects{kind="XdsConfig",reason="UpToDate"}"#, 0.0),
        (r#"rollcall_rejections_total{kind="XdsConfig"}"#, 1.0),
        (r#"rollcall_ack_seconds_count{kind="XdsConfig"}"#, 1.0),
        (r#"rollcall_convergence_seconds_bucket{kind="XdsConfig",le="+Inf"}"#, 1.0),
        (r#"rollcall_proxies{source="ads"}"#, 1.0),
        ("rollcall_leader", 1.0),
        ("rollcall_status_queue", 0.0),
    ] {
        assert_eq!(served.server.metric(series), Some(value), "{series}");
    }
}

#[test]
fn strict_fails_a_wait_on_a_warning() {
    let routes = crate::support::config::object("x", &[crate::support::config::routes("r", "absent")]);
    let served = Served::start(&[("x.json", routes.to_string())], "");
    assert!(served.server.ask("wait xds/x --allow-empty").ok().contains("MissingReference"));
    served.server.ask("wait xds/x --allow-empty --strict").fails(3, "MissingReference");
}

#[test]
fn mistakes_exit_with_one_and_say_what_to_do() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (words, advice) in [
        ("serve".to_owned(), "add --dir DIR"),
        (
            "serve --dir Cargo.toml --xds-addr 127.0.0.1:0 --grpc-addr 127.0.0.1:0 --http-addr 127.0.0.1:0"
                .to_owned(),
            "not a directory",
        ),
        (
            format!("serve --dir examples --xds-addr {}", taken.local_addr().unwrap()),
            "another address with --xds-addr",
        ),
        ("serve --dir examples --xds-addr 0.0.0.0:0".to_owned(), "--insecure=xds"),
        ("status".to_owned(), "add --server"),
        (format!("status --timeout 0s --server 127.0.0.1:{}", free_port()), "is `rollcall serve` running"),
        ("wait xds/x --ignore-not-found".to_owned(), "goes with --for delete"),
        ("wait xds/x --for delete".to_owned(), "add --server"),
        ("wait xds/x --threshold 99".to_owned(), "such as 0.99"),
        ("wait xds/x --timeout 30".to_owned(), "such as 500ms"),
        ("bootstrap --id a --label app".to_owned(), "KEY=VALUE"),
    ] {
        run(&mut rollcall(&words), "").fails(1, advice);
    }
}

#[test]
fn every_command_has_help_with_an_example_and_completions() {
    let completions = run(&mut rollcall("completions bash"), "").ok();
    let documented: Vec<_> = include_str!("../../../docs/reference/cli.md")
        .split(|c: char| !c.is_alphanumeric() && c != '-')
        .collect();
    for command in
        ["serve", "status", "proxies", "wait", "check", "bootstrap", "crd", "clean", "completions", "demo"]
    {
        let help = run(&mut rollcall(&format!("{command} --help")), "").ok();
        assert!(help.contains("Example") && completions.contains(command), "{command}");
        let flags = help
            .lines()
            .filter_map(|line| line.split_whitespace().take(2).find(|word| word.starts_with("--")));
        for flag in flags.filter(|flag| *flag != "--help") {
            assert!(
                documented.contains(&flag.split([',', '.', '[']).next().unwrap()),
                "docs/reference/cli.md lacks {command} {flag}"
            );
        }
    }
}

#[test]
fn the_charts_crd_is_the_one_that_the_binary_prints() {
    let stored = include_str!("../../../charts/rollcall/files/xdsconfigs.yaml");
    assert!(
        run(&mut rollcall("crd"), "").ok() == stored,
        "run: cargo run -- crd > charts/rollcall/files/xdsconfigs.yaml"
    );
    assert!(
        stored.contains("default: -1")
            && !run(&mut rollcall("crd --no-status-defaults"), "").ok().contains("default: -1")
    );
}

#[test]
fn the_examples_pass_check_with_no_finding() {
    assert_eq!(run(&mut rollcall("check examples -o json"), "").ok().trim(), "[]");
}

#[test]
fn a_watch_shows_the_deletion_of_an_object_that_went_between_two_looks() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let watch = Process::spawn(&mut served.server.command_for("status --watch -o json"));
    watch.await_log("NoProxies");
    std::fs::remove_file(served.path("x.yaml")).unwrap();
    assert_eq!(watch.await_log(r#""deleted":true"#).lines().count(), 2);
}
