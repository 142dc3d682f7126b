//! Pods as they are deleted. A deletion that is missed only makes a round wait out the patience, so
//! this keeps no list of Pods and never catches up.

use std::time::Duration;

use futures::{Stream, StreamExt, future, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};

const PAUSE: Duration = Duration::from_secs(5);

/// Yields `namespace/name`, for ever.
pub(super) fn deletions(client: Client) -> impl Stream<Item = String> + Send {
    let watches = stream::unfold((Api::<Pod>::all(client), Duration::ZERO), async |(pods, pause)| {
        tokio::time::sleep(pause).await;
        let watch = async {
            let version =
                pods.list_metadata(&ListParams::default().limit(1)).await?.metadata.resource_version;
            pods.watch_metadata(&WatchParams::default(), &version.unwrap_or_default()).await
        };
        let events = stream::iter(watch.await.map(StreamExt::boxed)).flatten();
        Some((events.take_while(|event| future::ready(event.is_ok())), (pods, PAUSE)))
    });
    watches.flatten().filter_map(async |event| match event {
        Ok(WatchEvent::Deleted(pod)) => Some(format!("{}/{}", pod.namespace()?, pod.name_any())),
        _ => None,
    })
}
