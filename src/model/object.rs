//! What rollcall needs to know of any tracked object, apart from its spec.

mod kind;

use std::{collections::BTreeMap, fmt, time::Duration};

use kube::{ResourceExt, api::DynamicObject};

pub use self::kind::{Definition, Kind, SECRET, XDS_CONFIG};
use super::{istio_kinds, status::StatusLayout};
use crate::model::{resource::Digest, status::Status};

/// What stands in a URL's path for the namespace of a cluster-scoped object.
pub const NO_NAMESPACE: &str = "-";
const STATUS_ANNOTATION: &str = "rollcall.dev/status";
const ALLOW_EMPTY_ANNOTATION: &str = "rollcall.dev/allow-empty";

/// An object as users name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub kind: &'static Kind,
    /// Empty if the kind is cluster-scoped.
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind.name, self.namespace, self.name)
    }
}

/// How much to limit the status writes that are not a final verdict.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// The first such write of a generation waits at least this long.
    pub hold: Duration,
    /// A status write makes the control plane push. So every such write waits that long, and none is made for a mere
    /// change of count.
    pub is_costly: bool,
}

/// One version of an object, without its spec.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Meta {
    pub name: Name,
    pub uid: String,
    pub generation: i64,
    /// Tells apart two specs that were given the same generation, as after etcd is restored.
    pub spec_digest: Digest,
    /// For one of Istio's objects, a hash of the labels and annotations that istiod reads.
    pub metadata_hash: Option<String>,
    /// When it was created, in Unix seconds. For files it is a counter, which only orders them.
    pub created: i64,
    /// `None` if the object is not in an API server, and so has no status to write.
    pub resource_version: Option<String>,
    /// Only those of an object in a file. The API server selects among its own objects.
    pub labels: BTreeMap<String, String>,
    pub status: Status,
    pub opted_out: bool,
    pub allow_empty: bool,
    /// Whether it gets the counts and the fields that kstatus reads.
    pub kstatus: bool,
    /// False if its schema has no room for the counts.
    pub holds_counts: bool,
    pub pace: Pace,
    /// A sentence that is added to each of its `Reconciled` messages.
    pub caveat: Option<&'static str>,
}

impl Meta {
    /// An object with no stored status and no annotations.
    pub fn new(name: Name, uid: String, generation: i64, created: i64) -> Self {
        let status = Status::default();
        Self {
            kstatus: name.kind.status_layout == StatusLayout::Owned,
            holds_counts: true,
            pace: Pace::default(),
            caveat: None,
            spec_digest: Digest::default(),
            metadata_hash: None,
            name,
            uid,
            generation,
            created,
            resource_version: None,
            labels: BTreeMap::new(),
            status,
            opted_out: false,
            allow_empty: false,
        }
    }

    #[must_use]
    pub fn annotated(self, annotations: &BTreeMap<String, String>) -> Self {
        let flag = |name| annotations.get(name).and_then(|value| go_bool(value));
        Self {
            opted_out: flag(STATUS_ANNOTATION) == Some(false),
            allow_empty: flag(ALLOW_EMPTY_ANNOTATION) == Some(true),
            ..self
        }
    }

    pub fn of(kind: &'static Kind, object: &DynamicObject) -> Self {
        let name = Name { kind, namespace: object.namespace().unwrap_or_default(), name: object.name_any() };
        let created = object.creation_timestamp().map_or(0, |time| time.0.as_second());
        let meta = Self::new(
            name,
            object.uid().unwrap_or_default(),
            object.metadata.generation.unwrap_or(0),
            created,
        );
        let mut status = kind.status_layout.read(object.data["status"].clone());
        status.disown_restored(meta.generation, created);
        let metadata_hash = istio_kinds::metadata_hash(kind, object);
        if istio_kinds::KINDS.contains(kind) {
            status.disown_other_metadata(metadata_hash.as_deref(), created);
        }
        let spec_digest = Digest::of_json(&object.data["spec"]);
        Self { resource_version: object.resource_version(), status, spec_digest, metadata_hash, ..meta }
            .annotated(object.annotations())
    }

    /// Whether the API server has lost edits since it showed the `earlier` version of this object.
    /// `is_relisted` says that there was an outage between the two.
    pub fn is_rewound_from(&self, earlier: &Self, is_relisted: bool) -> bool {
        // A new default or version in the CRD changes how the same stored spec reads.
        let may_be_edited = self.name.kind.source.compares_content()
            || (is_relisted
                && self.resource_version != earlier.resource_version
                && self.name.kind.version == earlier.name.kind.version);
        let is_reused = may_be_edited && self.spec_digest.contradicts(earlier.spec_digest);
        self.generation < earlier.generation || (self.generation == earlier.generation && is_reused)
    }
}

/// The spellings that Go's `strconv.ParseBool` takes, as Istio and Kubernetes do.
pub fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Whether this could be the name of a CRD.
pub fn is_resource(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
    };
    text.len() <= 253 && text.split('.').count() >= 3 && text.split('.').all(is_label)
}
