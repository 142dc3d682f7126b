//! Parses istiod's metrics and debug pages. Anything unexpected is an error, never a default.

mod configz;
mod metrics;
mod syncz;
#[cfg(test)]
mod tests;
mod types;

pub use self::{
    configz::{Listed, Listing},
    metrics::{Counters, Refusers},
    syncz::{Connection, Exchange, Nonce, ProxyType},
    types::Type,
};

/// Why a reply cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It ends too soon.
    #[error("the reply is cut short")]
    Truncated,
    /// It is whole, but not what a supported istiod sends.
    #[error("the reply has an unknown shape: {0}")]
    Shape(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() { Self::Truncated } else { Self::Shape(error.to_string()) }
    }
}

/// One look at one istiod. The pages are read in the order of these fields, so the counters show every NACK or
/// restart that came before the other two.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// `/debug/syncz`, if it was asked for.
    pub connections: Option<Vec<Connection>>,
    /// `/debug/configz`, if it was asked for.
    pub listing: Option<Listing>,
    /// From `/metrics`.
    pub counters: Counters,
    /// From the same reply as the counters.
    pub refusers: Refusers,
    /// The size of all the replies together.
    pub bytes: usize,
}

/// Turns istiod's `pod.namespace` into `namespace/pod`.
fn proxy_name(id: &str) -> String {
    id.rsplit_once('.').map_or_else(|| id.to_owned(), |(pod, namespace)| format!("{namespace}/{pod}"))
}
