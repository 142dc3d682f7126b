//! Host names and their visibility, as Istio reads them.

use std::iter;

/// A name with no dot stands for a Service in the namespace of the object that uses it.
pub(super) fn qualify(host: &str, namespace: &str, cluster_domain: &str) -> String {
    if is_wildcard(host) || host.contains('.') {
        host.to_owned()
    } else {
        [host, ".", namespace, ".svc.", cluster_domain].concat()
    }
}

pub(super) fn is_wildcard(host: &str) -> bool {
    host.starts_with('*')
}

/// Whether `pattern` matches `host`. A wildcard `host` is matched only by the same wildcard or a wider one.
pub(super) fn covers(pattern: &str, host: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == host, |suffix| host.ends_with(suffix))
}

pub(super) fn overlap(a: &str, b: &str) -> bool {
    covers(a, b) || covers(b, a)
}

/// The domains above a host, nearest first: `b.c`, `c` and the empty root for `a.b.c` or `*.b.c`.
pub(super) fn parents(host: &str) -> impl Iterator<Item = &str> {
    host.match_indices('.').map(|(dot, _)| &host[dot + 1..]).chain(iter::once(""))
}

/// An `exportTo` list.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Exports(pub(super) Vec<String>);

impl Exports {
    pub(super) fn is_global(&self) -> bool {
        self.0.is_empty() || self.0.iter().any(|entry| entry == "*")
    }

    /// The namespaces that an object in `home` is exported to. For one that is exported everywhere, just `home`.
    pub(super) fn audience<'a>(&'a self, home: &'a str) -> Vec<&'a str> {
        if self.is_global() {
            return vec![home];
        }
        self.0.iter().map(|entry| if entry == "." { home } else { entry }).collect()
    }

    /// The namespaces that are named besides `home`.
    pub(super) fn others<'a>(&'a self, home: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(String::as_str).filter(move |entry| ![".", "*", "~", home].contains(entry))
    }

    /// Whether an object in `home` is visible in one of `namespaces`.
    pub(super) fn reaches(&self, home: &str, namespaces: &[&str]) -> bool {
        self.is_global() || self.audience(home).iter().any(|namespace| namespaces.contains(namespace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_without_a_dot_gains_a_namespace() {
        let qualified = ["cart", "cart.shop", "*"].map(|host| qualify(host, "shop", "cluster.local"));
        assert_eq!(qualified, ["cart.shop.svc.cluster.local", "cart.shop", "*"]);
    }

    #[test]
    fn a_wildcard_covers_names_and_narrower_wildcards_but_not_its_own_domain() {
        let hosts = ["a.shop.test", "a.b.shop.test", "*.b.shop.test", "shop.test", "*.test"];
        assert_eq!(hosts.map(|host| covers("*.shop.test", host)), [true, true, true, false, false]);
    }
}
