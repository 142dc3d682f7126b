//! The flags of `rollcall serve` that concern Istio.

use std::{path::PathBuf, time::Duration};

use http::Uri;

use crate::{
    cli,
    server::istio::{Access, Service, Settings},
    sources::istio::{labels::Selector, observer},
    validation::analysis::{DEFAULT_CLUSTER_DOMAIN, DEFAULT_ISTIO_NAMESPACE},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Istio")]
#[group(id = "istio")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub(super) struct Args {
    /// Watch the istiod at this monitoring port, such as http://127.0.0.1:15014; repeat it for each istiod pod
    #[arg(long, env = "ROLLCALL_ISTIOD", value_delimiter = ',', value_name = "URL", value_parser = url, conflicts_with = "dir")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    istiod: Vec<String>,
    /// Watch every istiod behind this Service, such as istio-system/istiod, and those of its namespace's other revisions; may be repeated
    #[arg(long, env = "ROLLCALL_ISTIOD_SERVICE", value_delimiter = ',', value_name = "NS/NAME", value_parser = service, conflicts_with_all = ["dir", "istiod"])]
    istiod_service: Vec<Service>,
    /// The service account in istiod's namespace to request tokens for
    #[arg(long, env = "ROLLCALL_ISTIOD_SERVICE_ACCOUNT", default_value = "rollcall", value_name = "NAME")]
    istiod_service_account: String,
    /// The audience of those tokens
    #[arg(long, env = "ROLLCALL_ISTIOD_AUDIENCE", default_value = "istio-ca", value_name = "NAME")]
    istiod_audience: String,
    /// Read the token for istiod from this file rather than requesting one
    #[arg(long, env = "ROLLCALL_ISTIOD_TOKEN_FILE", value_name = "FILE")]
    istiod_token_file: Option<PathBuf>,
    /// The config map in istiod's namespace whose root-cert.pem is istiod's root certificate
    #[arg(
        long,
        env = "ROLLCALL_ISTIOD_CA_CONFIGMAP",
        default_value = "istio-ca-root-cert",
        value_name = "NAME"
    )]
    istiod_ca_configmap: String,
    /// Read istiod's root certificate from this file instead
    #[arg(long, env = "ROLLCALL_ISTIOD_CA_FILE", value_name = "FILE")]
    istiod_ca_file: Option<PathBuf>,
    /// The name in istiod's certificate [default: its Service's, or else istiod.NS.svc]
    #[arg(long, env = "ROLLCALL_ISTIOD_SERVER_NAME", value_name = "NAME")]
    istiod_server_name: Option<String>,
    /// The mesh's root namespace
    #[arg(long, env = "ROLLCALL_ISTIO_NAMESPACE", default_value = DEFAULT_ISTIO_NAMESPACE, value_name = "NS")]
    istio_namespace: String,
    /// The domain that the full names of Services end in
    #[arg(long, env = "ROLLCALL_CLUSTER_DOMAIN", default_value = DEFAULT_CLUSTER_DOMAIN, value_parser = cli::cluster_domain, value_name = "DOMAIN")]
    cluster_domain: String,
    /// Follow only these revisions, and leave alone objects whose istio.io/rev label names another [default: all that are found]
    #[arg(long, env = "ROLLCALL_ISTIO_REVISION", value_delimiter = ',', value_name = "NAMES")]
    istio_revision: Vec<String>,
    /// Do not wait for Istio's proxies whose Pods have these labels, such as app=legacy; may be repeated
    #[arg(long, env = "ROLLCALL_IGNORE_PROXIES", value_delimiter = ';', value_name = "SELECTOR")]
    ignore_proxies: Vec<Selector>,
    /// The least time, on average, between two rounds that push to every proxy
    #[arg(long, env = "ROLLCALL_ISTIO_ROUND_INTERVAL", default_value = "5s", value_parser = cli::duration, value_name = "DURATION")]
    istio_round_interval: Duration,
    /// Write no beacon and cause no push; verdicts are then best effort
    #[arg(long, env = "ROLLCALL_ISTIO_READ_ONLY")]
    istio_read_only: bool,
    /// Have istiod resend a proxy's config when an ACK may have erased its NACK
    #[arg(long, env = "ROLLCALL_ISTIO_RESEND", default_value = "true", default_missing_value = "true", num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set, value_name = "BOOL")]
    istio_resend: bool,
    /// Also track the workload entries that istiod registers by itself, at a round for each
    #[arg(long, env = "ROLLCALL_ISTIO_AUTO_REGISTERED")]
    istio_auto_registered: bool,
    /// Also write the fields that Flux and Helm wait on to Istio's objects and those of tracked kinds
    #[arg(long, env = "ROLLCALL_KSTATUS")]
    pub(super) kstatus: bool,
}

impl Args {
    pub(super) fn names_istiod(&self) -> bool {
        !self.istiod.is_empty() || !self.istiod_service.is_empty()
    }

    /// `None` if no istiod is named.
    pub(super) fn settings(self, patience: Duration) -> Option<Settings> {
        let observer = observer::Settings {
            patience,
            round_interval: self.istio_round_interval,
            read_only: self.istio_read_only,
            resend: self.istio_resend,
        };
        let is_named = self.names_istiod();
        let access = Access {
            service_account: self.istiod_service_account,
            audience: self.istiod_audience,
            token_file: self.istiod_token_file,
            ca_config_map: self.istiod_ca_configmap,
            ca_file: self.istiod_ca_file,
            server_name: self.istiod_server_name,
        };
        is_named.then_some(Settings {
            addresses: self.istiod,
            services: self.istiod_service,
            access,
            root_namespace: self.istio_namespace,
            cluster_domain: self.cluster_domain,
            revisions: self.istio_revision,
            ignored_proxies: self.ignore_proxies,
            auto_registered: self.istio_auto_registered,
            kstatus: self.kstatus,
            observer,
        })
    }
}

/// Returns it without the scheme, which is how messages name an istiod.
fn url(text: &str) -> Result<String, &'static str> {
    let address = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    let uri = format!("http://{address}").parse::<Uri>().ok();
    uri.filter(|uri| !address.contains("://") && uri.query().is_none())
        .map(|_| address.to_owned())
        .ok_or("it must be like http://127.0.0.1:15014; for TLS, use --istiod-service")
}

fn service(text: &str) -> Result<Service, &'static str> {
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
    let (namespace, name) = parts.ok_or("it must be like istio-system/istiod")?;
    Ok(Service { namespace: namespace.to_owned(), name: name.to_owned() })
}
