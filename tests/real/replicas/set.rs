//! Several replicas, each with a line to the API server that can be cut.

use tempfile::NamedTempFile;
use tokio::{net::TcpListener, runtime::Runtime, sync::watch};

use crate::{
    cluster::Cluster,
    support::{
        free_port,
        line::relay,
        process::{Server, rollcall},
        until,
    },
};

/// Replicas run with just the extra rights that this page says they need.
const RIGHTS: &str = include_str!("../../../docs/reference/replicas.md");

pub(crate) struct Replica {
    pub(crate) server: Server,
    /// False cuts it off from the API server.
    pub(crate) line: watch::Sender<bool>,
    _kubeconfig: NamedTempFile,
}

pub(crate) struct Set {
    pub(crate) replicas: Vec<Replica>,
    pub(crate) runtime: Runtime,
}

impl Set {
    /// They are named `r0`, `r1` and so on, and `r0` leads.
    pub(crate) fn start(cluster: &Cluster, count: usize, flags: &str) -> Self {
        cluster.apply_roles(RIGHTS);
        let mut set = Self { replicas: Vec::new(), runtime: Runtime::new().unwrap() };
        for _ in 0..count {
            set.add(cluster, flags);
        }
        set
    }

    pub(crate) fn add(&mut self, cluster: &Cluster, flags: &str) {
        let grpc = free_port();
        self.add_at(cluster, flags, grpc, grpc);
    }

    /// The others reach its `grpc` port through the `advertised` one.
    pub(crate) fn add_at(&mut self, cluster: &Cluster, flags: &str, grpc: u16, advertised: u16) {
        let (line, listener) =
            (watch::Sender::new(true), self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
        let (kubeconfig, apiserver) = cluster.kubeconfig_through(listener.local_addr().unwrap().port());
        self.runtime.spawn(relay(listener, apiserver, line.clone()));

        let name = self.replicas.len();
        let mut command =
            rollcall(&format!("serve --advertise-addr 127.0.0.1:{advertised} --pod-name r{name} {flags}"));
        command.env("KUBECONFIG", kubeconfig.path()).env("PILOT_ENABLE_STATUS", "true");
        let server = Server::spawn_on(command, grpc);
        server.await_ready();
        self.replicas.push(Replica { server, line, _kubeconfig: kubeconfig });
    }

    pub(crate) fn server(&mut self, replica: usize) -> &mut Server {
        &mut self.replicas[replica].server
    }

    /// Waits until one of these leads.
    pub(crate) fn leader_among(&self, candidates: impl IntoIterator<Item = usize>) -> usize {
        let candidates = Vec::from_iter(candidates);
        let leads = |at: &usize| self.replicas[*at].server.metric("rollcall_leader") == Some(1.0);
        until("a leader", || candidates.iter().copied().find(leads), Option::is_some).unwrap()
    }

    pub(crate) fn leader(&self) -> usize {
        self.leader_among(0..self.replicas.len())
    }

    /// How many proxies each has.
    pub(crate) fn proxies(&self) -> Vec<String> {
        let count = |replica: &Replica| replica.server.metric("rollcall_proxies{source=\"ads\"}");
        self.replicas
            .iter()
            .map(|replica| count(replica).map_or("down".to_owned(), |count| count.to_string()))
            .collect()
    }
}
