//! Prints a report for people or for programs.

use super::{Entry, Format, Report};
use crate::model::{
    finding::{Level, quote},
    text::{self, steers},
};

const MAX_TYPES: usize = 5;

impl Report {
    pub fn render(&self, format: Format) -> String {
        let lines: Vec<_> = match format {
            Format::Text => self.entries.iter().map(line).chain([self.summary()]).collect(),
            Format::Json => {
                let json = serde_json::to_string_pretty(&self.entries).expect("entries are plain data");
                json.lines().map(str::to_owned).collect()
            }
        };
        lines.iter().map(|line| printable(line) + "\n").collect()
    }

    /// A sentence that names what the findings do not cover, if there is anything.
    pub fn not_checked(&self) -> Option<String> {
        let mut parts = Vec::new();
        if self.lacks_cluster {
            parts.push("the rest of what Istio's webhook refuses (add --cluster)".to_owned());
        }
        let dry_runs = self.skipped_dry_runs.iter();
        parts.extend(
            dry_runs
                .map(|(reason, count)| format!("{} by dry run, since {reason}", counted(*count, "object"))),
        );
        if !self.unchecked_types.is_empty() {
            let first: Vec<_> = self.unchecked_types.iter().take(MAX_TYPES).map(|name| quote(name)).collect();
            parts.push(format!(
                "patches' content of type {}",
                text::names(&first, self.unchecked_types.len() as u64)
            ));
        }
        (!parts.is_empty()).then(|| printable(&format!("Not checked: {}.", parts.join("; "))))
    }

    fn summary(&self) -> String {
        let skipped = match self.skipped {
            0 => String::new(),
            skipped => format!(" Skipped {} of another kind.", counted(skipped, "object")),
        };
        let checked = match (self.xdsconfigs, self.istio_objects) {
            (xdsconfigs, 0) => counted(xdsconfigs, "XdsConfig"),
            (0, istio) => counted(istio, "Istio object"),
            (xdsconfigs, istio) => {
                format!("{} and {}", counted(xdsconfigs, "XdsConfig"), counted(istio, "Istio object"))
            }
        };
        let unchecked = self.not_checked().map(|sentence| format!(" {sentence}")).unwrap_or_default();
        format!(
            "Checked {checked} in {}: {}, {}.{skipped}{unchecked}",
            counted(self.files, "file"),
            counted(self.count(Level::Error), "error"),
            counted(self.count(Level::Warning), "warning"),
        )
    }
}

fn line(Entry { code, level, kind, namespace, name, message, file, line }: &Entry) -> String {
    let level = match level {
        Level::Error => "error",
        Level::Warning => "warning",
        Level::Info => "info",
    };
    let object = match kind.as_str() {
        _ if name.is_empty() => String::new(),
        "XdsConfig" => format!("{namespace}/{name}: "),
        // Istio's objects of different kinds often share a name.
        _ => format!("{kind} {namespace}/{name}: "),
    };
    let place = if *line == 0 { file.clone() } else { format!("{file}:{line}") };
    format!("{place}: {level}[{code}]: {object}{message}")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Escapes what could steer a terminal or reorder its text, in a form that is also valid in JSON.
fn printable(text: &str) -> String {
    text.chars().map(|c| if steers(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}
