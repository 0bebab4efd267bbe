//! Files that are mapped into memory, and noticing when one is changed meanwhile.

use bytes::Bytes;
use memmap2::Mmap;
use pimc_base::{Error, Result};
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Makes a model's file that is cut short while it is being read an error, and not a crash.
///
/// Weights are read straight from the mapped file, and on Unix a read past the end of a truncated
/// file raises `SIGBUS`. This installs a handler of that signal for the whole process, so it is for
/// a program's `main` to call: loading a model never does. Faults anywhere else still go to the
/// handler from before. Other changes to a file are noticed with or without it.
pub fn survive_truncated_files() {
    #[cfg(unix)]
    super::truncation::install_handler();
}

/// The files that are mapped for one model.
#[derive(Debug, Clone, Default)]
pub struct Maps(Vec<Arc<Mapped>>);

#[derive(Debug)]
struct Mapped {
    /// Before `map`, so that it is dropped while the addresses are still the map's.
    #[cfg(unix)]
    _watch: super::truncation::Watch,
    map: Mmap,
    file: File,
    path: PathBuf,
    /// From before any of it was read.
    stamp: Metadata,
}

struct Shared(Arc<Mapped>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0.map
    }
}

impl Maps {
    pub(super) fn add(&mut self, file: File, path: &Path) -> std::io::Result<Bytes> {
        let stamp = file.metadata()?;
        // SAFETY: the map is read-only and its bytes are only ever taken as numbers. What was
        // read from a file that changed is thrown away, by `require_unchanged`.
        let map = unsafe { Mmap::map(&file)? };
        let mapped = Arc::new(Mapped {
            #[cfg(unix)]
            _watch: super::truncation::Watch::new(&map),
            map,
            file,
            path: path.into(),
            stamp,
        });
        self.0.push(mapped.clone());
        Ok(Bytes::from_owner(Shared(mapped)))
    }

    /// Lets the system drop the pages read so far. Weights are read once to check them and once to
    /// write them, and need not stay in memory between.
    pub fn release(&self) {
        #[cfg(unix)]
        for mapped in &self.0 {
            // SAFETY: the map is a read-only view of a file, so its pages come back from there.
            // Failing only keeps them resident.
            let _ = unsafe { mapped.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    /// Fails if a file has changed since it was mapped. Call it after the last read, and before
    /// anything that was read is trusted.
    pub fn require_unchanged(&self) -> Result<()> {
        let is_changed = |mapped: &&Arc<Mapped>| {
            !mapped.file.metadata().is_ok_and(|now| has_same_contents(&mapped.stamp, &now))
        };
        match self.0.iter().find(is_changed) {
            None => Ok(()),
            Some(mapped) => Err(Error::io(
                &mapped.path,
                "the file changed while pimc was reading it; run again once it is written",
            )),
        }
    }
}

/// A copy can restore the time of modification, but not that of the last change. Renaming another
/// file over this one moves the latter too, and leaves the mapped contents whole.
fn has_same_contents(before: &Metadata, now: &Metadata) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let is_touched = before.ctime() != now.ctime() || before.ctime_nsec() != now.ctime_nsec();
        if is_touched && before.nlink() == now.nlink() {
            return false;
        }
    }
    before.len() == now.len() && before.modified().ok() == now.modified().ok()
}
