//! Which resources the text of a NACK names.

/// Words of Envoy's own sentences, which are no evidence against a resource of that name.
const BOILERPLATE: [&str; 12] = [
    "address", "cluster", "config", "default", "error", "filter", "http", "listener", "name", "route",
    "routes", "type",
];

/// How an error text mentions a resource, from the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NackMatch {
    Word,
    Quoted,
    /// As Envoy lists its failures: `Error adding/updating cluster(s) a: why, b: why`.
    Listed,
}

pub(super) fn nack_match(error: &str, name: &str) -> Option<NackMatch> {
    let in_name = |c: char| c.is_alphanumeric() || "-_/|~".contains(c);
    let nack_matches = error.match_indices(name).filter_map(|(at, _)| {
        let (before, after) = (&error[..at], &error[at + name.len()..]);
        let listed = before.ends_with("(s) ") || (before.contains("(s) ") && before.ends_with(", "));
        // A dot or colon may end a sentence, or join the parts of a longer name.
        let joined = before.strip_suffix(['.', ':']).unwrap_or(before).ends_with(in_name)
            || after.strip_prefix(['.', ':']).unwrap_or(after).starts_with(in_name);
        if listed && after.starts_with(": ") {
            Some(NackMatch::Listed)
        } else if before.ends_with(['\'', '"']) && after.starts_with(['\'', '"']) {
            Some(NackMatch::Quoted)
        } else {
            (!joined && !BOILERPLATE.contains(&name)).then_some(NackMatch::Word)
        }
    });
    nack_matches.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envoys_list_of_failures_names_resources_exactly() {
        let error =
            "Error adding/updating cluster(s) web-2: no such file, api: LB policy is not valid for 'web'";
        assert_eq!(nack_match(error, "web-2"), Some(NackMatch::Listed));
        assert_eq!(nack_match(error, "api"), Some(NackMatch::Listed));
        assert_eq!(nack_match(error, "web"), Some(NackMatch::Quoted));
        assert_eq!(nack_match(error, "eb-2"), None);
        assert_eq!(nack_match(error, "cluster"), None);
    }

    #[test]
    fn part_of_a_longer_name_is_no_mention() {
        for error in
            ["web.shop is bad", "shop.web is bad", "web:80 is bad", "outbound|80||web is bad", "webs are bad"]
        {
            assert_eq!(nack_match(error, "web"), None, "{error}");
        }
        assert_eq!(nack_match("duplicate domain in route web.", "web"), Some(NackMatch::Word));
    }
}
