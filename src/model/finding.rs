//! What validation has to say about an object.

pub(crate) mod path;
mod words;

use std::fmt;

use serde::Serialize;

pub(crate) use self::words::{MAX_QUOTED_CHARS, describe, nearest, quote};

/// How much a finding matters. Only an error makes an object invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Level {
    Error,
    Warning,
    Info,
}

/// One thing that is wrong with an object, or may be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// A stable name for the kind of fault, such as `UnknownField`.
    pub code: &'static str,
    pub level: Level,
    /// Where it is, spelt as the user spelt it: `spec.resources[0].connect_timeout`. May be empty.
    pub path: String,
    pub cause: String,
}

impl Finding {
    pub fn error(code: &'static str, path: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { code, level: Level::Error, path: path.into(), cause: cause.into() }
    }

    pub fn warning(code: &'static str, path: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { level: Level::Warning, ..Self::error(code, path, cause) }
    }

    pub fn is_error(&self) -> bool {
        self.level == Level::Error
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            write!(f, "{}: {}", self.code, self.cause)
        } else {
            write!(f, "{} at {}: {}", self.code, self.path, self.cause)
        }
    }
}
