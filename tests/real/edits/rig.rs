//! An Envoy of each protocol under traffic, and a server with a directory to edit.

use std::{fmt::Debug, fs};

use serde_json::Value;
use tempfile::TempDir;

use super::{backed_cluster, traffic::Traffic};
use crate::{
    envoy::Envoy,
    support::{
        config::{cluster, object},
        get,
        process::{Server, capped_rollcall, verdict},
        until,
    },
};

/// A cluster of every Envoy's bootstrap, and what its backend answers.
pub(super) const STATIC: &str = "static";

pub(super) struct Fleet {
    traffic: Vec<Traffic>,
    pub(super) envoys: [Envoy; 2],
    /// They stay, since a proxy that has left would hold up later verdicts for its grace period.
    newcomers: Vec<Envoy>,
    /// The answers that requests may have had so far, in order.
    allowed: Vec<&'static str>,
}

/// A state-of-the-world Envoy and a delta one, each for an xDS port.
fn pair(name: &str, ports: [u16; 2], envoy_flags: &str) -> [Envoy; 2] {
    let mut fixed = backed_cluster(STATIC, STATIC);
    fixed.as_object_mut().unwrap().remove("@type");
    [(ports[0], "sotw", ""), (ports[1], "delta", "--delta")].map(|(port, protocol, flag)| {
        let (id, flags) = (format!("{name}-{protocol}"), format!("--label app=web {flag}"));
        Envoy::customized(&format!("127.0.0.1:{port}"), &id, &flags, envoy_flags, |mut bootstrap| {
            bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(fixed.clone());
            bootstrap
        })
    })
}

fn await_listener(envoy: &Envoy) {
    until("a live Envoy", || get(envoy.admin, "/ready"), |ready| ready.contains("LIVE"));
    until("a listener", || get(envoy.admin, "/listeners"), |all| all.contains("::127.0.0.1:"));
}

impl Fleet {
    pub(super) fn start(ports: [u16; 2], envoy_flags: &str) -> Self {
        let envoys = pair("web", ports, envoy_flags);
        Self { traffic: Vec::new(), envoys, newcomers: Vec::new(), allowed: Vec::new() }
    }

    /// Returns once every connection is open, and has had this answer.
    #[track_caller]
    pub(super) fn start_traffic(&mut self, answer: &'static str) {
        self.envoys.iter().for_each(await_listener);
        self.traffic = self.envoys.iter().map(|envoy| Traffic::start(envoy.port())).collect();
        self.expect(answer);
    }

    /// Like [`until`], but it fails as soon as a request has.
    #[track_caller]
    pub(super) fn until<T: Debug>(
        &self,
        what: &str,
        mut look: impl FnMut() -> T,
        is_right: impl Fn(&T) -> bool,
    ) -> T {
        let checked_look = || {
            self.traffic.iter().for_each(|traffic| traffic.answers().assert_among(&self.allowed));
            look()
        };
        until(what, checked_look, is_right)
    }

    /// Returns once new connections get this answer, and every open one has had another request.
    /// No client may get an earlier answer after it.
    #[track_caller]
    pub(super) fn expect(&mut self, answer: &'static str) {
        if self.allowed.last() != Some(&answer) {
            self.allowed.push(answer);
        }
        let look = || self.traffic.iter().map(Traffic::answers).collect::<Vec<_>>();
        let start =
            self.until(answer, look, |all| all.iter().all(|it| it.new.last().is_some_and(|it| it == answer)));
        let end = self.until("more requests", look, |all| {
            all.iter().zip(&start).all(|(now, start)| now.rounds >= start.rounds + 2)
        });
        for answers in end {
            answers.assert_among(&self.allowed);
        }
    }

    /// Whether each Envoy has an open connection that last got this answer.
    pub(super) fn still_answers(&self, answer: &str) -> bool {
        let does = |answers: &Vec<String>| answers.last().is_some_and(|last| last == answer);
        self.traffic.iter().all(|traffic| traffic.answers().open.iter().any(does))
    }

    /// Starts two more Envoys, which must answer as the others do.
    #[track_caller]
    pub(super) fn expect_of_newcomers(&mut self, server: &Server, answer: &'static str) {
        for envoy in pair(&format!("new-{}", self.newcomers.len()), [server.xds; 2], "") {
            await_listener(&envoy);
            assert_eq!(envoy.request(), answer, "from a new Envoy");
            self.newcomers.push(envoy);
        }
        self.expect(answer);
    }

    pub(super) fn has_cluster(&self, name: &str) -> [bool; 2] {
        self.envoys.each_ref().map(|envoy| envoy.has_cluster(name))
    }
}

pub(super) struct Rig {
    pub(super) fleet: Fleet,
    pub(super) server: Server,
    directory: TempDir,
}

impl Rig {
    /// With default flags. It returns once the objects are True, and requests get `answer`.
    pub(super) fn start(objects: &[(&str, &[Value])], answer: &'static str) -> Self {
        let mut rig = Self::without_traffic(objects, "", "");
        rig.fleet.start_traffic(answer);
        rig
    }

    pub(super) fn without_traffic(objects: &[(&str, &[Value])], flags: &str, envoy_flags: &str) -> Self {
        let directory = TempDir::new().unwrap();
        for (name, resources) in objects {
            write(&directory, &object(name, resources));
        }
        let mut command = capped_rollcall(&format!("serve {flags}"));
        command.env("ROLLCALL_DIR", directory.path());
        let server = Server::start(command);
        let fleet = Fleet::start([server.xds; 2], envoy_flags);
        for (name, _) in objects {
            server.await_verdict(name, "1 UpToDate: 2/2");
        }
        Self { fleet, server, directory }
    }

    pub(super) fn put(&self, name: &str, resources: &[Value]) {
        self.put_object(&object(name, resources));
    }

    pub(super) fn put_object(&self, object: &Value) {
        write(&self.directory, object);
    }

    pub(super) fn delete(&self, name: &str) {
        fs::remove_file(self.directory.path().join(format!("{name}.yaml"))).unwrap();
    }

    /// Waits for a verdict that has all of these parts.
    #[track_caller]
    pub(super) fn await_verdict(&self, name: &str, parts: &[&str]) {
        let look = || verdict(&self.server.view(name)["conditions"]);
        self.fleet.until(&parts.join(" … "), look, |said| parts.iter().all(|part| said.contains(part)));
    }

    /// Adds a cluster and takes it away again. Removals go last, so the Envoys then have all that was due.
    #[track_caller]
    pub(super) fn flush(&self) {
        for (name, gone) in [("ping", "pong"), ("pong", "ping")] {
            self.put("probe", &[cluster(name, 1)]);
            let look = || [name, gone].map(|name| self.fleet.has_cluster(name));
            self.fleet.until("the probe's cluster", look, |seen| *seen == [[true; 2], [false; 2]]);
        }
    }

    #[track_caller]
    pub(super) fn restart_server(&mut self) {
        self.server.stop();
        self.server.start_again();
        self.flush();
    }

    /// The Envoys go on giving this answer, and so do new ones.
    #[track_caller]
    pub(super) fn expect_everywhere(&mut self, answer: &'static str) {
        self.flush();
        self.fleet.expect_of_newcomers(&self.server, answer);
    }
}

fn write(directory: &TempDir, object: &Value) {
    let name = object["metadata"]["name"].as_str().unwrap();
    fs::write(directory.path().join(format!("{name}.yaml")), object.to_string()).unwrap();
}
