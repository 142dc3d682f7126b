//! Envoy's node matchers. Of a node's metadata, the server keeps `NAMESPACE` and `LABELS`.

use envoy_types::pb::envoy::r#type::matcher::v3::{
    NodeMatcher, StringMatcher, ValueMatcher, string_matcher::MatchPattern as Text,
    struct_matcher::path_segment::Segment, value_matcher::MatchPattern as Value,
};
use regex::{Regex, RegexBuilder};
use tonic::Status;

use crate::sources::ads::request::Node;

const MAX_REGEXES: usize = 32;
const MAX_REGEX_SIZE: usize = 1 << 20;

/// Matches a node if any of its lists of tests does as a whole, or if it has none.
pub(super) struct Matcher(Vec<Vec<(Field, Test)>>);

enum Field {
    Id,
    Namespace,
    Label(String),
}

enum Test {
    Compare { how: fn(&str, &str) -> bool, with: String, ignore_case: bool },
    Regex(Regex),
    Present(bool),
    Any(Vec<Test>),
}

fn invalid(message: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("node_matchers: {message}"))
}

impl Matcher {
    pub(super) fn new(matchers: &[NodeMatcher]) -> Result<Self, Status> {
        let mut compiler = Compiler { regexes: 0 };
        matchers.iter().map(|matcher| compiler.node(matcher)).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn matches(&self, node: &Node) -> bool {
        let passes = |(field, test): &(Field, Test)| {
            test.passes(match field {
                Field::Id => Some(super::id_of(node)),
                Field::Namespace => Some(&node.namespace),
                Field::Label(key) => node.labels.get(key).map(String::as_str),
            })
        };
        self.0.is_empty() || self.0.iter().any(|tests| tests.iter().all(passes))
    }
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        match (self, value) {
            (Self::Any(tests), _) => tests.iter().any(|test| test.passes(value)),
            (Self::Present(present), _) => *present && value.is_some(),
            (_, None) => false,
            (Self::Regex(regex), Some(value)) => regex.is_match(value),
            (Self::Compare { how, with, ignore_case: true }, Some(value)) => {
                how(&value.to_ascii_lowercase(), with)
            }
            (Self::Compare { how, with, .. }, Some(value)) => how(value, with),
        }
    }
}

struct Compiler {
    regexes: usize,
}

impl Compiler {
    fn node(&mut self, matcher: &NodeMatcher) -> Result<Vec<(Field, Test)>, Status> {
        let mut tests = Vec::new();
        if let Some(id) = &matcher.node_id {
            tests.push((Field::Id, self.text(id)?));
        }
        for metadata in &matcher.node_metadatas {
            let steps =
                metadata.path.iter().map(|step| step.segment.as_ref().map_or("", |Segment::Key(key)| key));
            let field = match steps.collect::<Vec<_>>()[..] {
                ["NAMESPACE"] => Field::Namespace,
                ["LABELS", key] => Field::Label(key.to_owned()),
                // Matching nothing would pass for "no such proxy".
                _ => return Err(invalid("a metadata path must be NAMESPACE, or LABELS and a key")),
            };
            tests.push((field, self.value(metadata.value.as_ref().unwrap_or(&ValueMatcher::default()))?));
        }
        Ok(tests)
    }

    fn value(&mut self, matcher: &ValueMatcher) -> Result<Test, Status> {
        match &matcher.match_pattern {
            Some(Value::StringMatch(text)) => self.text(text),
            Some(Value::PresentMatch(present)) => Ok(Test::Present(*present)),
            Some(Value::OrMatch(any)) => {
                any.value_matchers.iter().map(|one| self.value(one)).collect::<Result<_, _>>().map(Test::Any)
            }
            _ => Err(invalid("metadata values are strings, so use string_match, present_match or or_match")),
        }
    }

    fn text(&mut self, matcher: &StringMatcher) -> Result<Test, Status> {
        let (how, with): (fn(&str, &str) -> bool, _) = match &matcher.match_pattern {
            Some(Text::Exact(with)) => (|value, with| value == with, with),
            Some(Text::Prefix(with)) => (|value, with| value.starts_with(with), with),
            Some(Text::Suffix(with)) => (|value, with| value.ends_with(with), with),
            Some(Text::Contains(with)) => (|value, with| value.contains(with), with),
            Some(Text::SafeRegex(matcher)) => return self.regex(&matcher.regex),
            Some(Text::Custom(_)) | None => {
                return Err(invalid("use exact, prefix, suffix, contains or safe_regex"));
            }
        };
        let ignore_case = matcher.ignore_case;
        Ok(Test::Compare {
            how,
            with: if ignore_case { with.to_ascii_lowercase() } else { with.clone() },
            ignore_case,
        })
    }

    /// As in Envoy, it must match the whole value.
    fn regex(&mut self, pattern: &str) -> Result<Test, Status> {
        self.regexes += 1;
        if self.regexes > MAX_REGEXES {
            return Err(invalid(format_args!("there are more than {MAX_REGEXES} regular expressions")));
        }
        let compile =
            |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_REGEX_SIZE).build().map_err(invalid);
        // Alone first, or `a)|(b` would escape the anchors.
        compile(pattern)?;
        compile(&format!("^(?:{pattern})$")).map(Test::Regex)
    }
}
