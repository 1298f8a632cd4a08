//! Random bytes, and the files that hold tokens and keys.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::rand::{SecureRandom, SystemRandom};

use crate::{Error, Result};

pub fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled
        .map(|()| bytes)
        .map_err(|_| Error::Io { action: "get random bytes".to_owned(), cause: io::ErrorKind::Other.into() })
}

/// Renamed into place, so that a worker waiting for the file never reads half of it.
pub fn write_private(path: &Path, line: &str) -> Result<()> {
    let write = || {
        let partial = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        writeln!(file, "{line}")?;
        file.sync_all()?;
        std::fs::rename(partial, path)?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    write().map_err(Error::at("write", path))
}

/// The text in a file, which is made with a random one if it is missing. Of several processes, one makes it.
pub fn read_or_make_key(path: &Path, length_min: usize) -> Result<String> {
    if !path.exists() {
        let key = hex::encode(random::<32>()?);
        let make = || {
            let mut partial = tempfile::NamedTempFile::new_in(path.with_file_name("."))?;
            writeln!(partial, "{key}")?;
            partial.as_file().sync_all()?;
            match partial.persist_noclobber(path) {
                Err(refusal) if refusal.error.kind() != io::ErrorKind::AlreadyExists => Err(refusal.error),
                _ => File::open(path.with_file_name("."))?.sync_all(),
            }
        };
        make().map_err(Error::at("write", path))?;
    }
    read_private(path, length_min)?.ok_or_else(|| Error::at("read", path)(io::ErrorKind::NotFound.into()))
}

/// `None` if there is no such file.
pub fn read_private(path: &Path, length_min: usize) -> Result<Option<String>> {
    let text = match std::fs::read_to_string(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(Error::at("read", path))?.trim().to_owned(),
    };
    if text.len() < length_min {
        return Err(Error::Invalid(format!("{} must hold at least {length_min} characters", path.display())));
    }
    Ok(Some(text))
}
