//! Responses as bytes.
//!
//! Concatenated protobuf encodings merge, so a response is a small head of its own followed by
//! buffers that all streams share. A generated encoder would give each stream a copy.

use std::{fmt, io::Write as _, sync::Arc};

use bytes::{BufMut, Bytes};
use prost::encoding::{WireType, encode_key, encode_varint};

use super::{item::Item, run::Run, sharing::Pool};
use crate::model::resource::{Digest, GRPC_PREFIX as PREFIX, Protocol, Resource, ResourceType};

// Field numbers. `DiscoveryResponse` and `DeltaDiscoveryResponse` agree on those that both have, and
// the delta `Resource` holds its `Any` under the same number as `DiscoveryResponse` does.
const VERSION: u32 = 1;
const RESOURCES: u32 = 2;
const TYPE_URL: u32 = 4;
const NONCE: u32 = 5;
const REMOVED: u32 = 6;
const RESOURCE_NAME: u32 = 3;
const ANY_TYPE_URL: u32 = 1;
const ANY_VALUE: u32 = 2;
const OWN_NAME: u32 = 1;

/// A run of resources ends after about this many, at a point set by content alone.
const RUN_LENGTH: u128 = 128;
/// Only the first delta response tends to be large, and HTTP/2 never frees the slot that it allocates for each of its
/// runs.
const DELTA_RUN_LENGTH: u128 = 1024;
/// A resource of this size is not copied into a run, because each namespace would then hold its own copy.
const LARGE_RESOURCE: usize = 64 << 10;
/// Copying this much costs less than a frame of its own.
const SMALL_BODY: usize = 2048;
const USUAL_HEAD: usize = 160;

fn put_head(buffer: &mut Vec<u8>, field: u32, length: usize) {
    encode_key(field, WireType::LengthDelimited, buffer);
    encode_varint(length as u64, buffer);
}

fn put(buffer: &mut Vec<u8>, field: u32, value: impl AsRef<[u8]>) {
    put_head(buffer, field, value.as_ref().len());
    buffer.put_slice(value.as_ref());
}

/// For text of under 128 bytes, whose length takes one.
fn put_short(buffer: &mut Vec<u8>, field: u32, value: impl fmt::Display) {
    put_head(buffer, field, 0);
    let start = buffer.len();
    write!(buffer, "{value}").expect("writing to a vector cannot fail");
    buffer[start - 1] = i8::try_from(buffer.len() - start).expect("it is short").cast_unsigned();
}

/// Every field number here takes one byte.
fn field_size(length: usize) -> usize {
    1 + prost::length_delimiter_len(length) + length
}

/// An empty `ClusterLoadAssignment` or `Runtime`.
pub(super) fn nothing_but_a_name(name: &str) -> Bytes {
    let mut body = Vec::new();
    put(&mut body, OWN_NAME, name);
    body.into()
}

/// An element of `resources`, up to the resource's own bytes, with which it ends in both protocols.
fn put_entry_head(buffer: &mut Vec<u8>, item: &Item, protocol: Protocol) {
    let Resource { key, body, .. } = &item.resource;
    let any = field_size(key.ty.url().len()) + field_size(body.len());
    if protocol == Protocol::Delta {
        let version = item.digest.to_string();
        put_head(buffer, RESOURCES, field_size(version.len()) + field_size(key.name.len()) + field_size(any));
        put(buffer, VERSION, version);
        put(buffer, RESOURCE_NAME, &*key.name);
    }
    put_head(buffer, RESOURCES, any);
    put(buffer, ANY_TYPE_URL, key.ty.url());
    put_head(buffer, ANY_VALUE, body.len());
}

fn is_large(item: &Item) -> bool {
    item.resource.body.len() >= LARGE_RESOURCE
}

/// A large resource can only be the last of a run, and the run then holds only its head.
fn encode_run(items: &[Arc<Item>], protocol: Protocol) -> Arc<Run> {
    let copied = |item: &Item| if is_large(item) { 0 } else { item.resource.body.len() };
    let size = items.iter().map(|item| USUAL_HEAD + item.key().name.len() + copied(item)).sum();
    let mut run = Vec::with_capacity(size);
    for item in items {
        put_entry_head(&mut run, item, protocol);
        run.put_slice(&item.resource.body[..copied(item)]);
    }
    Arc::new(Run::new(run.into_boxed_slice().into()))
}

/// What follows a run that ends with a large resource.
fn large_body(run: &[Arc<Item>]) -> Option<Arc<Run>> {
    run.last().filter(|item| is_large(item)).map(|item| Arc::new(Run::new(item.resource.body.clone())))
}

/// The `resources` of a response, as runs of consecutive resources.
#[derive(Debug, Hash)]
pub(super) struct Body(Vec<Arc<Run>>);

impl Body {
    /// Secrets are never shared between streams.
    pub(super) fn unshared(items: &[Arc<Item>], protocol: Protocol) -> Arc<Self> {
        let runs = items.split_inclusive(|item| is_large(item));
        Arc::new(Self(
            runs.flat_map(|run| [encode_run(run, protocol)].into_iter().chain(large_body(run))).collect(),
        ))
    }

    pub(crate) fn size(&self) -> usize {
        self.0.iter().map(|run| run.len()).sum()
    }
}

/// Names one response of one stream.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(super) struct Nonce {
    /// Makes a stream's nonces unlike any other's.
    pub(super) salt: u64,
    pub(super) number: u64,
}

impl Nonce {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (salt, number) = text.rsplit_once('-')?;
        Some(Self { salt: u64::from_str_radix(salt, 16).ok()?, number: number.parse().ok()? })
    }
}

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.salt, self.number)
    }
}

/// One response on one stream.
#[derive(Debug)]
pub struct Response {
    pub(super) ty: ResourceType,
    pub(super) version: Digest,
    pub(super) nonce: Nonce,
    pub(super) removed: Vec<Arc<str>>,
    pub(super) body: Arc<Body>,
    /// If false, the stream need not be polled again until it is woken.
    pub more_may_follow: bool,
}

impl Response {
    /// The bytes of its resources.
    pub(crate) fn size(&self) -> usize {
        self.body.size()
    }

    /// The gRPC message, with its length prefix, in pieces.
    pub fn into_frames(self) -> Vec<Bytes> {
        let size = self.size();
        let is_small = size <= SMALL_BODY;
        let mut head = Vec::with_capacity(USUAL_HEAD + if is_small { size } else { 0 });
        head.put_bytes(0, PREFIX);
        put_short(&mut head, VERSION, self.version);
        put(&mut head, TYPE_URL, self.ty.url());
        put_short(&mut head, NONCE, self.nonce);
        for name in &self.removed {
            put(&mut head, REMOVED, &**name);
        }
        let length = u32::try_from(head.len() - PREFIX + size).unwrap_or(u32::MAX);
        head[1..PREFIX].copy_from_slice(&length.to_be_bytes());
        if is_small {
            self.body.0.iter().for_each(|run| head.put_slice(&run[..]));
            return vec![head.into()];
        }
        [head.into()].into_iter().chain(self.body.0.iter().map(|run| Bytes::clone(run))).collect()
    }
}

/// A digest of these resources' bytes that does not depend on their order.
pub(super) fn sum<'a>(items: impl IntoIterator<Item = &'a Arc<Item>>) -> Digest {
    let bytes = |item: &Item| item.check.as_ref().map_or(item.digest, |check| check.digest).0;
    Digest(items.into_iter().fold(0, |sum, item| sum.wrapping_add(bytes(item))))
}

/// Identifies a list of resources. A sum of digests can be made to collide, so the key includes the namespace.
pub(super) type Contents = (Arc<str>, Protocol, ResourceType, Digest);

/// The bodies that some stream is sending now. Equal ones are built once, and unequal ones still
/// share the runs that they have in common.
#[derive(Default)]
pub(super) struct Bodies {
    bodies: Pool<Contents, Body>,
    runs: Pool<Contents, Run>,
}

impl Bodies {
    pub(super) fn get(&mut self, contents: Contents, items: impl FnOnce() -> Vec<Arc<Item>>) -> Arc<Body> {
        let (namespace, protocol, ty, _) = contents.clone();
        self.bodies.get_or_insert(contents, || {
            let mut items = items();
            items.sort_unstable_by(|a, b| a.key().cmp(b.key()));
            let length = if protocol == Protocol::Delta { DELTA_RUN_LENGTH } else { RUN_LENGTH };
            let mut runs = Vec::new();
            for run in items.split_inclusive(|item| item.digest.0 % length == 0 || is_large(item)) {
                let contents = (namespace.clone(), protocol, ty, sum(run));
                runs.push(self.runs.get_or_insert(contents, || encode_run(run, protocol)));
                runs.extend(large_body(run));
            }
            Arc::new(Body(runs))
        })
    }
}
