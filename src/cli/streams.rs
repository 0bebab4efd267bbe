//! Copies of input that only this process can read, or only once, such as `--chip <(jq ...)`.

use super::typed::Typed;
use crate::{Error, Result};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// The copies are removed when this is dropped.
#[derive(Default)]
pub struct Streams(Vec<TempPath>);

impl Streams {
    /// A path from which every worker can read what `path` holds.
    pub fn shared(&mut self, path: &Path) -> Result<PathBuf> {
        if !is_stream(path) {
            return Ok(path.into());
        }
        let copy = copy(path).map_err(|cause| Error::io(path, cause))?;
        Ok(self.0.push_mut(copy).to_path_buf())
    }

    /// The same flags, with every file that they name shared.
    pub fn shared_flags<T: clap::Args>(&mut self, flags: &Typed<T>) -> Result<Typed<T>> {
        let words = flags.words().into_iter().map(|word| Ok(self.shared(word.as_ref())?.into()));
        Typed::parse(&words.collect::<Result<Vec<OsString>>>()?)
    }
}

fn copy(path: &Path) -> std::io::Result<TempPath> {
    let mut copy = NamedTempFile::new()?;
    std::io::copy(&mut File::open(path)?, &mut copy)?;
    Ok(copy.into_temp_path())
}

#[cfg(unix)]
fn is_stream(path: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    path == Path::new("/dev/stdin") || path.metadata().is_ok_and(|file| file.file_type().is_fifo())
}

#[cfg(not(unix))]
fn is_stream(_: &Path) -> bool {
    false
}
