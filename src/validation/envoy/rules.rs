//! Envoy's field rules, read from the protoc-gen-validate options on its descriptors.

mod constraint;

use std::{collections::BTreeMap, ops::Bound};

use prost_reflect::{
    DynamicMessage, FieldDescriptor, MessageDescriptor, OneofDescriptor, ReflectMessage as _, Value,
};
use regex::Regex;

pub(super) use self::constraint::{Constraint, Unit};
use super::{
    dynamic,
    message::{NANOS_PER_SECOND, Scalar},
};

#[derive(Default)]
pub(super) struct MessageRules {
    /// By field number.
    pub fields: BTreeMap<u32, (FieldDescriptor, Rules)>,
    pub required_oneofs: Vec<OneofDescriptor>,
    /// Rules that are not implemented, which are left to the proxy. Only custom types have any.
    pub unsupported: Vec<String>,
}

/// What holds for one value, or for a list or map as a whole.
#[derive(Default)]
pub(super) struct Rules {
    pub required: bool,
    /// The message in this field is exempt from its own rules.
    pub skip: bool,
    pub ignore_empty: bool,
    pub constraints: Vec<Constraint>,
    pub keys: Option<Box<Rules>>,
    /// For the items of a list or the values of a map.
    pub items: Option<Box<Rules>>,
}

impl MessageRules {
    pub(super) fn of(message: &MessageDescriptor) -> Option<Self> {
        let pool = message.parent_pool();
        let option = |options: DynamicMessage, name: &str| {
            let extension = pool.get_extension_by_name(name)?;
            options.has_extension(&extension).then(|| options.get_extension(&extension).into_owned())
        };
        let is_on = |options, name| option(options, name) == Some(Value::Bool(true));
        if is_on(message.options(), "validate.disabled") || is_on(message.options(), "validate.ignored") {
            return None;
        }
        let required_oneofs =
            message.oneofs().filter(|oneof| is_on(oneof.options(), "validate.required")).collect();
        let mut all = Self { required_oneofs, ..Self::default() };
        for field in message.fields() {
            if let Some(Value::Message(options)) = option(field.options(), "validate.rules") {
                let rules = Rules::parse(&options, &mut all.unsupported);
                all.fields.insert(field.number(), (field, rules));
            }
        }
        (!all.fields.is_empty() || !all.required_oneofs.is_empty()).then_some(all)
    }
}

impl Rules {
    /// Parses a `validate.FieldRules`, which holds one group of rules for the field's type.
    fn parse(options: &DynamicMessage, unsupported: &mut Vec<String>) -> Self {
        let mut rules = Self::default();
        for (ty, group) in options.fields() {
            let Some(group) = group.as_message() else { continue };
            for (rule, value) in group.fields() {
                if rules.add(rule.name(), value, group, unsupported).is_none() {
                    unsupported.push(format!("{}.{}", ty.name(), rule.name()));
                }
            }
            let bound = |inclusive, exclusive| {
                let limit = |name| scalar(dynamic::get(group, name)?);
                limit(inclusive).map(Bound::Included).or(limit(exclusive).map(Bound::Excluded))
            };
            let (lower, upper) = (bound("gte", "gt"), bound("lte", "lt"));
            if lower.is_some() || upper.is_some() {
                let range =
                    Constraint::Range(lower.unwrap_or(Bound::Unbounded), upper.unwrap_or(Bound::Unbounded));
                rules.constraints.push(range);
            }
        }
        rules
    }

    /// Gives `None` for a rule that is not implemented.
    fn add(
        &mut self,
        rule: &str,
        value: &Value,
        group: &DynamicMessage,
        unsupported: &mut Vec<String>,
    ) -> Option<()> {
        match rule {
            "required" => self.required = value.as_bool()?,
            "skip" => self.skip = value.as_bool()?,
            "ignore_empty" => self.ignore_empty = value.as_bool()?,
            "keys" => self.keys = Some(Box::new(Self::parse(value.as_message()?, unsupported))),
            "items" | "values" => self.items = Some(Box::new(Self::parse(value.as_message()?, unsupported))),
            // Bounds are read as a pair, and `strict` with the rule that it qualifies.
            "gt" | "gte" | "lt" | "lte" => drop(scalar(value)?),
            "strict" => {}
            "defined_only" | "unique" if value.as_bool() == Some(false) => {}
            _ => self.constraints.push(constraint(rule, value, group)?),
        }
        Some(())
    }
}

fn constraint(rule: &str, value: &Value, group: &DynamicMessage) -> Option<Constraint> {
    let count = || usize::try_from(value.as_u64()?).ok();
    let list = || value.as_list()?.iter().map(scalar).collect::<Option<Vec<_>>>();
    let length = if group.descriptor().name() == "BytesRules" { Unit::Byte } else { Unit::Character };
    Some(match rule {
        "const" => Constraint::In(vec![scalar(value)?]),
        "in" => Constraint::In(list()?),
        "not_in" => Constraint::NotIn(list()?),
        "defined_only" => Constraint::Defined,
        "unique" => Constraint::Unique,
        "min_len" => Constraint::AtLeast(count()?, length),
        "max_len" => Constraint::AtMost(count()?, length),
        "min_bytes" => Constraint::AtLeast(count()?, Unit::Byte),
        "max_bytes" => Constraint::AtMost(count()?, Unit::Byte),
        "min_items" | "min_pairs" => Constraint::AtLeast(count()?, Unit::Item),
        "max_items" | "max_pairs" => Constraint::AtMost(count()?, Unit::Item),
        "prefix" => Constraint::Prefix(value.as_str()?.to_owned()),
        "suffix" => Constraint::Suffix(value.as_str()?.to_owned()),
        "pattern" => Constraint::Pattern(Regex::new(value.as_str()?).ok()?),
        "well_known_regex" => match (value.as_enum_number()?, dynamic::get(group, "strict")) {
            (1 | 2, Some(Value::Bool(false))) => Constraint::OneLine,
            (1, _) => Constraint::HeaderName,
            (2, _) => Constraint::HeaderValue,
            _ => return None,
        },
        _ => return None,
    })
}

fn scalar(value: &Value) -> Option<Scalar> {
    Some(match value {
        Value::Bool(value) => Scalar::Bool(*value),
        Value::I32(value) | Value::EnumNumber(value) => Scalar::Int((*value).into()),
        Value::I64(value) => Scalar::Int((*value).into()),
        Value::U32(value) => Scalar::Int((*value).into()),
        Value::U64(value) => Scalar::Int((*value).into()),
        Value::F32(value) => Scalar::Float((*value).into()),
        Value::F64(value) => Scalar::Float(*value),
        Value::String(value) => Scalar::Text(value.clone()),
        Value::Bytes(value) => Scalar::Bytes(value.to_vec()),
        Value::Message(message) if message.descriptor().name() == "Duration" => {
            let duration: prost_types::Duration = message.transcode_to().ok()?;
            Scalar::Duration(i128::from(duration.seconds) * NANOS_PER_SECOND + i128::from(duration.nanos))
        }
        _ => return None,
    })
}
