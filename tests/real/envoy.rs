//! Real Envoys, and backends for them.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use serde_json::{Value, json};

use crate::{
    component,
    support::{
        config::with,
        free_port, get,
        process::{Process, Server, rollcall, run},
    },
};

pub(crate) struct Envoy {
    pub(crate) process: Process,
    pub(crate) admin: u16,
}

impl Envoy {
    /// Runs what `rollcall bootstrap --id ID FLAGS` prints, with a runtime layer named `layer`.
    pub(crate) fn start(server: &Server, id: &str, flags: &str) -> Self {
        let layers = json!([{"name": "layer", "rtds_layer": {"name": "layer", "rtds_config": {"ads": {}}}}]);
        Self::start_on(server.xds, id, flags, layers)
    }

    /// The same for any xDS server's port, with these runtime layers.
    pub(crate) fn start_on(xds: u16, id: &str, flags: &str, layers: Value) -> Self {
        Self::dial(&format!("127.0.0.1:{xds}"), id, flags, layers)
    }

    /// The same for any address.
    pub(crate) fn dial(xds: &str, id: &str, flags: &str, layers: Value) -> Self {
        let edit = |bootstrap| with(bootstrap, "layered_runtime.layers", layers);
        Self::customized(xds, id, flags, "--drain-time-s 1", edit)
    }

    /// With these flags for Envoy itself, and an edit to the bootstrap.
    pub(crate) fn customized(
        xds: &str,
        id: &str,
        flags: &str,
        envoy_flags: &str,
        edit: impl FnOnce(Value) -> Value,
    ) -> Self {
        let admin = free_port();
        let words = format!("bootstrap --id {id} --xds-addr {xds} --admin-addr 127.0.0.1:{admin} {flags}");
        let bootstrap: Value = serde_saphyr::from_str(&run(&mut rollcall(&words), "").ok()).unwrap();
        let mut command = component("ENVOY_BIN");
        command.args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]);
        command.args(envoy_flags.split_whitespace()).arg("--config-yaml").arg(edit(bootstrap).to_string());
        Self { process: Process::spawn(&mut command), admin }
    }

    /// One of each protocol.
    pub(crate) fn pair(server: &Server) -> [Self; 2] {
        [
            Self::start(server, "web-1", "--label app=web"),
            Self::start(server, "web-2", "--label app=web --delta"),
        ]
    }

    /// The port of its listener. Listeners ask for port 0, so that Envoys can share a machine.
    pub(crate) fn port(&self) -> u16 {
        let listeners = get(self.admin, "/listeners");
        let port = listeners.lines().find_map(|line| line.split_once("::127.0.0.1:")?.1.parse().ok());
        port.unwrap_or_else(|| panic!("Envoy has no listener: {listeners}"))
    }

    /// What a request through it gets.
    pub(crate) fn request(&self) -> String {
        get(self.port(), "/")
    }

    pub(crate) fn has_cluster(&self, name: &str) -> bool {
        get(self.admin, "/clusters").lines().any(|line| line.starts_with(&format!("{name}::")))
    }

    pub(crate) fn stat(&self, name: &str) -> u64 {
        let stats = get(self.admin, "/stats");
        stats
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok())
            .unwrap_or_else(|| panic!("no {name}"))
    }
}

/// The port of an HTTP server that answers with `name` for as long as the tests run.
pub(crate) fn backend(name: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || {
                let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{name}", name.len());
                let mut is_last = false;
                for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                    // A TCP proxy passes this on, and its client reads until the connection ends.
                    is_last |= line.eq_ignore_ascii_case("connection: close");
                    if line.is_empty() && ((&stream).write_all(reply.as_bytes()).is_err() || is_last) {
                        break;
                    }
                }
            });
        }
    });
    port
}
