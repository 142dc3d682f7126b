//! The first rule that matches wins, so a later one that asks for the same is never used.

use std::collections::{BTreeSet, HashMap};

use super::{Code, Found};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        istio::{Match, Rule},
        object::{Object, Spec},
        view::View,
    },
};

const UNREACHABLE_RULE: Code = Code("IST0130", Level::Warning);
const IDLE_MATCH: Code = Code("IST0131", Level::Info);

/// A rule, and one of its matches.
type Place = (usize, usize);

#[derive(Default)]
struct Prefixes<'a> {
    places: HashMap<&'a str, Place>,
    lengths: BTreeSet<usize>,
}

impl Prefixes<'_> {
    fn first_wider_than<'p>(&self, prefix: &'p str) -> Option<(Place, &'p str)> {
        let starts = self.lengths.range(..prefix.len()).filter_map(|length| prefix.get(..*length));
        starts.filter_map(|start| Some((*self.places.get(start)?, start))).min()
    }
}

pub(super) fn analyze(object: &Object, _: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    routes.rules().into_iter().flat_map(|(protocol, rules)| shadowed(protocol, rules)).collect()
}

fn shadowed(protocol: &str, rules: &[Rule]) -> Vec<Found> {
    let rule_path = |rule: usize| format!("spec.{protocol}[{rule}]");
    let match_path = |(rule, index): Place| format!("spec.{protocol}[{rule}].match[{index}]");
    let mut found = Vec::new();
    let mut catch_all = None;
    let mut seen = HashMap::new();
    let mut prefixes: HashMap<Match, Prefixes<'_>> = HashMap::new();
    for (number, rule) in rules.iter().enumerate() {
        if let Some(first) = catch_all {
            let cause = format!(
                "never used, since {} has no match and takes everything; put that rule last",
                rule_path(first)
            );
            found.push(UNREACHABLE_RULE.at(rule_path(number), cause));
            continue;
        }
        let mut repeats = 0;
        for (index, conditions) in rule.matches.iter().enumerate() {
            let place = (number, index);
            let first = *seen.entry(conditions).or_insert(place);
            if first != place {
                repeats += 1;
                let cause = format!("never used, since {} is the same; remove one", match_path(first));
                found.push(IDLE_MATCH.at(match_path(place), cause));
            } else if let Some(prefix) = uri_prefix(conditions) {
                let earlier = prefixes.entry(apart_from_uri(conditions)).or_default();
                if let Some((first, wider)) = earlier.first_wider_than(prefix) {
                    let cause = format!(
                        "the prefix {} of {} comes first and covers {}; put the longer one first",
                        quote(wider),
                        match_path(first),
                        quote(prefix),
                    );
                    found.push(IDLE_MATCH.at(match_path(place), cause));
                }
                earlier.places.entry(prefix).or_insert(place);
                earlier.lengths.insert(prefix.len());
            }
        }
        if rule.matches.is_empty() {
            catch_all = Some(number);
        } else if repeats == rule.matches.len() {
            let cause = "never used, since earlier rules have all its matches; change or remove it";
            found.push(UNREACHABLE_RULE.at(rule_path(number), cause));
        }
    }
    found
}

fn uri_prefix(conditions: &Match) -> Option<&str> {
    conditions.uri.as_ref()?.prefix.as_deref().filter(|prefix| !prefix.is_empty())
}

/// Istio's analysis takes a match with no method for one on GET.
fn apart_from_uri(conditions: &Match) -> Match {
    let mut rest = conditions.clone();
    rest.uri = None;
    rest.method.take_if(|method| method.exact.as_deref() == Some("GET"));
    rest
}
