//! The ledger by proxy.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Ledger, ObjectId, Standing, roll::Member};

/// Where a proxy stands on one object, or at its worst on all. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    Rejected,
    Blocked,
    Pending,
    /// It had answered, but its source cannot stand behind that for now.
    Unknown,
    UpToDate,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "Rejected",
            Self::Blocked => "Blocked",
            Self::Pending => "Pending",
            Self::Unknown => "Unknown",
            Self::UpToDate => "UpToDate",
        }
    }
}

impl From<&Standing> for State {
    fn from(standing: &Standing) -> Self {
        match standing {
            Standing::Acked => Self::UpToDate,
            Standing::Pending => Self::Pending,
            Standing::Blocked(_) => Self::Blocked,
            Standing::Rejected(_) => Self::Rejected,
        }
    }
}

/// A proxy, and how many objects it lacks for each cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub sources: Vec<String>,
    /// False while it only keeps its place.
    pub connected: bool,
    pub state: State,
    pub pending: usize,
    pub blocked: usize,
    pub rejected: usize,
}

impl Summary {
    pub(super) fn count(&mut self, state: State) {
        self.state = self.state.min(state);
        self.pending += usize::from(state == State::Pending);
        self.blocked += usize::from(state == State::Blocked);
        self.rejected += usize::from(state == State::Rejected);
    }
}

/// An object that concerns a proxy.
pub struct Holding {
    pub object: ObjectId,
    pub state: State,
    pub standing: Standing,
}

impl Ledger {
    /// The number of objects of which it is not known who lacks them.
    pub fn unsettled(&self) -> usize {
        self.entries.values().filter(|entry| entry.is_unsettled()).count()
    }

    /// The proxies that a user may mean: by `namespace/id`, or else by `id` or istioctl's `id.namespace`.
    pub fn proxies_called(&self, word: &str) -> Vec<Arc<str>> {
        if self.roster.find(word).is_some() {
            return vec![word.into()];
        }
        let is_meant = |name: &&Arc<str>| {
            let parts = name.split_once('/');
            parts.is_some_and(|(namespace, id)| id == word || word.rsplit_once('.') == Some((id, namespace)))
        };
        self.roster.names().filter(is_meant).cloned().collect()
    }

    pub fn holdings(&self, proxy: &str) -> Option<(Summary, Vec<Holding>)> {
        let proxy = self.roster.find(proxy)?;
        let holdings: Vec<_> = (self.entries.iter())
            .filter_map(|(&object, entry)| {
                let (state, standing) = entry.holding(proxy, &self.roster)?;
                Some(Holding { object, state, standing })
            })
            .collect();
        let mut summary = Member(&self.roster.seats_of(proxy)).summary(State::UpToDate);
        for held in &holdings {
            summary.count(held.state);
        }
        Some((summary, holdings))
    }

    /// The proxies that count for the object and are not up to date, in no order.
    pub fn laggards(&self, object: ObjectId) -> Vec<(Arc<str>, Standing)> {
        let laggards = self.entries.get(&object).into_iter().flat_map(super::Entry::laggards);
        laggards.map(|(proxy, standing)| (self.roster.shared_name(proxy), standing)).collect()
    }
}

impl Standing {
    /// The proxy's error, or what holds it up.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Blocked(text) | Self::Rejected(text) => Some(text),
            Self::Acked | Self::Pending => None,
        }
    }
}
