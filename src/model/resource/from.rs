//! Where the content of an entry of `endpointsFrom` or `secretsFrom` comes from.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::ResourceType;

/// An object in the namespace of the `XdsConfig`. This is also its stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResourceFrom {
    /// Without a port, the Service must have only one.
    Service { name: String, port: Option<PortRef> },
    /// With a key, the CA certificates under that key.
    Secret { name: String, key: Option<String> },
}

impl ResourceFrom {
    pub fn resource_type(&self) -> ResourceType {
        match self {
            Self::Service { .. } => ResourceType::Endpoints,
            Self::Secret { .. } => ResourceType::Secret,
        }
    }

    pub fn object_in(&self, namespace: &str) -> ObjectRef {
        let (Self::Service { name, .. } | Self::Secret { name, .. }) = self;
        ObjectRef::new(namespace, name)
    }
}

/// One of a Service's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PortRef {
    Number(u16),
    Name(String),
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}

/// Names a Service or a Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectRef {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
