//! Builds documents from the YAML parser's events, with aliases and merge keys, within limits.

use std::collections::{BTreeMap, HashMap};

use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, StructureStyle, Tag};

use super::{
    ParseError,
    node::{Content, Node},
    scalar,
};
use crate::model::finding::quote;

const MAX_DEPTH: usize = 128;
/// Both count a file with its aliases expanded.
const MAX_VALUES: usize = 2_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;

pub(super) fn parse(text: &str) -> Result<Vec<Node>, ParseError> {
    let mut documents = Vec::new();
    let (mut used, mut lines_before) = (Extent::default(), 0);
    for text in streams(text) {
        let parser = Parser::new_from_str(text);
        let mut builder = Builder { text, lines_before, parser, anchors: HashMap::new(), used };
        loop {
            match builder.next()? {
                (Event::StreamEnd, _) => break,
                (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
                (event, line) => documents.push(builder.node(event, line, 0)?),
            }
        }
        used = builder.used;
        lines_before += text.matches('\n').count();
    }
    Ok(documents)
}

/// JSON objects in a row, as `jq` prints them and kubectl takes them, are not one YAML stream.
fn streams(text: &str) -> Vec<&str> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while text[start..].trim_start().starts_with('{') && matches!(objects.next(), Some(Ok(_))) {
        parts.push(&text[start..objects.byte_offset()]);
        start = objects.byte_offset();
    }
    parts.push(&text[start..]);
    parts
}

#[derive(Clone, Copy, Default)]
struct Extent {
    values: usize,
    bytes: usize,
    depth: usize,
}

struct Builder<'t> {
    text: &'t str,
    lines_before: usize,
    parser: Parser<'t, StrInput<'t>>,
    anchors: HashMap<usize, (Node, Extent)>,
    /// Totals for the file, and the greatest depth reached within the node being built.
    used: Extent,
}

impl<'t> Builder<'t> {
    fn next(&mut self) -> Result<(Event<'t>, usize), ParseError> {
        loop {
            match self.parser.next() {
                Some(Ok((Event::Comment(..), _))) => {}
                Some(Ok((event, span))) => return Ok((event, self.lines_before + span.start.line())),
                Some(Err(error)) => return Err(self.syntax_error(error.marker().line(), &error.info())),
                None => return Ok((Event::StreamEnd, self.lines_before + self.text.lines().count())),
            }
        }
    }

    fn syntax_error(&self, line: usize, cause: &str) -> ParseError {
        let line = line.clamp(1, self.text.lines().count().max(1));
        // The parser reads ahead in brackets, and so may meet a limit of its own before ours.
        if cause.contains("recursion limit") {
            return too_deep(self.lines_before + line);
        }
        // The parser often notices a mistake only a line or two later, or blames the line before it.
        let mut nearby = (1..).zip(self.text.lines()).skip(line.saturating_sub(3)).take(4);
        let hint = nearby
            .find_map(|(number, text)| Some(format!("; line {} {}", self.lines_before + number, slip(text)?)))
            .unwrap_or_default();
        ParseError::syntax(self.lines_before + line, format!("not valid YAML or JSON: {cause}{hint}"))
    }

    fn spend(&mut self, extent: Extent, line: usize) -> Result<(), ParseError> {
        self.used.values += extent.values;
        self.used.bytes += extent.bytes;
        self.used.depth = self.used.depth.max(extent.depth);
        if extent.depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        if self.used.values > MAX_VALUES || self.used.bytes > MAX_TEXT_BYTES {
            let cause = format!(
                "with its aliases expanded, the file holds more than {MAX_VALUES} values or {} MiB of text",
                MAX_TEXT_BYTES >> 20
            );
            return Err(ParseError::new("TooLarge", line, cause));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'t>, line: usize, depth: usize) -> Result<Node, ParseError> {
        let before = self.used;
        self.used.depth = depth;
        self.spend(
            Extent { values: 1, bytes: event.scalar().map_or(0, |(text, _)| text.len()), depth },
            line,
        )?;
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar(text, style, _, tag) => {
                Node::new(line, Content::Scalar(typed(&text, style, tag.as_deref())))
            }
            Event::SequenceStart(style, ..) => Node::new(line, self.list(style, depth + 1)?),
            Event::MappingStart(..) => Node::new(line, self.mapping(depth + 1)?),
            Event::Alias(anchor) => {
                let Some((node, extent)) = self.anchors.get(&anchor).cloned() else {
                    return Err(ParseError::syntax(line, "an alias refers to the value that it is in"));
                };
                self.spend(Extent { depth: depth + extent.depth, ..extent }, line)?;
                Node { line, ..node }
            }
            _ => return Err(ParseError::syntax(line, "the file ends in the middle of a value")),
        };
        if let Some(anchor) = anchor {
            let extent = Extent {
                values: self.used.values - before.values,
                bytes: self.used.bytes - before.bytes,
                depth: self.used.depth - depth,
            };
            self.anchors.insert(anchor, (node.clone(), extent));
        }
        self.used.depth = self.used.depth.max(before.depth);
        Ok(node)
    }

    fn list(&mut self, style: StructureStyle, depth: usize) -> Result<Content, ParseError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Content::List(items)),
                (event, line) => {
                    let item = self.node(event, line, depth)?;
                    items.push(if style == StructureStyle::Flow { as_address(item) } else { item });
                }
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Content, ParseError> {
        let mut entries = BTreeMap::new();
        let mut merged = BTreeMap::new();
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                merged.append(&mut entries);
                return Ok(Content::Mapping(merged));
            }
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let key = key_text(&self.node(event, line, depth)?)?;
            let (event, value_line) = self.next()?;
            let value = Node { line, ..self.node(event, value_line, depth)? };
            if is_merge {
                merge(&value, &mut merged)?;
            } else if let Some(first) = entries.insert(key.clone(), value) {
                let cause = format!(
                    "the key {} is already set on line {}; is a \"-\" or \"---\" missing?",
                    quote(&key),
                    first.line
                );
                return Err(ParseError::new("DuplicateKey", line, cause));
            }
        }
    }
}

/// In `[2001:db8::]`, YAML 1.2 sees a key with no value, and kubectl sees an IPv6 address.
fn as_address(item: Node) -> Node {
    let Content::Mapping(entries) = &*item.content else { return item };
    match entries.first_key_value() {
        Some((key, value)) if entries.len() == 1 && matches!(*value.content, Content::Scalar(Json::Null)) => {
            let is_address = key.ends_with(':') && key.chars().all(|c| c == ':' || c.is_ascii_hexdigit());
            if is_address { Node::new(item.line, Content::Scalar(format!("{key}:").into())) } else { item }
        }
        _ => item,
    }
}

fn too_deep(line: usize) -> ParseError {
    ParseError::new("TooDeep", line, format!("nested more than {MAX_DEPTH} levels deep"))
}

/// Names a common mistake, if the line has one.
fn slip(line: &str) -> Option<&'static str> {
    Some(match line.trim_start_matches([' ', '-']) {
        text if text.starts_with("@type") => "needs \"@type\" in quotes",
        text if text.starts_with('\t') => "is indented with a tab, which YAML does not allow",
        text if text.starts_with("```") => "is a Markdown fence",
        text if text.starts_with("//") => "has a // comment, which neither format allows",
        text if text.contains('\u{a0}') => "has a no-break space in place of a space",
        _ => return None,
    })
}

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Json {
    let is_resolved = match tag {
        Some(tag) => matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")),
        None => style == ScalarStyle::Plain,
    };
    if is_resolved { scalar::resolve(text) } else { text.into() }
}

fn key_text(key: &Node) -> Result<String, ParseError> {
    match &*key.content {
        Content::Scalar(Json::String(text)) => Ok(text.clone()),
        Content::Scalar(other) => Ok(other.to_string()),
        _ => Err(ParseError::syntax(key.line, "a key must be text")),
    }
}

/// Of several merged mappings, the first that has a key supplies it.
fn merge(source: &Node, merged: &mut BTreeMap<String, Node>) -> Result<(), ParseError> {
    match &*source.content {
        Content::Mapping(entries) => {
            for (key, value) in entries {
                merged.entry(key.clone()).or_insert_with(|| value.clone());
            }
            Ok(())
        }
        Content::List(sources) => sources.iter().try_for_each(|source| merge(source, merged)),
        Content::Scalar(_) => {
            Err(ParseError::syntax(source.line, "\"<<\" merges a mapping or a list of mappings"))
        }
    }
}
