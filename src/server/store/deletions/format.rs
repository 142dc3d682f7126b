//! The stored form of recent deletions. Every later release must read it.

use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::engine::deletions::StoredDeletion;

const FORMAT: u32 = 1;
/// All of an object's annotations together may have 256 KiB.
const MAX_BYTES: usize = 240 << 10;

#[derive(Serialize, Deserialize)]
struct Data {
    format: u32,
    deletions: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    resource: String,
    namespace: String,
    name: String,
    uid: String,
    generation: i64,
    /// In Unix seconds. It decides only how long the entry is kept, so clocks need not agree.
    #[serde(skip_serializing_if = "Option::is_none")]
    finished: Option<u64>,
}

/// Leaves out the last ones if they do not all fit. `now` is in Unix seconds.
pub fn encode(deletions: Vec<StoredDeletion>, now: u64) -> String {
    fn json(value: &impl Serialize) -> String {
        serde_json::to_string(value).expect("its keys are strings")
    }
    let entry = |StoredDeletion { resource, namespace, name, uid, generation, finished }| {
        let finished = finished.map(|ago: Duration| now.saturating_sub(ago.as_secs()));
        Entry { resource, namespace, name, uid, generation, finished }
    };
    let mut bytes = 0;
    let fits = |entry: &Entry| {
        bytes += json(entry).len() + 1;
        bytes <= MAX_BYTES
    };
    json(&Data { format: FORMAT, deletions: deletions.into_iter().map(entry).take_while(fits).collect() })
}

pub fn decode(text: &str, now: u64) -> anyhow::Result<Vec<StoredDeletion>> {
    let Data { format, deletions } = serde_json::from_str(text)?;
    ensure!(format == FORMAT, "its format is {format}, and this release reads {FORMAT}");
    let stored = |Entry { resource, namespace, name, uid, generation, finished }| {
        let finished = finished.map(|at| Duration::from_secs(now.saturating_sub(at)));
        StoredDeletion { resource, namespace, name, uid, generation, finished }
    };
    Ok(deletions.into_iter().map(stored).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release with this format writes it. Never change this: add another beside it.
    const FORMAT_1: &str = concat!(
        r#"{"format":1,"deletions":["#,
        r#"{"resource":"widgets.example.com","namespace":"","name":"a","uid":"1","generation":3},"#,
        r#"{"resource":"xdsconfigs.rollcall.dev","namespace":"shop","name":"b","uid":"2","generation":1,"finished":940}]}"#,
    );

    #[test]
    fn format_1_is_read_and_written_the_same() {
        let read = decode(FORMAT_1, 1000).unwrap();
        let outline: Vec<_> = read.iter().map(|it| (&*it.name, it.generation, it.finished)).collect();
        assert_eq!(outline, [("a", 3, None), ("b", 1, Some(Duration::from_mins(1)))]);
        assert_eq!(encode(read, 1000), FORMAT_1);
    }

    #[test]
    fn the_first_ones_are_kept_when_not_all_fit() {
        let [unfinished, finished] = decode(FORMAT_1, 1000).unwrap().try_into().unwrap();
        let text = encode([vec![unfinished.clone()], vec![finished; 10_000]].concat(), 1000);
        assert!(text.len() < 250 << 10);
        let read = decode(&text, 1000).unwrap();
        assert!(read.len() > 2000 && read[0] == unfinished);
    }
}
