//! Follows one tracked kind's objects, at whichever version its CRD serves.

use std::{collections::HashSet, future::pending, pin::pin};

use futures::StreamExt;
use kube::{Api, runtime::watcher};
use tokio::sync::watch;

use super::{Crd, Tracker, crd::Installed};
use crate::{
    kubernetes,
    kubernetes::{
        relist::{Change, keyed_by},
        unparsed::Unparsed,
    },
    model::{object::Meta, resource::Digest},
};

const MAX_BATCH: usize = 256;

fn meta_of(object: Unparsed, crd: &Installed, kstatus: bool) -> Meta {
    let (meta, parse_spec) = object.split(crd.kind);
    Meta {
        resource_version: meta.resource_version.filter(|_| crd.flaw.is_none()),
        holds_counts: crd.holds_counts,
        kstatus,
        spec_digest: parse_spec().map(|spec| Digest::of_json(&spec)).unwrap_or_default(),
        ..meta
    }
}

pub(super) async fn follow(tracker: &Tracker, name: &str, mut crd: watch::Receiver<Crd>) {
    loop {
        let present = crd.borrow_and_update().clone();
        let work = async {
            match &present {
                Crd::Installed(installed) => watch(tracker, name, installed).await,
                Crd::Absent => {
                    tracker.shared.update(|engine, _| engine.finish_listing(name, &HashSet::new()));
                }
                // What is known of its objects stays, and the other kinds do not wait for it.
                Crd::Unserved => tracker.shared.update(|engine, _| engine.reports_mut().set_loaded(name)),
                Crd::Unread => {}
            }
            tracker.update_readiness();
            pending::<()>().await;
        };
        tokio::select! {
            () = work => {}
            _ = crd.changed() => {}
        }
    }
}

async fn watch(tracker: &Tracker, name: &str, crd: &Installed) {
    let api: Api<Unparsed> = Api::all_with(tracker.client.clone(), &crd.kind.api_resource());
    let watch = kubernetes::watch(api, watcher::Config::default().page_size(100));
    let explain = |error| anyhow::Error::from(error).context(name.to_owned());
    let events = kubernetes::log_failures(watch, "watching a tracked kind", explain);
    let mut batches = pin!(keyed_by(events, Unparsed::uid).ready_chunks(MAX_BATCH));
    while let Some(changes) = batches.next().await {
        let ends_list = changes.iter().any(|change| matches!(change, Change::ListEnded(_)));
        tracker.shared.update(|engine, now| {
            for change in changes {
                match change {
                    Change::ListStarted => engine.start_listing(crd.kind),
                    Change::Applied(object) => engine.put_tracked(meta_of(object, crd, tracker.kstatus), now),
                    Change::Deleted(object) => engine.delete_tracked(&object.uid()),
                    Change::ListEnded(listed) => engine.finish_listing(name, &listed),
                }
            }
        });
        if ends_list {
            tracker.update_readiness();
        }
    }
}
