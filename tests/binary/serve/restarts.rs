//! What a server with `--dir` remembers across a restart.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use rollcall::{
    model::resource::Protocol::{Delta, StateOfTheWorld},
    sim,
    sim::client::{Client, Pace},
};
use tempfile::TempDir;

use crate::{
    serve::{RUNTIME, Served, has_cluster, yaml},
    support::{eventually, until},
};

/// Longer than any test waits, so that only the proxies can end a wait for them.
const PATIENT: &str = "--patience 10m";

fn invalid(name: &str) -> String {
    yaml(name, &["bad"]).replace("connect_timeout", "conect_timeout")
}

impl Served {
    /// With the objects `x` and `y`, which two proxies have. Each has a cluster of its own name.
    fn converged(flags: &str) -> (Self, [Client; 2]) {
        let served = Self::start(&[("x.yaml", yaml("x", &["x"])), ("y.yaml", yaml("y", &["y"]))], flags);
        let proxies = [served.proxy("sotw", StateOfTheWorld), served.proxy("delta", Delta)];
        for name in ["x", "y"] {
            served.server.await_verdict(name, "1 UpToDate: 2/2");
        }
        (served, proxies)
    }

    fn await_stored_fleet(&self, proxies: &str) {
        let stored = || fs::read_to_string(self.state().join("fleet")).unwrap_or_default();
        until("the stored fleet", stored, |text| text.contains(&format!("\"proxies\":{proxies}}}")));
    }

    /// Connects a proxy again, with the config that it had.
    fn resume(&self, id: &str, proxy: sim::Proxy) -> Client {
        let _runtime = RUNTIME.enter();
        Client::start(([127, 0, 0, 1], self.server.xds).into(), sim::node("default", id, &[]), proxy)
    }

    fn assert_settling(&self, name: &str) {
        self.server.ask(&format!("wait xds/{name} --timeout 500ms")).fails(4, "reconnect");
    }

    fn await_proxies(&self, count: f64) {
        let connected = || self.server.metric("rollcall_proxies{source=\"ads\"}");
        until("the proxies", connected, |seen| *seen == Some(count));
    }

    fn warnings(&self) -> usize {
        self.server.process.log().matches("WARN").count()
    }
}

fn disconnect(client: Client) -> sim::Proxy {
    let proxy = std::mem::replace(&mut *client.proxy(), sim::Proxy::new(Delta));
    drop(client);
    proxy
}

#[test]
fn after_a_stop_or_a_crash_nothing_is_true_until_the_late_proxy_is_back() {
    let (mut served, prompt) = Served::converged(PATIENT);
    let mut late = served.proxy("late", Delta);
    served.server.await_verdict("x", "1 UpToDate: 3/3");
    let uid = served.server.view("x")["uid"].clone();
    assert_eq!(fs::metadata(served.state()).unwrap().permissions().mode() & 0o777, 0o700);

    for (generation, cluster) in [(2, "stopped"), (3, "crashed")] {
        if cluster == "stopped" {
            served.server.stop();
        } else {
            served.await_stored_fleet("3");
            served.server.process.kill();
        }
        let away = disconnect(late);
        served.write("x.yaml", yaml("x", &[cluster]));
        served.server.start_again();
        eventually("the edit on two proxies", || prompt.iter().all(|proxy| has_cluster(proxy, cluster)));
        served.assert_settling("x");
        // A run that ends while it waits must not lower the number.
        served.server.stop();
        served.server.start_again();
        served.assert_settling("x");

        late = served.resume("late", away);
        served.server.await_verdict("x", &format!("{generation} UpToDate: 3/3"));
        served.server.await_verdict("y", "1 UpToDate: 3/3");
        assert!(has_cluster(&late, cluster) && served.server.view("x")["uid"] == uid);
        assert_eq!(served.warnings(), 0);
    }
}

#[test]
fn a_proxy_that_never_returns_is_awaited_for_the_patience_and_then_forgotten() {
    let (mut served, [_stays, goes]) = Served::converged("--patience 2s");
    served.server.stop();
    drop(goes);
    served.server.start_again();
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    served.await_stored_fleet("1");
}

#[test]
fn an_invalid_edit_falls_back_to_the_stored_generation() {
    let (mut served, proxies) = Served::converged(PATIENT);
    served.write("x.yaml", invalid("x"));
    served.server.await_verdict("x", "2 Invalid");
    served.server.stop();
    served.write("y.yaml", yaml("y", &["z"]));
    served.server.start_again();
    assert!(served.server.await_verdict("x", "2 Invalid: 0/2").contains("generation 1 is."));
    served.server.await_verdict("y", "2 UpToDate: 2/2");
    let newcomer = served.proxy("new", StateOfTheWorld);
    eventually("the last good generation", || has_cluster(&newcomer, "x"));
    assert!(proxies.iter().all(|proxy| has_cluster(proxy, "x") && !has_cluster(proxy, "y")));
}

#[test]
fn a_file_deleted_between_runs_is_a_deletion_that_is_followed_and_remembered() {
    let (mut served, proxies) = Served::converged(PATIENT);
    served.server.stop();
    proxies[1].set_pace(Pace::Held);
    fs::remove_file(served.path("x.yaml")).unwrap();
    for _ in 0..2 {
        served.server.start_again();
        eventually("the removal on one proxy", || !has_cluster(&proxies[0], "x"));
        assert_eq!(served.server.ask("wait xds/x --for delete --timeout 500ms").code, 4);
        served.server.stop();
    }
    served.server.start_again();
    proxies[1].set_pace(Pace::PROMPT);
    served.server.ask("wait xds/x --for delete --timeout 60s").ok();
    assert!(!has_cluster(&proxies[1], "x"));

    served.server.stop();
    assert_eq!(fs::read_dir(served.state().join("revisions")).unwrap().count(), 1);
    served.server.start_again();
    assert!(served.server.view("x").is_null());
    served.server.ask("wait xds/x --for delete --timeout 60s").ok();
}

#[test]
fn stored_objects_are_served_while_a_file_is_broken_or_empty() {
    let (mut served, proxies) = Served::converged(PATIENT);
    let uid = served.server.view("x")["uid"].clone();
    for (text, cause) in [("apiVersion: [", "x.yaml:"), ("", "x.yaml is empty")] {
        served.server.stop();
        served.write("x.yaml", text);
        served.server.start_again();
        served.server.await_verdict("y", "1 UpToDate: 2/2");
        served.server.ask("wait xds/x --timeout 0s").fails(4, cause);
        assert!(proxies.iter().all(|proxy| has_cluster(proxy, "x")));
    }
    let newcomer = served.proxy("new", Delta);
    eventually("the stored generation", || has_cluster(&newcomer, "x"));
    served.write("x.yaml", yaml("x", &["x"]));
    served.server.ask("wait xds/x --timeout 60s").ok();
    let view = served.server.view("x");
    assert_eq!((&view["uid"], &view["generation"]), (&uid, &1.into()));

    served.server.stop();
    served.write("x.yaml", "");
    served.server.start_again();
    fs::remove_file(served.path("x.yaml")).unwrap();
    served.server.ask("wait xds/x --for delete --timeout 60s").ok();
    assert!(!has_cluster(&newcomer, "x"));
}

#[test]
fn a_blank_file_keeps_only_the_objects_that_it_had() {
    let (mut served, proxies) = Served::converged(PATIENT);
    served.server.stop();
    served.write("x.yaml", "# nothing yet\n");
    served.write("notes.yaml", "# never had an object\n");
    served.write("z.yaml", yaml("z", &["z"]));
    fs::remove_file(served.path("y.yaml")).unwrap();
    for _ in 0..2 {
        served.server.start_again();
        served.server.ask("wait xds/y --for delete --timeout 60s").ok();
        assert!(served.server.await_verdict("x", "1 SourceUnavailable").contains("x.yaml is empty"));
        assert!(proxies.iter().all(|proxy| has_cluster(proxy, "x") && !has_cluster(proxy, "y")));
        served.server.stop();
    }
}

#[test]
fn an_empty_directory_at_a_start_removes_nothing_until_it_has_a_manifest() {
    let (mut served, proxies) = Served::converged(PATIENT);
    served.server.stop();
    for file in ["x.yaml", "y.yaml"] {
        fs::remove_file(served.path(file)).unwrap();
    }
    for _ in 0..2 {
        served.server.start_again();
        served.server.process.await_log("has had no XdsConfig");
        served.await_proxies(2.0);
        served.server.await_verdict("y", "1 SourceUnavailable");
        served.server.ask("wait xds/x --timeout 300ms").fails(4, "has had no XdsConfig");
        assert!(proxies.iter().all(|proxy| has_cluster(proxy, "x") && has_cluster(proxy, "y")));
        served.server.stop();
    }
    served.server.start_again();
    served.write("x.yaml", yaml("x", &["x"]));
    served.server.ask("wait xds/y --for delete --timeout 60s").ok();
    served.server.await_verdict("x", "1 UpToDate: 2/2");
    assert!(proxies.iter().all(|proxy| has_cluster(proxy, "x") && !has_cluster(proxy, "y")));
}

#[test]
fn with_no_state_an_empty_directory_or_file_takes_nothing_from_proxies() {
    let (mut served, proxies) = Served::converged("--patience 1s");
    served.server.stop();
    fs::remove_dir_all(served.state()).unwrap();
    for file in ["x.yaml", "y.yaml"] {
        fs::remove_file(served.path(file)).unwrap();
    }
    let assert_kept = |served: &Served, cause: &str| {
        served.server.process.await_log(cause);
        served.await_proxies(2.0);
        std::thread::sleep(Duration::from_millis(1500));
        assert!(proxies.iter().all(|proxy| has_cluster(proxy, "x") && has_cluster(proxy, "y")));
    };
    // The second start must not take the first one's state for the whole past.
    for _ in 0..2 {
        served.server.start_again();
        assert_kept(&served, "has had no XdsConfig");
        served.server.stop();
    }
    served.write("x.yaml", yaml("x", &["x"]));
    served.write("y.yaml", "");
    served.server.start_again();
    assert_kept(&served, "y.yaml has been empty");
    assert!(served.server.await_verdict("x", "1 Blocked").contains("y.yaml has been empty"));

    fs::remove_file(served.path("y.yaml")).unwrap();
    eventually("the removal", || proxies.iter().all(|proxy| !has_cluster(proxy, "y")));
    served.server.await_verdict("x", "1 UpToDate: 2/2");
}

#[test]
fn without_a_usable_state_directory_it_warns_once_and_waits_out_the_patience() {
    let taken = TempDir::new().unwrap();
    let _owner = Served::start(&[], &format!("--state-dir {}", taken.path().display()));
    let files = [("x.yaml", yaml("x", &["x"]))];
    for (directory, cause) in
        [("/dev/null/state", "/dev/null/state"), (taken.path().to_str().unwrap(), "another server")]
    {
        let served = Served::start(&files, &format!("{PATIENT} --state-dir {directory}"));
        let proxy = served.proxy("p", Delta);
        eventually("config all the same", || has_cluster(&proxy, "x"));
        served.assert_settling("x");
        let log = served.server.process.log();
        assert!(served.warnings() == 1 && log.contains(cause) && log.contains("--state-dir"), "{log}");
    }
    let served = Served::start(&files, "--patience 1s --state-dir /dev/null/state");
    let _proxy = served.proxy("p", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
}

#[test]
fn with_empty_state_a_proxy_that_has_config_shows_an_earlier_run() {
    let (mut served, proxies) = Served::converged(PATIENT);
    served.server.stop();
    fs::remove_dir_all(served.state()).unwrap();
    served.write("x.yaml", yaml("x", &["z"]));
    served.server.start_again();
    eventually("the edit", || proxies.iter().all(|proxy| has_cluster(proxy, "z")));
    served.assert_settling("x");
    served.await_stored_fleet("null");
}

#[test]
fn a_damaged_file_loses_nothing_else() {
    let (mut served, proxies) = Served::converged(PATIENT);
    let uids =
        |served: &Served| ["x", "y"].map(|name| served.server.view(name)["uid"].as_str().unwrap().to_owned());
    let before = uids(&served);
    let restart_without = |served: &mut Served, file: &str| {
        served.server.stop();
        fs::write(served.state().join(file), b"{\"format\":1,\xff").unwrap();
        served.server.start_again();
        let log = served.server.process.log();
        assert!(log.matches("ignoring stored state").count() == 1 && log.contains(file), "{log}");
        assert_eq!(uids(served), before);
    };

    for file in [&format!("revisions/{}", before[0]), "deletions"] {
        restart_without(&mut served, file);
        served.server.await_verdict("x", "1 UpToDate: 2/2");
    }
    restart_without(&mut served, "objects");
    served.server.await_verdict("x", "2 UpToDate: 2/2");

    served.write("x.yaml", invalid("x"));
    served.server.await_verdict("x", "3 Invalid");
    restart_without(&mut served, "fleet");
    let newcomer = served.proxy("new", Delta);
    eventually("the last good generation", || has_cluster(&newcomer, "x"));
    served.assert_settling("y");
    assert!(proxies.iter().all(|proxy| has_cluster(proxy, "x")));
}
