//! Writing files so that nobody sees one half-written.

use crate::Result;
use crate::error::InFile;
use std::fs;
use std::path::{Path, PathBuf};

/// Writes files that share a folder. None is put in place until all have been written in full.
pub(crate) fn write_whole(files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    let Some((first, _)) = files.first() else { return Ok(()) };
    // A private folder, not private files: these keep the permissions that the user's umask gives.
    let staging = tempfile::tempdir_in(first.parent().unwrap_or(Path::new("."))).in_file(first)?;
    let staged = |position: usize| staging.path().join(position.to_string());
    for (position, (path, bytes)) in files.iter().enumerate() {
        fs::write(staged(position), bytes).in_file(path)?;
    }
    for (position, (path, _)) in files.iter().enumerate() {
        fs::rename(staged(position), path).in_file(path)?;
    }
    Ok(())
}
