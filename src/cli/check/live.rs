//! Reads what the files may affect in a cluster, and has the cluster judge them.

use std::convert::identity;

use anyhow::Context as _;

use super::{Cluster, InputFile, dry_run, referents};
use crate::{
    cli::check::listing, kubernetes::Access, model::object::XDS_CONFIG, validation::manifest::Document,
};

/// `namespace` is for objects that name none. Also returns the namespace of the kubeconfig's context.
pub(super) fn read(
    access: &Access,
    sources: &[InputFile],
    namespace: Option<&str>,
) -> anyhow::Result<(Cluster, String)> {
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
        let namespace = namespace.unwrap_or(client.default_namespace());
        cluster.referents = referents::read(&client, documents(), namespace).await;
        cluster.dry_runs = dry_run::all(&client, documents(), namespace).await;
        Ok((cluster, client.default_namespace().to_owned()))
    })
}
