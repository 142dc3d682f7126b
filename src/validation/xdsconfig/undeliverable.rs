//! Finds config that a proxy would ACK but never use: it would ignore it, or wait for something that is never sent.

use std::collections::HashMap;

use crate::{
    model::{
        finding::{Finding, quote},
        resource::{Key, ResourceType},
    },
    validation::envoy::{Bootstrap, ConfigSource, Server, Wanted, XDS_CLUSTER},
};

const RESERVED_NAME: &str = "ReservedName";
const UNSERVED_TYPE: &str = "UnservedType";
const SEPARATE_STREAM: &str = "SeparateStream";

/// Whether a rendered finding is one of the errors that this module reports on the server.
pub(super) fn is_about_delivery(finding: &str) -> bool {
    [RESERVED_NAME, UNSERVED_TYPE, SEPARATE_STREAM].iter().any(|code| finding.starts_with(code))
}

/// Refuses a name that belongs to the proxy's bootstrap. `at` is the path of the name.
pub(super) fn name(key: &Key, at: &str, bootstrap: &Bootstrap) -> Option<Finding> {
    let (code, owner) = if bootstrap.statics.contains(key) {
        ("StaticName", format!("the bootstrap has a static {}", key.ty))
    } else if key.ty == ResourceType::Cluster && is_xds_cluster(&key.name, bootstrap) {
        (RESERVED_NAME, "proxies reach rollcall through a cluster".to_owned())
    } else {
        return None;
    };
    let cause = format!(
        "{owner} named {}, so Envoy would ACK this one and ignore it; choose another name",
        quote(&key.name)
    );
    Some(Finding::error(code, at, cause))
}

/// Refuses a config source whose requests would never be answered. `own` has the resources of the same object.
pub(super) fn source(
    source: &ConfigSource,
    own: &HashMap<Key, String>,
    bootstrap: &Bootstrap,
) -> Option<Finding> {
    let xds_cluster = match &source.server {
        Server::Ours => None,
        Server::Separate(clusters) => clusters.iter().find(|name| is_xds_cluster(name, bootstrap)),
    };
    let (code, cause) = match (&source.wanted, &source.server, xds_cluster) {
        (Wanted::Unserved(what), Server::Ours, _) | (Wanted::Unserved(what), _, Some(_)) => {
            let instead = "write them inline or fetch them from another server";
            (
                UNSERVED_TYPE,
                format!("rollcall does not serve {what}, so the proxy would wait in vain; {instead}"),
            )
        }
        (_, _, Some(cluster)) => (
            SEPARATE_STREAM,
            format!(
                "the cluster {} leads to rollcall, which serves only ADS; write \"ads: {{}}\" in place of api_config_source",
                quote(cluster)
            ),
        ),
        (Wanted::Served(ty, names), Server::Separate(_), None) => {
            let name = names.iter().find(|name| own.contains_key(&Key::new(*ty, name.as_str())))?;
            let cause = format!(
                "this object's {ty} {} is sent only over ADS; write \"ads: {{}}\" in place of api_config_source, \
                 or remove the {ty} if another server has it",
                quote(name)
            );
            (SEPARATE_STREAM, cause)
        }
        _ => return None,
    };
    Some(Finding::error(code, &source.path, cause))
}

fn is_xds_cluster(name: &str, bootstrap: &Bootstrap) -> bool {
    name == XDS_CLUSTER || bootstrap.ads_clusters.iter().any(|cluster| cluster == name)
}
