//! Judges a set of parsed files together.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_json::Value as Json;

use super::{DryRun, istio, referents, xdsconfigs};
use crate::{
    model::finding::{Finding, Level},
    validation::{
        analysis::{Id, Object},
        envoy::{Bootstrap, Schema},
        manifest::{Document, ParseError, template},
    },
};

pub struct InputFile {
    pub file: String,
    pub documents: Result<Vec<Document>, ParseError>,
}

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// For objects that name none.
    pub namespace: &'a str,
    pub root_namespace: &'a str,
    pub istio_namespace: &'a str,
    pub cluster_domain: &'a str,
}

/// What a cluster holds already. An object in the files replaces the one of the same name.
#[derive(Default)]
pub struct Cluster {
    pub objects: Vec<Object>,
    pub xdsconfigs: Vec<Json>,
    /// The Services and Secrets that the files refer to.
    pub referents: referents::Known,
    /// What its API server says of the files' objects.
    pub dry_runs: HashMap<Id, DryRun>,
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
    /// Whether there are Istio objects, and no cluster was asked about them.
    pub lacks_cluster: bool,
    /// How many objects had no dry run, by the reason.
    pub skipped_dry_runs: BTreeMap<String, usize>,
    /// Types in `EnvoyFilter` patches that Envoy's schema lacks.
    pub unchecked_types: BTreeSet<String>,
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

pub fn review(schema: &Schema, sources: &[InputFile], setting: Setting, cluster: Option<Cluster>) -> Report {
    review_against(schema, sources, setting, cluster, None)
}

/// Like `review`, for proxies that are known to have this bootstrap.
pub fn review_against(
    schema: &Schema,
    sources: &[InputFile],
    setting: Setting,
    cluster: Option<Cluster>,
    bootstrap: Option<&Bootstrap>,
) -> Report {
    let mut report = Report { files: sources.len(), ..Report::default() };
    report.entries.extend(sources.iter().filter_map(about_file));
    let (configs, others): (Vec<_>, Vec<_>) = (sources.iter())
        .flat_map(|InputFile { file, documents }| {
            documents.iter().flatten().map(|document| Placed { file, document })
        })
        .partition(|placed| placed.document.is_xdsconfig());
    let is_offline = cluster.is_none();
    let Cluster { objects, xdsconfigs: live_configs, dry_runs, mut referents } = cluster.unwrap_or_default();
    referents::add_files(&mut referents, &others, setting.namespace);
    xdsconfigs::review(schema, &configs, &live_configs, &referents, setting, bootstrap, &mut report);
    istio::review(&others, (!is_offline).then_some(objects), &dry_runs, setting, &mut report);
    report.lacks_cluster = is_offline && report.istio_objects > 0;
    add_dry_runs(configs.iter().chain(&others), dry_runs, setting.namespace, &mut report);
    // A template is valid YAML if its actions are in quotes.
    for entry in report.entries.iter_mut().filter(|entry| !entry.kind.is_empty()) {
        if template::has_action(&entry.message) {
            entry.message =
                format!("{}; if this is a Helm template, {}", entry.message, template::RENDER_ADVICE);
        }
    }
    report.entries.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    report
}

fn add_dry_runs<'a>(
    documents: impl DoubleEndedIterator<Item = &'a Placed<'a>>,
    mut dry_runs: HashMap<Id, DryRun>,
    namespace: &str,
    report: &mut Report,
) {
    // A dry run is of an object's last definition. Gateway API also has a kind named Gateway.
    let is_tried = |placed: &&Placed| {
        placed.document.is_xdsconfig() || placed.document.api_version.contains(".istio.io/")
    };
    for placed in documents.rev().filter(is_tried) {
        let id = Id::of(&placed.document.value, namespace);
        match dry_runs.remove(&id) {
            Some(DryRun::Refused(finding)) => report.entries.push(placed.entry(&id, &finding)),
            Some(DryRun::Skipped(reason)) => *report.skipped_dry_runs.entry(reason).or_default() += 1,
            Some(DryRun::Accepted) | None => {}
        }
    }
}

fn about_file(InputFile { file, documents }: &InputFile) -> Option<Entry> {
    let (finding, line) = match documents {
        Err(error) => (Finding::error(error.code, "", &error.cause), error.line),
        Ok(documents) if documents.is_empty() => {
            (Finding::warning("EmptyFile", "", "the file holds no object"), 1)
        }
        Ok(_) => return None,
    };
    Some(Entry::new(&Id::new("", "", ""), &finding, file, line))
}
