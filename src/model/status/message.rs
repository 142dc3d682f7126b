//! Writes the figures into the message of `Reconciled`, and parses them out again. A status that rollcall does not own
//! has no other place for them.

use crate::model::{status::Progress, text};

/// The longest message, in bytes.
pub(crate) const LIMIT: usize = 1024;
const UP_TO_DATE: &str = " proxies up to date.";
const REJECTED_BY: &str = " Rejected by ";
pub(crate) const WAITING_FOR: &str = " Waiting for ";
const REACHED: &str = " Every proxy has had generation ";
const OR_LATER: &str = " or later.";
/// It has no count, so that the end of a drain costs one write.
pub(crate) const DRAINING: &str = " Draining listeners may still use earlier config.";

const METADATA: &str = " (metadata ";

/// Says which labels and annotations a message is about, since changing them makes no new generation.
pub(crate) fn metadata(message: &str, hash: Option<&str>) -> String {
    let end = hash.map(|hash| format!("{METADATA}{hash})")).unwrap_or_default();
    // A proxy's error must not be able to put this suffix in.
    message.replace(METADATA, &METADATA.to_uppercase()) + &end
}

/// The inverse of [`metadata`].
pub(crate) fn parse_metadata(message: &str) -> Option<&str> {
    Some(message.rsplit_once(METADATA)?.1.split_once(')')?.0)
}

/// How a message starts if there is a count.
pub(crate) fn count(progress: Progress) -> String {
    format!("{progress}{UP_TO_DATE}")
}

/// The message for a NACK, which names the first of the proxies that rejected the generation.
pub(crate) fn rejected(progress: Progress, proxy: &str, error: &str) -> String {
    let mut name = text::line(proxy, LIMIT);
    // Proxies choose their own names, and such a name would be read as part of the count.
    if name.contains(": ") || name.ends_with(':') || name.ends_with(" more") {
        name = name.replace([' ', ':'], "_");
    }
    let who = text::names(&[name], progress.rejected);
    format!("{}{REJECTED_BY}{who}: {error}", count(progress))
}

/// The message of a rollout that is under way, with the earlier generation that has `reached` every proxy.
pub(crate) fn unfinished(message: &str, reached: Option<i64>) -> String {
    let end = reached.map(|generation| format!("{REACHED}{generation}{OR_LATER}")).unwrap_or_default();
    // Proxies choose their own names, and must not be able to put this sentence in.
    text::line(message, LIMIT - end.len()).replace(REACHED, &REACHED.to_lowercase()) + &end
}

/// The inverse of [`count`] and [`rejected`].
pub fn parse_count(message: &str) -> Option<Progress> {
    let (count, rest) = message.split_once(UP_TO_DATE)?;
    let (acked, total) = count.split_once('/')?;
    let rejected = rest.strip_prefix(REJECTED_BY).map_or(0, |rest| {
        let who = rest.split_once(": ").map_or(rest, |(who, _)| who);
        let more = who.strip_suffix(" more").and_then(|who| who.rsplit_once(" and ")?.1.parse().ok());
        more.unwrap_or(0_u64).saturating_add(1)
    });
    Some(Progress { acked: acked.parse().ok()?, total: total.parse().ok()?, rejected })
}

/// Whether the message of a True, or of a deletion, says that some proxy drains.
pub fn parse_draining(message: &str) -> bool {
    message.contains(DRAINING)
}

/// The inverse of [`unfinished`].
pub(crate) fn parse_reached(message: &str) -> Option<i64> {
    message.split_once(REACHED)?.1.split_once(OR_LATER)?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_read_from_a_message_whatever_the_proxy_put_in_it() {
        let count = |message: &str| parse_count(message).map(|p| (p.acked, p.total, p.rejected));
        assert_eq!(count("3/4 proxies up to date. Waiting for a and 7 more."), Some((3, 4, 0)));
        assert_eq!(count("3/4 proxies up to date. Rejected by shop/a: this and 9 more"), Some((3, 4, 1)));
        assert_eq!(count("1/4 proxies up to date. Rejected by shop/a and 2 more: no"), Some((1, 4, 3)));
        assert_eq!(count("Cannot read istiod: 4/4 proxies up to date."), None);
    }

    #[test]
    fn every_count_is_read_back_as_it_was_written() {
        let texts = [
            "a",
            "",
            "a:",
            "a: b",
            "a and 5 more",
            "a and\n5\nmore ",
            "1/1 proxies up to date.",
            " Rejected by b and 2 more: c",
        ];
        for (acked, total) in [(0, 0), (3, 4), (u64::MAX, u64::MAX)] {
            let progress = Progress { acked, total, rejected: 0 };
            assert_eq!(parse_count(&count(progress)), Some(progress));
            for progress in [1, 2, 1000].map(|rejected| Progress { rejected, ..progress }) {
                for (proxy, error) in texts.iter().flat_map(|proxy| texts.map(|error| (proxy, error))) {
                    assert_eq!(
                        parse_count(&rejected(progress, proxy, error)),
                        Some(progress),
                        "{proxy}: {error}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_name_that_cannot_be_misread_is_kept_as_it_is() {
        let message = rejected(Progress { acked: 0, total: 1, rejected: 1 }, "shop/web 1:80", "no");
        assert_eq!(message, "0/1 proxies up to date. Rejected by shop/web 1:80: no");
    }

    #[test]
    fn the_metadata_hash_is_read_back_and_no_error_can_change_it() {
        let forged = metadata("Rejected by a: no", Some("ffffffff"));
        for hash in [None, Some("0123abcd")] {
            assert_eq!(parse_metadata(&(metadata(&forged, hash) + " (best effort)")), hash);
        }
    }

    #[test]
    fn the_generation_reached_is_read_back_and_no_name_can_change_it() {
        let forged = unfinished("Waiting for a.", Some(99));
        for text in ["Waiting for a.", &forged, &forged.replace(' ', "\n"), &"a".repeat(2 * LIMIT)] {
            for reached in [None, Some(7)] {
                let message = unfinished(text, reached);
                assert_eq!((parse_reached(&message), message.len() <= LIMIT), (reached, true), "{message}");
            }
        }
    }
}
