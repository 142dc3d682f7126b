//! Follows a directory of `XdsConfig` files.

mod file_cache;
mod scanner;
mod state;
mod state_writer;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{mpsc, oneshot};

use self::{
    file_cache::{FileCache, Update},
    scanner::{QUIET, Scan, Scanner},
    state::{Fleet, Recalled, State},
};
pub use self::{state::Location, state_writer::StateWriter};
use super::Stored;
use crate::{logging::Outage, server::shared_engine::SharedEngine, validation::envoy::Schema};

/// How often to look for changes that bring no event, as behind a symlink or on a network mount.
const POLL: Duration = Duration::from_secs(1);

/// Asks for the directory to be read now, and is answered when it has been.
pub type Rescan = oneshot::Sender<()>;

/// What the last run stored, and where this run keeps its state. The default has neither.
#[derive(Default)]
pub struct Persistence {
    state: Option<Arc<State>>,
    recalled: Recalled,
}

impl Persistence {
    pub fn open(location: &Location, root: &Path, schema: &Schema) -> anyhow::Result<Self> {
        check_root(root)?;
        let (state, recalled) = State::open(location, root, schema);
        Ok(Self { state: state.map(Arc::new), recalled })
    }

    pub fn is_kept(&self) -> bool {
        self.state.is_some()
    }
}

fn check_root(root: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(
        root.is_dir(),
        "{} is not a directory: --dir takes a directory of XdsConfig files",
        root.display()
    );
    Ok(())
}

pub struct Directory {
    shared: Arc<SharedEngine>,
    state: Option<Arc<State>>,
    /// The stored list of objects is behind.
    is_index_due: bool,
    file_cache: FileCache,
    scanner: Scanner,
    /// How many more edits may be added to the stored list before it is written anew.
    edits_left: usize,
}

impl Directory {
    /// Loads the directory, and marks the engine as synced.
    pub async fn open(
        shared: Arc<SharedEngine>,
        schema: Arc<Schema>,
        root: &Path,
        persistence: Persistence,
        patience: Duration,
    ) -> anyhow::Result<(Self, Option<StateWriter>)> {
        check_root(root)?;
        let Persistence { state, recalled: Recalled { fleet, index, revisions, deletions } } = persistence;
        let (deleted, revisions): (Vec<_>, _) = revisions.into_iter().partition(Stored::was_deleted);
        let state_writer = state.clone().map(|state| StateWriter { shared: shared.clone(), state, fleet });
        let root = std::path::absolute(root)?;
        let mut directory = Self {
            shared,
            state,
            is_index_due: false,
            file_cache: FileCache::new(schema, root.clone(), index, revisions),
            scanner: Scanner::start(root)?,
            edits_left: 0,
        };
        let (update, _) = directory.read(true).await?;
        directory.shared.update(|engine, now| {
            engine.ads_mut().set_has_all_services();
            for stored in deleted {
                stored.recall(engine, now);
            }
            update.apply(engine, now);
            for namespace in engine.ads().settings().secret_namespaces.clone() {
                engine.ads_mut().set_secrets_listed(&namespace, Ok(()));
            }
            engine.recall_deletions(deletions, now);
            engine.set_configs_loaded();
            match fleet {
                Fleet::Of(proxies @ 1..) => engine.ledger_mut().expect_proxies(proxies, now),
                Fleet::Unknown => engine.ledger_mut().expect_proxies(u64::MAX, now),
                Fleet::None | Fleet::Of(0) if state_writer.is_some() => {
                    engine.ads_mut().expect_fleet_if_resumed(now + patience);
                }
                Fleet::None | Fleet::Of(0) => {}
            }
        });
        directory.shared.set_synced();
        Ok((directory, state_writer))
    }

    pub async fn run(mut self, mut rescans: mpsc::Receiver<Rescan>) {
        let outage = Outage::new("reading the directory");
        let mut waiting: Vec<Rescan> = Vec::new();
        let mut next_poll = Instant::now() + POLL;
        loop {
            tokio::select! {
                () = self.scanner.changed() => {}
                () = tokio::time::sleep_until(next_poll.into()) => {}
                Some(rescan) = rescans.recv() => waiting.push(rescan),
            }
            tokio::time::sleep(QUIET).await;
            waiting.extend(std::iter::from_fn(|| rescans.try_recv().ok()));
            waiting.retain(|rescan| !rescan.is_closed());
            let walks = !waiting.is_empty() || Instant::now() >= next_poll;
            let scanned = outage.note(self.scan(walks).await);
            if scanned == Some(false) {
                next_poll = Instant::now() + 4 * QUIET;
            } else if walks {
                next_poll = Instant::now() + POLL;
            }
            if scanned == Some(true) {
                waiting.drain(..).for_each(|rescan| _ = rescan.send(()));
            }
        }
    }

    /// False if some file was being written, or has only just gone.
    async fn scan(&mut self, walks: bool) -> anyhow::Result<bool> {
        let (update, settled) = self.read(walks).await?;
        self.shared.update(|engine, now| update.apply(engine, now));
        Ok(settled)
    }

    async fn read(&mut self, walks: bool) -> anyhow::Result<(Update, bool)> {
        let started = Instant::now();
        let Scan { readings, is_whole, is_settled } = self.scanner.scan(walks).await?;
        let update = tokio::task::block_in_place(|| {
            let update = self.file_cache.take(readings, is_whole, started);
            self.store(&update);
            update
        });
        Ok((update, is_settled && !self.file_cache.awaits_files()))
    }

    /// The generations are stored before anybody sees them, so that no number is given twice.
    fn store(&mut self, update: &Update) {
        let Some(state) = &self.state else { return };
        let edited: Vec<_> = update.edited().collect();
        if self.is_index_due || update.is_whole() || edited.len() > self.edits_left {
            let index = self.file_cache.index();
            (self.is_index_due, self.edits_left) = (!state.store_index(&index), index.objects.len());
        } else if !edited.is_empty() {
            (self.is_index_due, self.edits_left) =
                (!state.store_edits(&edited), self.edits_left - edited.len());
        }
    }
}
