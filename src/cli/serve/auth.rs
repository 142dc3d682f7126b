//! The flags of `serve` that say how each door is guarded.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{bail, ensure};
use tokio_rustls::rustls::pki_types::ServerName;

use super::{spiffe, tls};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Door {
    Xds,
    Grpc,
    Http,
}

impl Door {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Xds => "xds",
            Self::Grpc => "grpc",
            Self::Http => "http",
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "doors")]
#[command(next_help_heading = "Access")]
pub struct Settings {
    /// The server's certificate chain, as PEM. It turns on the guard of each port that is not in --insecure
    #[arg(long, env = "ROLLCALL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, env = "ROLLCALL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The CAs that sign the certificates of proxies and of other replicas, as PEM
    #[arg(long, env = "ROLLCALL_TLS_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_ca: Option<PathBuf>,
    /// The name that another replica's certificate must have [default: the host that is dialled]
    #[arg(long, env = "ROLLCALL_TLS_SERVER_NAME", value_name = "NAME", value_parser = tls::server_name)]
    pub tls_server_name: Option<ServerName<'static>>,
    /// Admit only proxies of this SPIFFE trust domain; may be repeated [default: any that --tls-ca signs]
    #[arg(long, env = "ROLLCALL_TRUST_DOMAIN", value_name = "DOMAIN", value_delimiter = ',', requires = "tls_ca", value_parser = spiffe::trust_domain)]
    pub trust_domain: Vec<String>,
    /// This replica's token of audience rollcall, which it shows to the others
    #[arg(long, env = "ROLLCALL_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The ports that have no guard, on any address: they are open to anybody who can reach them
    #[arg(long, env = "ROLLCALL_INSECURE", value_delimiter = ',', value_name = "PORTS")]
    pub insecure: Vec<Door>,
}

impl Settings {
    pub fn guards(&self, door: Door) -> bool {
        self.tls_cert.is_some() && !self.insecure.contains(&door)
    }

    /// Refuses a door that would be open by accident, or that nobody could pass.
    pub fn check(&self, door: Door, address: SocketAddr, has_cluster: bool) -> anyhow::Result<()> {
        let name = door.name();
        ensure!(
            door != Door::Xds || !self.guards(door) || self.tls_ca.is_some(),
            "the xds port checks proxies' certificates, so add --tls-ca; or leave it unguarded with --insecure=xds"
        );
        if address.ip().is_loopback() || self.insecure.contains(&door) {
            return Ok(());
        }
        let remedy = match door {
            Door::Grpc | Door::Http if !has_cluster => {
                "with --dir there is no API server to check callers' tokens; keep it on loopback"
            }
            _ if self.guards(door) => return Ok(()),
            _ => "that port has no guard; add --tls-cert, --tls-key and --tls-ca",
        };
        bail!(
            "--{name}-addr {address} is not loopback, and {remedy}, or if its network is trusted, add --insecure={name}"
        )
    }
}
