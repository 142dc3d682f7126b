//! The stored form of the state directory's own files. Every later release must read it.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context as _, ensure};
use k8s_openapi::api::apps::v1::ControllerRevision;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    engine::LastGoodUpdate,
    model::{
        object::{Meta, Name, XDS_CONFIG},
        resource::Digest,
    },
    server::store::{Stored, revisions},
    validation::envoy::Schema,
};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Fleet {
    format: u32,
    /// `None` if the run ended before it knew.
    proxies: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Listing {
    format: u32,
    complete: bool,
    objects: Vec<StoredObject>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredObject {
    namespace: String,
    name: String,
    uid: String,
    created: i64,
    generation: i64,
    spec_digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edit {
    format: u32,
    uid: String,
    generation: i64,
    spec_digest: String,
}

#[derive(Serialize, Deserialize)]
struct Revisions {
    format: u32,
    /// Oldest first.
    revisions: Vec<ControllerRevision>,
}

/// The objects that were there, each at its latest generation.
#[derive(Debug, Default)]
pub(in crate::server::store::directory) struct Index {
    /// Each with the file that it was in, relative to the directory.
    pub(in crate::server::store::directory) objects: Vec<(Meta, Option<PathBuf>)>,
    /// Proxies can have been given no object but these.
    pub(in crate::server::store::directory) is_complete: bool,
}

pub(super) fn encode_fleet(proxies: Option<u64>) -> String {
    encode(&Fleet { format: FORMAT, proxies })
}

pub(super) fn decode_fleet(text: &str) -> anyhow::Result<Option<u64>> {
    Ok(decode::<Fleet>(text)?.proxies)
}

pub(super) fn encode_index(index: &Index) -> String {
    let object = |(meta, file): &(Meta, Option<PathBuf>)| StoredObject {
        namespace: meta.name.namespace.clone(),
        name: meta.name.name.clone(),
        uid: meta.uid.clone(),
        created: meta.created,
        generation: meta.generation,
        spec_digest: meta.spec_digest.to_string(),
        file: file.as_ref().and_then(|file| file.to_str()).map(str::to_owned),
    };
    let objects = index.objects.iter().map(object).collect();
    encode(&Listing { format: FORMAT, complete: index.is_complete, objects })
}

pub(super) fn decode_index(text: &str) -> anyhow::Result<Index> {
    let Listing { complete, objects, .. } = decode(text)?;
    let meta = |StoredObject { namespace, name, uid, created, generation, spec_digest, file }| {
        // It names a file.
        ensure!(!uid.is_empty() && uid.bytes().all(|byte: u8| byte.is_ascii_hexdigit()), "{uid:?} is no UID");
        let meta = Meta::new(Name { kind: &XDS_CONFIG, namespace, name }, uid, generation, created);
        Ok((Meta { spec_digest: Digest::parse(&spec_digest), ..meta }, file.map(PathBuf::from)))
    };
    Ok(Index {
        objects: objects.into_iter().map(meta).collect::<anyhow::Result<_>>()?,
        is_complete: complete,
    })
}

pub(super) fn encode_edits(edited: &[&Meta]) -> String {
    let line = |Meta { uid, generation, spec_digest, .. }: &Meta| {
        let (uid, spec_digest) = (uid.clone(), spec_digest.to_string());
        encode(&Edit { format: FORMAT, uid, generation: *generation, spec_digest }) + "\n"
    };
    edited.iter().copied().map(line).collect()
}

/// A last line that was cut short is passed over, since its generation was never served.
pub(super) fn apply_edits(index: &mut Index, text: &str) -> anyhow::Result<()> {
    let mut by_uid: HashMap<_, _> =
        index.objects.iter_mut().map(|(meta, _)| (meta.uid.clone(), meta)).collect();
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let Edit { uid, generation, spec_digest, .. } = decode(line)?;
        if let Some(meta) = by_uid.get_mut(&uid).filter(|meta| meta.generation < generation) {
            (meta.generation, meta.spec_digest) = (generation, Digest::parse(&spec_digest));
        }
    }
    Ok(())
}

pub(super) fn encode_revisions(uid: &str, last_good: &LastGoodUpdate) -> String {
    let revisions = last_good.generations.iter().map(|kept| revisions::format::encode(uid, last_good, kept));
    encode(&Revisions { format: FORMAT, revisions: revisions.collect() })
}

pub(super) fn decode_revisions(schema: &Schema, text: &str) -> anyhow::Result<Stored> {
    let Revisions { revisions, .. } = decode(text)?;
    let mut each = revisions.iter().map(|revision| revisions::format::decode(schema, revision, &[]));
    let mut stored = each.next().context("it has no generation")??;
    for later in each {
        stored.generations.extend(later?.generations);
    }
    Ok(stored)
}

fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its keys are strings")
}

fn decode<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    let value: Value = serde_json::from_str(text)?;
    ensure!(value["format"] == FORMAT, "its format is {}, and this release reads {FORMAT}", value["format"]);
    Ok(T::deserialize(value)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release with a state directory writes them. Never change these: add others beside them.
    const FLEETS: [(&str, Option<u64>); 2] =
        [(r#"{"format":1,"proxies":3}"#, Some(3)), (r#"{"format":1,"proxies":null}"#, None)];
    const OBJECTS: &str = concat!(
        r#"{"format":1,"complete":true,"objects":[{"namespace":"shop","name":"a","uid":"0f","created":2,"#,
        r#""generation":5,"specDigest":"000000000000000000000000000000ff"}]}"#,
    );

    #[test]
    fn format_1_is_read_and_written_the_same() {
        for (text, proxies) in FLEETS {
            assert_eq!((decode_fleet(text).unwrap(), &*encode_fleet(proxies)), (proxies, text));
        }
        let index = decode_index(OBJECTS).unwrap();
        let Meta { name, uid, created, generation, spec_digest, .. } = &index.objects[0].0;
        assert_eq!(
            (&*name.to_string(), &**uid, *created, *generation, *spec_digest, index.is_complete),
            ("XdsConfig shop/a", "0f", 2, 5, Digest(255), true)
        );
        assert_eq!(encode_index(&index), OBJECTS);

        let with_file = OBJECTS.replace("}]}", r#","file":"shop/a.yaml"}]}"#);
        let index = decode_index(&with_file).unwrap();
        assert_eq!((&index.objects[0].1, encode_index(&index)), (&Some("shop/a.yaml".into()), with_file));
    }

    #[test]
    fn edits_only_move_an_object_forward_and_one_that_was_cut_short_does_not_count() {
        let line = |generation| {
            format!(r#"{{"format":1,"uid":"0f","generation":{generation},"specDigest":"{:032x}"}}"#, 1)
        };
        let mut index = decode_index(OBJECTS).unwrap();
        apply_edits(&mut index, &[line(6), line(4), line(7)].join("\n")).unwrap();
        assert_eq!(encode_edits(&[&index.objects[0].0]), line(6) + "\n");
    }

    #[test]
    fn a_later_format_and_a_uid_that_is_a_path_are_refused() {
        assert!(decode_fleet(r#"{"format":2,"proxies":3}"#).unwrap_err().to_string().contains("format is 2"));
        assert!(decode_index(&OBJECTS.replace("0f\"", "../x\"")).unwrap_err().to_string().contains("no UID"));
    }
}
