//! Finds two `XdsConfigs` that can give one proxy the same name.

use std::collections::{BTreeMap, HashMap};

use kube::core::{Expression, Selector, SelectorExt as _};

use crate::{
    model::{finding::Finding, resource::Key},
    validation::{analysis::Id, xdsconfig, xdsconfig::Compiled},
};

/// How many other objects are named for one.
const MAX_COMPETITORS: usize = 10;

/// The objects so far, by the names that they define.
pub(super) struct Clashes<'a> {
    root_namespace: &'a str,
    claims: HashMap<&'a Key, Vec<(&'a Id, &'a Selector)>>,
}

impl<'a> Clashes<'a> {
    pub(super) fn new(root_namespace: &'a str) -> Self {
        Self { root_namespace, claims: HashMap::new() }
    }

    /// Takes in a valid object, and warns once for each earlier one that it clashes with.
    pub(super) fn add(&mut self, id: &'a Id, config: &'a Compiled) -> Vec<Finding> {
        let root = self.root_namespace;
        let mut overlapping = HashMap::new();
        // For each rival, the first resource that clashes and the number of others.
        let mut competitors: Vec<(&Id, usize, usize)> = Vec::new();
        for (index, resource) in config.resources.iter().enumerate() {
            let claims = self.claims.entry(&resource.key).or_default();
            for &(other, selector) in claims.iter() {
                let in_reach =
                    other.namespace == id.namespace || *other.namespace == *root || *id.namespace == *root;
                if other == id
                    || !in_reach
                    || !*overlapping.entry(other).or_insert_with(|| overlap(selector, &config.selector))
                {
                    continue;
                }
                match competitors.iter().position(|(competitor, ..)| *competitor == other) {
                    Some(at) => competitors[at].2 += 1,
                    None if competitors.len() < MAX_COMPETITORS => competitors.push((other, index, 0)),
                    None => {}
                }
            }
            claims.push((id, &config.selector));
        }
        let warn = |(other, index, more): (&Id, usize, usize)| {
            let more = if more > 0 { format!(" and {more} more of these names") } else { String::new() };
            let cause = format!(
                "{}/{} also has {}{more}, and a proxy can match both; one of the two objects is then Blocked",
                other.namespace, other.name, config.resources[index].key
            );
            Finding::warning("NameClash", xdsconfig::path_of(&config.resources, index), cause)
        };
        competitors.into_iter().map(warn).collect()
    }
}

/// Whether some labels match both selectors. The labels are independent, so each is tried alone.
fn overlap(a: &Selector, b: &Selector) -> bool {
    let terms: Vec<_> = a.clone().into_iter().chain(b.clone()).collect();
    terms.iter().map(|term| parts(term).0).all(|label| {
        let about: Vec<_> = terms.iter().filter(|term| parts(term).0 == label).collect();
        let named: Vec<_> = about.iter().flat_map(|term| parts(term).1).cloned().collect();
        // This differs from every value that is named, so it represents all other values.
        let unnamed = named.concat() + "-";
        let present =
            named.into_iter().chain([unnamed]).map(|value| BTreeMap::from([(label.clone(), value)]));
        present.chain([BTreeMap::new()]).any(|labels| about.iter().all(|term| term.matches(&labels)))
    })
}

/// The label that a term is about, and the values that it names.
fn parts(term: &Expression) -> (&String, Vec<&String>) {
    match term {
        Expression::In(label, values) | Expression::NotIn(label, values) => (label, values.iter().collect()),
        Expression::Equal(label, value) | Expression::NotEqual(label, value) => (label, vec![value]),
        Expression::Exists(label) | Expression::DoesNotExist(label) => (label, Vec::new()),
    }
}
