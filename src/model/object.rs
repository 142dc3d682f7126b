//! What rollcall needs to know of any tracked object, apart from its spec.

mod kind;

use std::{collections::BTreeMap, fmt, time::Duration};

use kube::{ResourceExt, api::DynamicObject};

pub use self::kind::{Definition, Kind, XDS_CONFIG};
use crate::verdict::conditions::Status;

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

/// How sparing to be with writes that are not a final verdict.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// A generation's first such write waits at least this long.
    pub hold: Duration,
    /// All of them do, and none is made for a mere change of count.
    pub is_costly: bool,
}

/// One version of an object, without its spec.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Meta {
    pub name: Name,
    pub uid: String,
    pub generation: i64,
    /// Seconds, on a scale that all objects of one store share.
    pub created: i64,
    /// `None` if the object is not in an API server, and so has no status to write.
    pub resource_version: Option<String>,
    pub status: Status,
    pub opted_out: bool,
    pub allow_empty: bool,
    /// Whether it gets the counts and the fields that kstatus reads.
    pub kstatus: bool,
    /// False if its schema has no room for the counts.
    pub holds_counts: bool,
    pub pace: Pace,
    /// What each of its `Reconciled` messages ends in.
    pub caveat: Option<&'static str>,
}

impl Meta {
    /// An object with no stored status and no annotations.
    pub fn new(name: Name, uid: String, generation: i64, created: i64) -> Self {
        let status = Status::default();
        Self {
            kstatus: name.kind.owned,
            holds_counts: true,
            pace: Pace::default(),
            caveat: None,
            name,
            uid,
            generation,
            created,
            resource_version: None,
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
        Self {
            resource_version: object.resource_version(),
            status: object.data["status"].clone().into(),
            ..meta
        }
        .annotated(object.annotations())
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
