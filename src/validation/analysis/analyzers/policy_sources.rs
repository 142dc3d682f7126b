//! The namespaces that an `AuthorizationPolicy` names as sources must exist.

use super::{Found, NOT_FOUND};
use crate::{
    model::finding::quote,
    validation::analysis::{
        key::Key,
        object::{Object, Spec},
        view::View,
    },
};

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::Policy(policy) = &object.spec else { return Vec::new() };
    let mut found = Vec::new();
    for (number, rule) in policy.rules.iter().enumerate() {
        for (caller, source) in rule.from.iter().map(|from| &from.source).enumerate() {
            for (field, patterns) in
                [("namespaces", &source.namespaces), ("notNamespaces", &source.not_namespaces)]
            {
                let unmatched =
                    patterns.iter().enumerate().filter(|(_, pattern)| !matches_a_namespace(view, pattern));
                found.extend(unmatched.map(|(index, pattern)| {
                    NOT_FOUND.at(
                        format!("spec.rules[{number}].from[{caller}].source.{field}[{index}]"),
                        format!("no Namespace matches {}; create it, or correct the name", quote(pattern)),
                    )
                }));
            }
        }
    }
    found
}

fn matches_a_namespace(view: &View, pattern: &str) -> bool {
    let names = || view.objects(Key::All("Namespace")).map(|namespace| &namespace.id.name);
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(""), _) => true,
        (Some(suffix), _) => names().any(|name| name.ends_with(suffix)),
        (_, Some(prefix)) => names().any(|name| name.starts_with(prefix)),
        _ => view.named("Namespace", "", &pattern.to_ascii_lowercase()).is_some(),
    }
}
