//! `rollcall relay`

use std::{net::SocketAddr, path::PathBuf};

use http::{Uri, uri::Authority};
use tokio_rustls::rustls::pki_types::ServerName;

use super::kubeconfig::KubeconfigArgs;
use crate::{
    relay::{self, Config},
    server::auth::{Dialer, tls},
};

/// One thread relays, while the main thread parses listings.
const THREADS: usize = 1;

#[derive(clap::Args)]
#[command(after_help = "It runs in each of Envoy Gateway's Pods, and the server needs --gateway-api.

Example:
  rollcall relay --report-addr rollcall.rollcall-system.svc:18001 --tls-ca ca.crt --token-file token")]
pub(super) struct Args {
    /// Where proxies connect
    #[arg(long, env = "ROLLCALL_LISTEN_ADDR", default_value = "0.0.0.0:18010", value_name = "ADDR")]
    listen_addr: SocketAddr,
    /// The gRPC port of the rollcall servers
    #[arg(long, env = "ROLLCALL_REPORT_ADDR", default_value = "127.0.0.1:18001", value_name = "HOST:PORT", value_parser = address)]
    report_addr: String,
    /// Envoy Gateway's xDS port
    #[arg(long, env = "ROLLCALL_UPSTREAM_ADDR", default_value = "127.0.0.1:18000", value_name = "HOST:PORT", value_parser = address)]
    upstream_addr: String,
    /// Envoy Gateway's admin port
    #[arg(long, env = "ROLLCALL_ADMIN_URL", default_value = "http://127.0.0.1:19000", value_name = "URL", value_parser = url)]
    admin_url: String,
    /// The directory with Envoy Gateway's tls.crt, tls.key and ca.crt
    #[arg(long, env = "ROLLCALL_CERTS", default_value = "/certs", value_name = "DIR")]
    certs: PathBuf,
    /// The CAs of the rollcall servers, as PEM [default: the system's, or no TLS without the next two flags]
    #[arg(long, env = "ROLLCALL_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The name that their certificate must have [default: the host in --report-addr]
    #[arg(long, env = "ROLLCALL_TLS_SERVER_NAME", value_name = "NAME", value_parser = tls::server_name)]
    tls_server_name: Option<ServerName<'static>>,
    /// A token of audience rollcall for them
    #[arg(long, env = "ROLLCALL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    logs: super::logs::Args,
    #[command(flatten)]
    kube: KubeconfigArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    args.logs.init()?;
    super::raise_file_limit();
    let config = Config {
        listen: args.listen_addr,
        upstream: args.upstream_addr,
        admin_url: args.admin_url,
        certs: args.certs,
        report: args.report_addr,
        dialer: Dialer::for_client(args.tls_ca, args.tls_server_name, args.token_file),
        kube: args.kube.access(),
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    let result = runtime.block_on(async { Box::pin(relay::run(config, super::stop_signal()?)).await });
    runtime.shutdown_background();
    result
}

fn address(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse::<Authority>().is_ok_and(|it| it.port().is_some() && !text.contains('@'));
    is_valid.then(|| text.to_owned()).ok_or("it must be a host and a port, such as 127.0.0.1:18000")
}

fn url(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.parse::<Uri>().is_ok_and(|it| it.scheme_str() == Some("http") && it.query().is_none());
    is_valid.then(|| text.trim_end_matches('/').to_owned()).ok_or("it must be like http://127.0.0.1:19000")
}
