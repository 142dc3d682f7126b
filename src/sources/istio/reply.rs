//! What istiod says on its metrics and debug pages. Anything doubtful is an error, never a default.

mod configz;
mod metrics;
mod syncz;
#[cfg(test)]
mod tests;

pub use self::{
    configz::Listing,
    metrics::Counters,
    syncz::{Connection, Exchange, Nonce},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the reply is cut short")]
    Truncated,
    #[error("the reply has an unknown shape: {0}")]
    Shape(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() { Self::Truncated } else { Self::Shape(error.to_string()) }
    }
}

/// One look at one replica. The counters are read last, so that they vouch for the other two: they
/// show any refusal or restart that came before.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub connections: Option<Vec<Connection>>,
    pub listing: Option<Listing>,
    pub counters: Counters,
    /// The size of all the replies together.
    pub bytes: usize,
}
