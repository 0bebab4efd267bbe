//! Copies of input that only this process can read, or only once, such as `--chip <(jq ...)`.

use super::typed::Typed;
use crate::{Error, Result};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// The copies are removed when this is dropped.
pub struct Streams(Vec<Stream>);

struct Stream {
    typed: PathBuf,
    copy: TempPath,
}

impl Streams {
    /// Does `work`, whose error then names the streams and not their copies.
    pub fn during<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut streams = Self(Vec::new());
        work(&mut streams).map_err(|error| match error {
            Error::Invalid(text) => Error::Invalid(streams.as_typed(&text)),
            other => other,
        })
    }

    /// A path from which every worker can read what `path` holds.
    pub fn shared(&mut self, path: &Path) -> Result<PathBuf> {
        if !is_stream(path) {
            return Ok(path.into());
        }
        let copy = copy(path).map_err(|cause| Error::io(path, cause))?;
        Ok(self.0.push_mut(Stream { typed: path.into(), copy }).copy.to_path_buf())
    }

    /// The same flags, with every file that they name shared.
    pub fn shared_flags<T: clap::Args>(&mut self, flags: &Typed<T>) -> Result<Typed<T>> {
        let words = flags.words().into_iter().map(|word| Ok(self.shared(word.as_ref())?.into()));
        Typed::parse(&words.collect::<Result<Vec<OsString>>>()?)
    }

    /// The text with each copy's path turned back into the one that the user gave.
    pub fn as_typed(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, Stream { typed, copy }| {
            text.replace(&*copy.to_string_lossy(), &typed.to_string_lossy())
        })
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
