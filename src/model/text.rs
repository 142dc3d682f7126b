//! Text from users and proxies, made fit to show.

/// Whether it could steer a terminal, break a line or reorder the text around it.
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
}
