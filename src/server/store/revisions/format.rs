//! The stored form of a generation. Every later release must read it.
//!
//! Format 1 is one `ControllerRevision`. Format 2 is for content that might not fit in etcd: the `data` of
//! format 1, compressed and cut into pieces. The revision has the first piece, and names the parts that have the rest.
//! Format 3 is format 1 with `placeholders`, and may be inside format 2 too. It is written only where there are some.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use anyhow::{Context as _, bail, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{
    ByteString,
    api::apps::v1::ControllerRevision,
    apimachinery::pkg::{apis::meta::v1::LabelSelector, runtime::RawExtension},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    engine::{Kept, LastGoodUpdate},
    kubernetes::MANAGER,
    model::{
        generation::Content,
        object::{Name, XDS_CONFIG},
        resource::{Digest, Resource, ResourceFrom, ResourceType},
    },
    server::store::Stored,
    sources::ads::{KeptGeneration, Marks},
    validation::envoy::Schema,
};

pub const UID_LABEL: &str = "rollcall.dev/uid";
const CONVERGED_LABEL: &str = "rollcall.dev/converged";
const ACCEPTED_LABEL: &str = "rollcall.dev/accepted";
const HELD_UP_LABEL: &str = "rollcall.dev/held-up";
const DRAINING_LABEL: &str = "rollcall.dev/draining";
const AFTER_GAP_LABEL: &str = "rollcall.dev/after-gap";
const DISCARDED_LABEL: &str = "rollcall.dev/discarded";
const SPEC_DIGEST_ANNOTATION: &str = "rollcall.dev/spec-digest";
const ORDER_ANNOTATION: &str = "rollcall.dev/order";
const PARTS_ANNOTATION: &str = "rollcall.dev/parts";

/// The most `data` in one object. By default etcd takes 1.5 MiB with the metadata.
const MAX_DATA: usize = 1 << 20;
/// So many bytes are that long in base64.
const MAX_PIECE: usize = MAX_DATA / 4 * 3;
/// Several times what the largest spec that the API server takes can compile to.
const MAX_DECOMPRESSED: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Data {
    format: u32,
    namespace: String,
    name: String,
    /// The object's creation time, in Unix seconds.
    created: i64,
    selector: LabelSelector,
    warnings: Vec<String>,
    resources: Vec<Encoded>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    placeholders: Vec<Placeholder>,
}

/// An entry of `endpointsFrom` or `secretsFrom`. What it refers to is never stored.
#[derive(Serialize, Deserialize)]
struct Placeholder {
    name: String,
    from: ResourceFrom,
}

#[derive(Serialize, Deserialize)]
struct Encoded {
    #[serde(rename = "type")]
    type_url: String,
    value: ByteString,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    format: u32,
    gzip: ByteString,
}

/// What a revision's metadata says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    pub kept: Kept,
    /// Sorts an object's generations from the oldest. It is the number, unless a restore took numbers back.
    pub order: i64,
    /// The names of its parts.
    pub parts: Vec<String>,
}

pub fn name(uid: &str, generation: i64) -> String {
    format!("xdsconfig-{uid}-{generation}")
}

pub fn uid(metadata: &ObjectMeta) -> Option<&String> {
    metadata.labels.as_ref()?.get(UID_LABEL)
}

/// `None` for a part.
pub fn outline(metadata: &ObjectMeta) -> Option<Outline> {
    let generation = metadata.name.as_ref()?.rsplit_once('-')?.1.parse().ok()?;
    let annotation = |key| metadata.annotations.as_ref()?.get(key);
    let label = |key| Some(metadata.labels.as_ref()?.get(key)? == "true");
    let marks = Marks {
        converged: label(CONVERGED_LABEL).unwrap_or(false),
        // The first release has no such label, and stored only what it would serve.
        accepted: label(ACCEPTED_LABEL).unwrap_or(true),
        held_up: label(HELD_UP_LABEL).unwrap_or(false),
        draining: label(DRAINING_LABEL).unwrap_or(false),
        after_gap: label(AFTER_GAP_LABEL).unwrap_or(false),
        discarded: label(DISCARDED_LABEL).unwrap_or(false),
    };
    let spec_digest = annotation(SPEC_DIGEST_ANNOTATION).map(|it| Digest::parse(it)).unwrap_or_default();
    Some(Outline {
        kept: Kept { generation, spec_digest, marks },
        order: annotation(ORDER_ANNOTATION).and_then(|order| order.parse().ok()).unwrap_or(generation),
        parts: annotation(PARTS_ANNOTATION)
            .into_iter()
            .flat_map(|it| it.split(','))
            .map(str::to_owned)
            .collect(),
    })
}

fn mark_labels(marks: Marks) -> BTreeMap<String, String> {
    let Marks { converged, accepted, held_up, draining, after_gap, discarded } = marks;
    let labels = [
        (CONVERGED_LABEL, converged),
        (ACCEPTED_LABEL, accepted),
        (HELD_UP_LABEL, held_up),
        (DRAINING_LABEL, draining),
        (AFTER_GAP_LABEL, after_gap),
        (DISCARDED_LABEL, discarded),
    ];
    labels.map(|(key, is_set)| (key.to_owned(), is_set.to_string())).into()
}

/// A merge patch that brings a stored revision's marks and order up to date.
pub fn relabel(kept: Kept, order: i64) -> Value {
    let order = (order != kept.generation).then(|| order.to_string());
    json!({"metadata": {"labels": mark_labels(kept.marks), "annotations": {ORDER_ANNOTATION: order}}})
}

fn owner_labels(uid: &str) -> BTreeMap<String, String> {
    let labels = [(UID_LABEL, uid), ("app.kubernetes.io/managed-by", MANAGER)];
    labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

fn annotate(revision: &mut ControllerRevision, key: &str, value: String) {
    revision.annotations_mut().insert(key.to_owned(), value);
}

/// In format 1 or 3, whatever its size.
pub fn encode(uid: &str, last_good: &LastGoodUpdate, kept: &KeptGeneration) -> ControllerRevision {
    let revision = &kept.revision;
    let resources = revision.items.iter().map(|item| &item.resource);
    let placeholder = |resource: &Resource| {
        Some(Placeholder { name: resource.key.name.to_string(), from: resource.from.as_deref()?.clone() })
    };
    let placeholders: Vec<_> = resources.clone().filter_map(placeholder).collect();
    let data = Data {
        format: if placeholders.is_empty() { 1 } else { 3 },
        placeholders,
        namespace: last_good.name.namespace.clone(),
        name: last_good.name.name.clone(),
        created: last_good.created,
        selector: revision.selector.clone().into(),
        warnings: revision.warnings.clone(),
        resources: resources
            .filter(|r| r.from.is_none())
            .map(|r| Encoded { type_url: r.key.ty.url().to_owned(), value: ByteString(r.body.to_vec()) })
            .collect(),
    };
    let mut encoded = ControllerRevision {
        metadata: ObjectMeta {
            name: Some(name(uid, revision.generation)),
            labels: Some(owner_labels(uid).into_iter().chain(mark_labels(kept.marks)).collect()),
            ..ObjectMeta::default()
        },
        revision: revision.generation,
        data: Some(RawExtension(json!(data))),
    };
    if revision.spec_digest != Digest::default() {
        annotate(&mut encoded, SPEC_DIGEST_ANNOTATION, revision.spec_digest.to_string());
    }
    encoded
}

/// Objects that each fit in etcd, in the order of writing: the revision is last, so it never lacks a part.
pub fn encode_for_cluster(
    uid: &str,
    last_good: &LastGoodUpdate,
    kept: &KeptGeneration,
    order: i64,
) -> Vec<ControllerRevision> {
    let mut revision = encode(uid, last_good, kept);
    if order != revision.revision {
        annotate(&mut revision, ORDER_ANNOTATION, order.to_string());
    }
    let text = serde_json::to_vec(&revision.data).expect("its keys are strings");
    // The API server writes each of these as six bytes.
    let escaped = text.iter().filter(|byte| b"<>&".contains(byte)).count();
    if text.len() + 5 * escaped <= MAX_DATA {
        return vec![revision];
    }

    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let gzip = encoder.write_all(&text).and_then(|()| encoder.finish()).expect("it writes to memory");
    let mut pieces = (gzip.chunks(MAX_PIECE))
        .map(|piece| RawExtension(json!(Piece { format: 2, gzip: ByteString(piece.to_vec()) })));
    revision.data = pieces.next();
    // The digest keeps these apart from the parts of other content under the same number.
    let prefix = format!("{}-{}", revision.name_any(), Digest::of(&gzip));
    let part = |(piece, number)| ControllerRevision {
        metadata: ObjectMeta {
            name: Some(format!("{prefix}-part{number}")),
            labels: Some(owner_labels(uid)),
            ..ObjectMeta::default()
        },
        revision: kept.revision.generation,
        data: Some(piece),
    };
    let mut objects: Vec<_> = pieces.zip(2_u32..).map(part).collect();
    if !objects.is_empty() {
        let names: Vec<_> = objects.iter().map(ResourceExt::name_any).collect();
        annotate(&mut revision, PARTS_ANNOTATION, names.join(","));
    }
    objects.push(revision);
    objects
}

/// One generation. `parts` has any that the revision names.
///
/// The resources are not validated again: a stricter release must not take away what proxies run.
pub fn decode(
    schema: &Schema,
    revision: &ControllerRevision,
    parts: &[ControllerRevision],
) -> anyhow::Result<Stored> {
    let outline = outline(&revision.metadata).context("its name ends in no generation")?;
    let raw = raw_data(revision)?;
    let data = match raw["format"].as_u64() {
        Some(1 | 3) => Data::deserialize(raw)?,
        Some(2) => {
            let mut gzip = Piece::deserialize(raw)?.gzip.0;
            for name in &outline.parts {
                let part = parts.iter().find(|part| part.metadata.name.as_ref() == Some(name));
                let part = part.with_context(|| format!("its part {name} is missing"))?;
                gzip.extend(Piece::deserialize(raw_data(part)?)?.gzip.0);
                ensure!(gzip.len() as u64 <= MAX_DECOMPRESSED, "its parts are too large");
            }
            serde_json::from_slice(&decompress(&gzip, MAX_DECOMPRESSED)?)?
        }
        _ => bail!("its format is {}, and this release reads 1 to 3", raw["format"]),
    };
    let resources = data.resources.into_iter().map(|Encoded { type_url, value }| {
        let ty = ResourceType::from_url(&type_url).with_context(|| format!("{type_url} is not served"))?;
        Ok(schema.inspect(ty, value.0.into())?)
    });
    let placeholders = data.placeholders.into_iter().map(|it| Ok(Resource::placeholder(&it.name, it.from)));
    let content = Content {
        generation: outline.kept.generation,
        spec_digest: outline.kept.spec_digest,
        selector: data.selector.try_into()?,
        resources: resources.chain(placeholders).collect::<anyhow::Result<_>>()?,
        warnings: data.warnings,
    };
    Ok(Stored {
        name: Name { kind: &XDS_CONFIG, namespace: data.namespace, name: data.name },
        uid: uid(&revision.metadata).context("it names no object")?.clone(),
        created: data.created,
        generations: vec![(content, outline.kept.marks)],
    })
}

fn raw_data(revision: &ControllerRevision) -> anyhow::Result<&Value> {
    Ok(&revision.data.as_ref().context("it has no data")?.0)
}

fn decompress(gzip: &[u8], limit: u64) -> anyhow::Result<Vec<u8>> {
    let mut text = Vec::new();
    GzDecoder::new(gzip).take(limit + 1).read_to_end(&mut text).context("its data is damaged")?;
    ensure!(text.len() as u64 <= limit, "its data is larger than {limit} bytes");
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decompression_stops_at_the_limit() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&[0; 1000]).unwrap();
        let gzip = encoder.finish().unwrap();
        assert_eq!(decompress(&gzip, 1000).unwrap().len(), 1000);
        assert!(decompress(&gzip, 999).unwrap_err().to_string().contains("larger than 999"));
    }
}
