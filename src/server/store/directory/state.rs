//! The state directory: what a server with `--dir` needs of its last run.
//!
//! No file has an extension, so that none is taken for a manifest if the directory is below the one that is served.

mod format;

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};

pub(super) use self::format::Index;
use crate::{
    engine::{LastGoodUpdate, deletions::StoredDeletion},
    logging::{Outage, describe},
    model::{object::Meta, resource::Digest},
    server::store::{Stored, deletions, deletions::unix_time},
    validation::envoy::Schema,
};

const LOCK: &str = "lock";
const FLEET: &str = "fleet";
const OBJECTS: &str = "objects";
/// The generations that have come since `OBJECTS` was written, a line each.
const EDITS: &str = "edits";
const DELETIONS: &str = "deletions";
/// A directory, with a file for each UID.
const REVISIONS: &str = "revisions";
/// The extension of a file that has yet to be renamed.
const UNFINISHED: &str = "new";

/// Where the state is kept.
#[derive(Clone, Debug)]
pub enum Location {
    At(PathBuf),
    /// In the user's state directory, apart from that of any server with other files or another xDS address.
    ForUser(SocketAddr),
}

impl Location {
    fn resolve(&self, served: &Path) -> anyhow::Result<PathBuf> {
        let xds = match self {
            Self::At(path) => return Ok(path.clone()),
            Self::ForUser(xds) => xds,
        };
        let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let home = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        // Collecting the components drops a trailing slash.
        let served: PathBuf = std::path::absolute(served)?.components().collect();
        let key = [served.as_os_str().as_encoded_bytes(), xds.to_string().as_bytes()].join(&0);
        Ok(home
            .context("the user has no home directory")?
            .join("rollcall")
            .join(Digest::of(&key).to_string()))
    }
}

/// How many proxies the last run had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Fleet {
    /// There is no sign of a last run.
    #[default]
    None,
    Of(u64),
    Unknown,
}

/// What could be read.
#[derive(Default)]
pub(super) struct Recalled {
    pub(super) fleet: Fleet,
    pub(super) index: Option<Index>,
    pub(super) revisions: Vec<Stored>,
    pub(super) deletions: Vec<StoredDeletion>,
}

pub(super) struct State {
    root: PathBuf,
    outage: Outage,
    _lock: File,
}

impl State {
    /// Any failure logs one warning. If it may affect the number of proxies, that number becomes unknown.
    pub(super) fn open(location: &Location, served: &Path, schema: &Schema) -> (Option<Self>, Recalled) {
        let create = |root: PathBuf| Self::create(&root).with_context(|| root.display().to_string());
        match location.resolve(served).and_then(create) {
            Ok(state) => {
                let recalled = state.load(schema);
                (Some(state), recalled)
            }
            Err(error) => {
                tracing::warn!(
                    error = describe(&error),
                    "cannot keep state, so nothing is True until --patience has passed; choose a directory with --state-dir"
                );
                (None, Recalled { fleet: Fleet::Unknown, ..Recalled::default() })
            }
        }
    }

    fn create(root: &Path) -> anyhow::Result<Self> {
        let mut directories = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut directories, 0o700);
        directories.recursive(true).create(root.join(REVISIONS))?;
        let mut lock = create_private(&root.join(LOCK))?;
        let locked = lock.try_lock();
        // Some network file systems have no locks, which is no reason to do without state.
        ensure!(!matches!(locked, Err(TryLockError::WouldBlock)), "another server is using it");
        // This also shows whether the disk is full. The next start must not trust a size that this run cannot update.
        writeln!(lock, "{}", std::process::id()).inspect_err(|_| _ = fs::remove_file(root.join(FLEET)))?;
        Ok(Self { root: root.to_owned(), outage: Outage::new("writing to the state directory"), _lock: lock })
    }

    fn load(&self, schema: &Schema) -> Recalled {
        let mut damage = Vec::new();
        let fleet = read(&self.root.join(FLEET), &mut damage, format::decode_fleet);
        let mut index = read(&self.root.join(OBJECTS), &mut damage, format::decode_index);
        let edits = |text: &str| index.as_mut().map_or(Ok(()), |index| format::apply_edits(index, text));
        let undamaged = damage.len();
        read(&self.root.join(EDITS), &mut damage, edits);
        index.take_if(|_| damage.len() > undamaged);
        let fleet = match fleet {
            Some(Some(proxies)) => Fleet::Of(proxies),
            None if index.is_none() && damage.is_empty() => Fleet::None,
            Some(None) | None => Fleet::Unknown,
        };
        let decode = |text: &str| deletions::format::decode(text, unix_time());
        let deletions = read(&self.root.join(DELETIONS), &mut damage, decode).unwrap_or_default();
        let mut revisions = Vec::new();
        for path in
            fs::read_dir(self.root.join(REVISIONS)).into_iter().flatten().flatten().map(|file| file.path())
        {
            if path.extension().is_some_and(|extension| extension == UNFINISHED) {
                _ = fs::remove_file(path);
                continue;
            }
            revisions.extend(read(&path, &mut damage, |text| {
                let stored = format::decode_revisions(schema, text)?;
                ensure!(path.file_name().is_some_and(|name| *name == *stored.uid), "it is of another object");
                Ok(stored)
            }));
        }
        if let Some(first) = damage.first() {
            tracing::warn!(
                files = damage.len(),
                error = describe(first),
                "ignoring stored state that cannot be read"
            );
        }
        tracing::info!(directory = ?self.root, "keeping state");
        Recalled { fleet, index, revisions, deletions }
    }

    /// `None` stands for an unknown number. Like the others, it returns whether it succeeded.
    pub(super) fn store_fleet(&self, proxies: Option<u64>) -> bool {
        self.store_or_remove(FLEET, &format::encode_fleet(proxies))
    }

    pub(super) fn store_index(&self, index: &Index) -> bool {
        self.store_or_remove(OBJECTS, &format::encode_index(index)) && self.store_or_remove(EDITS, "")
    }

    /// Adds new generations of objects that the stored list has.
    pub(super) fn store_edits(&self, edited: &[&Meta]) -> bool {
        let path = self.root.join(EDITS);
        let append = || {
            let mut file = OpenOptions::new().append(true).open(&path)?;
            file.write_all(format::encode_edits(edited).as_bytes())?;
            file.sync_all()
        };
        self.note(&path, append().inspect_err(|_| _ = fs::remove_file(self.root.join(OBJECTS))))
    }

    pub(super) fn store_deletions(&self, stored: Vec<StoredDeletion>) -> bool {
        self.store_or_remove(DELETIONS, &deletions::format::encode(stored, unix_time()))
    }

    pub(super) fn store_revision(&self, uid: &str, last_good: &LastGoodUpdate) -> bool {
        let path = self.root.join(REVISIONS).join(uid);
        let stored = if last_good.generations.is_empty() {
            fs::remove_file(&path).or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })
        } else {
            replace(&path, &format::encode_revisions(uid, last_good))
        };
        self.note(&path, stored)
    }

    /// The next start is safe without the file, and is not with a stale one.
    fn store_or_remove(&self, name: &str, text: &str) -> bool {
        let path = self.root.join(name);
        self.note(&path, replace(&path, text).inspect_err(|_| _ = fs::remove_file(&path)))
    }

    fn note(&self, path: &Path, result: io::Result<()>) -> bool {
        self.outage.note(result.with_context(|| path.display().to_string())).is_some()
    }
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

fn read<T>(
    path: &Path,
    damage: &mut Vec<anyhow::Error>,
    decode: impl FnOnce(&str) -> anyhow::Result<T>,
) -> Option<T> {
    let decoded = match fs::read_to_string(path) {
        Err(error) if is_absent(&error) => return None,
        text => text.map_err(anyhow::Error::from).and_then(|text| decode(&text)),
    };
    decoded.map_err(|error| damage.push(error.context(path.display().to_string()))).ok()
}

/// A crash leaves either the old contents or the new.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let unfinished = path.with_extension(UNFINISHED);
    let mut file = create_private(&unfinished)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(unfinished, path)
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}
