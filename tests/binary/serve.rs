//! The binary, serving a directory to simulated proxies over real gRPC.
#![cfg(unix)]

mod changes;
mod clients;
mod commands;
mod csds;
mod explanations;
mod files;
mod gate;
mod limits;
mod proxies;
mod referents;
mod restarts;
mod selection;
mod stored;
mod tls;
mod wait;

use std::{fs, path::PathBuf, sync::LazyLock};

use rollcall::{
    model::resource::{Key, Protocol, ResourceType},
    sim,
    sim::{Proxy, client::Client},
};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::process::{Server, capped_rollcall};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

struct Served {
    server: Server,
    directory: TempDir,
}

impl Served {
    fn start(files: &[(&str, String)], flags: &str) -> Self {
        let directory = TempDir::new().unwrap();
        for (name, text) in files {
            fs::write(directory.path().join(name), text).unwrap();
        }
        Self::serving(directory, flags)
    }

    fn serving(directory: TempDir, flags: &str) -> Self {
        let mut command = capped_rollcall(&format!("serve {flags}"));
        command.env("ROLLCALL_DIR", directory.path());
        Self { server: Server::start(command), directory }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The state directory that it has chosen.
    fn state(&self) -> PathBuf {
        fs::read_dir(self.server.state_home.path().join("rollcall")).unwrap().next().unwrap().unwrap().path()
    }

    fn write(&self, name: &str, text: impl std::fmt::Display) {
        fs::write(self.path(name), text.to_string()).unwrap();
    }

    fn proxy(&self, id: &str, protocol: Protocol) -> Client {
        let _runtime = RUNTIME.enter();
        Client::start(
            ([127, 0, 0, 1], self.server.xds).into(),
            sim::node("default", id, &[]),
            Proxy::new(protocol),
        )
    }
}

fn has_cluster(client: &Client, name: &str) -> bool {
    client.proxy().running(&Key::new(ResourceType::Cluster, name)).is_some()
}

/// An object with these clusters, as somebody would type it.
fn yaml(name: &str, clusters: &[&str]) -> String {
    let head = format!(
        "apiVersion: rollcall.dev/v1alpha1\nkind: XdsConfig\nmetadata:\n  name: {name}\nspec:\n  resources:\n"
    );
    let entry = |name| {
        format!("  - \"@type\": {}\n    name: {name}\n    connect_timeout: 1s\n", ResourceType::Cluster.url())
    };
    head + &clusters.iter().map(entry).collect::<String>()
}
