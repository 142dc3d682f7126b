//! The results, as Markdown tables.

use std::fmt;

use rollcall::model::resource::Protocol;

use crate::{run::Figures, workload::World};

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Default)]
pub(crate) struct Report {
    goals: Vec<String>,
    runs: Vec<String>,
    notes: Vec<String>,
}

impl Report {
    /// Sets `ours` against `theirs`, which `against` names.
    pub(crate) fn compare(
        &mut self,
        figure: &str,
        unit: &str,
        ours: f64,
        (against, theirs): (&str, f64),
        goal: Goal,
    ) {
        let ratio = ours / theirs;
        let (goal, is_met) = match goal {
            Goal::AtMost(limit) => (format!("≤ {limit}"), ratio <= limit),
            Goal::AtLeast(limit) => (format!("≥ {limit}"), ratio >= limit),
        };
        let (ours, theirs, verdict) = (rounded(ours), rounded(theirs), if is_met { "yes" } else { "**no**" });
        self.goals.push(format!(
            "| {figure} | {ours} {unit} | {theirs} {against} | {ratio:.3} | {goal} | {verdict} |"
        ));
    }

    pub(crate) fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub(crate) fn list(&mut self, server: &str, world: World, figures: &Figures) {
        let Figures { rounds, cpu, fleet_cpu, to_last_ack, peak_mib, first_sync, first_sync_cpu, .. } =
            *figures;
        let cells = [cpu, fleet_cpu, to_last_ack, peak_mib, first_sync / 1000.0, first_sync_cpu / 1000.0];
        let (protocol, World { proxies, objects, .. }) = (name(world.protocol), world);
        let cells = cells.map(rounded).join(" | ");
        self.runs.push(format!("| {server} | {protocol} | {proxies} | {objects} | {rounds} | {cells} |"));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Figure | rollcall | Against | Ratio | Goal | Met |\n|{}", "---|".repeat(6))?;
        writeln!(f, "{}\n", self.goals.join("\n"))?;
        write!(f, "| Server | Protocol | Proxies | Objects | Rounds | CPU per push, ms | The fleet's, ms ")?;
        writeln!(
            f,
            "| Edit to last ACK, ms | Peak, MiB | First sync, s | Its CPU, s |\n|{}",
            "---|".repeat(11)
        )?;
        write!(f, "{}\n\n{}", self.runs.join("\n"), self.notes.join("\n"))
    }
}

pub(crate) fn name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Delta { "delta" } else { "state-of-the-world" }
}

/// About three significant digits.
pub(crate) fn rounded(value: f64) -> String {
    let decimals =
        if value.fract() == 0.0 { 0 } else { usize::from(value < 100.0) + usize::from(value < 10.0) };
    format!("{value:.decimals$}")
}
