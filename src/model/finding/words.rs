//! Words for findings: what was found, and what was probably meant.

use serde_json::Value as Json;

/// How much of a user's text a finding repeats.
pub(crate) const MAX_QUOTED_CHARS: usize = 160;

/// Quotes and escapes a user's text, cutting it short if it is long.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(crate) fn describe(json: &Json) -> String {
    match json {
        Json::Null => "nothing".to_owned(),
        Json::Bool(value) => format!("the boolean {value}"),
        Json::Number(value) => format!("the number {value}"),
        Json::String(text) => quote(text),
        Json::Array(_) => "a list".to_owned(),
        Json::Object(_) => "a mapping".to_owned(),
    }
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub(crate) fn nearest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    if word.is_empty() || word.len() > MAX_QUOTED_CHARS {
        return None;
    }
    let plain = |text: &str| text.to_ascii_lowercase().replace(['_', '-'], "");
    let word = plain(word);
    let tolerance = (word.len() / 3).clamp(1, 6);
    candidates
        .into_iter()
        .filter_map(|candidate| {
            let other = plain(candidate.as_ref());
            if other.len().abs_diff(word.len()) <= tolerance {
                let distance = strsim::osa_distance(&word, &other);
                if distance <= tolerance {
                    return Some((distance, candidate));
                }
            }
            let is_part = word.len() >= 4 && (other.starts_with(&word) || other.ends_with(&word));
            is_part.then(|| (tolerance + other.len(), candidate))
        })
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
