//! Finds the files that have changed, and reads each once its writer is done with it.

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
use tokio::sync::Notify;

use super::file_cache::Reading;
use crate::validation::manifest;

/// How long a file must be left alone, before and after it is read, for the reading to count.
pub(super) const QUIET: Duration = Duration::from_millis(15);
/// How long a file that was written to and never closed counts as half-written.
const OPEN_FILE_PATIENCE: Duration = Duration::from_secs(30);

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

pub(super) struct Scan {
    pub(super) readings: BTreeMap<PathBuf, Reading>,
    /// `readings` has every file. Otherwise it has only those that events have named.
    pub(super) is_whole: bool,
    /// No file was being written.
    pub(super) is_settled: bool,
}

pub(super) struct Scanner {
    root: PathBuf,
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
    activity: Arc<Mutex<Activity>>,
    dirty: Arc<Notify>,
    _watcher: RecommendedWatcher,
}

impl Scanner {
    pub(super) fn start(root: PathBuf) -> anyhow::Result<Self> {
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
        Ok(Self { root, stamps: BTreeMap::new(), activity, dirty, _watcher: watcher })
    }

    pub(super) async fn changed(&self) {
        self.dirty.notified().await;
    }

    /// Without `walks`, it walks the directory only if events show more than edits of known files.
    pub(super) async fn scan(&mut self, walks: bool) -> anyhow::Result<Scan> {
        let started = Instant::now();
        let (mut readings, mut stamps) = (BTreeMap::new(), BTreeMap::new());
        let is_whole = tokio::task::block_in_place(|| -> anyhow::Result<bool> {
            let edited = (!walks).then(|| self.edited()).flatten();
            let is_whole = edited.is_none();
            for path in edited.map_or_else(|| manifest::files(&self.root), Ok)? {
                let stamp = Stamp::of(&path);
                let unchanged =
                    self.stamps.get(&path) == Some(&stamp) && !self.activity.lock().contains_key(&path);
                let reading =
                    if unchanged { Reading::Unchanged } else { Reading::Read(manifest::read(&path)) };
                readings.insert(path.clone(), reading);
                stamps.insert(path, stamp);
            }
            Ok(is_whole)
        })?;
        if readings.values().any(|reading| matches!(reading, Reading::Read(_))) {
            tokio::time::sleep(QUIET).await;
        }
        let mut is_settled = true;
        self.activity.lock().retain(|path, (at, open)| {
            let busy = *at >= started || (*open && at.elapsed() < OPEN_FILE_PATIENCE);
            if let Some(reading) = readings.get_mut(path).filter(|_| busy) {
                *reading = Reading::Unchanged;
                is_settled = false;
            }
            busy
        });
        if is_whole {
            self.stamps = stamps;
        } else {
            self.stamps.extend(stamps);
        }
        Ok(Scan { readings, is_whole, is_settled })
    }

    /// The known files that events have named. `None` if a file, a directory or a link may have come or gone.
    fn edited(&self) -> Option<Vec<PathBuf>> {
        let (named, mut edited) = (self.activity.lock().keys().cloned().collect::<Vec<_>>(), Vec::new());
        for path in named {
            let is_file = fs::symlink_metadata(&path).ok().map(|metadata| metadata.is_file());
            let next_known = self.stamps.range(path.clone()..).next().map(|(known, _)| known);
            match next_known.filter(|known| known.starts_with(&path)) {
                Some(known) if *known == path && is_file == Some(true) => edited.push(path),
                // An editor's temporary file.
                None if is_file != Some(false) && !manifest::is_read(&path) => {}
                _ => return None,
            }
        }
        Some(edited)
    }
}
