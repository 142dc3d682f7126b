//! Finds the manifests in a directory.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::ReadError;

/// A file gives itself. A directory gives every manifest below it, sorted, and each once however
/// many links lead to it.
pub fn files(path: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let failed = |path: &Path, cause| ReadError::Io { path: path.to_owned(), cause };
    if !fs::metadata(path).map_err(|cause| failed(path, cause))?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut walk = WalkDir::new(path).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if error.depth() > 0 && is_harmless(&error) => continue,
            Err(error) => {
                let at = error.path().unwrap_or(path).to_owned();
                return Err(failed(
                    &at,
                    error.into_io_error().unwrap_or_else(|| io::Error::other("link loop")),
                ));
            }
        };
        let is_wanted = !is_hidden(entry.file_name())
            && (entry.file_type().is_dir() || (entry.file_type().is_file() && is_manifest(entry.path())))
            && seen.insert(fs::canonicalize(entry.path()).unwrap_or_else(|_| entry.path().to_owned()));
        match (is_wanted, entry.file_type().is_dir()) {
            (true, false) => found.push(entry.into_path()),
            (false, true) => walk.skip_current_dir(),
            _ => {}
        }
    }
    Ok(found)
}

/// Whether [`files`] would give a file of this name.
pub fn is_read(path: &Path) -> bool {
    is_manifest(path) && !path.file_name().is_some_and(is_hidden)
}

/// A link back to a parent, a link to nothing, a file that has just gone, or one that we would skip.
fn is_harmless(error: &walkdir::Error) -> bool {
    error.loop_ancestor().is_some()
        || error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
        || error.path().and_then(Path::file_name).is_some_and(is_hidden)
}

/// Covers a mounted `ConfigMap`'s `..data`, and editors' `.#a.yaml`, `#a.yaml#` and `~a.yaml`.
/// Their other leavings, such as `a.yaml~` and `a.yaml.swp`, have the wrong extension.
fn is_hidden(name: &OsStr) -> bool {
    name.to_string_lossy().starts_with(['.', '#', '~'])
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    })
}
