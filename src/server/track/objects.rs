//! Follows one tracked kind's objects, at whichever version its CRD serves.

use std::{collections::HashSet, future::pending, pin::pin};

use futures::StreamExt;
use kube::{
    Api,
    runtime::watcher::{self, Event},
};
use serde::de::IgnoredAny;
use tokio::sync::watch;

use super::{Crd, Tracker, crd::Installed};
use crate::{
    cluster::{self, unparsed::Unparsed},
    object::Meta,
};

const MAX_BATCH: usize = 256;

/// An object whose spec is skipped as it is parsed. It lasts only until it has become a [`Meta`].
type Head = Unparsed<IgnoredAny>;

fn meta_of(head: Head, crd: &Installed, kstatus: bool) -> Meta {
    let (meta, _) = head.split(crd.kind);
    Meta {
        resource_version: meta.resource_version.filter(|_| crd.flaw.is_none()),
        holds_counts: crd.holds_counts,
        kstatus,
        ..meta
    }
}

pub(super) async fn follow(tracker: &Tracker, name: &str, mut crd: watch::Receiver<Crd>) {
    loop {
        let present = crd.borrow_and_update().clone();
        let work = async {
            match &present {
                Crd::Installed(installed) => watch(tracker, name, installed).await,
                Crd::Absent => tracker.hub.update(|engine, _| engine.finish_listing(name, &HashSet::new())),
                // What is known of its objects stays, and the other kinds do not wait for it.
                Crd::Unserved => tracker.hub.update(|engine, _| engine.reports.set_loaded(name)),
                Crd::Unread => {}
            }
            pending::<()>().await;
        };
        tokio::select! {
            () = work => {}
            _ = crd.changed() => {}
        }
    }
}

async fn watch(tracker: &Tracker, name: &str, crd: &Installed) {
    let api: Api<Head> = Api::all_with(tracker.client.clone(), &crd.kind.api_resource());
    let watch = cluster::watch(api, watcher::Config::default().page_size(100));
    let explain = |error| anyhow::Error::from(error).context(name.to_owned());
    let mut batches =
        pin!(cluster::log_failures(watch, "watching a tracked kind", explain).ready_chunks(MAX_BATCH));
    // The UIDs seen so far in a list that is under way.
    let mut listed = HashSet::new();
    while let Some(events) = batches.next().await {
        tracker.hub.update(|engine, now| {
            for event in events {
                match event {
                    Event::Init => listed.clear(),
                    Event::InitApply(head) => {
                        listed.extend(head.metadata.uid.clone());
                        engine.put_tracked(meta_of(head, crd, tracker.kstatus), now);
                    }
                    Event::InitDone => engine.finish_listing(name, &std::mem::take(&mut listed)),
                    Event::Apply(head) => engine.put_tracked(meta_of(head, crd, tracker.kstatus), now),
                    Event::Delete(head) => engine.delete_tracked(&head.metadata.uid.unwrap_or_default()),
                }
            }
        });
    }
}
