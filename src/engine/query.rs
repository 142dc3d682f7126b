//! Questions that the HTTP API asks of the engine. They are answered under its lock, so each is cheap.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Engine, Record, history::Curve};
use crate::{
    ledger::{ObjectId, Progress},
    object::{Kind, Name},
    verdict::{Reason, Validation},
    view::View,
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
}

/// Names an object, and its route.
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

    /// The reason of `Reconciled`, or what takes its place where there is none, and the group that follows.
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
        (state, if is_broken { Group::Trouble } else { group })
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
    /// Like [`Engine::view`], at a cost that does not grow with the number of proxies: it names only those
    /// that a status does.
    pub fn brief(&self, name: &Name) -> Option<View> {
        self.record(self.find(name)?).map(Record::brief)
    }

    pub fn record(&self, id: ObjectId) -> Option<&Record> {
        self.board.get(id)
    }

    pub fn unordered_records(&self) -> impl Iterator<Item = (ObjectId, &Record)> {
        self.board.unordered()
    }

    pub fn summary(&self, id: ObjectId, record: &Record, now: Instant) -> Summary {
        let view = record.brief();
        Summary {
            identity: record.identity(),
            state: record.state().0,
            message: view.reconciled().map_or("", |said| said.message).to_owned(),
            progress: view.progress,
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
