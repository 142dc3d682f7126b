//! Reads users' files into Kubernetes objects, as `kubectl apply` would understand them.

mod document;
mod node;
mod scalar;
mod walk;
mod yaml;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

pub use self::{document::Document, walk::files};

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
    if bytes.len() > MAX_FILE_BYTES {
        let cause = format!("the file is larger than {} MiB; split it", MAX_FILE_BYTES >> 20);
        return Err(ParseError::new("TooLarge", 1, cause));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some(offset) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..offset].matches('\n').count() + 1;
        return Err(ParseError::syntax(line, "this is not UTF-8 text; save the file as UTF-8"));
    }
    let mut documents = Vec::new();
    for root in yaml::parse(&text)? {
        document::collect(&root, &mut documents)?;
    }
    documents.last().map_or(Ok(()), Document::check_complete)?;
    Ok(documents)
}

pub fn read(path: &Path) -> Result<Vec<Document>, ReadError> {
    let file = File::open(path).map_err(|cause| ReadError::Io { path: path.to_owned(), cause })?;
    read_from(file, path)
}

/// Reads an open stream, which errors will call `path`.
pub fn read_from(stream: impl Read, path: &Path) -> Result<Vec<Document>, ReadError> {
    let mut bytes = Vec::new();
    let mut bounded = stream.take(MAX_FILE_BYTES as u64 + 1);
    bounded.read_to_end(&mut bytes).map_err(|cause| ReadError::Io { path: path.to_owned(), cause })?;
    parse(&bytes).map_err(|error| ReadError::Parse { path: path.to_owned(), error })
}
