//! A file that grows by whole lines.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fedra_core::{Error, Result};

use crate::files;

pub struct Log {
    path: PathBuf,
    file: File,
}

impl Log {
    /// Also returns its lines so far. A crash may have left half of one, which is cut off.
    pub fn open(path: PathBuf) -> Result<(Log, String)> {
        let open = || {
            let file = File::options().append(true).create(true).open(&path)?;
            files::sync_parent(&path)?;
            let mut bytes = fs::read(&path)?;
            bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
            File::options().write(true).open(&path)?.set_len(bytes.len() as u64)?;
            Ok((file, String::from_utf8_lossy(&bytes).into_owned()))
        };
        let (file, lines) = open().map_err(Error::cannot::<io::Error>("open", &path))?;
        Ok((Log { path, file }, lines))
    }

    /// Keeps the last line of the file at `path` from being taken for half of one.
    pub(crate) fn end_line(path: &Path) -> Result<()> {
        File::options()
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(b"\n"))
            .map_err(Error::cannot("write", path))
    }

    /// Begins anew, with these lines.
    pub fn rewrite(path: PathBuf, lines: impl IntoIterator<Item = String>) -> Result<Log> {
        files::write(&path, lines.into_iter().map(|line| line + "\n").collect::<String>())?;
        let file = File::options().append(true).open(&path).map_err(Error::cannot("write", &path))?;
        Ok(Log { path, file })
    }

    pub fn append(&mut self, line: impl std::fmt::Display) -> Result<()> {
        self.file.write_all(format!("{line}\n").as_bytes()).map_err(Error::cannot("write", &self.path))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(Error::cannot("write", &self.path))
    }
}
