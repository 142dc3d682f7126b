//! Finds syntax errors in a regular expression that Envoy will compile with RE2.
//!
//! Rust's syntax is nearly RE2's. Only errors that both have are reported, so a valid expression is never refused.

use regex_syntax::ast::{self, Ast, ErrorKind, RepetitionKind, RepetitionRange, parse::ParserBuilder};

const MAX_REPEATS: u32 = 1000;

/// Says why RE2 refuses the pattern, if it is sure to.
pub(super) fn fault(pattern: &str) -> Option<String> {
    // RE2 takes `\Q...\E` as literal text, and Rust has no such thing.
    if pattern.contains(r"\Q") {
        return None;
    }
    match ParserBuilder::new().octal(pattern.contains(r"\0")).build().parse(pattern) {
        Ok(ast) => ast::visit(&ast, Repetitions).err().map(str::to_owned),
        Err(error) => {
            let (before, from) = pattern.split_at(error.span().start.offset);
            let is_shared = match error.kind() {
                ErrorKind::UnsupportedLookAround
                | ErrorKind::GroupUnclosed
                | ErrorKind::GroupUnopened
                | ErrorKind::EscapeUnexpectedEof
                | ErrorKind::ClassRangeInvalid
                | ErrorKind::RepetitionCountInvalid => true,
                // With more digits it is an octal escape.
                ErrorKind::UnsupportedBackreference => {
                    !from.as_bytes().get(2).is_some_and(u8::is_ascii_digit)
                }
                // To RE2, a brace that starts no count is literal, and so is a bracket within a class.
                ErrorKind::RepetitionMissing => !from.starts_with('{'),
                ErrorKind::ClassUnclosed => !from.contains(']') && !before.ends_with('['),
                _ => false,
            };
            is_shared.then(|| error.kind().to_string())
        }
    }
}

/// Finds the repetitions that Rust allows and RE2 does not.
struct Repetitions;

impl ast::Visitor for Repetitions {
    type Output = ();
    type Err = &'static str;

    fn finish(self) -> Result<(), Self::Err> {
        Ok(())
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Self::Err> {
        use RepetitionRange::{AtLeast, Bounded, Exactly};
        let Ast::Repetition(repetition) = ast else { return Ok(()) };
        match (&repetition.op.kind, &*repetition.ast) {
            (RepetitionKind::Range(Exactly(most) | AtLeast(most) | Bounded(_, most)), _)
                if *most > MAX_REPEATS =>
            {
                Err("a repetition count may be at most 1000")
            }
            (_, Ast::Repetition(_)) => Err("one repetition operator follows another"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_rust_refuses_passes() {
        for pattern in
            [r"/users/{id}", "{a}", r"\Q(\E", "[[]", "[a[]x", r"\012", r"\123", r"\C", "(?i)a+?", r"[\w-.]+"]
        {
            assert_eq!(fault(pattern), None, "{pattern}");
        }
    }

    #[test]
    fn what_re2_refuses_is_found() {
        for pattern in
            ["^/(?!admin)", "*", "(a", "a)", "[a", r"(a)\1", "a++", "a{1001}", "a{2,1}", "[z-a]", "a\\"]
        {
            assert!(fault(pattern).is_some(), "{pattern}");
        }
    }
}
