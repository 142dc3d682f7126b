//! Filters, sorts and pages a list, so that a reply is small however large the fleet.

use std::collections::BTreeMap;

use axum::{
    extract::{FromRequestParts, Query},
    http::request::Parts,
};
use serde::{Deserialize, Serialize};

use super::{Failure, bad_request};

const MAX_FILTER: usize = 1024;
const MAX_WORDS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// The position of the first item. It is less than was asked for if the list has shrunk below that.
    pub offset: usize,
    /// How many there are on all pages.
    pub matched: usize,
    /// How many of each group the filter matches, whichever group was asked for.
    pub groups: BTreeMap<String, usize>,
}

impl<T> Listing<T> {
    pub(super) fn map<U>(self, convert: impl FnMut(T) -> U) -> Listing<U> {
        let Self { items, offset, matched, groups } = self;
        Listing { items: items.into_iter().map(convert).collect(), offset, matched, groups }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Parameters {
    filter: String,
    group: String,
    offset: usize,
    limit: Option<usize>,
}

/// The part of a list that a request asks for.
pub(super) struct Paging {
    /// In lower case. Each must occur.
    words: Vec<String>,
    group: String,
    offset: usize,
    limit: usize,
}

impl<S: Sync> FromRequestParts<S> for Paging {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let Query(Parameters { filter, group, offset, limit }) = Query::try_from_uri(&parts.uri)?;
        let words: Vec<_> = filter.split_whitespace().map(str::to_ascii_lowercase).collect();
        if filter.len() > MAX_FILTER || words.len() > MAX_WORDS {
            return Err(bad_request(format!(
                "a filter has at most {MAX_WORDS} words and {MAX_FILTER} bytes"
            )));
        }
        Ok(Self { words, group, offset, limit: limit.unwrap_or(usize::MAX) })
    }
}

impl Paging {
    /// `describe` writes the text that the filter looks at. Only the page is sorted.
    pub(super) fn select<T, K: Ord>(
        &self,
        all: impl Iterator<Item = T>,
        describe: impl Fn(&T, &mut String),
        group_of: impl Fn(&T) -> &'static str,
        order: impl Fn(&T) -> K,
    ) -> Listing<T> {
        let (mut text, mut groups) = (String::new(), BTreeMap::new());
        let is_wanted = |item: &T| {
            if !self.words.is_empty() {
                text.clear();
                describe(item, &mut text);
                text.make_ascii_lowercase();
                if !self.words.iter().all(|word| text.contains(word)) {
                    return false;
                }
            }
            let group = group_of(item);
            *groups.entry(group).or_default() += 1;
            self.group.is_empty() || self.group == group
        };
        let mut items: Vec<_> = all.filter(is_wanted).collect();
        let matched = items.len();
        let last_page = matched.saturating_sub(1) / self.limit.max(1) * self.limit;
        let offset = if self.offset < matched { self.offset } else { last_page };
        if (1..matched).contains(&offset) {
            items.select_nth_unstable_by_key(offset, &order);
            items.drain(..offset);
        }
        if self.limit < items.len() {
            items.select_nth_unstable_by_key(self.limit, &order);
            items.truncate(self.limit);
        }
        items.sort_unstable_by_key(order);
        let groups = groups.into_iter().map(|(group, count)| (group.to_owned(), count)).collect();
        Listing { items, offset, matched, groups }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(words: &[&str], group: &str, offset: usize, limit: usize) -> Listing<u32> {
        let words = words.iter().map(|word| (*word).to_owned()).collect();
        Paging { words, group: group.to_owned(), offset, limit }.select(
            (0..100).map(|number| number * 37 % 100),
            |number, text| text.extend(["Web-", &number.to_string()]),
            |number| if number % 2 == 0 { "even" } else { "odd" },
            |number| *number,
        )
    }

    #[test]
    fn the_pages_together_are_the_sorted_list() {
        let all: Vec<_> = (0..100).step_by(7).flat_map(|offset| page(&[], "", offset, 7).items).collect();
        assert_eq!(all, (0..100).collect::<Vec<_>>());
    }

    #[test]
    fn groups_are_counted_after_the_filter_and_before_one_is_chosen() {
        let found = page(&["web", "-9"], "odd", 0, 2);
        assert_eq!((found.items, found.matched), (vec![9, 91], 6));
        assert_eq!(found.groups, [("even".to_owned(), 5), ("odd".to_owned(), 6)].into());
    }

    #[test]
    fn a_page_past_the_end_is_the_last_one() {
        let found = page(&[], "", usize::MAX, 49);
        assert_eq!((found.offset, found.items), (98, vec![98, 99]));
        assert!(page(&["none"], "", 5, 0).items.is_empty() && page(&[], "", 500, 0).items.is_empty());
    }
}
