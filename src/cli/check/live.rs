//! Reads the part of a cluster that the files can bear on.

use std::convert::identity;

use anyhow::Context as _;

use super::{Cluster, Source};
use crate::{analysis::listing, cluster::Access, manifest::Document, object::XDS_CONFIG};

/// Also gives the namespace of the kubeconfig's context.
pub(super) fn read(access: &Access, sources: &[Source]) -> anyhow::Result<(Cluster, String)> {
    let documents = || sources.iter().flat_map(|source| source.documents.iter().flatten());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let client = access.client().await.context("--cluster needs access to Kubernetes")?;
        let mut cluster = Cluster::default();
        if documents().any(Document::is_xdsconfig) {
            cluster.xdsconfigs = listing::custom(&client, &XDS_CONFIG.api_resource(), identity).await?;
        }
        if !documents().all(Document::is_xdsconfig) {
            cluster.objects = listing::objects(&client).await?;
        }
        Ok((cluster, client.default_namespace().to_owned()))
    })
}
