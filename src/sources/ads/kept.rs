//! What is stored about an object's generations, and what replicas tell each other about them.

use std::sync::Arc;

use super::item::Revision;
use crate::model::{generation::Content, resource::Digest};

/// What is known about how proxies responded to a generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Marks {
    /// It reached True.
    pub converged: bool,
    /// Some proxy accepted all of it.
    pub accepted: bool,
    /// Some proxy rejected it, or cannot take it.
    pub held_up: bool,
    /// It is no longer served, and is kept because listeners may be draining or proxies may still use its clusters.
    pub draining: bool,
    /// Proxies may run or drain earlier generations that are not stored.
    pub after_gap: bool,
    /// Its object's deletion has finished.
    pub discarded: bool,
}

impl Marks {
    /// The marks of a generation that every proxy accepted.
    pub const CONVERGED: Self = Self {
        converged: true,
        accepted: true,
        held_up: false,
        draining: false,
        after_gap: false,
        discarded: false,
    };

    /// Whether an object with these stored generations was deleted, and past its grace period.
    pub fn are_of_deleted_object(all: impl IntoIterator<Item = Self>) -> bool {
        all.into_iter().map(|marks| marks.draining).min() == Some(true)
    }
}

/// Stands for whichever replica leads, as the source of a [`Mark`].
pub const LEADER: &str = "";

/// One replica's report on how its proxies responded to a generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub generation: i64,
    pub spec_digest: Digest,
    pub accepted: bool,
    pub held_up: bool,
    /// Its selector matches some proxy, or need not.
    pub selects: bool,
}

/// A generation to store. Number 0 is content inherited from a deleted object of the same name.
#[derive(Clone, Debug)]
pub struct KeptGeneration {
    pub revision: Arc<Revision>,
    pub marks: Marks,
}

impl KeptGeneration {
    /// This generation in the form in which the next start loads it.
    pub fn to_past(&self) -> (Content, Marks) {
        (self.revision.to_content(), self.marks)
    }
}

/// What was stored about an object before the start.
#[derive(Debug, Default)]
pub struct Past {
    /// Oldest first.
    pub generations: Vec<(Content, Marks)>,
    /// Proxies may have been given generations of which there is no record.
    pub unknown: bool,
}
