//! Questions that the HTTP API asks of the engine. They are answered under its lock, so each is cheap.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Engine, Record, history::Curve};
use crate::{
    model::{
        object::{Kind, Name, XDS_CONFIG},
        status::{Progress, Reason, Validation},
        view::{ProxyView, View},
    },
    rollout::ledger::{AckState, ObjectId, Phase},
};

/// How much attention an object needs, most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Trouble,
    Moving,
    Idle,
    Done,
}

impl Group {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Trouble => "Trouble",
            Self::Moving => "Moving",
            Self::Idle => "Idle",
            Self::Done => "Done",
        }
    }

    /// What the page calls it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Trouble => "In trouble",
            Self::Moving => "Rolling out",
            Self::Idle => "No proxies",
            Self::Done => "Up to date",
        }
    }
}

/// An object's name, and its path in the API.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub kind: String,
    /// The plural, with the group if the plural alone means another kind.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub generation: i64,
}

/// An object in one line.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    #[serde(flatten)]
    identity: Identity,
    state: &'static str,
    message: String,
    pub progress: Option<Progress>,
    draining: u64,
    validation: Option<&'static str>,
    findings: Option<String>,
    source_error: Option<String>,
    pending_seconds: Option<f64>,
}

impl Record {
    pub fn identity(&self) -> Identity {
        let Name { kind, namespace, name } = self.meta.name.clone();
        let is_plain = Kind::find(kind.plural) == Some(kind);
        let resource = if is_plain { kind.plural.to_owned() } else { kind.resource() };
        Identity { kind: kind.name.to_owned(), resource, namespace, name, generation: self.meta.generation }
    }

    /// The reason of `Reconciled`, or a substitute for a kind that has none, and the [`Group`] for that reason.
    pub fn state(&self) -> (&'static str, Group) {
        let (state, group) = if self.deleted {
            match self.verdict.as_ref().map(|verdict| verdict.reason) {
                Some(Reason::Rejected | Reason::Blocked) => ("Deleting", Group::Trouble),
                _ => ("Deleting", Group::Moving),
            }
        } else if self.meta.name.kind.pushed {
            let reason = self.reason();
            let group = match reason {
                Reason::UpToDate => Group::Done,
                Reason::NoProxies => Group::Idle,
                Reason::Propagating | Reason::Settling => Group::Moving,
                _ => Group::Trouble,
            };
            (reason.as_str(), group)
        } else {
            self.validation().map_or(("Settling", Group::Moving), |validation| (validation, Group::Idle))
        };
        let is_broken =
            self.source_error.is_some() || (!self.deleted && self.validation() == Some("Invalid"));
        // The proxies have what is served, which may not be what the user wrote.
        let is_misleading = self.source_error.is_some() && matches!(group, Group::Done | Group::Idle);
        (if is_misleading { "SourceError" } else { state }, if is_broken { Group::Trouble } else { group })
    }

    /// The reason of `PassedValidation`.
    pub fn validation(&self) -> Option<&'static str> {
        Some(match self.validation.as_ref()? {
            Validation::Valid => "Valid",
            Validation::Warnings(_) => "Warnings",
            Validation::Invalid(_) => "Invalid",
        })
    }

    pub fn curves(&self, now: Instant) -> Vec<Curve> {
        self.history.curves(now)
    }

    fn brief(&self) -> View {
        View {
            deleted: self.deleted,
            source_error: self.source_error.clone(),
            ..View::new(&self.meta, &self.shown.unpack())
        }
    }
}

impl Engine {
    /// Whether there is a proxy of this name, which may leave out the object's namespace.
    pub fn knows_proxy(&self, object: &Name, proxy: &str) -> bool {
        !self.ledger.proxies_called(proxy, Some(&object.namespace)).is_empty()
    }

    /// The object as of the last [`Engine::publish`], naming at most `names` proxies in each list.
    pub fn view(&self, id: ObjectId, names: usize, proxy: Option<&str>) -> Option<View> {
        let (record, rollout) = (self.objects.get(id)?, self.ledger.rollout(id, names)?);
        let proxy = proxy.map(|proxy| {
            let names = self.ledger.proxies_called(proxy, Some(&record.meta.name.namespace));
            let ack_state = names.iter().find_map(|name| self.ledger.ack_state_of(id, name));
            let ack_state = ack_state.filter(|_| !matches!(rollout.phase, Phase::Invalid { .. }));
            ProxyView {
                known: !names.is_empty(),
                reached_generation: (names.iter().find_map(|name| self.ledger.reached_by(id, name)))
                    .filter(|_| ack_state.is_some()),
                counts: ack_state.is_some(),
                up_to_date: ack_state.as_ref().is_some_and(AckState::is_acked),
                draining: ack_state == Some(AckState::Draining),
                error: if let Some(AckState::Rejected(error)) = ack_state {
                    Some(error.to_string())
                } else {
                    None
                },
            }
        });
        let mut view = View {
            deleted: record.deleted,
            source_error: record.source_error.clone(),
            proxy,
            ..View::new(&record.meta, &record.shown.unpack())
        };
        if record.verdict.as_ref().is_some_and(|verdict| verdict.progress.is_some()) {
            (view.waiting_for, view.rejections) = (rollout.waiting_for, rollout.rejections);
            view.draining = (*record.meta.name.kind == XDS_CONFIG).then_some(rollout.draining);
        }
        Some(view)
    }

    /// Like [`Engine::view`], at a cost that does not grow with the number of proxies: it names only those
    /// that a status does.
    pub fn brief(&self, name: &Name) -> Option<View> {
        self.record(self.find(name)?).map(Record::brief)
    }

    pub fn record(&self, id: ObjectId) -> Option<&Record> {
        self.objects.get(id)
    }

    pub fn unordered_records(&self) -> impl Iterator<Item = (ObjectId, &Record)> {
        self.objects.unordered()
    }

    pub fn summary(&self, id: ObjectId, record: &Record, now: Instant) -> Summary {
        let view = record.brief();
        Summary {
            identity: record.identity(),
            state: record.state().0,
            message: view.reconciled().map_or("", |condition| condition.message).to_owned(),
            progress: view.progress,
            draining: self.ledger.draining(id),
            validation: record.validation(),
            findings: match &record.validation {
                Some(Validation::Warnings(findings) | Validation::Invalid(findings)) => {
                    Some(findings.clone())
                }
                Some(Validation::Valid) | None => None,
            },
            source_error: view.source_error,
            pending_seconds: self.ledger.unfinished_since(id).map(|since| (now - since).as_secs_f64()),
        }
    }
}
