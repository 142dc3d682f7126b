//! A YAML value that knows the line of each of its parts.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value as Json;

use crate::model::finding::{path, path::Step};

/// Cheap to clone, so that an alias shares what its anchor holds.
#[derive(Clone, Debug)]
pub(super) struct Node {
    /// For a mapping's value, the line of its key.
    pub line: usize,
    pub content: Arc<Content>,
}

#[derive(Debug)]
pub(super) enum Content {
    Scalar(Json),
    List(Vec<Node>),
    Mapping(BTreeMap<String, Node>),
}

impl Node {
    pub(super) fn new(line: usize, content: Content) -> Self {
        Self { line, content: Arc::new(content) }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        match &*self.content {
            Content::Mapping(entries) => entries.get(key),
            _ => None,
        }
    }

    pub(super) fn to_json(&self) -> Json {
        match &*self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Mapping(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect()
            }
        }
    }

    /// The line of `path`, or of as much of it as exists.
    pub(super) fn line_of(&self, path: &str) -> usize {
        let below = path::split_first(path).and_then(|(step, rest)| {
            let child = match (step, &*self.content) {
                (Step::Key(key), _) => self.get(&key),
                (Step::Index(index), Content::List(items)) => items.get(index),
                (Step::Index(_), _) => None,
            };
            Some(child?.line_of(rest))
        });
        below.unwrap_or(self.line)
    }
}
