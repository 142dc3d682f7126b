//! The `PassedValidation` condition.

use super::message::LIMIT as MESSAGE_LIMIT;
use crate::model::{finding::Finding, text};

/// The `PassedValidation` condition, from best to worst.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validation {
    #[default]
    Valid,
    Warnings(String),
    Invalid(String),
}

impl Validation {
    pub fn new(errors: &[String], warnings: &[String]) -> Self {
        match (errors, warnings) {
            ([], []) => Self::Valid,
            ([], _) => Self::Warnings(join(warnings)),
            _ => Self::Invalid(join(errors)),
        }
    }

    /// Renders findings as errors and warnings.
    pub fn split(findings: &[Finding]) -> (Vec<String>, Vec<String>) {
        let render =
            |errors| findings.iter().filter(|f| f.is_error() == errors).map(Finding::to_string).collect();
        (render(true), render(false))
    }
}

/// As many whole findings as fit into a message, and the number of the others.
fn join(findings: &[String]) -> String {
    const ROOM: usize = MESSAGE_LIMIT - "; and 1000000 more".len();
    let mut message = String::new();
    for (shown, finding) in findings.iter().enumerate() {
        let (gap, finding) = (if shown == 0 { "" } else { "; " }, text::both_ends(finding, ROOM));
        if message.len() + gap.len() + finding.len() > ROOM {
            return format!("{message}; and {} more", findings.len() - shown);
        }
        message.extend([gap, &finding]);
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn findings_are_shown_whole_or_counted() {
        let finding = "x".repeat(400);
        assert_eq!(join(&vec![finding.clone(); 2]), format!("{finding}; {finding}"));
        assert_eq!(join(&vec![finding.clone(); 7]), format!("{finding}; {finding}; and 5 more"));
        let long = join(&[format!("Code: {} cause", "x".repeat(2000)), finding]);
        assert!(
            long.len() <= MESSAGE_LIMIT && long.starts_with("Code: ") && long.ends_with("cause; and 1 more")
        );
    }
}
