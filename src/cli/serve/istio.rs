//! The flags of `rollcall serve` that concern Istio.

use std::{path::PathBuf, time::Duration};

use http::Uri;

use super::observer;
use crate::{analysis::DEFAULT_ISTIO_NAMESPACE, cli};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Istio")]
#[group(id = "istio")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub struct Args {
    /// Watch the istiod at this monitoring port, such as http://127.0.0.1:15014; repeat it for each replica
    #[arg(long, env = "ROLLCALL_ISTIOD", value_delimiter = ',', value_name = "URL", value_parser = url, conflicts_with = "dir")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub(super) istiod: Vec<String>,
    /// Watch every replica behind this Service, such as istio-system/istiod
    #[arg(long, env = "ROLLCALL_ISTIOD_SERVICE", value_name = "NS/NAME", value_parser = service, conflicts_with_all = ["dir", "istiod"])]
    pub(super) istiod_service: Option<Service>,
    /// The service account in istiod's namespace to request tokens for
    #[arg(long, env = "ROLLCALL_ISTIOD_SERVICE_ACCOUNT", default_value = "rollcall", value_name = "NAME")]
    pub(super) istiod_service_account: String,
    /// Read the token for istiod from this file rather than requesting one
    #[arg(long, env = "ROLLCALL_ISTIOD_TOKEN_FILE", value_name = "FILE")]
    pub(super) istiod_token_file: Option<PathBuf>,
    /// The mesh's root namespace, where the beacon is kept
    #[arg(long, env = "ROLLCALL_ISTIO_NAMESPACE", default_value = DEFAULT_ISTIO_NAMESPACE, value_name = "NS")]
    pub(super) istio_namespace: String,
    /// Leave alone objects whose istio.io/rev label is none of these
    #[arg(
        long,
        env = "ROLLCALL_ISTIO_REVISION",
        default_value = "default",
        value_delimiter = ',',
        value_name = "NAMES"
    )]
    pub(super) istio_revision: Vec<String>,
    /// The least time between two rounds, each of which is a push to every proxy
    #[arg(long, env = "ROLLCALL_ISTIO_ROUND_INTERVAL", default_value = "5s", value_parser = cli::duration, value_name = "DURATION")]
    istio_round_interval: Duration,
    /// Write no beacon and cause no push; verdicts are then best effort
    #[arg(long, env = "ROLLCALL_ISTIO_READ_ONLY")]
    pub(super) istio_read_only: bool,
    /// Settle an Unconfirmed object by having istiod resend everything; needs the right to write an Envoy filter
    #[arg(long, env = "ROLLCALL_ISTIO_RESEND", conflicts_with = "istio_read_only")]
    istio_resend: bool,
    /// Also track the workload entries that istiod registers by itself, at a round for each
    #[arg(long, env = "ROLLCALL_ISTIO_AUTO_REGISTERED")]
    pub(super) istio_auto_registered: bool,
    /// Also write the fields that Flux and Helm wait on to Istio's objects and those of tracked kinds
    #[arg(long, env = "ROLLCALL_KSTATUS")]
    pub kstatus: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Service {
    pub(super) namespace: String,
    pub(super) name: String,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) flags: Args,
    pub(super) observer: observer::Settings,
}

impl Args {
    pub fn names_istiod(&self) -> bool {
        !self.istiod.is_empty() || self.istiod_service.is_some()
    }

    /// `None` if no istiod is named.
    pub fn settings(self, patience: Duration) -> Option<Settings> {
        let observer = observer::Settings {
            patience,
            round_interval: self.istio_round_interval,
            read_only: self.istio_read_only,
            resend: self.istio_resend,
        };
        self.names_istiod().then_some(Settings { flags: self, observer })
    }
}

/// Returns it without the scheme, which is how messages name a replica.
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
