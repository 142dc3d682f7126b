//! Follows a directory of `XdsConfig` files.

mod file_cache;
mod state;
mod state_writer;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Context as _;
use notify::{
    EventKind, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode, ModifyKind},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use self::{
    file_cache::{FileCache, Reading, Update},
    state::{Fleet, Recalled, State},
};
pub use self::{state::Location, state_writer::StateWriter};
use crate::{
    logging::Outage,
    server::shared_engine::SharedEngine,
    validation::{envoy::Schema, manifest},
};

/// How long a file must be left alone, before and after it is read, for the reading to count.
const QUIET: Duration = Duration::from_millis(15);
/// How often to look for changes that bring no event, as behind a symlink or on a network mount.
const POLL: Duration = Duration::from_secs(1);
/// How long a file that was written to and never closed counts as half-written.
const OPEN_FILE_PATIENCE: Duration = Duration::from_secs(30);

/// Asks for the directory to be read now, and is answered when it has been.
pub type Rescan = oneshot::Sender<()>;

/// The last write to each file, and whether the writer still has it open.
type Activity = HashMap<PathBuf, (Instant, bool)>;

#[derive(PartialEq, Eq)]
struct Stamp {
    target: PathBuf,
    modified: SystemTime,
    length: u64,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        Some(Self {
            target: fs::canonicalize(path).ok()?,
            modified: metadata.modified().ok()?,
            length: metadata.len(),
        })
    }
}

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
    root: PathBuf,
    file_cache: FileCache,
    stamps: HashMap<PathBuf, Option<Stamp>>,
    activity: Arc<Mutex<Activity>>,
    dirty: Arc<Notify>,
    _watcher: RecommendedWatcher,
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
        let state_writer = state.clone().map(|state| StateWriter { shared: shared.clone(), state, fleet });
        let root = std::path::absolute(root)?;
        let (activity, dirty) = (Arc::new(Mutex::new(Activity::new())), Arc::new(Notify::new()));
        let mut watcher = notify::recommended_watcher({
            let (activity, dirty) = (activity.clone(), dirty.clone());
            move |event: notify::Result<notify::Event>| {
                let Ok(event) = event else { return dirty.notify_one() };
                let open = match event.kind {
                    // Only Linux reports that the file was closed again.
                    EventKind::Modify(ModifyKind::Data(_)) => cfg!(target_os = "linux"),
                    EventKind::Access(AccessKind::Close(AccessMode::Write)) => false,
                    EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_)) => return,
                    _ => false,
                };
                activity.lock().extend(event.paths.into_iter().map(|path| (path, (Instant::now(), open))));
                dirty.notify_one();
            }
        })?;
        watcher
            .watch(&root, RecursiveMode::Recursive)
            .with_context(|| format!("cannot watch {}", root.display()))?;
        let mut directory = Self {
            shared,
            state,
            is_index_due: false,
            file_cache: FileCache::new(schema, root.clone(), index, revisions),
            root,
            stamps: HashMap::new(),
            activity,
            dirty,
            _watcher: watcher,
        };
        let (update, _) = directory.read().await?;
        directory.shared.update(|engine, now| {
            update.apply(engine, now);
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
        let mut settled = true;
        loop {
            tokio::select! {
                () = self.dirty.notified() => {}
                () = tokio::time::sleep(if settled { POLL } else { 4 * QUIET }) => {}
                Some(rescan) = rescans.recv() => waiting.push(rescan),
            }
            tokio::time::sleep(QUIET).await;
            waiting.extend(std::iter::from_fn(|| rescans.try_recv().ok()));
            waiting.retain(|rescan| !rescan.is_closed());
            let scanned = outage.note(self.scan().await);
            settled = scanned != Some(false);
            if scanned == Some(true) {
                waiting.drain(..).for_each(|rescan| _ = rescan.send(()));
            }
        }
    }

    /// False if some file was being written, or has only just gone.
    async fn scan(&mut self) -> anyhow::Result<bool> {
        let (update, settled) = self.read().await?;
        self.shared.update(|engine, now| update.apply(engine, now));
        Ok(settled)
    }

    /// The generations are stored before anybody sees them, so that no number is given twice.
    async fn read(&mut self) -> anyhow::Result<(Update, bool)> {
        let started = Instant::now();
        let mut readings = BTreeMap::new();
        let mut stamps = HashMap::new();
        tokio::task::block_in_place(|| -> anyhow::Result<()> {
            for path in manifest::files(&self.root)? {
                let stamp = Stamp::of(&path);
                let unchanged =
                    self.stamps.get(&path) == Some(&stamp) && !self.activity.lock().contains_key(&path);
                readings.insert(
                    path.clone(),
                    if unchanged { Reading::Unchanged } else { Reading::Read(manifest::read(&path)) },
                );
                stamps.insert(path, stamp);
            }
            Ok(())
        })?;
        if readings.values().any(|reading| matches!(reading, Reading::Read(_))) {
            tokio::time::sleep(QUIET).await;
        }
        let mut settled = true;
        self.activity.lock().retain(|path, (at, open)| {
            let busy = *at >= started || (*open && at.elapsed() < OPEN_FILE_PATIENCE);
            if let Some(reading) = readings.get_mut(path).filter(|_| busy) {
                *reading = Reading::Unchanged;
                settled = false;
            }
            busy
        });
        self.stamps = stamps;
        let update = tokio::task::block_in_place(|| self.file_cache.take(readings, started));
        if let Some(state) = self.state.as_ref().filter(|_| self.is_index_due || !update.is_empty()) {
            self.is_index_due = !tokio::task::block_in_place(|| state.store_index(&self.file_cache.index()));
        }
        Ok((update, settled && !self.file_cache.awaits_files()))
    }
}
