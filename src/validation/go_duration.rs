//! Durations as Go writes them, such as `1m30s`. Istio takes every duration in this form.

use std::sync::LazyLock;

use regex::Regex;

static PART: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)").expect("the pattern is valid")
});

/// The length in nanoseconds, or `None` if Go would refuse the text.
#[expect(clippy::cast_possible_truncation, reason = "the cast saturates, and the range is checked")]
pub(super) fn parse(text: &str) -> Option<i128> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut nanos = 0.0;
    loop {
        let (part, [count, unit]) = PART.captures(rest)?.extract();
        let scale = match unit {
            "h" => 3600e9,
            "m" => 60e9,
            "s" => 1e9,
            "ms" => 1e6,
            "ns" => 1.0,
            _ => 1e3,
        };
        nanos += count.parse::<f64>().ok()? * scale;
        rest = &rest[part.len()..];
        if rest.is_empty() {
            let sign = if text.starts_with('-') { -1 } else { 1 };
            return Some(nanos.round() as i128)
                .filter(|nanos| *nanos <= i64::MAX.into())
                .map(|nanos| sign * nanos);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up_and_a_bare_number_is_refused() {
        let taken = ["1m30s", ".5ms", "0", "-2us"].map(parse);
        assert_eq!(taken, [Some(90_000_000_000), Some(500_000), Some(0), Some(-2000)]);
        assert_eq!(["5", "1d", "5 s", "s", "", "9999999h"].map(parse), [None; 6]);
    }
}
