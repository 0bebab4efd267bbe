//! Opening a bundle's files, with errors that name the file and say what to do.

use pimc_base::{Error, Result};
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::fs;
use std::io::{self, BufRead};
use std::path::Path;

pub(crate) fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::io(path, format!("{cause}; the bundle is damaged, so compile the model again"))
}

/// Only regular files are opened: reading a pipe or a device might never end.
pub(crate) fn open_file(path: &Path) -> Result<fs::File> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => fs::File::open(path).map_err(|e| Error::io(path, e)),
        Ok(_) => Err(damaged(path, "not a regular file")),
        Err(e) if e.kind() == io::ErrorKind::NotFound => Err(damaged(path, "missing")),
        Err(e) => Err(Error::io(path, e)),
    }
}

pub(crate) fn map_file(path: &Path) -> Result<memmap2::Mmap> {
    // SAFETY: pimc replaces a bundle's files by renaming, and never changes one in place.
    unsafe { memmap2::Mmap::map(&open_file(path)?) }.map_err(|e| Error::io(path, e))
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>> {
    Ok(map_file(path)?.to_vec())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    pimc_base::json::parse(&map_file(path)?).map_err(|cause| damaged(path, cause))
}

/// Passes a file of any size to a hasher.
pub fn read_blocks(path: &Path, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut file = io::BufReader::with_capacity(1 << 16, fs::File::open(path)?);
    loop {
        let block = file.fill_buf()?;
        if block.is_empty() {
            return Ok(());
        }
        take(block);
        let length = block.len();
        file.consume(length);
    }
}
