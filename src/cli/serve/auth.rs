//! The flags of `rollcall serve` that say how each port is guarded.

use std::path::PathBuf;

use clap::builder::PossibleValue;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::server::auth::{Port, Settings, spiffe, tls};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "auth")]
#[command(next_help_heading = "Access")]
pub(super) struct Args {
    /// The server's certificate chain, as PEM. It turns on the guard of each port that is not in --insecure
    #[arg(long, env = "ROLLCALL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, env = "ROLLCALL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CAs that sign the certificates of proxies and of other replicas, as PEM
    #[arg(long, env = "ROLLCALL_TLS_CA", value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// The name that another replica's certificate must have [default: the host that is dialled]
    #[arg(long, env = "ROLLCALL_TLS_SERVER_NAME", value_name = "NAME", value_parser = tls::server_name)]
    tls_server_name: Option<ServerName<'static>>,
    /// Admit only proxies of this SPIFFE trust domain; may be repeated [default: any that --tls-ca signs]
    #[arg(long, env = "ROLLCALL_TRUST_DOMAIN", value_name = "DOMAIN", value_delimiter = ',', requires = "tls_ca", value_parser = spiffe::trust_domain)]
    trust_domain: Vec<String>,
    /// This replica's token of audience rollcall, which it shows to the others
    #[arg(long, env = "ROLLCALL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The ports that have no guard, on any address: they are open to anybody who can reach them
    #[arg(long, env = "ROLLCALL_INSECURE", value_delimiter = ',', value_name = "PORTS")]
    insecure: Vec<Port>,
}

impl From<Args> for Settings {
    fn from(args: Args) -> Self {
        let Args { tls_cert, tls_key, tls_ca, tls_server_name, trust_domain, token_file, insecure } = args;
        Self { tls_cert, tls_key, tls_ca, tls_server_name, trust_domain, token_file, insecure }
    }
}

impl clap::ValueEnum for Port {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Xds, Self::Grpc, Self::Http]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.name().into())
    }
}
