//! One watch for all the followed objects of a kind and namespace.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::sleep,
};

use crate::{
    cli::{
        reader::{Read, Reader},
        retry,
    },
    model::object::{Kind, Name},
};

/// Each watch takes a connection. Objects beyond this limit are polled until a watch is free.
const MAX_WATCHES: usize = 32;
pub(super) const REOPEN: Duration = Duration::from_secs(1);

/// One object's part of a watch.
pub(super) struct Subscription {
    /// Only the latest is kept.
    events: watch::Receiver<Option<Read>>,
    is_open: watch::Receiver<bool>,
    wanted: Arc<Notify>,
}

impl Subscription {
    /// The next event. `None` if the caller has to read the object: the event lacks it, or the watch is not open
    /// and `poll` has ended.
    pub(super) async fn next(&mut self, poll: impl Future<Output = ()>) -> Option<Read> {
        self.wanted.notify_one();
        let polled = async {
            _ = self.is_open.wait_for(|is_open| !is_open).await;
            poll.await;
        };
        tokio::select! {
            biased;
            Ok(()) = self.events.changed() => self.events.borrow_and_update().clone(),
            () = polled => None,
        }
    }
}

/// A watch opens when one of its subscriptions first waits for an event, and ends with the last of them.
pub(super) fn subscribe(reader: &Reader, names: &[Name]) -> Vec<Subscription> {
    let (mut watches, mut subscriptions) = (BTreeMap::new(), Vec::new());
    for name in names {
        let watch = watches.entry((name.kind, &name.namespace)).or_insert_with(|| Watch {
            kind: name.kind,
            namespace: name.namespace.clone(),
            objects: HashMap::new(),
            is_open: watch::Sender::new(false),
            wanted: Arc::default(),
        });
        let events = watch.objects.entry(name.name.clone()).or_default().subscribe();
        let (is_open, wanted) = (watch.is_open.subscribe(), watch.wanted.clone());
        subscriptions.push(Subscription { events, is_open, wanted });
    }
    let permits = Arc::new(Semaphore::new(MAX_WATCHES));
    for watch in watches.into_values() {
        let (reader, permits) = (reader.clone(), permits.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = join_all(watch.objects.values().map(watch::Sender::closed)) => {}
                () = watch.run(&reader, &permits) => {}
            }
        });
    }
    subscriptions
}

pub(super) struct Watch {
    pub(super) kind: &'static Kind,
    pub(super) namespace: String,
    /// By name. `None` tells the subscriber to read the object itself.
    pub(super) objects: HashMap<String, watch::Sender<Option<Read>>>,
    pub(super) is_open: watch::Sender<bool>,
    wanted: Arc<Notify>,
}

impl Watch {
    /// Returns if watching is not allowed.
    async fn run(&self, reader: &Reader, permits: &Semaphore) {
        self.wanted.notified().await;
        let _permit = permits.acquire().await;
        loop {
            let ended = match reader {
                Reader::Cluster(client) => self.follow_cluster(client).await,
                Reader::Server(remote) => self.follow_server(remote).await,
            };
            self.is_open.send_replace(false);
            let Some(pause) = ended.map_or_else(|error| retry::pause_after(&error), |()| Some(REOPEN)) else {
                return;
            };
            sleep(pause.max(REOPEN)).await;
        }
    }

    /// A role may allow watching just one object.
    pub(super) fn only_object(&self) -> Option<&str> {
        self.objects.keys().next().filter(|_| self.objects.len() == 1).map(String::as_str)
    }
}
