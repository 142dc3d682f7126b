//! One file's last good contents.

use std::{collections::BTreeMap, path::Path, time::Instant};

use crate::{
    model::{
        object::{Name, XDS_CONFIG},
        resource::ObjectRef,
        text,
    },
    validation::manifest::{Document, ReadError, Referent},
};

const DEFAULT_NAMESPACE: &str = "default";

#[derive(Default)]
pub(super) struct File {
    pub(super) documents: BTreeMap<Name, Document>,
    /// Its Services, their slices and its Secrets.
    pub(super) referents: Vec<(ObjectRef, Referent)>,
    pub(super) problem: Option<String>,
    /// It has been empty or has not parsed since the start, so it may be where a stored object was.
    pub(super) is_blank: bool,
    pub(super) missing_since: Option<Instant>,
}

impl File {
    pub(super) fn new(at_start: bool) -> Self {
        Self { is_blank: at_start, ..Self::default() }
    }

    pub(super) fn take(&mut self, path: &Path, result: Result<Vec<Document>, ReadError>) {
        let is_empty = result.as_ref().is_ok_and(Vec::is_empty);
        let documents = result.iter().flatten();
        let referents = documents.filter_map(|document| document.referent(DEFAULT_NAMESPACE)).collect();
        let problem =
            match result.map_err(|error| error.to_string()).and_then(|documents| self.index(path, documents))
            {
                Ok(documents) => {
                    (self.documents, self.referents) = (documents, referents);
                    self.is_blank &= is_empty;
                    None
                }
                Err(problem) => Some(text::line(&problem, 1000)),
            };
        match &problem {
            Some(error) if self.problem != problem => {
                tracing::warn!(error, "keeping the file's last good contents");
            }
            None if self.problem.is_some() => tracing::info!(file = ?path, "the file parses again"),
            _ => {}
        }
        self.problem = problem;
    }

    /// Why a blank file shows no object.
    pub(super) fn describe_blank(&self, path: &Path) -> String {
        self.problem.clone().unwrap_or_else(|| format!("{} is empty or being written", path.display()))
    }

    fn index(&self, path: &Path, documents: Vec<Document>) -> Result<BTreeMap<Name, Document>, String> {
        if documents.is_empty() && !(self.documents.is_empty() && self.referents.is_empty()) {
            return Err(format!(
                "{} is empty, as if half-written; delete the file to delete its objects",
                path.display()
            ));
        }
        let mut indexed = BTreeMap::new();
        for document in documents.into_iter().filter(Document::is_xdsconfig) {
            let namespace = document.namespace.clone().unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned());
            let (name, line) =
                (Name { kind: &XDS_CONFIG, namespace, name: document.name.clone() }, document.line);
            if let Some(first) = indexed.insert(name.clone(), document) {
                return Err(format!(
                    "{}:{line}: {name} is already defined at line {}",
                    path.display(),
                    first.line
                ));
            }
        }
        Ok(indexed)
    }
}
