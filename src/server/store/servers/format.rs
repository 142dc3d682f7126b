//! The stored form of the servers' entries: one annotation each. Every later release must read it.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    engine::other_servers::{Entry, Reading},
    kubernetes::MANAGER,
};

pub(super) const LEASE: &str = "rollcall-servers";
const PREFIX: &str = "servers.rollcall.dev/";

/// An entry that does not parse still stands for a server, until it lapses.
pub(super) fn reading(lease: &Lease) -> Reading {
    let entries = lease.annotations().iter().filter_map(|(key, value)| {
        let run = key.strip_prefix(PREFIX)?.to_owned();
        let unreadable = |_| Entry { name: run.clone(), ..Entry::default() };
        let entry = serde_json::from_str(value).unwrap_or_else(unreadable);
        Some((run, entry))
    });
    entries.collect()
}

/// A merge patch, which leaves every other entry as it is.
pub(super) fn patch(changes: &BTreeMap<String, Option<Entry>>) -> Value {
    let annotations: BTreeMap<_, _> =
        changes.iter().map(|(run, entry)| annotation(run, entry.as_ref())).collect();
    json!({"metadata": {"annotations": annotations}})
}

/// The Lease that those changes make out of none.
pub(super) fn lease(changes: &BTreeMap<String, Option<Entry>>) -> Lease {
    let mut lease = Lease::default();
    lease.metadata.name = Some(LEASE.to_owned());
    lease.labels_mut().insert("app.kubernetes.io/managed-by".to_owned(), MANAGER.to_owned());
    let annotations = changes.iter().map(|(run, entry)| annotation(run, entry.as_ref()));
    lease.annotations_mut().extend(annotations.filter_map(|(key, value)| Some((key, value?))));
    lease
}

fn annotation(run: &str, entry: Option<&Entry>) -> (String, Option<String>) {
    (format!("{PREFIX}{run}"), entry.map(|entry| json!(entry).to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release with this Lease writes it. Never change this: add another beside it.
    const RELEASED: &str =
        r#"{"beat":3,"left":true,"name":"pod-a/0.0.0.0:18000","proxies":7,"replica":false,"seen":["0b"]}"#;

    #[test]
    fn a_released_entry_is_read_and_written_the_same_and_an_unreadable_one_is_still_a_server() {
        let (name, seen) = ("pod-a/0.0.0.0:18000".to_owned(), ["0b".to_owned()].into());
        let entry = Entry { name, replica: false, beat: 3, proxies: 7, seen, left: true };
        let changes = [("0a".to_owned(), Some(entry.clone())), ("0c".to_owned(), None)].into();
        let annotations = patch(&changes)["metadata"]["annotations"].take();
        let written: Value =
            serde_json::from_str(annotations["servers.rollcall.dev/0a"].as_str().unwrap()).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(RELEASED).unwrap());
        assert_eq!(annotations.get("servers.rollcall.dev/0c"), Some(&Value::Null));
        assert_eq!(reading(&lease(&changes)), [("0a".to_owned(), entry.clone())].into());

        let stored = json!({"metadata": {"annotations": {
            "servers.rollcall.dev/0a": RELEASED,
            "servers.rollcall.dev/0d": "{",
            "example.com/note": "{}",
        }}});
        let unreadable = Entry { name: "0d".to_owned(), ..Entry::default() };
        assert_eq!(
            reading(&serde_json::from_value(stored).unwrap()),
            [("0a".to_owned(), entry), ("0d".to_owned(), unreadable)].into()
        );
    }
}
