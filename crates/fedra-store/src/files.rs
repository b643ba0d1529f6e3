//! Writing files so that a crash leaves the old one or the new one, and never half of either.

#[cfg(not(windows))]
use std::fs::rename;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fedra_core::{Error, ErrorKind, Result, error};
use fedra_privacy::Digest;

#[cfg(windows)]
use crate::windows::rename;

const RUNS: &str = "runs";
const CHECKSUM: &str = "checksum";

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |draft| File::create(draft)?.write_all(contents.as_ref()))
}

/// Replaces the file at `path` by the one that `write` makes at the path given to it.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let draft = path.with_added_extension("partial");
    let replaced = write(&draft)
        .and_then(|()| File::options().write(true).open(&draft)?.sync_all())
        .and_then(|()| rename(&draft, path))
        .and_then(|()| sync_parent(path));
    replaced.map_err(|cause| {
        // On a full disk, the remains of the draft are the space that a retry needs.
        let _ = fs::remove_file(&draft);
        Error::cannot("write", path)(cause)
    })
}

/// Replaces a file that is only a convenience: no run should fail for it, and no crash needs it synced.
pub fn leave_json(path: &Path, value: &impl serde::Serialize) {
    let draft = path.with_added_extension("partial");
    let _ = fs::write(&draft, serde_json::to_vec(value).unwrap_or_default())
        .and_then(|()| fs::rename(&draft, path));
}

/// Replaces the file at `path` by `value`, as JSON that a person can read.
pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write(path, serde_json::to_string_pretty(value).expect("plain data") + "\n")
}

/// Like [`write_json`], with a checksum by which [`read_json`] notices damage.
pub fn write_checked_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    let mut json = serde_json::json!(value);
    json[CHECKSUM] = checksum(json.clone()).into();
    write_json(path, &json)
}

fn checksum(mut json: serde_json::Value) -> u32 {
    json.sort_all_objects();
    crc32fast::hash(json.to_string().as_bytes())
}

/// The JSON file at `path`, if there is one. It must not be of a later format than this build knows.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    const LATEST_FORMAT: u64 = 1;
    if !path.try_exists().map_err(Error::cannot("read", path))? {
        return Ok(None);
    }
    let bytes = fs::read(path).map_err(Error::cannot("read", path))?;
    let mut json: serde_json::Value = serde_json::from_slice(&bytes).map_err(Error::cannot("read", path))?;
    if let Some(format) = json["format"].as_u64().filter(|&format| format > LATEST_FORMAT) {
        return Err(error!("{} has format {format}", path.display()).help("upgrade Fedra"));
    }
    let stated = json.as_object_mut().and_then(|fields| fields.remove(CHECKSUM));
    if stated.is_some_and(|stated| stated != checksum(json.clone())) {
        return Err(damaged(path));
    }
    serde_json::from_value(json).map_err(Error::cannot("read", path))
}

/// The error for a file that is not what Fedra wrote.
pub fn damaged(path: &Path) -> Error {
    Error::of(ErrorKind::Storage, format!("{} is damaged: it is not what Fedra wrote", path.display()))
        .help("restore its folder from a backup")
}

/// Makes a rename durable. Windows cannot open a folder, and has written the rename through.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        let synced = File::open(std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))?.sync_all();
        // Some network shares cannot sync a folder, and leave that to their server.
        let is_unsupported = |cause: &io::Error| {
            matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported)
        };
        return synced.or_else(|cause| if is_unsupported(&cause) { Ok(()) } else { Err(cause) });
    }
    Ok(())
}

/// Takes the lock at `path` until the file is dropped or the process dies. `None` if it is held.
pub fn lock(path: &Path) -> Result<Option<File>> {
    let file = File::create(path).map_err(Error::cannot("create", path))?;
    // A process that was just killed, or one that only looks, lets go in a moment.
    for _ in 0..20 {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
            Err(fs::TryLockError::Error(cause)) => return Err(Error::cannot("lock", path)(cause)),
        }
    }
    Ok(None)
}

/// Whether a process holds the lock at `path`. Looking needs no right to write.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
}

/// Makes the next folder `runs/NAME-N`.
pub fn fresh_run_folder(name: &str) -> Result<PathBuf> {
    let runs = Path::new(RUNS);
    fs::create_dir_all(runs).map_err(Error::cannot("create", runs))?;
    let mut number = run_folders(name).last().map_or(0, |(number, _)| *number);
    loop {
        number += 1;
        let path = runs.join(format!("{name}-{number}"));
        match fs::create_dir(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            outcome => return outcome.map_err(Error::cannot("create", &path)).map(|()| path.clone()),
        }
    }
}

/// The folders `runs/NAME-N`, by N.
pub fn run_folders(name: &str) -> Vec<(u64, PathBuf)> {
    let prefix = format!("{name}-");
    let number =
        |path: &Path| path.file_name()?.to_str()?.strip_prefix(&prefix)?.parse::<u32>().ok().map(u64::from);
    let paths = children(Path::new(RUNS)).unwrap_or_default();
    let mut runs: Vec<_> = paths.into_iter().filter_map(|path| Some((number(&path)?, path))).collect();
    runs.sort();
    runs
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_somebody_is_reading_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("participation");
        write(&path, "active").unwrap();
        let reader = File::open(&path).unwrap();
        let reading = std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            io::read_to_string(reader).unwrap()
        });
        write(&path, "withdrawn").unwrap();
        assert_eq!([reading.join().unwrap(), fs::read_to_string(&path).unwrap()], ["active", "withdrawn"]);
    }
}
