//! Which analyzers judge which kind, and the codes that they report.

mod called_ports;
mod client_tls;
mod clients;
mod delegates;
mod destination_hosts;
mod destination_subsets;
mod gateway_bindings;
mod gateway_conflicts;
mod gateway_ports;
mod mesh_hosts;
mod policy_overlaps;
mod policy_sources;
mod policy_targets;
mod services;
mod shadowed_rules;
mod subset_workloads;

use std::{collections::BTreeSet, fmt::Display};

use super::{
    object::{Id, Object, Spec},
    view::View,
};
use crate::{
    model::{
        finding::{Finding, Level},
        text,
    },
    validation::istio::INVALID,
};

const MAX_LISTED: usize = 5;

pub(super) type Analyzer = fn(&Object, &View) -> Vec<Found>;

pub(super) fn of(kind: &str) -> &'static [Analyzer] {
    match kind {
        "VirtualService" => &[
            destination_hosts::analyze,
            destination_subsets::analyze,
            gateway_bindings::analyze,
            delegates::analyze,
            mesh_hosts::analyze,
            shadowed_rules::analyze,
        ],
        "DestinationRule" => &[subset_workloads::analyze, client_tls::analyze],
        "Gateway" => &[gateway_ports::analyze, gateway_conflicts::analyze],
        "Sidecar" | "Telemetry" => &[policy_overlaps::analyze],
        "AuthorizationPolicy" => &[policy_targets::analyze, policy_sources::analyze],
        _ => &[],
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Found {
    pub(super) finding: Finding,
    /// Whether the finding could go away when Pods start or stop.
    pub(super) rests_on_pods: bool,
}

impl Found {
    fn resting_on_pods(self) -> Self {
        Self { rests_on_pods: true, ..self }
    }
}

/// One of Istio's message codes, with the level that Istio gives it.
#[derive(Clone, Copy)]
struct Code(&'static str, Level);

const NOT_FOUND: Code = Code("IST0101", Level::Error);

impl Code {
    fn as_warning(self) -> Self {
        Self(self.0, Level::Warning)
    }

    fn at(self, path: impl Into<String>, cause: impl Into<String>) -> Found {
        let finding = Finding { code: self.0, level: self.1, path: path.into(), cause: cause.into() };
        Found { finding, rests_on_pods: false }
    }
}

/// What is wrong with an object whatever the others are.
pub(super) fn own_faults(object: &Object) -> Vec<Found> {
    let faults = object.header.iter().flat_map(|header| header.faults.iter().cloned());
    let mut found: Vec<_> = faults.map(|finding| Found { finding, rests_on_pods: false }).collect();
    // A check against the schema has already reported the field that analysis could not read.
    if let Spec::Malformed(fault) = &object.spec
        && found.iter().all(|found| found.finding.code != INVALID)
    {
        found.push(Code(INVALID, Level::Error).at(&fault.path, &fault.cause));
    }
    found
}

/// Lists the first few items, sorted and without repeats.
pub(super) fn listed<T: Ord + Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: BTreeSet<T> = items.into_iter().collect();
    let first: Vec<_> = items.iter().take(MAX_LISTED).map(T::to_string).collect();
    text::names(&first, items.len() as u64)
}

fn full_name(Id { namespace, name, .. }: &Id) -> String {
    text::line(&format!("{namespace}/{name}"), 320)
}
