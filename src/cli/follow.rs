//! Follows any number of objects over a bounded number of connections.

mod cluster;
mod server;
mod watch;

use std::{cell::Cell, time::Duration};

use futures::{
    StreamExt,
    stream::{self, LocalBoxStream},
};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, sleep, sleep_until},
};

use self::watch::Subscription;
use super::{
    reader::{Read, Reader},
    retry,
};
use crate::{model::object::Name, rollout::goal::Seen};

const PARALLEL_REQUESTS: usize = 8;

/// Reads of an object: one now, and one whenever it may have changed. The stream never ends.
pub(super) type Reads<'a> = LocalBoxStream<'a, anyhow::Result<Seen>>;

pub(super) struct Follower<'a> {
    reader: &'a Reader,
    proxy: Option<&'a str>,
    requests: Semaphore,
    /// Polls run one at a time, so that their rate does not grow with the number of objects.
    polling: Mutex<()>,
    /// The end of the pause that the last `Retry-After` asked for.
    paused_until: Cell<Instant>,
    last_answer: Cell<Instant>,
}

/// How far one object has been followed.
struct Cursor<'a> {
    name: &'a Name,
    watch: Subscription,
    /// `None` at first and after a failure.
    last: Option<Read>,
    failures: u32,
}

impl<'a> Follower<'a> {
    pub(super) fn new(reader: &'a Reader, proxy: Option<&'a str>) -> Self {
        Self {
            reader,
            proxy,
            requests: Semaphore::new(PARALLEL_REQUESTS),
            polling: Mutex::new(()),
            paused_until: Cell::new(Instant::now()),
            last_answer: Cell::new(Instant::now()),
        }
    }

    pub(super) fn asks_server(&self) -> bool {
        matches!(self.reader, Reader::Server(_))
    }

    /// When any object was last read, or else when this follower was made.
    pub(super) fn last_answer(&self) -> Instant {
        self.last_answer.get()
    }

    /// The reads of each object, in order. They need no right to list, and poll if they may not watch.
    pub(super) fn follow(&'a self, names: &'a [Name]) -> Vec<Reads<'a>> {
        let watches = watch::subscribe(self.reader, names);
        let reads = names.iter().zip(watches).map(|(name, watch)| {
            let cursor = Cursor { name, watch, last: None, failures: 0 };
            let reads = stream::unfold(cursor, move |mut cursor| async move {
                let read = self.read(&mut cursor).await;
                cursor.last = read.as_ref().ok().cloned();
                cursor.failures = if read.is_ok() { 0 } else { cursor.failures + 1 };
                Some((read.map(|read| read.seen), cursor))
            });
            reads.boxed_local()
        });
        reads.collect()
    }

    async fn read(&self, Cursor { name, watch, last, failures }: &mut Cursor<'_>) -> anyhow::Result<Read> {
        let Some(last) = last else {
            if *failures > 0 {
                self.take_turn(retry::backoff(*failures - 1)).await;
            }
            // After a failure, another replica may answer, and that one may be behind.
            return self.get(name, true).await;
        };
        let is_cluster = !self.asks_server();
        let poll = self.take_turn(Duration::from_millis(if is_cluster { 500 } else { 100 }));
        let read = match watch.next(poll).await {
            Some(event) => event,
            None if is_cluster => return self.get(name, true).await,
            None => self.get(name, false).await?,
        };
        if continues(last, &read) { Ok(read) } else { self.get(name, true).await }
    }

    /// Returns after `pause`, or later if many objects are polled.
    async fn take_turn(&self, pause: Duration) {
        let gap = Duration::from_millis(if self.asks_server() { 2 } else { 20 });
        sleep(pause).await;
        let _turn = self.polling.lock().await;
        sleep(gap).await;
    }

    async fn get(&self, name: &Name, fresh: bool) -> anyhow::Result<Read> {
        let _place = self.requests.acquire().await?;
        while self.paused_until.get() > Instant::now() {
            sleep_until(self.paused_until.get()).await;
        }
        let read = self.reader.get(name, fresh, self.proxy).await;
        match read.as_ref().map_err(retry::pause_after) {
            Ok(_) => self.last_answer.set(Instant::now()),
            Err(Some(pause)) => self.paused_until.set(self.paused_until.get().max(Instant::now() + pause)),
            Err(None) => {}
        }
        read
    }
}

/// Whether a read from a cache is clearly no older than the last read. Otherwise a fresh read is needed.
fn continues(last: &Read, next: &Read) -> bool {
    match (last.seen.view(), next.seen.view()) {
        (Some(before), Some(after)) => {
            before.uid == after.uid && before.generation <= after.generation && last.version <= next.version
        }
        (None, None) => true,
        _ => false,
    }
}
