//! The lists in a request. Each proxy has them in an order of its own, which does not matter.

use std::hash::{Hash, Hasher};

use ahash::HashMap;
use bytes::Bytes;

use super::{MAX_NAME, MAX_NAMES, StreamError, wire};
use crate::{model::resource::Digest, sources::ads::sharing::Fingerprint};

fn check_count(count: usize) -> Result<(), StreamError> {
    if count > MAX_NAMES { Err(StreamError::TooManyNames) } else { Ok(()) }
}

fn check(name: &[u8]) -> Result<&str, StreamError> {
    if name.len() > MAX_NAME {
        return Err(StreamError::LongName);
    }
    str::from_utf8(name).map_err(|_| StreamError::Malformed("a resource name is not UTF-8".to_owned()))
}

#[derive(Clone, Debug)]
pub(in crate::sources::ads) struct Names {
    names: Vec<Bytes>,
    /// Without repeats, it equals that of a subscription to these names.
    pub(in crate::sources::ads) fingerprint: Fingerprint,
}

impl Names {
    pub(super) fn new(names: Vec<Bytes>) -> Result<Self, StreamError> {
        check_count(names.len())?;
        let fingerprint = names.iter().map(|name| check(name).map(Fingerprint::of)).sum::<Result<_, _>>()?;
        Ok(Self { names, fingerprint })
    }

    pub(in crate::sources::ads) fn len(&self) -> usize {
        self.names.len()
    }

    pub(in crate::sources::ads) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(in crate::sources::ads) fn iter(&self) -> impl Iterator<Item = &str> {
        self.names.iter().flat_map(|name| str::from_utf8(name))
    }
}

impl Hash for Names {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

/// What a delta proxy says that it has.
#[derive(Clone, Debug)]
pub(in crate::sources::ads) struct Versions {
    entries: Vec<wire::Version>,
    fingerprint: Fingerprint,
}

impl Versions {
    pub(super) fn new(entries: Vec<wire::Version>) -> Result<Self, StreamError> {
        check_count(entries.len())?;
        entries.iter().try_for_each(|entry| check(&entry.name).map(drop))?;
        Ok(Self { fingerprint: Fingerprint::of_all(&entries), entries })
    }

    pub(in crate::sources::ads) fn len(&self) -> usize {
        self.entries.len()
    }

    /// A name that comes with two versions is taken to have an unknown one, whatever their order.
    pub(in crate::sources::ads) fn by_name(&self) -> HashMap<&str, Digest> {
        let mut versions = HashMap::default();
        for wire::Version { name, version } in &self.entries {
            let digest = str::from_utf8(version).map(Digest::parse).unwrap_or_default();
            let known = versions.entry(str::from_utf8(name).unwrap_or_default()).or_insert(digest);
            if *known != digest {
                *known = Digest::default();
            }
        }
        versions
    }
}

impl Hash for Versions {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}
