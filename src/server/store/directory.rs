//! Follows a directory of `XdsConfig` files.

mod shelf;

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

use self::shelf::{Reading, Shelf};
use crate::{envoy::Schema, hub::Hub, logging::Outage, manifest};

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

pub struct Directory {
    hub: Arc<Hub>,
    root: PathBuf,
    shelf: Shelf,
    stamps: HashMap<PathBuf, Option<Stamp>>,
    activity: Arc<Mutex<Activity>>,
    stirred: Arc<Notify>,
    _watcher: RecommendedWatcher,
}

impl Directory {
    /// Loads the directory, and marks the hub as synced.
    pub async fn open(hub: Arc<Hub>, schema: Arc<Schema>, root: &Path) -> anyhow::Result<Self> {
        anyhow::ensure!(
            root.is_dir(),
            "{} is not a directory: --dir takes a directory of XdsConfig files",
            root.display()
        );
        let root = std::path::absolute(root)?;
        let (activity, stirred) = (Arc::new(Mutex::new(Activity::new())), Arc::new(Notify::new()));
        let mut watcher = notify::recommended_watcher({
            let (activity, stirred) = (activity.clone(), stirred.clone());
            move |event: notify::Result<notify::Event>| {
                let Ok(event) = event else { return stirred.notify_one() };
                let open = match event.kind {
                    // Only Linux reports that the file was closed again.
                    EventKind::Modify(ModifyKind::Data(_)) => cfg!(target_os = "linux"),
                    EventKind::Access(AccessKind::Close(AccessMode::Write)) => false,
                    EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_)) => return,
                    _ => false,
                };
                activity.lock().extend(event.paths.into_iter().map(|path| (path, (Instant::now(), open))));
                stirred.notify_one();
            }
        })?;
        watcher
            .watch(&root, RecursiveMode::Recursive)
            .with_context(|| format!("cannot watch {}", root.display()))?;
        let mut directory = Self {
            hub,
            root,
            shelf: Shelf::new(schema),
            stamps: HashMap::new(),
            activity,
            stirred,
            _watcher: watcher,
        };
        directory.scan().await?;
        directory.hub.set_synced();
        Ok(directory)
    }

    pub async fn run(mut self, mut rescans: mpsc::Receiver<Rescan>) {
        let outage = Outage::new("reading the directory");
        let mut waiting: Vec<Rescan> = Vec::new();
        let mut settled = true;
        loop {
            tokio::select! {
                () = self.stirred.notified() => {}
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
        let update = tokio::task::block_in_place(|| self.shelf.take(readings, started));
        self.hub.update(|engine, now| update.apply(engine, now));
        Ok(settled && !self.shelf.awaits_files())
    }
}
