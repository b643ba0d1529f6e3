//! Writing files so that a crash leaves the old one or the new one, and never half of either.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fedra_core::digest::Digest;

use crate::error::{Error, Result};

/// Replaces the file at `path` by `contents`.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |draft| File::create(draft)?.write_all(contents.as_ref()))
}

/// Replaces the file at `path` by the one that `write` makes at the path given to it.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let draft = path.with_added_extension("partial");
    let replaced = write(&draft)
        .and_then(|()| File::options().write(true).open(&draft)?.sync_all())
        .and_then(|()| fs::rename(&draft, path))
        .and_then(|()| sync_parent(path));
    replaced.map_err(|cause| {
        // On a full disk, the remains of the draft are the space that a retry needs.
        let _ = fs::remove_file(&draft);
        Error::cannot("write", path)(cause)
    })
}

/// Makes a rename durable. Windows cannot open a folder, and journals the rename itself.
fn sync_parent(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))?.sync_all()?;
    }
    Ok(())
}

/// Takes the lock at `path` until the file is dropped or the process dies. `None` if it is held.
pub fn lock(path: &Path) -> Result<Option<File>> {
    let file = File::create(path).map_err(Error::cannot("create", path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(cause)) => Err(Error::cannot("lock", path)(cause)),
    }
}

/// The digest of a file, or of the files directly inside a folder.
pub fn digest(path: &Path) -> Result<Digest> {
    if !path.is_dir() {
        return File::open(path).and_then(Digest::of_reader).map_err(Error::cannot("read", path));
    }
    let digests = children(path)?.into_iter().filter(|child| child.is_file()).map(|file| digest(&file));
    Ok(Digest::of(digests.collect::<Result<Vec<_>>>()?.iter().map(|digest| &digest.0[..])))
}

/// What a folder holds, sorted by name.
pub fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(Error::cannot("read", folder))?;
    paths.sort();
    Ok(paths)
}
