//! The replies of Envoy Gateway's admin port.

use std::collections::HashMap;

use serde::Deserialize;

use crate::model::proto::relay::Version;

/// The generation of each object that Envoy Gateway last handed to its translator, by UID.
#[derive(Clone, Debug, Default)]
pub struct Listing(pub HashMap<String, i64>);

impl Listing {
    /// Adds a reply of `/api/config_dump?resource=KIND`.
    pub fn add(&mut self, reply: &[u8]) -> serde_json::Result<()> {
        #[derive(Deserialize)]
        struct Dump {
            resources: Vec<Object>,
        }
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            uid: String,
            generation: i64,
        }

        for Object { metadata } in serde_json::from_slice::<Dump>(reply)?.resources {
            // An object is listed once for each GatewayClass, and those are not read at the same moment.
            let generation = self.0.entry(metadata.uid).or_insert(metadata.generation);
            *generation = metadata.generation.min(*generation);
        }
        Ok(())
    }

    pub(super) fn has(&self, version: &Version) -> bool {
        match self.0.get(&version.uid) {
            Some(listed) => version.generation > 0 && *listed >= version.generation,
            None => version.may_be_absent,
        }
    }
}

/// The controller's name, from a reply of `/api/server_info`.
pub fn controller_name(reply: &[u8]) -> serde_json::Result<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Info {
        envoy_gateway_config: Config,
    }
    #[derive(Deserialize)]
    struct Config {
        gateway: Gateway,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Gateway {
        controller_name: String,
    }

    Ok(serde_json::from_slice::<Info>(reply)?.envoy_gateway_config.gateway.controller_name)
}
