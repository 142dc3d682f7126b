//! Reads `schema.yaml`, whose header explains its notation.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use serde::Deserialize;

use crate::validation::istio::formats::{self, Format};

pub(super) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../schema.yaml")).expect("the table is part of the source")
});

#[derive(Deserialize)]
pub(super) struct Table {
    pub(super) kinds: BTreeMap<String, Kind>,
    pub(super) types: BTreeMap<String, Record>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Kind {
    pub(super) versions: Vec<String>,
    #[serde(default)]
    pub(super) needs_spec: bool,
}

/// A mapping whose keys are fixed.
#[derive(Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub(super) struct Record {
    /// Each field's shape, and whether the field must be set.
    pub(super) fields: BTreeMap<String, (Shape, bool)>,
    /// Groups of fields of which at most one may be set.
    pub(super) exclusive: Vec<Vec<String>>,
}

pub(super) enum Shape {
    Any,
    Bool,
    Number {
        is_whole: bool,
        bounds: Bounds,
    },
    Text(&'static Format, Bounds),
    Word(Vec<String>),
    List(Box<Self>, Bounds),
    /// The format of the keys, and the shape of the values.
    Map(&'static Format, Box<Self>, Bounds),
    Record(String),
}

/// The least and the most, both inclusive.
#[derive(Clone, Copy)]
pub(super) struct Bounds(Option<f64>, Option<f64>);

impl From<BTreeMap<String, String>> for Record {
    fn from(mut fields: BTreeMap<String, String>) -> Self {
        let groups = fields.remove(".oneOf").unwrap_or_default();
        let words = |group: &str| group.split_whitespace().map(str::to_owned).collect();
        let field = |text: &str| (Shape::parse(text.trim_end_matches('!')), text.ends_with('!'));
        Self {
            fields: fields.into_iter().map(|(name, text)| (name, field(&text))).collect(),
            exclusive: groups.split_terminator(';').map(words).collect(),
        }
    }
}

impl Shape {
    fn parse(text: &str) -> Self {
        let enclosed = |open, close| text.strip_suffix(close).and_then(|text: &str| text.rsplit_once(open));
        if let Some((item, bounds)) = enclosed('[', ']') {
            return Self::List(Self::parse(item).into(), Bounds::parse(bounds));
        }
        if let Some((item, inside)) = enclosed('{', '}') {
            let (keys, bounds) = inside.split_once(' ').unwrap_or(("text", inside));
            let keys = formats::named(keys).expect("the table names only known formats");
            return Self::Map(keys, Self::parse(item).into(), Bounds::parse(bounds));
        }
        let (base, bounds) = enclosed('(', ')').unwrap_or((text, ""));
        let Bounds(least, most) = Bounds::parse(bounds);
        let whole = |min: f64, max: f64| Self::Number {
            is_whole: true,
            bounds: Bounds(least.or(Some(min)), most.or(Some(max))),
        };
        match base {
            "any" => Self::Any,
            "bool" => Self::Bool,
            "int" | "number" => Self::Number { is_whole: base == "int", bounds: Bounds(least, most) },
            "int32" => whole(i32::MIN.into(), i32::MAX.into()),
            "uint32" => whole(0.0, u32::MAX.into()),
            "port" => whole(1.0, u16::MAX.into()),
            words if words.contains('|') => Self::Word(words.split('|').map(str::to_owned).collect()),
            name => formats::named(name).map_or_else(
                || Self::Record(name.to_owned()),
                |format| Self::Text(format, Bounds(least, most)),
            ),
        }
    }
}

impl Bounds {
    fn parse(text: &str) -> Self {
        let (least, most) = text.split_once("..").unwrap_or_default();
        Self(least.parse().ok(), most.parse().ok())
    }

    pub(super) fn admit(self, value: f64) -> bool {
        self.0.is_none_or(|least| value >= least) && self.1.is_none_or(|most| value <= most)
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(Some(least), Some(most)) => write!(f, "from {least} to {most}"),
            Self(Some(least), None) => write!(f, "from {least} up"),
            Self(None, Some(most)) => write!(f, "up to {most}"),
            Self(None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::istio_kinds::KINDS;

    fn is_defined(shape: &Shape) -> bool {
        match shape {
            Shape::Record(name) => TABLE.types.contains_key(name),
            Shape::List(item, _) | Shape::Map(_, item, _) => is_defined(item),
            _ => true,
        }
    }

    #[test]
    fn every_name_in_the_table_is_defined() {
        for kind in &KINDS {
            assert!(TABLE.kinds[kind.name].versions.iter().any(|version| version == kind.version));
            assert!(TABLE.types.contains_key(kind.name), "{}", kind.name);
        }
        for (name, Record { fields, exclusive }) in &TABLE.types {
            assert!(fields.values().all(|(shape, _)| is_defined(shape)), "{name}");
            assert!(exclusive.iter().flatten().all(|field| fields.contains_key(field)), "{name}");
        }
    }
}
