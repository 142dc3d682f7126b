//! Judges a set of parsed files together.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::{
    envoy::Schema,
    finding::{Finding, Level},
    manifest::{Document, ParseError},
    resource::Key,
    xdsconfig::{self, Compiled},
};

pub struct Source {
    pub file: String,
    pub documents: Result<Vec<Document>, ParseError>,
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
    pub line: usize,
}

#[derive(Debug, Default)]
pub struct Report {
    /// By file, then by line.
    pub entries: Vec<Entry>,
    pub files: usize,
    pub checked: usize,
    /// Objects of other kinds.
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

struct Object<'a> {
    file: &'a str,
    document: &'a Document,
    namespace: &'a str,
    compiled: Compiled,
}

pub fn review(schema: &Schema, sources: &[Source], root_namespace: &str) -> Report {
    let mut report = Report { files: sources.len(), ..Report::default() };
    let mut objects = Vec::new();
    for Source { file, documents } in sources {
        match documents {
            Err(error) => {
                report.entries.push(about_file(file, error.code, Level::Error, error.line, &error.cause));
            }
            Ok(documents) if documents.is_empty() => {
                report.entries.push(about_file(
                    file,
                    "EmptyFile",
                    Level::Warning,
                    1,
                    "the file holds no object",
                ));
            }
            Ok(_) => {}
        }
        for document in documents.iter().flatten() {
            if document.is_xdsconfig() {
                let namespace = document.namespace.as_deref().unwrap_or("default");
                let compiled = xdsconfig::compile(schema, &document.value["spec"]);
                objects.push(Object { file, document, namespace, compiled });
            } else {
                report.skipped += 1;
            }
        }
    }
    report.checked = objects.len();

    let mut suppliers: HashMap<&Key, HashSet<&str>> = HashMap::new();
    for object in &objects {
        for resource in &object.compiled.resources {
            suppliers.entry(&resource.key).or_default().insert(object.namespace);
        }
    }
    let mut first_definitions = HashMap::new();
    for object in &objects {
        let mut findings = object.compiled.findings.clone();
        let first = *first_definitions.entry((object.namespace, &object.document.name)).or_insert(object);
        if !std::ptr::eq(first, object) {
            let cause = format!("this object is already defined at {}:{}", first.file, first.document.line);
            findings.push(Finding::error("DuplicateObject", "metadata.name", cause));
        }
        // An invalid object may lack a resource only because of its errors.
        if object.compiled.is_valid() {
            findings.extend(xdsconfig::missing_references(&object.compiled.resources, |key| {
                suppliers
                    .get(key)
                    .is_some_and(|all| all.contains(object.namespace) || all.contains(root_namespace))
            }));
        }
        report.entries.extend(findings.iter().map(|finding| object.entry(finding)));
    }
    report.entries.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    report
}

impl Object<'_> {
    fn entry(&self, Finding { code, level, path, cause }: &Finding) -> Entry {
        Entry {
            code,
            level: *level,
            kind: self.document.kind.clone(),
            namespace: self.namespace.to_owned(),
            name: self.document.name.clone(),
            message: if path.is_empty() { cause.clone() } else { format!("{path}: {cause}") },
            file: self.file.to_owned(),
            line: self.document.line_of(path),
        }
    }
}

fn about_file(file: &str, code: &'static str, level: Level, line: usize, cause: &str) -> Entry {
    let (kind, namespace, name) = Default::default();
    Entry { code, level, kind, namespace, name, message: cause.to_owned(), file: file.to_owned(), line }
}
