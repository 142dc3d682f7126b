//! The ledger by proxy.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AckState, Ledger, ObjectId, fleet::Member};

/// A proxy's state on one object, or its worst state on all. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    Rejected,
    Blocked,
    Pending,
    /// It had answered, but its source cannot confirm that for now.
    Unknown,
    /// The object's generation is invalid, and so is not sent. That is no fault of the proxy's, and never its own state.
    Invalid,
    UpToDate,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "Rejected",
            Self::Blocked => "Blocked",
            Self::Pending => "Pending",
            Self::Unknown => "Unknown",
            Self::Invalid => "Invalid",
            Self::UpToDate => "UpToDate",
        }
    }
}

impl From<&AckState> for State {
    fn from(ack_state: &AckState) -> Self {
        match ack_state {
            AckState::Acked | AckState::Draining => Self::UpToDate,
            AckState::Earlier(_) | AckState::Pending => Self::Pending,
            AckState::Blocked(_) => Self::Blocked,
            AckState::Rejected(_) => Self::Rejected,
        }
    }
}

/// A proxy, and how many objects it lacks for each cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub sources: Vec<String>,
    /// False during its grace period.
    pub connected: bool,
    pub state: State,
    pub pending: usize,
    pub blocked: usize,
    pub rejected: usize,
    /// The objects of which a draining listener may still use something old.
    #[serde(default)]
    pub draining: usize,
    /// The error that istiod shows for it, even if no object is known to have caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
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
    pub ack_state: AckState,
}

impl Ledger {
    /// How many objects have an unknown set of proxies that lack them.
    pub fn unsettled(&self) -> usize {
        self.entries.values().filter(|entry| entry.is_unsettled()).count()
    }

    /// Whether the source has a stream in that namespace, or with `None` in any.
    pub fn has_streams(&self, source: &str, namespace: Option<&str>) -> bool {
        self.registry.has_streams(source, namespace)
    }

    /// A number that changes whenever a stream is added or removed.
    pub fn turnover(&self) -> u64 {
        self.registry.turnover()
    }

    /// How many of the proxies that count for the object are [`AckState::Draining`].
    pub fn draining(&self, object: ObjectId) -> u64 {
        self.entries.get(&object).map_or(0, super::Entry::draining)
    }

    /// Whether every stream that the object concerns is still pending. That is also so if it concerns none.
    pub fn has_no_answer(&self, object: ObjectId) -> bool {
        let streams = self.entries.get(&object).map(|entry| &entry.streams);
        streams.is_none_or(|streams| streams.acked.is_empty() && streams.problems.is_empty())
    }

    /// The proxies that a user may mean by `namespace/id`, istioctl's `id.namespace`, or `id`. A bare `id` is
    /// looked for in `namespace`, or with `None` in all namespaces.
    pub fn proxies_called(&self, word: &str, namespace: Option<&str>) -> Vec<Arc<str>> {
        let known = |name: String| self.registry.find(&name).map(|proxy| self.registry.shared_name(proxy));
        let dotted = word.rsplit_once('.').and_then(|(id, namespace)| known(format!("{namespace}/{id}")));
        match (known(word.to_owned()), namespace) {
            (Some(exact), _) => vec![exact],
            (None, Some(namespace)) => known(format!("{namespace}/{word}")).or(dotted).into_iter().collect(),
            (None, None) => {
                let has_id = |name: &&Arc<str>| name.split_once('/').is_some_and(|(_, id)| id == word);
                self.registry.names().filter(has_id).cloned().chain(dotted).collect()
            }
        }
    }

    pub fn holdings(&self, proxy: &str) -> Option<(Summary, Vec<Holding>)> {
        let proxy = self.registry.find(proxy)?;
        let holdings: Vec<_> = (self.entries.iter())
            .filter_map(|(&object, entry)| {
                let (state, ack_state) = entry.holding(proxy, &self.registry)?;
                Some(Holding { object, state, ack_state })
            })
            .collect();
        let mut summary =
            Member(&self.registry.stream_infos_of(proxy)).summary(State::UpToDate, &self.errors);
        for held in holdings.iter().filter(|held| held.state != State::Invalid) {
            summary.count(held.state);
            summary.draining += usize::from(held.ack_state == AckState::Draining);
        }
        Some((summary, holdings))
    }

    /// The proxies that count for the object and are not up to date, in no order.
    pub fn laggards(&self, object: ObjectId) -> Vec<(Arc<str>, AckState)> {
        let laggards = self.entries.get(&object).into_iter().flat_map(super::Entry::laggards);
        laggards.map(|(proxy, ack_state)| (self.registry.shared_name(proxy), ack_state)).collect()
    }
}

impl AckState {
    /// The proxy's error, or what holds it up.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Blocked(text) | Self::Rejected(text) => Some(text),
            Self::Acked | Self::Draining | Self::Earlier(_) | Self::Pending => None,
        }
    }
}
