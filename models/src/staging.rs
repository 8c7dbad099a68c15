//! Writing files so that nobody sees one half-written.

use crate::Result;
use crate::error::InFile;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Tells the user what a folder is that a killed process has left.
const PREFIX: &str = ".tilewright-partial-";

/// Writes a file, which appears only once it is complete.
pub fn write_file(path: &Path, bytes: Vec<u8>) -> Result<()> {
    write_whole(&[(path.to_owned(), bytes)])
}

/// Writes files, through any links. None is put in place until all have been written in full.
pub fn write_whole(files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    let mut staged = Vec::new();
    for (path, bytes) in files {
        // A pipe or a device must not be replaced. A folder fails here, before any other file is.
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            fs::write(path, bytes).in_file(path)?;
            continue;
        }
        let place = if path.is_symlink() { fs::canonicalize(path) } else { Ok(path.clone()) };
        let place = place.in_file(path)?;
        let folder = folder_beside(&place)?;
        let partial = folder.path().join("partial");
        write_through(&partial, bytes).in_file(path)?;
        staged.push((folder, partial, place));
    }
    staged.iter().try_for_each(|(_, partial, place)| fs::rename(partial, place).in_file(place))
}

/// Some file systems find that they are full only when the bytes leave the cache.
fn write_through(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_data()
}

/// A temporary folder whose files can be renamed to `path`. Unlike temporary files, they get the
/// permissions that the user's umask gives.
pub(crate) fn folder_beside(path: &Path) -> Result<TempDir> {
    let folder = path.parent().unwrap_or(Path::new("."));
    // The library's own message would name the temporary folder.
    let plain = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    };
    TempDir::with_prefix_in(PREFIX, folder).map_err(plain).in_file(path)
}
