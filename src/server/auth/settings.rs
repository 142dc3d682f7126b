//! How each port is guarded.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{bail, ensure};
use tokio_rustls::rustls::pki_types::ServerName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Xds,
    Grpc,
    Http,
}

impl Port {
    pub fn name(self) -> &'static str {
        match self {
            Self::Xds => "xds",
            Self::Grpc => "grpc",
            Self::Http => "http",
        }
    }
}

/// The flags of the same names say what the fields mean.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub tls_ca: Option<PathBuf>,
    pub tls_server_name: Option<ServerName<'static>>,
    pub trust_domain: Vec<String>,
    pub token_file: Option<PathBuf>,
    pub insecure: Vec<Port>,
}

impl Settings {
    pub fn guards(&self, port: Port) -> bool {
        self.tls_cert.is_some() && !self.insecure.contains(&port)
    }

    /// Refuses a port that would be open by accident, or that no caller could use.
    pub fn check(&self, port: Port, address: SocketAddr, has_cluster: bool) -> anyhow::Result<()> {
        let name = port.name();
        ensure!(
            port != Port::Xds || !self.guards(port) || self.tls_ca.is_some(),
            "the xds port checks proxies' certificates, so add --tls-ca; or leave it unguarded with --insecure=xds"
        );
        if address.ip().is_loopback() || self.insecure.contains(&port) {
            return Ok(());
        }
        let remedy = match port {
            Port::Grpc | Port::Http if !has_cluster => {
                "with --dir there is no API server to check callers' tokens; keep it on loopback"
            }
            _ if self.guards(port) => return Ok(()),
            _ => "that port has no guard; add --tls-cert, --tls-key and --tls-ca",
        };
        bail!(
            "--{name}-addr {address} is not loopback, and {remedy}, or if its network is trusted, add --insecure={name}"
        )
    }
}
