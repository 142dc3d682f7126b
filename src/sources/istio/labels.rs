//! A Pod's labels, and the selectors that match them.

use std::str::FromStr;

/// Labels as `key=value,key=value`. One string is the smallest form, and every Pod in the cluster has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<str>);

impl Labels {
    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|label| label.split_once('='))
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(own, value)| (own == key).then_some(value))
    }

    /// The labels that both sets have, with the same value.
    pub(super) fn common_with(&self, other: &Self) -> Self {
        self.iter().filter(|(key, value)| other.get(key) == Some(value)).collect()
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(labels: I) -> Self {
        let labels: Vec<_> = labels.into_iter().map(|(key, value)| [key, "=", value].concat()).collect();
        Self(labels.join(",").into())
    }
}

/// A selector such as `app=legacy,canary`. It has no negation, which would match a Pod that is not known yet.
#[derive(Clone, Debug)]
pub struct Selector(Vec<(String, Option<String>)>);

impl Selector {
    pub(super) fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, wanted)| {
            label(key).is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        })
    }
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let term = |term: &str| {
            let (key, value) = term.split_once('=').map_or((term, None), |(key, value)| (key, Some(value)));
            (!key.is_empty() && is_word(key) && value.is_none_or(is_word))
                .then(|| (key.to_owned(), value.map(str::to_owned)))
        };
        let terms: Option<_> = text.split(',').map(str::trim).map(term).collect();
        terms.map(Self).ok_or("it must be labels with commas between them, each as KEY=VALUE or KEY")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_needs_every_term_and_has_no_negation() {
        let labels: Labels = [("app", "web"), ("canary", "")].into_iter().collect();
        let matches = |text: &str| text.parse::<Selector>().map(|it| it.matches(|key| labels.get(key))).ok();
        assert_eq!(
            ["app=web", "app, canary=", "app=web,v", "app=db"].map(matches),
            [true, true, false, false].map(Some)
        );
        assert_eq!(["", "app!=web", "!app", "app in (web)", "app,"].map(matches), [None; 5]);
    }
}
