//! A watch on the API server, whose events carry the objects.

use std::pin::pin;

use futures::StreamExt;
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, WatchEvent, WatchParams},
};
use tokio::time::Instant;

use super::watch::Watch;
use crate::{cli::reader::Read, kubernetes};

/// The API server ends a watch after this long, which is before the client's read timeout.
const WATCH_SECONDS: u32 = 20;
/// Starts a watch with the objects as the API server's cache has them, which may be out of date.
const ANY_VERSION: u64 = 0;

impl Watch {
    /// Passes on the events of one request after another, until one fails or is cut off.
    pub(super) async fn follow_cluster(&self, client: &Client) -> anyhow::Result<()> {
        let mut version = ANY_VERSION;
        while let Some(latest) = self.relay(client, version).await? {
            version = latest;
        }
        Ok(())
    }

    /// Passes on the events of one request. Returns the version to resume from, if the watch lasted its full time.
    async fn relay(&self, client: &Client, mut version: u64) -> anyhow::Result<Option<u64>> {
        let mut params = WatchParams::default().timeout(WATCH_SECONDS);
        // On etcd 3.4, a watch that starts from no particular version fails if it asks for bookmarks.
        params.bookmarks = version != ANY_VERSION;
        // A role may allow watching just this object.
        if let Some(name) = self.only_object() {
            params = params.fields(&format!("metadata.name={name}"));
        }
        let mut events = pin!(
            kubernetes::in_time(
                kubernetes::api(client, self.kind, Some(&self.namespace))
                    .watch(&params, &version.to_string())
            )
            .await?
        );
        let opened = Instant::now();
        self.is_open.send_replace(true);
        while let Some(event) = events.next().await {
            let seen = match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    self.pass_on(&object, || Read::of(self.kind, &object));
                    object.resource_version()
                }
                Ok(WatchEvent::Deleted(object)) => {
                    self.pass_on(&object, || Read::MISSING);
                    object.resource_version()
                }
                Ok(WatchEvent::Bookmark(mark)) => Some(mark.metadata.resource_version),
                Ok(WatchEvent::Error(_)) | Err(_) => return Ok(None),
            };
            // The objects that a watch starts with come in no order.
            version = version.max(seen.and_then(|seen| seen.parse().ok()).unwrap_or(ANY_VERSION));
        }
        // kube gives no error for a connection that was cut or went silent, so only the elapsed time shows it.
        Ok((opened.elapsed().as_secs().abs_diff(WATCH_SECONDS.into()) <= 2).then_some(version))
    }

    fn pass_on(&self, object: &DynamicObject, read: impl FnOnce() -> Read) {
        if let Some(events) = self.objects.get(&object.name_any()) {
            events.send_replace(Some(read()));
        }
    }
}
