//! Judges a set of parsed files together.

use serde::Serialize;
use serde_json::Value as Json;

use super::{istio, xdsconfigs};
use crate::{
    analysis::{Id, Object},
    envoy::Schema,
    finding::{Finding, Level},
    manifest::{Document, ParseError},
};

pub struct Source {
    pub file: String,
    pub documents: Result<Vec<Document>, ParseError>,
}

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// For objects that name none.
    pub namespace: &'a str,
    pub root_namespace: &'a str,
    pub istio_namespace: &'a str,
}

/// What a cluster holds already. An object in the files replaces its namesake.
#[derive(Default)]
pub struct Cluster {
    pub objects: Vec<Object>,
    pub xdsconfigs: Vec<Json>,
}

/// A finding and its place. For one about a whole file, `kind`, `namespace` and `name` are empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entry {
    pub code: &'static str,
    pub level: Level,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The field path, if there is one, and the cause.
    pub message: String,
    pub file: String,
    /// 0 for an object that is only in the cluster.
    pub line: usize,
}

impl Entry {
    pub(super) fn new(id: &Id, finding: &Finding, file: &str, line: usize) -> Self {
        let (Id { kind, namespace, name }, Finding { code, level, path, cause }) = (id.clone(), finding);
        let message = if path.is_empty() { cause.clone() } else { format!("{path}: {cause}") };
        Self { code, level: *level, kind, namespace, name, message, file: file.to_owned(), line }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    /// By file, then by line.
    pub entries: Vec<Entry>,
    pub files: usize,
    pub xdsconfigs: usize,
    pub istio_objects: usize,
    /// Objects that were neither checked nor of use in checking others.
    pub skipped: usize,
}

impl Report {
    pub fn count(&self, level: Level) -> usize {
        self.entries.iter().filter(|entry| entry.level == level).count()
    }

    pub fn exit_status(&self) -> u8 {
        if self.count(Level::Error) == 0 { 0 } else { 3 }
    }
}

/// An object and where it was read.
#[derive(Clone, Copy)]
pub(super) struct Placed<'a> {
    pub(super) file: &'a str,
    pub(super) document: &'a Document,
}

impl Placed<'_> {
    pub(super) fn id(&self, default_namespace: &str) -> Id {
        let Document { kind, namespace, name, .. } = self.document;
        Id::new(kind, namespace.as_deref().unwrap_or(default_namespace), name)
    }

    pub(super) fn entry(&self, id: &Id, finding: &Finding) -> Entry {
        Entry::new(id, finding, self.file, self.document.line_of(&finding.path))
    }
}

pub fn review(schema: &Schema, sources: &[Source], setting: Setting, cluster: Option<Cluster>) -> Report {
    let mut report = Report { files: sources.len(), ..Report::default() };
    report.entries.extend(sources.iter().filter_map(about_file));
    let (configs, others): (Vec<_>, Vec<_>) = (sources.iter())
        .flat_map(|Source { file, documents }| {
            documents.iter().flatten().map(|document| Placed { file, document })
        })
        .partition(|placed| placed.document.is_xdsconfig());
    let (live_objects, live_configs) = cluster.map(|cluster| (cluster.objects, cluster.xdsconfigs)).unzip();
    xdsconfigs::review(schema, &configs, &live_configs.unwrap_or_default(), setting, &mut report);
    istio::review(&others, live_objects, setting, &mut report);
    report.entries.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    report
}

fn about_file(Source { file, documents }: &Source) -> Option<Entry> {
    let (finding, line) = match documents {
        Err(error) => (Finding::error(error.code, "", &error.cause), error.line),
        Ok(documents) if documents.is_empty() => {
            (Finding::warning("EmptyFile", "", "the file holds no object"), 1)
        }
        Ok(_) => return None,
    };
    Some(Entry::new(&Id::new("", "", ""), &finding, file, line))
}
