//! Reads users' files into Kubernetes objects, as `kubectl apply` would understand them.

mod document;
mod node;
mod referent;
mod scalar;
pub(crate) mod template;
mod walk;
mod yaml;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

pub(crate) use self::document::is_dns_label;
use self::node::Node;
pub use self::{
    document::Document,
    referent::Referent,
    walk::{files, is_read},
};
use crate::{
    model::finding::Finding,
    validation::envoy::{Bootstrap, Schema},
};

const MAX_FILE_BYTES: usize = 32 << 20;

/// Why some bytes are not a manifest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// A stable name for the kind of fault, as on a finding.
    pub code: &'static str,
    pub line: usize,
    pub cause: String,
}

impl ParseError {
    fn new(code: &'static str, line: usize, cause: impl Into<String>) -> Self {
        Self { code, line, cause: cause.into() }
    }

    fn syntax(line: usize, cause: impl Into<String>) -> Self {
        Self::new("Syntax", line, cause)
    }
}

/// Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}:{}: {}", path.display(), error.line, error.cause)]
    Parse { path: PathBuf, error: ParseError },
}

/// Parses YAML or JSON. Lists are opened, and empty documents left out.
pub fn parse(bytes: &[u8]) -> Result<Vec<Document>, ParseError> {
    documents(bytes).map_err(|error| template::explain(error, bytes))
}

fn documents(bytes: &[u8]) -> Result<Vec<Document>, ParseError> {
    let mut documents = Vec::new();
    for root in roots(bytes)? {
        document::collect(&root, &mut documents)?;
    }
    documents.last().map_or(Ok(()), Document::check_complete)?;
    Ok(documents)
}

fn roots(bytes: &[u8]) -> Result<Vec<Node>, ParseError> {
    if bytes.len() > MAX_FILE_BYTES {
        let cause = format!("the file is larger than {} MiB; split it", MAX_FILE_BYTES >> 20);
        return Err(ParseError::new("TooLarge", 1, cause));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some(offset) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..offset].matches('\n').count() + 1;
        return Err(ParseError::syntax(line, "this is not UTF-8 text; save the file as UTF-8"));
    }
    yaml::parse(&text)
}

fn parse_bootstrap(schema: &Schema, bytes: &[u8]) -> Result<Bootstrap, ParseError> {
    let refuse =
        |line, cause: &str| ParseError::new("Bootstrap", line, format!("not an Envoy bootstrap: {cause}"));
    let mut roots =
        roots(bytes)?.into_iter().map(|root| (root.to_json(), root)).filter(|(json, _)| !json.is_null());
    let (json, root) = roots.next().ok_or_else(|| refuse(1, "the file is empty"))?;
    let bootstrap = Bootstrap::read(schema, &json).map_err(|Finding { path, cause, .. }| {
        refuse(root.line_of(&path), &if path.is_empty() { cause } else { format!("{path}: {cause}") })
    })?;
    roots
        .next()
        .map_or(Ok(bootstrap), |(_, second)| Err(refuse(second.line, "a second document starts here")))
}

pub fn read(path: &Path) -> Result<Vec<Document>, ReadError> {
    read_from(open(path)?, path)
}

/// Reads an open stream, which errors will call `path`.
pub fn read_from(stream: impl Read, path: &Path) -> Result<Vec<Document>, ReadError> {
    read_with(stream, path, parse)
}

/// Reads a file that holds one Envoy bootstrap.
pub fn read_bootstrap(schema: &Schema, path: &Path) -> Result<Bootstrap, ReadError> {
    read_with(open(path)?, path, |bytes| parse_bootstrap(schema, bytes))
}

fn open(path: &Path) -> Result<File, ReadError> {
    File::open(path).map_err(|cause| ReadError::Io { path: path.to_owned(), cause })
}

fn read_with<T>(
    stream: impl Read,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, ParseError>,
) -> Result<T, ReadError> {
    let mut bytes = Vec::new();
    let mut bounded = stream.take(MAX_FILE_BYTES as u64 + 1);
    bounded.read_to_end(&mut bytes).map_err(|cause| ReadError::Io { path: path.to_owned(), cause })?;
    parse(&bytes).map_err(|error| ReadError::Parse { path: path.to_owned(), error })
}
