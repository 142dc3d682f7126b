//! Text from users and proxies, made fit to show.

mod redact;

pub use self::redact::REDACTED;

/// Whether the character could control a terminal, break a line or reorder the text around it.
pub fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of at most `limit` bytes, with nothing that a terminal or a log reader would act on.
pub fn line(text: &str, limit: usize) -> String {
    let mut out = String::new();
    for character in text.trim().chars() {
        match character {
            '\n' | '\r' | '\t' => out.push(' '),
            _ if steers(character) => out.extend(character.escape_default()),
            _ => out.push(character),
        }
        if out.len() > limit {
            out.truncate(out.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
            out.push('…');
            break;
        }
    }
    out
}

/// Like [`line`], but a long text loses its middle. An error starts with what failed, and ends with why.
pub fn both_ends(text: &str, limit: usize) -> String {
    const GAP: &str = " … ";
    let text = text.trim();
    // Cleaning never shortens a text, so the middle of a huge one need not be cleaned.
    let clean = if text.len() > 2 * limit {
        let (head, tail) = (text.floor_char_boundary(limit), text.ceil_char_boundary(text.len() - limit));
        line(&[&text[..head], GAP, &text[tail..]].concat(), usize::MAX)
    } else {
        line(text, usize::MAX)
    };
    if clean.len() <= limit {
        return clean;
    }
    let room = limit.saturating_sub(GAP.len());
    let (head, tail) = (room * 2 / 5, clean.len() - room * 3 / 5);
    [&clean[..clean.floor_char_boundary(head)], GAP, &clean[clean.ceil_char_boundary(tail)..]].concat()
}

/// A proxy's error as it is kept, whichever source it came through. It may be a dump of a resource, so secrets
/// go before anything is cut: half of one could no longer be recognised.
pub fn nack(text: &str, limit: usize) -> String {
    let redacted = redact::secrets(text);
    let mut unindented = String::new();
    for line in redacted.lines() {
        unindented.extend([line.trim(), " "]);
    }
    both_ends(&unindented, limit)
}

/// `a, b, c and 4 more`, given the first few of `total` names.
pub fn names(first: &[String], total: u64) -> String {
    let listed = first.join(", ");
    match total.saturating_sub(first.len() as u64) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_become_plain_text() {
        assert_eq!(line("a\u{1b}[2J\nb\u{2028}\u{202e}\n", 100), r"a\u{1b}[2J b\u{2028}\u{202e}");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(line("éééééé", 8), "éé…");
        assert_eq!(line("éééé", 8), "éééé");
    }

    #[test]
    fn both_ends_survive_any_number_of_cuts() {
        for filler in ["é", "\u{1b}", "a b"] {
            let mut text = format!("what {} why", filler.repeat(5000));
            for limit in [4096, 1024, 1023, 30] {
                text = both_ends(&text, limit);
                assert!(text.len() <= limit && text.starts_with("what") && text.ends_with("why"), "{text}");
                assert_eq!((text.matches('…').count(), text.contains(steers)), (1, false), "{text}");
            }
        }
        assert_eq!(both_ends(" short\n", 5), "short");
    }

    #[test]
    fn a_dump_loses_its_secrets_before_it_is_cut() {
        let key = "k".repeat(5000);
        let dump = format!("name: \"web\"\nprivate_key {{\n  inline_string: \"{key}\"\n}}\n: too short\n");
        assert_eq!(
            nack(&dump, 100),
            r#"name: "web" private_key { inline_string: "[redacted]" } : too short"#
        );
    }
}
