//! Responses as bytes.
//!
//! Concatenated protobuf encodings merge, so a response is a small head of its own followed by
//! buffers that all streams share. A generated encoder would give each stream a copy.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use prost::encoding::{WireType, encode_key, encode_varint};

use super::{item::Item, run::Run, sharing::Pool};
use crate::{
    intake::PREFIX,
    resource::{Digest, Resource, ResourceType},
};

/// The two variants of xDS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    StateOfTheWorld,
    Delta,
}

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
/// A delta response is seldom large but for the first, and HTTP/2 keeps a slot for each run of that for good.
const DELTA_RUN_LENGTH: u128 = 1024;
/// Copying this much costs less than a frame of its own.
const SMALL_BODY: usize = 2048;
const USUAL_HEAD: usize = 160;

fn put(buffer: &mut Vec<u8>, field: u32, value: impl AsRef<[u8]>) {
    encode_key(field, WireType::LengthDelimited, buffer);
    encode_varint(value.as_ref().len() as u64, buffer);
    buffer.put_slice(value.as_ref());
}

/// An empty `ClusterLoadAssignment` or `Runtime`.
pub(super) fn nothing_but_a_name(name: &str) -> Bytes {
    let mut body = Vec::new();
    put(&mut body, OWN_NAME, name);
    body.into()
}

/// One resource as an element of `resources`. The delta form ends with the state-of-the-world
/// form, which ends with the resource itself, so one buffer holds all three.
#[derive(Debug)]
pub(super) struct Entry {
    delta: Bytes,
    plain_len: usize,
    body_len: usize,
}

impl Entry {
    pub(super) fn new(resource: &Resource, digest: Digest) -> Self {
        let mut any = Vec::new();
        put(&mut any, ANY_TYPE_URL, resource.key.ty.url());
        put(&mut any, ANY_VALUE, &resource.body);
        let mut wrapper = Vec::new();
        put(&mut wrapper, VERSION, digest.to_string());
        put(&mut wrapper, RESOURCE_NAME, &*resource.key.name);
        let plain_start = wrapper.len();
        put(&mut wrapper, RESOURCES, any);
        let mut delta = Vec::new();
        put(&mut delta, RESOURCES, &wrapper);
        Self {
            delta: delta.into_boxed_slice().into(),
            plain_len: wrapper.len() - plain_start,
            body_len: resource.body.len(),
        }
    }

    pub(super) fn body(&self) -> Bytes {
        self.delta.slice(self.delta.len() - self.body_len..)
    }

    pub(super) fn encoded(&self, protocol: Protocol) -> Bytes {
        match protocol {
            Protocol::Delta => self.delta.clone(),
            Protocol::StateOfTheWorld => self.delta.slice(self.delta.len() - self.plain_len..),
        }
    }
}

/// The `resources` of a response, as runs of consecutive resources.
#[derive(Debug, Hash)]
pub(super) struct Body(Vec<Arc<Run>>);

/// One response on one stream.
#[derive(Debug)]
pub struct Response {
    pub(super) ty: ResourceType,
    pub(super) version: Digest,
    pub(super) nonce: String,
    pub(super) removed: Vec<Arc<str>>,
    pub(super) body: Arc<Body>,
    /// If not, there is no need to poll the stream again until it is woken.
    pub more_may_follow: bool,
}

impl Response {
    /// The bytes of its resources.
    pub(super) fn size(&self) -> usize {
        self.body.0.iter().map(|run| run.len()).sum()
    }

    /// The gRPC message, with its length prefix, in pieces.
    pub fn into_frames(self) -> Vec<Bytes> {
        let size = self.size();
        let is_small = size <= SMALL_BODY;
        let mut head = Vec::with_capacity(USUAL_HEAD + if is_small { size } else { 0 });
        head.put_bytes(0, PREFIX);
        put(&mut head, VERSION, self.version.to_string());
        put(&mut head, TYPE_URL, self.ty.url());
        put(&mut head, NONCE, self.nonce);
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

/// Sums digests, so that the version of a set follows a change to it in constant time.
pub(super) fn sum<'a>(items: impl IntoIterator<Item = &'a Arc<Item>>) -> Digest {
    Digest(items.into_iter().fold(0, |sum, item| sum.wrapping_add(item.digest.0)))
}

/// Names a list of resources. A sum can be made to collide, so namespaces share nothing.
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
            let runs = items.split_inclusive(|item| item.digest.0 % length == 0).map(|run| {
                self.runs.get_or_insert((namespace.clone(), protocol, ty, sum(run)), || {
                    Arc::new(Run::new(match run {
                        [item] => item.encoded(protocol),
                        _ => {
                            run.iter().map(|item| item.encoded(protocol)).collect::<Vec<_>>().concat().into()
                        }
                    }))
                })
            });
            Arc::new(Body(runs.collect()))
        })
    }
}
