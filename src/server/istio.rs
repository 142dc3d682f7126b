//! Reads istiod and the cluster for the Istio source, whose logic is in `sources::istio`.

pub mod analysis;
mod beacon;
mod client;
mod discovery;
mod driver;
mod objects;
mod pods;
mod scope;

use std::path::PathBuf;

pub use self::driver::run;
use crate::{
    model::istio_kinds::REVISION_LABEL,
    sources::istio::{labels::Selector, observer},
};

const DEFAULT_REVISION: &str = "default";

/// What to watch, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The monitoring port of each istiod, unless `services` finds them.
    pub addresses: Vec<String>,
    /// The Services of istiod. Their siblings of other revisions are found too.
    pub services: Vec<Service>,
    /// How to read the debug pages of the istiods behind those.
    pub access: Access,
    /// The mesh's root namespace.
    pub root_namespace: String,
    /// The domain that the full names of Services end in.
    pub cluster_domain: String,
    /// The only revisions to follow. Empty for all.
    pub revisions: Vec<String>,
    /// The proxies that no object counts.
    pub ignored_proxies: Vec<Selector>,
    /// Whether the workload entries that istiod registers get a status.
    pub auto_registered: bool,
    /// Whether to write the fields that Flux and Helm wait on.
    pub kstatus: bool,
    /// How rounds are run.
    pub observer: observer::Settings,
}

/// The trust and the token for istiod's TLS port.
#[derive(Clone, Debug)]
pub struct Access {
    /// The account in istiod's namespace to request tokens for.
    pub service_account: String,
    /// The audience of those tokens.
    pub audience: String,
    /// A file with a token, in place of requesting one.
    pub token_file: Option<PathBuf>,
    /// The `ConfigMap` in istiod's namespace that has the root certificate.
    pub ca_config_map: String,
    /// A file with the root certificate, in place of that.
    pub ca_file: Option<PathBuf>,
    /// The name that istiod's certificate must have, in place of the usual ones.
    pub server_name: Option<String>,
}

/// A Kubernetes Service.
#[derive(Clone, Debug)]
pub struct Service {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}
