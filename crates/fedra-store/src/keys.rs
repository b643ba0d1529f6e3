//! Key files, and the private folders that hold them.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::path::Path;

use fedra_core::{Error, Result, error};
use fedra_privacy::SigningKey;

use crate::files;

const PEM_LABEL: &str = "PRIVATE KEY";

/// Creates a folder that only its owner can enter.
pub fn create_private_folder(path: &Path) -> Result<()> {
    #[cfg(windows)]
    if !path.exists() {
        return fs::create_dir_all(path)
            .and_then(|()| crate::windows::restrict(path))
            .map_err(Error::cannot("create", path));
    }
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map_err(Error::cannot("create", path))
}

/// Reads the key at `path`, first making one if there is none. The caller holds the folder's lock.
pub fn read_or_create(path: &Path) -> Result<SigningKey> {
    if !path.exists() {
        let text = pem::encode(&pem::Pem::new(PEM_LABEL, SigningKey::generate().to_pkcs8()));
        files::replace(path, |draft| {
            let mut options = File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            let _ = fs::remove_file(draft);
            let mut file = options.write(true).create_new(true).open(draft)?;
            #[cfg(windows)]
            crate::windows::restrict(draft)?;
            file.write_all(text.as_bytes())
        })?;
    }
    read(path)
}

pub fn read(path: &Path) -> Result<SigningKey> {
    let text = fs::read(path).map_err(Error::cannot("read", path))?;
    #[cfg(unix)]
    if fs::metadata(path).is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o077 != 0) {
        let error = error!("other users can read the key {}", path.display());
        return Err(error.help("make it private with `chmod 600`"));
    }
    let key = pem::parse(text).ok().and_then(|pem| SigningKey::from_pkcs8(pem.contents()));
    key.ok_or_else(|| error!("{} is not an Ed25519 key", path.display()).help("restore it from a backup"))
}
