//! `rollcall serve`

mod auth;
mod istio;
mod replica;
pub(super) mod track;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context as _, ensure};

use super::kubeconfig::KubeconfigArgs;
use crate::{
    rollout::writes,
    server::{Addresses, App, Config, Store, auth::Port, store::directory::Location},
    sources::ads,
    validation::manifest::is_dns_label,
};

#[derive(clap::Args)]
#[command(after_help = "Status is written only with PILOT_ENABLE_STATUS=true or ROLLCALL_ENABLE_STATUS=true.

Examples:
  rollcall serve --dir examples             No cluster: serve files, and show status through the API
  PILOT_ENABLE_STATUS=true rollcall serve   Serve the cluster's objects, and write their status")]
pub(super) struct Args {
    /// Serve the files in this directory rather than a cluster's objects
    #[arg(long, env = "ROLLCALL_DIR")]
    dir: Option<PathBuf>,
    /// With --dir, keep the number of proxies and the last good generations here [default: in the user's state directory]
    #[arg(long, env = "ROLLCALL_STATE_DIR", value_name = "DIR", requires = "dir")]
    state_dir: Option<PathBuf>,
    /// Where proxies connect
    #[arg(long, env = "ROLLCALL_XDS_ADDR", default_value = "127.0.0.1:18000", value_name = "ADDR")]
    xds_addr: SocketAddr,
    /// Where control planes, other replicas and gRPC health checks connect
    #[arg(long, env = "ROLLCALL_GRPC_ADDR", default_value = "127.0.0.1:18001", value_name = "ADDR")]
    grpc_addr: SocketAddr,
    /// Where the JSON API, /metrics, /healthz and /readyz are served
    #[arg(long, env = "ROLLCALL_HTTP_ADDR", default_value = "127.0.0.1:18002", value_name = "ADDR")]
    http_addr: SocketAddr,
    /// Serve /metrics, /healthz and /readyz here too, so that the API can stay on loopback
    #[arg(long, env = "ROLLCALL_METRICS_ADDR", value_name = "ADDR")]
    metrics_addr: Option<SocketAddr>,
    /// Objects in this namespace reach every proxy, and rollcall keeps its own state there
    #[arg(long, env = "ROLLCALL_ROOT_NAMESPACE", default_value_t = ads::Settings::default().root_namespace, value_name = "NS")]
    root_namespace: String,
    /// How long a proxy that disconnects keeps its place in the count
    #[arg(long, env = "ROLLCALL_PROXY_GRACE", default_value = "10s", value_parser = super::duration, value_name = "DURATION")]
    proxy_grace: Duration,
    /// How long to wait for a proxy before naming it, counting it as behind, or giving up on its return
    #[arg(long, env = "ROLLCALL_PATIENCE", default_value = "30s", value_parser = super::duration, value_name = "DURATION")]
    patience: Duration,
    /// How long Envoy drains a replaced listener (its --drain-time-s); the clusters that it uses stay that long
    #[arg(long, env = "ROLLCALL_PROXY_DRAIN_TIME", default_value = "10m", value_parser = super::duration, value_name = "DURATION")]
    proxy_drain_time: Duration,
    /// How long a deleted object is still served, in case it is created again
    #[arg(long, env = "ROLLCALL_DELETION_GRACE", default_value = "5s", value_parser = super::duration, value_name = "DURATION")]
    deletion_grace: Duration,
    /// Serve this namespace's labelled Secrets to the objects that name them in secretsFrom; may be repeated
    #[arg(long, env = "ROLLCALL_SECRET_NAMESPACE", value_delimiter = ',', value_name = "NS")]
    secret_namespace: Vec<String>,
    /// Refuse streams beyond this many
    #[arg(long, env = "ROLLCALL_MAX_STREAMS", default_value_t = ads::Settings::default().max_streams, value_name = "N")]
    max_streams: usize,
    /// A descriptor set with custom extension types; may be repeated
    #[arg(long, env = "ROLLCALL_DESCRIPTORS", value_delimiter = ',', value_name = "FILE")]
    descriptors: Vec<PathBuf>,
    /// Give verdicts on Gateway API's routes and Gateways, and on Envoy Gateway's policies
    #[arg(long, env = "ROLLCALL_GATEWAY_API", conflicts_with = "dir")]
    gateway_api: bool,
    #[command(flatten)]
    track: track::Args,
    #[command(flatten)]
    logs: super::logs::Args,
    #[command(flatten)]
    auth: auth::Args,
    #[command(flatten)]
    replica: replica::Args,
    #[command(flatten)]
    istio: istio::Args,
    #[command(flatten)]
    kube: KubeconfigArgs,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let stop = super::stop_signal()?;
    args.logs.init()?;
    super::raise_file_limit();
    let auth = crate::server::auth::Settings::from(args.auth);
    for (port, address) in
        [(Port::Xds, args.xds_addr), (Port::Grpc, args.grpc_addr), (Port::Http, args.http_addr)]
    {
        auth.check(port, address, args.dir.is_none())?;
    }
    for namespace in &args.secret_namespace {
        ensure!(is_dns_label(namespace), "--secret-namespace {namespace:?} is not the name of a namespace");
        ensure!(
            *namespace != args.root_namespace,
            "--secret-namespace {namespace} is the root namespace, whose objects reach every proxy, so its Secrets are never served"
        );
    }
    let status = writes::Settings::from_env(|name| std::env::var(name).ok())?;
    let track = args.track.settings(&args.istio, args.gateway_api, args.dir.is_none())?;
    let store = match args.dir {
        Some(dir) => Store::Directory(dir),
        None => Store::Cluster(
            args.kube
                .access()
                .client()
                .await
                .context("no cluster to serve (to serve files instead, add --dir DIR)")?,
        ),
    };
    match (&store, &status) {
        (Store::Directory(_), _) => tracing::info!("serving a directory, so status is shown only by the API"),
        (Store::Cluster(_), None) => tracing::info!(
            "status is off, so no object is written; set PILOT_ENABLE_STATUS=true to turn it on"
        ),
        (Store::Cluster(_), Some(_)) => {}
    }
    let app = App::start(Config {
        status: status.filter(|_| matches!(store, Store::Cluster(_))),
        store,
        state: Some(args.state_dir.map_or(Location::ForUser(args.xds_addr), Location::At)),
        ads: ads::Settings {
            root_namespace: args.root_namespace,
            proxy_grace: args.proxy_grace,
            patience: args.patience,
            drain_time: args.proxy_drain_time,
            deletion_grace: args.deletion_grace,
            max_streams: args.max_streams,
            secret_namespaces: args.secret_namespace,
        },
        descriptors: args.descriptors,
        istio: args.istio.settings(args.patience),
        gateway_api: args.gateway_api,
        replica: args.replica.settings(),
        max_connection_age: args.replica.max_connection_age(),
        track,
        addresses: Addresses {
            xds: args.xds_addr,
            grpc: args.grpc_addr,
            http: args.http_addr,
            metrics: args.metrics_addr,
        },
        access: auth,
    })
    .await?;
    let Addresses { xds, grpc, http, metrics } = app.addresses;
    tracing::info!(%xds, %grpc, %http, metrics = metrics.map(tracing::field::display), version = env!("CARGO_PKG_VERSION"), "listening");
    app.run_until(stop).await?;
    tracing::info!("stopped");
    Ok(())
}
