//! One field rule, and the message for a value that breaks it.

use std::ops::{Bound, RangeBounds as _};

use prost_reflect::Kind;
use regex::Regex;

use crate::validation::envoy::message::Scalar;

#[derive(Clone, Copy)]
pub(in crate::validation::envoy) enum Unit {
    Character,
    Byte,
    Item,
}

pub(in crate::validation::envoy) enum Constraint {
    /// If the lower bound is above the upper one, the value must lie outside the range between them.
    Range(Bound<Scalar>, Bound<Scalar>),
    In(Vec<Scalar>),
    NotIn(Vec<Scalar>),
    /// An enum's number must have a name.
    Defined,
    AtLeast(usize, Unit),
    AtMost(usize, Unit),
    Unique,
    Prefix(String),
    Suffix(String),
    Pattern(Regex),
    HeaderName,
    HeaderValue,
    /// The loose form of the two header rules.
    OneLine,
}

impl Constraint {
    /// If `value` breaks the rule, says what it must be.
    pub(in crate::validation::envoy) fn broken_by(&self, value: &Scalar, kind: &Kind) -> Option<String> {
        let show = |value: &Scalar| enum_name(value, kind).unwrap_or_else(|| value.to_string());
        let list = |values: &[Scalar]| values.iter().map(show).collect::<Vec<_>>().join(" or ");
        let demand = match (self, value) {
            (Self::Range(lower, upper), _) => outside(lower.as_ref(), upper.as_ref(), value)?,
            (Self::In(allowed), _) if !allowed.contains(value) => format!("be {}", list(allowed)),
            (Self::NotIn(banned), _) if banned.contains(value) => {
                return Some(format!("must not be {}", list(banned)));
            }
            (Self::Defined, _) if enum_name(value, kind).is_none() => {
                let names: Vec<_> = kind.as_enum()?.values().map(|value| value.name().to_owned()).collect();
                format!("be one of {}", names.join(", "))
            }
            (Self::AtLeast(_, Unit::Character) | Self::AtMost(_, Unit::Character), Scalar::Text(text)) => {
                return self.broken_by_size(text.chars().count());
            }
            (Self::AtLeast(..) | Self::AtMost(..), Scalar::Text(text)) => {
                return self.broken_by_size(text.len());
            }
            (_, Scalar::Bytes(bytes)) => return self.broken_by_size(bytes.len()),
            (_, Scalar::Text(text)) => self.unmet_by_text(text)?,
            _ => return None,
        };
        Some(format!("must {demand}, found {}", show(value)))
    }

    pub(in crate::validation::envoy) fn broken_by_size(&self, size: usize) -> Option<String> {
        let (extreme, limit, unit) = match *self {
            Self::AtLeast(1, _) if size == 0 => return Some("must not be empty".to_owned()),
            Self::AtLeast(limit, unit) if size < limit => ("least", limit, unit),
            Self::AtMost(limit, unit) if size > limit => ("most", limit, unit),
            _ => return None,
        };
        let unit = match unit {
            Unit::Character => "character",
            Unit::Byte => "byte",
            Unit::Item => "item",
        };
        let plural = if limit == 1 { "" } else { "s" };
        Some(format!("must have at {extreme} {limit} {unit}{plural}, found {size}"))
    }

    fn unmet_by_text(&self, text: &str) -> Option<String> {
        Some(match self {
            Self::Prefix(prefix) if !text.starts_with(prefix) => format!("start with {prefix:?}"),
            Self::Suffix(suffix) if !text.ends_with(suffix) => format!("end with {suffix:?}"),
            Self::Pattern(pattern) if !pattern.is_match(text) => format!("match {pattern}"),
            Self::HeaderName if !is_header_name(text) => "be an HTTP header name".to_owned(),
            Self::HeaderValue if text.chars().any(|c| c.is_ascii_control() && c != '\t') => {
                "hold no control character".to_owned()
            }
            Self::OneLine if text.contains(['\0', '\r', '\n']) => "hold no line break or NUL".to_owned(),
            _ => return None,
        })
    }
}

fn enum_name(value: &Scalar, kind: &Kind) -> Option<String> {
    let Scalar::Int(number) = value else { return None };
    Some(kind.as_enum()?.get_value((*number).try_into().ok()?)?.name().to_owned())
}

/// HTTP allows no comma in a header name, but Envoy's rule does.
fn is_header_name(text: &str) -> bool {
    let name = text.strip_prefix(':').unwrap_or(text);
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+,-.^_`|~".contains(c))
}

fn outside(lower: Bound<&Scalar>, upper: Bound<&Scalar>, value: &Scalar) -> Option<String> {
    use Bound::{Excluded, Included, Unbounded};
    // Envoy tests for the violation, and every comparison with NaN is false.
    if matches!(value, Scalar::Float(value) if value.is_nan()) {
        return None;
    }
    let above = (lower, Unbounded::<&Scalar>).contains(value);
    let below = (Unbounded::<&Scalar>, upper).contains(value);
    let is_inverted = matches!((lower, upper), (Included(low) | Excluded(low), Included(high) | Excluded(high)) if low > high);
    if (above && below) || (is_inverted && (above || below)) {
        return None;
    }
    let words = |bound, inclusive, exclusive| match bound {
        Included(limit) => Some(format!("{inclusive} {limit}")),
        Excluded(limit) => Some(format!("{exclusive} {limit}")),
        Unbounded => None,
    };
    let sides = [words(lower, "at least", "more than"), words(upper, "at most", "less than")];
    let sides: Vec<_> = sides.into_iter().flatten().collect();
    Some(format!("be {}", sides.join(if is_inverted { " or " } else { " and " })))
}
