//! What one reporter may send and hold, and how it is refused.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crate::model::text;

pub(crate) const MAX_MESSAGE: usize = 16 << 20;
/// In all the lists of a request.
pub(crate) const MAX_ENTRIES: usize = 1_000_000;
/// The most open streams. It also limits one kind's reporters, with those whose proxies are still in their grace
/// period.
pub const MAX_REPORTERS: usize = 1000;
pub(super) const MAX_KINDS: usize = 64;
pub(super) const MAX_NAME: usize = 253;
pub(super) const MAX_UID: usize = 128;
pub(super) const MAX_ID: usize = 1024;
/// Longer text from a proxy is cut rather than refused.
pub(super) const MAX_TEXT: usize = 1024;

/// The limits on amounts. Only tests have others than the default.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub versions: usize,
    /// In one version, and observed.
    pub objects: usize,
    pub proxies: usize,
    /// The sum, over proxies, of the objects in each one's larger version.
    pub pairs: usize,
    pub memory: usize,
    /// Deleted objects of one kind that are still followed.
    pub deletions: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            versions: 250_000,
            objects: 100_000,
            proxies: 100_000,
            pairs: 100_000_000,
            memory: 512 << 20,
            deletions: 10_000,
        }
    }
}

/// Why a stream is ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReportError {
    #[error("{0}")]
    Malformed(String),
    #[error("over the limit of {limit} {of}")]
    Limit { limit: usize, of: &'static str },
    #[error("this server tracks none of those kinds; start it with --track {0}")]
    Untracked(String),
    #[error("a reporter named {0} is connected, and reports on kinds that this one does not")]
    NameTaken(String),
    #[error("a newer stream of the same reporter has replaced this one")]
    Replaced,
}

pub(super) fn within(amount: usize, limit: usize, of: &'static str) -> Result<(), ReportError> {
    if amount <= limit { Ok(()) } else { Err(ReportError::Limit { limit, of }) }
}

/// Refuses an id that is empty or too long. `of` is like "bytes in a UID".
pub(super) fn check_id(id: &str, limit: usize, of: &'static str) -> Result<(), ReportError> {
    if id.is_empty() {
        return Err(ReportError::Malformed(format!("{} is empty", of.trim_start_matches("bytes in "))));
    }
    within(id.len(), limit, of)
}

/// A reporter's own words, fit for a status message.
pub(crate) fn quoted(id: &str) -> String {
    format!("\"{}\"", text::line(id, 100))
}

/// Estimates one reporter's memory.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

/// Counts toward a meter until it is dropped, so that what is shared is counted once.
pub(super) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Meter {
    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Charge { meter: self.clone(), bytes }
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn check(&self, limits: &Limits) -> Result<(), ReportError> {
        within(self.bytes(), limits.memory, "bytes of memory for one reporter")
    }
}

impl Clone for Charge {
    fn clone(&self) -> Self {
        self.meter.charge(self.bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
